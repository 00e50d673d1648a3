// Numbers and times as people read them. The API writes non-finite numbers as strings.

const LOCALE = "en-US"; // as in the server's sentences
const compactFormat = new Intl.NumberFormat(LOCALE, {
  notation: "compact",
  maximumSignificantDigits: 3,
});
const wholeFormat = new Intl.NumberFormat(LOCALE, { maximumFractionDigits: 0 });

/** Writes a moment's day and `parts` of its time, with its year unless that is this one. */
function dated(parts) {
  const [short, long] = [undefined, "numeric"].map(
    (year) => new Intl.DateTimeFormat(LOCALE, { year, month: "short", day: "numeric", ...parts }),
  );
  return (moment) => {
    const date = new Date(moment);
    return (date.getFullYear() === new Date().getFullYear() ? short : long).format(date);
  };
}

export const whole = (value) => wholeFormat.format(value);
export const compact = (value) => compactFormat.format(value).replace("K", "k");
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const day = dated({});
export const dateTime = dated({
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});
export const words = (name) => name.replaceAll("_", " ");
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** With a single digit, as for powers of ten along an axis, exponents begin sooner. */
export function number(given, digits = 3) {
  if (given == null) return "–";
  const value = Number(given);
  if (Number.isNaN(value)) return "NaN";
  if (!Number.isFinite(value)) return value > 0 ? "+∞" : "−∞";
  const size = Math.abs(value);
  let text = String(Number(size.toPrecision(digits)));
  if (size >= (digits > 1 ? 1e7 : 1e4) || (size > 0 && size < 1e-3)) {
    text = size.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
  } else if (size >= 10 ** digits) text = whole(size);
  return value < 0 ? `−${text}` : text;
}

export function bytes(value, digits = 3) {
  if (!Number.isFinite(value) || Math.abs(value) < 1e3) return number(value, digits);
  const power = Math.min(4, Math.floor(Math.log10(Math.abs(value)) / 3));
  return `${number(value / 1e3 ** power, digits)} ${["", "kB", "MB", "GB", "TB"][power]}`;
}

export function percent(share, digits = 3) {
  return Number.isFinite(share) ? `${number(share * 100, digits)}%` : number(share);
}

export function duration(seconds) {
  for (const [unit, length] of Object.entries({ days: 86_400, h: 3600, min: 60 })) {
    if (seconds >= 2 * length) return `${whole(seconds / length)} ${unit}`;
  }
  return `${Math.max(1, Math.round(seconds))} s`;
}

/** As in 2:05:09.25. */
export function stopwatch(seconds, decimals = 0) {
  const rounded = Number(seconds.toFixed(decimals));
  const minutes = String(Math.floor(rounded / 60) % 60).padStart(2, "0");
  const rest = (100 + (rounded % 60)).toFixed(decimals).slice(1);
  return `${Math.floor(rounded / 3600)}:${minutes}:${rest}`;
}

export function ago(moment) {
  const seconds = (Date.now() - new Date(moment)) / 1000;
  return seconds < 5 ? "just now" : `${duration(seconds)} ago`;
}

/** Any JSON value, on one line. */
export function plain(value) {
  if (value == null) return "–";
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

/** Nested objects as one, with keys such as `policy_kwargs.net_arch`. */
export function flattened(object, prefix = "") {
  const entries = Object.entries(object ?? {}).flatMap(([key, value]) =>
    value?.constructor === Object && Object.keys(value).length
      ? [...flattened(value, `${prefix}${key}.`)]
      : [[prefix + key, value]],
  );
  return new Map(entries);
}
