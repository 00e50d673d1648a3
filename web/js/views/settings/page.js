import { getAll } from "../../api.js";
import { h, render } from "../../dom.js";
import { ruleList } from "./rules.js";
import { Webhooks } from "./webhooks.js";

export class SettingsView {
  title = "Settings";
  pollMs = 2000;

  constructor(root, app) {
    this.root = root;
    this.webhooks = new Webhooks(app, () => this.draw());
  }

  async refresh() {
    [this.rules] = await Promise.all([getAll("rules"), this.webhooks.refresh()]);
    this.draw();
  }

  draw() {
    render(this.root, h("h1", "Settings"), this.webhooks.section(), ruleList(this.rules));
  }
}
