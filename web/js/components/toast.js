import { h, render } from "../dom.js";
import { capitalised } from "../format.js";
import { icon } from "./icon.js";

let timer;

export function toast(text, { failed = false } = {}) {
  const place = document.getElementById("toast");
  const look = { class: failed && "failed" };
  render(place, h("p.notice", look, icon(failed ? "warning" : "ok"), capitalised(text)));
  clearTimeout(timer);
  timer = setTimeout(() => render(place), failed ? 8000 : 3000);
}
