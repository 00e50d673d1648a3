// Small inputs that several views share.

import { h } from "../dom.js";

/** `options` are [value, text] pairs. */
export function select(label, value, options, onChange) {
  return h(
    "select",
    { "aria-label": label, value: value ?? "", onchange: (event) => onChange(event.target.value) },
    options.map(([key, text]) => h("option", { key, value: key }, text)),
  );
}

/** A row of buttons of which one is pressed. `options` are [value, content] pairs. */
export function segmented(label, value, options, onChange) {
  return h(
    "div.segmented",
    { role: "group", "aria-label": label },
    options.map(([key, content]) =>
      h("button", { "aria-pressed": key === value, onclick: () => onChange(key) }, content),
    ),
  );
}

export function searchBox(label, value, onChange) {
  return h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value: value ?? "",
    oninput: (event) => onChange(event.target.value),
  });
}

export const field = (label, input, hint) =>
  h("label.field", h("span", label), input, hint && h("small", hint));
