// From curves to Plotly's traces. A curve has the arrays of /series, and `x` beside `step`.

import { colour } from "../theme.js";
import { lastAtMost } from "./clock.js";
import { asText } from "./plotly.js";

const MOST_DOTTED_POINTS = 24;
const MOST_FULL_RULES = 20;
export const NONFINITE_MARKS = {
  NaN: { symbol: "x", height: 0.95, glyph: "✖", label: "NaN" },
  Infinity: { symbol: "triangle-up", height: 0.95, glyph: "▲", label: "+∞" },
  "-Infinity": { symbol: "triangle-down", height: 0.05, glyph: "▼", label: "−∞" },
};

const translucent = (hex, opacity) =>
  hex +
  Math.round(255 * opacity)
    .toString(16)
    .padStart(2, "0");
const trace = (name, x, y, look) => ({
  type: "scatter",
  mode: "lines",
  name: asText(name),
  x,
  y,
  ...look,
});

/** Points that share a step, such as the gradient steps of one update, become one bucket. */
export function oneBucketPerStep(plot) {
  const keys = ["step", "min", "max", "mean", "count", "nonfinite", "nonfinite_value"];
  const merged = Object.fromEntries(keys.map((key) => [key, []]));
  plot.step.forEach((step, index) => {
    const last = merged.step.length - 1;
    if (merged.step[last] !== step)
      return keys.forEach((key) => merged[key].push(plot[key][index]));
    const [had, added] = [
      merged.count[last] - merged.nonfinite[last],
      plot.count[index] - plot.nonfinite[index],
    ];
    if (added) {
      const share = added / (had + added);
      merged.min[last] = Math.min(merged.min[last] ?? Infinity, plot.min[index]);
      merged.max[last] = Math.max(merged.max[last] ?? -Infinity, plot.max[index]);
      merged.mean[last] = (merged.mean[last] ?? 0) * (1 - share) + plot.mean[index] * share;
    }
    merged.count[last] += plot.count[index];
    merged.nonfinite[last] += plot.nonfinite[index];
    const kinds = new Set(
      [merged.nonfinite_value[last], plot.nonfinite_value[index]].filter(Boolean),
    );
    merged.nonfinite_value[last] = kinds.size > 1 ? "NaN" : ([...kinds][0] ?? null);
  });
  return merged;
}

/** Runs of indices that a line may join: it stops at non-finite values, and after `breaks`. */
function stretches(curve, breaks) {
  const found = [];
  let previous = null;
  curve.step.forEach((step, index) => {
    const part = curve.mean[index] == null ? null : lastAtMost(breaks, step - 1);
    if (part !== null && part !== previous) found.push([]);
    if (part !== null) found.at(-1).push(index);
    previous = part;
  });
  return found;
}

export function lineTraces(line, curve, scale) {
  if (line.onlyNonfinite) return [];
  const color = colour(line.colour);
  const [min, mean, max] = ["min", "mean", "max"].map((key) =>
    curve[key].map((value) => scale.plotted(value)),
  );
  const pick = (values, indices) => indices.map((index) => values[index]);
  if (line.dots) {
    // Of a bucket, the two extremes are values that really occurred; its mean is not.
    const wide = [...min.keys()].filter((index) => min[index] !== max[index]);
    const marker = { color, size: 4, opacity: 0.45 };
    const [x, y] = [curve.x.concat(pick(curve.x, wide)), min.concat(pick(max, wide))];
    return [trace(line.label, x, y, { mode: "markers", marker })];
  }

  const parts = stretches(curve, curve.breaks ?? []);
  const apart = (of, some = parts) => some.flatMap((part) => [...of(part), null]);
  const around = (there, back) => (part) => [...pick(there, part), ...pick(back, part).reverse()];
  const banded = parts.filter((part) => part.some((index) => min[index] !== max[index]));
  const dotted =
    curve.x.length <= MOST_DOTTED_POINTS && !line.interval
      ? parts
      : parts.filter((part) => part.length === 1);
  return [
    banded.length &&
      trace(
        `${line.label}: range`,
        apart(around(curve.x, curve.x), banded),
        apart(around(max, min), banded),
        {
          fill: "toself",
          fillcolor: translucent(color, 0.14),
          // The outline keeps a spike in sight when it is too narrow to have an inside.
          line: {
            color: translucent(color, 0.45),
            width: line.interval ? 0 : 0.8,
            simplify: false,
          },
        },
      ),
    trace(
      line.label,
      apart((part) => pick(curve.x, part)),
      apart((part) => pick(mean, part)),
      {
        line: { color, width: line.width ?? 1.5, dash: line.dash ?? "solid" },
      },
    ),
    dotted.length &&
      trace(`${line.label}: points`, pick(curve.x, dotted.flat()), pick(mean, dotted.flat()), {
        mode: "markers",
        marker: { color, size: 4.5 },
        cliponaxis: false,
      }),
  ].filter(Boolean);
}

/** `tint` is the colour's name. */
export function nonfiniteTraces(curve, scale, tint) {
  return Object.entries(NONFINITE_MARKS).flatMap(([kind, { symbol, height }]) => {
    const x = curve.x.filter((_, index) => curve.nonfinite_value?.[index] === kind);
    const y = x.map(() => scale.atHeight(height));
    const marker = { symbol, size: 8, color: colour(tint) };
    return x.length ? [trace(kind, x, y, { mode: "markers", marker, cliponaxis: false })] : [];
  });
}

// One trace for many rules or shades, since Plotly's own shapes are slow by the hundred.

export function upright(name, positions, scale, tint) {
  const x = positions.flatMap((at) => [at, at, null]);
  const foot = positions.length > MOST_FULL_RULES ? 0.96 : 0; // a crowd would hide the data
  const y = positions.flatMap(() => [scale.atHeight(foot), scale.atHeight(1), null]);
  return trace(name, x, y, {
    line: { color: translucent(colour(tint), tint === "muted" ? 0.4 : 0.7), width: 1 },
  });
}

export function shaded(name, spans, scale) {
  const [low, high] = [scale.atHeight(0), scale.atHeight(1)];
  const x = spans.flatMap(([from, to]) => [from, from, to, to]);
  const y = spans.flatMap(() => [low, high, high, low]);
  const fillcolor = translucent(colour("muted"), 0.09);
  return trace(name, x, y, { fill: "toself", fillcolor, line: { width: 0, simplify: false } });
}

export function guide(name, x, y, tint, dash) {
  return trace(name, x, y, { line: { color: colour(tint), width: 1.4, dash } });
}
