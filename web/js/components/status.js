// How a run's health, status and progress are put into words, wherever the run is shown.

import { h } from "../dom.js";
import { ago, capitalised, compact, dateTime, duration, whole } from "../format.js";
import { icon } from "./icon.js";

export const STATUSES = ["running", "finished", "stopped", "crashed", "lost"];

export const severityBadge = (severity) =>
  h("span.badge", { class: severity }, icon(severity), capitalised(severity));

export const statusLabel = (status) => h("span.status", { class: status }, capitalised(status));

export const timeAgo = (moment) =>
  h("time", { datetime: moment, title: dateTime(moment) }, ago(moment));

/** No open alert is not the same as well: only a run that is learning is green. */
export function verdictOf(run) {
  if (run.verdict) return { level: run.health, text: run.verdict };
  if (run.status === "crashed") return { level: "info", text: "Crashed, with no alert open" };
  if (run.status === "lost") return { level: "info", text: "Silent, with no alert open" };
  return {
    level: { improving: run.dipping ? "info" : "ok", fallen: "warning" }[run.learning] ?? "info",
    text: run.headline.replace(". ", ".\n"),
  };
}

export function progressText(run) {
  const done =
    run.step < run.total_steps ? `${compact(run.step)} of ${compact(run.total_steps)}` : null;
  return done ?? `${compact(run.step)} steps`;
}

export const timeLeft = (run) => (run.seconds_left ? `${duration(run.seconds_left)} left` : null);

export function progressBar(run) {
  if (!run.total_steps) return null;
  const share = Math.min(1, run.step / run.total_steps);
  const attributes = {
    class: run.status,
    role: "progressbar",
    "aria-label": "Progress",
    "aria-valuenow": Math.round(100 * share),
    title: `Step ${whole(run.step)} of ${whole(run.total_steps)}`,
  };
  return h("div.progress", attributes, h("div", { style: `width: ${100 * share}%` }));
}
