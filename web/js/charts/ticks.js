// Round positions along an axis, each as [value, label].

import { compact, day, stopwatch, whole } from "../format.js";

const CLOCK_INTERVALS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].concat(
  [1, 2, 3, 6, 12, 24].map((hours) => hours * 3600),
);
const DAY = 86_400;

/** The smallest of 1, 2 or 5 times a power of ten that is at least `least`. */
export function roundInterval(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least * (1 - 1e-9));
}

export function multiples(interval, [from, to], offset = 0) {
  const first = Math.ceil((from - offset) / interval);
  const count = Math.min(50, Math.floor((to - offset) / interval) - first + 1);
  return Array.from({ length: count }, (_, index) => (first + index) * interval + offset);
}

export function stepTicks(range, pixels) {
  const spaced = (labelPixels) =>
    multiples(Math.max(1, roundInterval(((range[1] - range[0]) * labelPixels) / pixels)), range);
  const short = spaced(pixels > 600 ? 80 : 48);
  if (short.every((step) => Number(step.toPrecision(3)) === step)) {
    return short.map((step) => [step, compact(step)]);
  }
  return spaced(20 + 7 * whole(range[1]).length).map((step) => [step, whole(step)]);
}

function timeInterval([from, to], pixels) {
  const least = ((to - from) * 80) / pixels;
  if (least < 0.8) return Math.max(0.001, roundInterval(1.25 * least)); // longer labels
  return CLOCK_INTERVALS.find((interval) => interval >= least) ?? DAY * roundInterval(least / DAY);
}

const decimals = (interval) => Math.max(0, Math.ceil(-Math.log10(interval) - 1e-9));

/** The seconds by which the reader's clock is behind UTC, which summer time changes. */
const zoneAt = (seconds) => new Date(1000 * seconds).getTimezoneOffset() * 60;

/** For Unix times, in the reader's time zone. */
export function clockTicks(range, pixels) {
  const interval = timeInterval(range, pixels);
  const zone = zoneAt(range[0]);
  const time = new Intl.DateTimeFormat("en-US", {
    hour: "2-digit",
    minute: "2-digit",
    second: interval < 60 ? "2-digit" : undefined,
    fractionalSecondDigits: decimals(interval) || undefined,
    hourCycle: "h23",
  });
  return multiples(interval, range, zone).map((even) => {
    const seconds = interval > 3600 ? even + zoneAt(even) - zone : even;
    const isMidnight = interval >= DAY || (seconds - zoneAt(seconds)) % DAY === 0;
    return [seconds, (isMidnight ? day : time.format)(Math.round(1000 * seconds))];
  });
}

export function elapsedTicks(range, pixels) {
  const interval = timeInterval(range, pixels);
  const units = Object.entries({ d: DAY, h: 3600, min: 60 });
  const [unit, length] = units.find(([, size]) => interval >= size) ?? ["s", 1];
  const isLate = range[1] > 120 * length && length < 3600; // nobody reads "10801 s"
  const label = (seconds) =>
    isLate
      ? stopwatch(seconds, decimals(interval))
      : `${(seconds / length).toFixed(decimals(interval))} ${unit}`;
  return multiples(interval, range).map((seconds) => [seconds, label(seconds)]);
}
