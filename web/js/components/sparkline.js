import { h } from "../dom.js";
import { number } from "../format.js";

const [WIDTH, HEIGHT, MARGIN] = [104, 30, 3];

export function sparkline(given) {
  const values = given.map(Number).filter(Number.isFinite);
  if (!values.length) return h("span.faint", "–");
  // Halved, so that the span of two huge values does not overflow.
  const [low, high] = [Math.min(...values) / 2, Math.max(...values) / 2];
  const points = values.map((value, index) => {
    const across = values.length > 1 ? index / (values.length - 1) : 1;
    const up = high > low ? (value / 2 - low) / (high - low) : 0.5;
    return [MARGIN + across * (WIDTH - 2 * MARGIN), HEIGHT - MARGIN - up * (HEIGHT - 2 * MARGIN)];
  });
  const [cx, cy] = points.at(-1);
  const label = `Reward from ${number(values[0])} to ${number(values.at(-1))}`;
  return h(
    "span.sparkline",
    h(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, width: WIDTH, role: "img", "aria-label": label },
      h("polyline", { points: points.join(" ") }),
      h("circle", { cx, cy, r: 2.2 }),
    ),
    number(values.at(-1)),
  );
}
