// Everything that Plotly draws for one chart. Names, legends and marks are HTML, around it.

import { number } from "../format.js";
import { colour } from "../theme.js";
import { asText } from "./plotly.js";
import { Scale } from "./scale.js";
import { isTouch } from "./touch.js";
import * as traces from "./traces.js";

const MARGIN = { l: 56, r: 14, t: 20, b: 24 };
const CHARACTER_PIXELS = 6.5;
const RULE_PIXELS = 4;

/** Everything so far, and as much again at most if a forecast lies ahead; or the zoomed range. */
export function shownRange(spec, axis) {
  if (axis.range) return axis.range;
  const [from, to] = axis.extent;
  const ahead = (spec.forecasts ?? [])
    .filter(({ source }) => source.run.status === "running")
    .map(({ source, step }) => axis.x(source, step));
  return [from, Math.min(2 * to - from, Math.max(to, ...ahead))];
}

/** `drawn` holds a { line, curve } for each line; `log` is the user's choice of scale, if any. */
export function figure({ spec, drawn, axis, log, width, height }) {
  const { marks = [], limits = [], forecasts = [], format = number } = spec;
  const range = shownRange(spec, axis);
  const scale = new Scale(
    drawn.filter(({ line }) => !line.onlyNonfinite).map(({ curve }) => curve),
    {
      log: log ?? spec.log,
      limits: limits.map(({ value }) => value),
      whole: spec.whole,
      fromZero: spec.fromZero,
    },
  );
  const spans = drawn.flatMap(({ line, curve }) =>
    (curve.shades ?? []).map((steps) => steps.map((step) => axis.x(line.source, step))),
  );
  const rules = [...new Set(marks.map(({ tint }) => tint))].map((tint) => {
    const alike = marks.filter((mark) => mark.tint === tint);
    const positions = alike
      .map(({ source, step }) => axis.x(source, step))
      .filter((x) => x >= range[0] && x <= range[1]);
    // Thousands of restarts would be drawn over each other.
    const slots = width / RULE_PIXELS / (range[1] - range[0]);
    const apart = new Map(positions.map((x) => [Math.round(slots * (x - range[0])), x]));
    return traces.upright(alike[0].kind, [...apart.values()], scale, tint);
  });
  const limitLine = ({ value }) =>
    traces.guide("limit", range, [scale.plotted(value), scale.plotted(value)], "critical", "dash");
  const forecastLine = (forecast) => {
    const x = [forecast.from_step, forecast.step].map((step) => axis.x(forecast.source, step));
    const y = [forecast.from_value, forecast.value].map((value) => scale.plotted(Number(value)));
    return traces.guide("forecast", x, y, "warning", "dot");
  };
  const strokes = drawn.flatMap(({ line, curve }) => traces.lineTraces(line, curve, scale));
  const tintOf = (line) => (spec.comparing ? line.colour : "critical");
  const data = [
    ...(spans.length ? [traces.shaded("refilling", spans, scale)] : []),
    ...rules,
    ...strokes.filter(({ fill }) => fill), // no band covers another run's line
    ...strokes.filter(({ fill }) => !fill),
    ...limits.filter(({ value }) => scale.holds(value)).map(limitLine),
    ...forecasts.map(forecastLine),
    ...drawn.flatMap(({ line, curve }) => traces.nonfiniteTraces(curve, scale, tintOf(line))),
  ];

  const ticked = (pairs, place) => ({
    tickmode: "array",
    tickvals: pairs.map(([value]) => place(value)),
    ticktext: pairs.map(([, label]) => asText(label)),
    ticklabelstandoff: 5,
    ticklabeloverflow: "allow",
    tickangle: 0,
    zeroline: false,
    gridcolor: colour("grid"),
  });
  const yTicks = scale.ticks(Math.max(4, Math.round(height / 44)), format);
  const widest = Math.max(0, ...yTicks.map(([, label]) => label.length));
  const margin = { ...MARGIN, l: Math.max(MARGIN.l, 10 + CHARACTER_PIXELS * widest) };
  const pixels = width - margin.l - margin.r;
  // A label that the edge cut short would read as another number.
  const fits = ([x, label]) =>
    ((range[1] - x) / (range[1] - range[0])) * pixels + margin.r >=
    (CHARACTER_PIXELS * label.length) / 2;
  const xTicks = axis.ticks(range, pixels).filter(fits);
  const layout = {
    width,
    height,
    margin,
    showlegend: false,
    hovermode: false,
    // A finger on a chart scrolls the page; touch.js zooms.
    dragmode: isTouch() ? false : "zoom",
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("muted") },
    xaxis: {
      type: "linear",
      range: [...range],
      ...ticked(xTicks, (x) => x),
      showgrid: false,
      showline: true,
      linecolor: colour("border"),
    },
    yaxis: {
      type: scale.type,
      range: [...scale.range],
      fixedrange: true,
      ...ticked(yTicks, (value) => scale.plotted(value)),
    },
  };
  return { data, layout, scale, range, margin };
}
