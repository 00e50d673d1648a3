import { h } from "../dom.js";
import { number } from "../format.js";
import { NONFINITE_MARKS } from "./traces.js";

const DASHES = { dash: "5 3", dot: "2 2", dashdot: "6 2 2 2" };

export function swatch({ colour, dash, dots }) {
  const stroke = { "stroke-dasharray": dots ? "0 5" : DASHES[dash], class: dots && "dots" };
  return h(
    "svg.swatch",
    { viewBox: "0 0 18 8", "aria-hidden": true, style: `color: var(--${colour})` },
    h("path", { d: "M1 4h16", ...stroke }),
  );
}

/** Says what each stroke on the chart is, unless there is only one. */
export function legend(spec, drawn, scale) {
  const { limits = [], forecasts = [], format = number } = spec;
  const lines = spec.lines.filter((line) => !line.onlyNonfinite);
  const item = (key, text) => h("li", key, h("span", text));
  const kinds = new Set(drawn.flatMap(({ curve }) => curve.nonfinite_value ?? []));
  const isReduced = (line) =>
    line.dots &&
    drawn.some((each) => each.line.name === line.name && each.curve.count?.some((n) => n > 1));
  const labelOf = (line) => `${line.label}${isReduced(line) ? " (extremes; zoom in for all)" : ""}`;
  const limitText = (value) =>
    `limit ${format(value)}${scale?.holds(value) === false ? ", off the scale" : ""}`;
  return h(
    "ul.legend",
    (lines.length > 1 || lines[0]?.label !== spec.title) &&
      lines.map((line) => item(swatch(line), labelOf(line))),
    drawn.some(({ curve }) => curve.shades?.length) && item(h("i.shade"), "window refilling"),
    limits.map(({ value }) => item(swatch({ colour: "critical", dash: "dash" }), limitText(value))),
    forecasts.length > 0 && item(swatch({ colour: "warning", dash: "dot" }), "forecast"),
    Object.entries(NONFINITE_MARKS).map(
      ([kind, { glyph, label }]) =>
        kinds.has(kind) &&
        item(h("b.glyph", { class: !spec.comparing && "critical" }, glyph), label),
    ),
  );
}
