// One inbox for the alerts of all runs. Symptoms are listed under their first cause.

import { get } from "../api.js";
import * as alerts from "../components/alert-actions.js";
import { segmented, select } from "../components/controls.js";
import { icon } from "../components/icon.js";
import { prose } from "../components/prose.js";
import { severityBadge, timeAgo } from "../components/status.js";
import { h, render } from "../dom.js";
import { whole } from "../format.js";
import { choiceParam, countParam, link, linkWith, setParams } from "../router.js";

const PAGE_SIZE = 100;
const FOLDERS = {
  inbox: { label: "Inbox", query: { state: "open", acknowledged: false }, empty: "Nothing new" },
  open: { label: "Open", query: { state: "open" }, empty: "No open alerts" },
  resolved: { label: "Resolved", query: { state: "resolved" }, empty: "No resolved alerts" },
  all: { label: "All", query: {}, empty: "No alerts" },
};
const SEVERITIES = { info: "Any severity", warning: "Warning or worse", critical: "Critical only" };

export class AlertsView {
  title = "Alerts";
  pollMs = 1000;

  constructor(root, app) {
    Object.assign(this, { root, app });
  }

  get #folder() {
    return choiceParam("show", Object.keys(FOLDERS)) ?? "inbox";
  }

  get #severity() {
    return choiceParam("severity", Object.keys(SEVERITIES)) ?? "info";
  }

  navigate() {
    scrollTo(0, 0);
  }

  async refresh() {
    const query = { ...FOLDERS[this.#folder].query, severity: this.#severity };
    this.page = await get("alerts", { ...query, limit: PAGE_SIZE, cursor: countParam("cursor") });
    this.draw();
  }

  draw() {
    const by = (name) => (value) => {
      setParams({ [name]: value, cursor: null });
      this.app.refresh();
    };
    const folders = Object.entries(FOLDERS).map(([name, { label }]) => [name, label]);
    const groups = alerts.groupedByCause(this.page.items);
    const about = "The inbox holds open alerts that nobody has acknowledged, newest first.";
    render(
      this.root,
      h("header.page-head", h("div", h("h1", "Alerts"), h("p.muted", about))),
      h(
        "div.row.apart.filters",
        segmented("Show", this.#folder, folders, by("show")),
        select("Severity", this.#severity, Object.entries(SEVERITIES), by("severity")),
      ),
      groups.length
        ? h(
            "ul.card.flush.inbox",
            groups.map(([cause, symptoms]) => this.#entry(cause, symptoms)),
          )
        : h("div.card.empty", icon("ok"), h("h2", FOLDERS[this.#folder].empty)),
      h(
        "nav.row.end",
        { "aria-label": "Pages" },
        countParam("cursor") !== null &&
          h("a.button", { href: linkWith({ cursor: null }) }, "Newest"),
        this.page.next && h("a.button", { href: linkWith({ cursor: this.page.next }) }, "Older"),
      ),
    );
  }

  #entry(alert, symptoms) {
    const all = [alert, ...symptoms];
    const isOver = all.every(({ state }) => state === "resolved");
    const symptom = (later) =>
      h(
        "li",
        { key: later.id },
        icon(later.severity),
        h("a", { href: alerts.alertLink(later) }, later.title),
        h("small", `step ${whole(later.step)}`),
      );
    return h(
      "li",
      { key: alert.id, class: isOver ? "resolved" : alerts.worstSeverity(all) },
      h(
        "div.stack.tight",
        h(
          "div.row.muted",
          severityBadge(alerts.worstSeverity(all)),
          isOver && h("span.badge", "Resolved"),
          h("a.run-name", { href: link(`runs/${alert.run_id}`) }, alert.run_name),
          h("span", `step ${whole(alert.step)} · `, timeAgo(alert.fired)),
        ),
        h("h2", h("a", { href: alerts.alertLink(alert) }, alert.title)),
        h("p.prose.muted", prose(alert.summary)),
        symptoms.length > 0 &&
          h("ul.symptoms", { "aria-label": "What followed" }, symptoms.map(symptom)),
      ),
      alerts.alertActions(this.app, alert, symptoms),
    );
  }
}
