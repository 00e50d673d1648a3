// The answer, on top: what went wrong first and what to do, or the alert that the link names.

import { nameFor } from "../../charts/catalogue.js";
import { alertActions, worstSeverity } from "../../components/alert-actions.js";
import { codeBlock } from "../../components/clipboard.js";
import { icon } from "../../components/icon.js";
import { prose } from "../../components/prose.js";
import { severityBadge, timeAgo, verdictOf } from "../../components/status.js";
import { h } from "../../dom.js";
import { plural, whole } from "../../format.js";
import { link } from "../../router.js";
import { checkList } from "./checks.js";
import { adviceWithoutCode, wayBack } from "./checkpoints.js";
import { evidenceChart, linkToAlert } from "./evidence.js";
import { exceptionIndex, revealException, savedFiles } from "./exceptions.js";

const MOST_LISTED = 8;

export function diagnosisCard(view) {
  const { diagnosis, alerts, chosenAlert } = view;
  const open = alerts.filter(({ state }) => state === "open");
  const alarms = open.filter(({ severity }) => severity !== "info");
  const first = diagnosis.active
    ? diagnosis.chain[0]
    : alarms.find((a) => a.severity === worstSeverity(alarms));
  const alert = chosenAlert ?? first;
  return alert ? troubled(view, alert, open) : calm(view, open);
}

function links(title, alerts, { current, ordered = false } = {}) {
  const item = (alert) =>
    h(
      "li",
      { key: alert.id },
      h(
        "a",
        {
          href: linkToAlert(alert),
          title: `Step ${whole(alert.step)}`,
          "aria-current": alert.id === current?.id ? "true" : null,
        },
        icon(alert.severity),
        alert.title,
      ),
    );
  const left = alerts.length - MOST_LISTED;
  return (
    alerts.length > 0 &&
    h(
      "div.stack.tight",
      h("h3", title),
      h(
        "ol.chain",
        { class: ordered && "ordered" },
        alerts.slice(0, MOST_LISTED).map(item),
        left > 0 && h("li.muted", `${left} more in the timeline`),
      ),
    )
  );
}

function caveats(run) {
  const dropped =
    run.dropped_points > 0 && `The trainer had to give up ${plural(run.dropped_points, "point")}.`;
  const notes = [dropped, ...run.notes].filter(Boolean);
  return (
    notes.length > 0 &&
    h(
      "details.caveats.muted",
      { open: notes.length <= 2 },
      h("summary", `${plural(notes.length, "note")} on what was measured`),
      notes.map((note) => h("p.prose", prose(note))),
    )
  );
}

/** For a run with no open warning: the level, and two sentences that claim no more than is known. */
function allClear({ run, source, alerts }) {
  const found = alerts.length ? "No warning is open." : "No rule has found anything wrong.";
  if (run.status === "crashed") return ["info", "The trainer crashed", `${found} ${run.headline}.`];
  if (run.status === "lost") return ["info", "The trainer is silent", `${found} ${run.headline}.`];
  if (!source.series.size)
    return ["info", "No points have arrived", "There is nothing to judge or to draw."];
  return [verdictOf(run).level, run.headline, found];
}

function calm(view, open) {
  const { run, source, diagnosis, alerts } = view;
  const past = alerts.filter(({ state, severity }) => state === "resolved" && severity !== "info");
  const [level, title, found] = allClear(view);
  const weights =
    {
      true: past.length ? " The weights are finite now." : " The weights are finite.",
      false: " The weights hold NaN or inf.",
    }[diagnosis.weights_finite] ?? "";
  const figures =
    run.measure === "reward" &&
    run.learning !== "too_early" &&
    source.series.has(nameFor("episode return"))
      ? " The second figure is of the latest episodes, which the chart's mean of 100 lags behind."
      : "";

  return h(
    "section.card.diagnosis.calm",
    { class: level, "aria-label": "Diagnosis" },
    icon(level),
    h(
      "div.stack",
      h("div", h("h2", title), h("p.muted", found + weights + figures)),
      checkList(view, "What was checked"),
      links("Worth knowing", open),
      links(
        "Earlier, and since resolved",
        [...new Map(past.map((alert) => [alert.title, alert])).values()].reverse(),
      ),
      caveats(run),
    ),
  );
}

function troubled(view, alert, open) {
  const { diagnosis, run, app } = view;
  const cause = alert.symptom_of ?? alert.id;
  const isDiagnosis = diagnosis.chain[0]?.id === cause;
  const chain = isDiagnosis
    ? diagnosis.chain
    : view.alerts.filter((a) => a.id === cause || a.symptom_of === cause);
  const symptoms = alert.symptom_of ? [] : chain.slice(1);
  const unrelated = open.filter(
    ({ id }) => id !== alert.id && !chain.some((each) => each.id === id),
  );
  const stillOpen = [alert, ...symptoms].filter(({ state }) => state === "open");
  const severity = worstSeverity(stillOpen);
  const role = alert.symptom_of ? "A symptom" : symptoms.length ? "What went wrong first" : null;
  const raised = [alert, ...symptoms]
    .map((each) => exceptionIndex(each, view.exceptions))
    .find((index) => index >= 0);
  const { fix, stack, recording } = alert.details;
  const wereSpoilt =
    chain.some((each) => each.cause === "nonfinite_weights") ||
    view.exceptions[raised]?.weights_finite === false;
  const weights = {
    true: wereSpoilt
      ? "Other weights have been loaded since, and those are finite."
      : "The weights are still finite.",
    false: "The weights now hold NaN or inf: they are lost, so go back to a checkpoint.",
  }[diagnosis.weights_finite];
  return h(
    "section.card.diagnosis",
    { class: severity ?? "resolved", "aria-label": "Diagnosis" },
    h(
      "div.stack",
      h(
        "div.row.muted",
        severity
          ? severityBadge(severity)
          : h("span.badge", `Resolved at step ${whole(alert.resolved_step)}`),
        h("span", role && `${role} · `, `step ${whole(alert.step)} · `, timeAgo(alert.fired)),
      ),
      h("h2", alert.title),
      h("p.prose", prose(alert.summary)),
      alert.advice &&
        h("div", h("h3", "What to do"), h("p.prose", prose(adviceWithoutCode(alert)))),
      typeof fix === "string" && !alert.advice.includes(fix) && codeBlock(fix, "the fix"),
      isDiagnosis &&
        weights &&
        h("p.weights", icon(diagnosis.weights_finite ? "ok" : "critical"), weights),
      wayBack(
        [alert, ...symptoms],
        isDiagnosis && diagnosis.weights_finite === false && view.checkpoints,
      ),
      savedFiles(recording, alert.summary),
      typeof stack === "string" &&
        h("details", h("summary", "Where the trainer is"), codeBlock(stack, "the stack")),
      chain.length > 1 && links("In order", chain, { current: alert, ordered: true }),
      links("Also open", unrelated),
      checkList(view, run.headline),
      caveats(run),
      h(
        "div.row",
        alertActions(app, alert, symptoms),
        raised !== undefined &&
          h("button", { onclick: () => revealException(raised) }, "Traceback"),
        view.chosenAlert && h("a.button", { href: link(`runs/${run.id}`) }, "Whole run"),
      ),
    ),
    evidenceChart(view, alert),
  );
}
