// Between run steps and wall time, by interpolation.

/** The index of the last item of `sorted` that is at most `value`, or -1. */
export function lastAtMost(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

function interpolate(from, to, value) {
  const last = from.length - 1;
  const index = lastAtMost(from, value);
  // Beyond what was measured, as for a forecast, the average pace holds.
  const [a, b] = index < 0 || index === last ? [0, last] : [index, index + 1];
  const slope = from[b] > from[a] ? (to[b] - to[a]) / (from[b] - from[a]) : 0;
  const anchor = Math.max(index, 0);
  return to[anchor] + (value - from[anchor]) * slope;
}

export class Clock {
  steps = [];
  times = [];

  /** From replies of /series for the wall time. Later ones add detail to the first. */
  constructor(lastStep, ...plots) {
    const knots = plots.flatMap((plot) => plot.step.map((step, i) => [step, plot.min[i]]));
    knots.push([Math.max(lastStep, plots[0].step.at(-1)), plots[0].max.at(-1)]);
    for (const [step, time] of knots.sort((a, b) => a[0] - b[0])) {
      if (time == null || step === this.steps.at(-1)) continue;
      this.steps.push(step);
      this.times.push(Math.max(time, this.times.at(-1) ?? time)); // a clock may be set back
    }
  }

  timeAt(step) {
    return interpolate(this.steps, this.times, step);
  }

  stepAt(time) {
    return interpolate(this.times, this.steps, time);
  }

  /** Measured steps that are sure to enclose a stretch of time. */
  stepsAround([from, to]) {
    const [first, last] = [lastAtMost(this.times, from), lastAtMost(this.times, to) + 1];
    return [this.steps[first] ?? 0, this.steps[last] ?? null];
  }
}
