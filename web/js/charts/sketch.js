// A figure as plain SVG. Plotly takes a second or more to arrive and start, and longer on a phone;
// until then this stands in its place. It knows only the looks that traces.js uses.

import { h } from "../dom.js";
import { NONFINITE_MARKS } from "./traces.js";

const DASHES = { dash: "9 9", dot: "3 3", dashdot: "9 3 3 3" };

export function sketch({ data, layout, scale, ticks }) {
  const { width, height, margin, xaxis, yaxis, font } = layout;
  const [wide, high] = [width - margin.l - margin.r, height - margin.t - margin.b];
  const share = (value, [from, to]) => (value - from) / (to - from);
  const across = (x) => wide * share(x, xaxis.range);
  const down = (y) => high * (1 - share(scale.type === "log" ? Math.log10(y) : y, yaxis.range));

  function shape({ x, y, line, marker, fillcolor }) {
    const points = x.map((at, index) => y[index] != null && [across(at), down(y[index])]);
    const mark = Object.values(NONFINITE_MARKS).find(({ symbol }) => symbol === marker?.symbol);
    if (mark) {
      const look = { fill: marker.color, "text-anchor": "middle", dy: 4 };
      return points.map(([left, top]) => h("text", { x: left, y: top, ...look }, mark.glyph));
    }
    const move = (point, index) =>
      marker ? `M${point}h0` : `${points[index - 1] ? "L" : "M"}${point}`;
    return h("path", {
      d: points.map((point, index) => (point ? move(point, index) : "")).join(""),
      fill: fillcolor ?? "none",
      opacity: marker?.opacity,
      stroke: (marker ?? line).color,
      "stroke-width": marker?.size ?? line.width,
      "stroke-dasharray": DASHES[line?.dash],
      "stroke-linecap": marker && "round",
      "stroke-linejoin": "round",
    });
  }

  const rule = (top, stroke) => h("path", { d: `M0 ${top}h${wide}`, stroke });
  const label = (text, x, y, anchor) => h("text", { x, y, "text-anchor": anchor }, text);
  return h(
    "svg.sketch",
    { width, height, fill: font.color, "font-size": font.size, "aria-hidden": true },
    h(
      "g",
      { transform: `translate(${margin.l} ${margin.t})` },
      ticks.y.map(([value, text]) => {
        const top = down(scale.plotted(value));
        return [rule(top, yaxis.gridcolor), label(text, -6, top + 4, "end")];
      }),
      ticks.x.map(([value, text]) => label(text, across(value), high + 18, "middle")),
      rule(high, xaxis.linecolor),
      h("svg", { width: wide, height: high }, data.map(shape)),
    ),
  );
}
