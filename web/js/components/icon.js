// Line icons on a 20 × 20 grid. Each level of health has its own outline, not only its own colour.

import { h } from "../dom.js";

const CIRCLE = "M10 2.5a7.5 7.5 0 1 0 0 15 7.5 7.5 0 0 0 0-15z";
const PATHS = {
  ok: `${CIRCLE}M6.8 10.2l2.2 2.2 4.2-4.6`,
  info: `${CIRCLE}M10 9.3v4.2M10 6.5v.1`,
  warning: "M10 2.8l8 14H2zM10 8v4M10 14.3v.1",
  critical: "M7 2.5h6L17.5 7v6L13 17.5H7L2.5 13V7zM7.5 7.5l5 5M12.5 7.5l-5 5",
  restart: "M4 10a6 6 0 1 0 2-4.5L3.8 7.5M3.5 3.5v4.2h4.2",
  exception: "M11 2.5L4.5 11H9.5l-.7 6.5L15.5 9h-5z",
  start: "M6.5 4.5l9 5.5-9 5.5z",
  end: "M5.5 5.5h9v9h-9z",
  edit: "M3.5 16.5l.8-3.5 9.2-9.2 2.7 2.7L7 15.7zM11.5 5.8l2.7 2.7",
  delete: "M3.5 5.5h13M8 5.5v-2h4v2M5.2 5.5l.7 11h8.2l.7-11M8.5 8.5v5M11.5 8.5v5",
  copy: "M7.5 7.5h9v9h-9zM4.5 12.5h-1v-9h9v1",
  download: "M10 3v9.5M6 9l4 4 4-4M3.5 16.5h13",
  compare: "M2.5 14l5-7 4 3 6-6M2.5 17l5-3 4 1.5 6-4.5",
  left: "M12 5l-5 5 5 5",
  right: "M8 5l5 5-5 5",
  plus: "M10 4.5v11M4.5 10h11",
  minus: "M4.5 10h11",
  close: "M5.5 5.5l9 9M14.5 5.5l-9 9",
  light:
    "M10 6.8a3.2 3.2 0 1 0 0 6.4 3.2 3.2 0 0 0 0-6.4zM10 2v1.5M10 16.5V18M2 10h1.5M16.5 10H18M4.3 4.3l1.1 1.1M14.6 14.6l1.1 1.1M4.3 15.7l1.1-1.1M14.6 5.4l1.1-1.1",
  dark: "M16.5 11.8A7 7 0 0 1 8.2 3.5a7 7 0 1 0 8.3 8.3z",
};

export function icon(name) {
  const attributes = { viewBox: "0 0 20 20", "aria-hidden": true, class: name };
  return h("svg.icon", attributes, h("path", { d: PATHS[name] }));
}

export function iconButton(name, label, onclick, attributes = {}) {
  const named = { type: "button", title: label, "aria-label": label, onclick, ...attributes };
  return h("button.quiet.square", named, icon(name));
}
