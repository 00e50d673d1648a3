import { h } from "../dom.js";

/** A titled part of a page, which the toolbar can jump to. */
export function section({ title, hint, tool, ...attributes }, ...content) {
  return h(
    "section.section",
    { tabindex: -1, "aria-label": title, ...attributes },
    h("header.section-head", h("h2", title), hint && h("p.muted", hint), tool),
    content,
  );
}
