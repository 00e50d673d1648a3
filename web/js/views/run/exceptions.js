import { codeBlock } from "../../components/clipboard.js";
import { prose } from "../../components/prose.js";
import { section } from "../../components/section.js";
import { table } from "../../components/table.js";
import { h } from "../../dom.js";
import { plain, whole } from "../../format.js";

/** What the flight recorder kept, as { what: path }, unless `said` has named it already. */
export function savedFiles(recording, said = "") {
  const files = Object.entries(recording ?? {}).filter(([, path]) => !said.includes(path));
  return (
    files.length > 0 &&
    h(
      "div.saved",
      h("h3", "Saved on the trainer's disk"),
      files.map(([what, path]) => h("p", h("span.muted", `${what}: `), h("code", plain(path)))),
    )
  );
}

/** Which of `exceptions` an alert announces, or -1. */
export function exceptionIndex(alert, exceptions) {
  return exceptions.findIndex(
    ({ cause, steps, first_step: first }) =>
      cause === alert.cause && [first, ...steps].includes(alert.step),
  );
}

export function revealException(index) {
  const details = document.querySelectorAll("details.exception")[index];
  details.open = true;
  details.querySelector("summary").focus();
  details.scrollIntoView();
}

function fate(worker) {
  const code = worker?.exit_code ?? null;
  return `worker ${plain(worker?.index)} ${code === null ? "died" : `exited with ${plain(code)}`}`;
}

function facts(exception) {
  const { count, first_step: first, phase, place, env_index: env } = exception;
  return [
    `${count > 1 ? "First at" : "At"} step ${whole(first)}`,
    phase !== "unknown" && `phase: ${phase}`,
    env !== null && `env ${env}`,
    ...exception.workers.map(fate),
    { true: "the weights were finite", false: "the weights were not finite" }[
      exception.weights_finite
    ],
    place,
  ];
}

function entry(exception, index) {
  const { type, message, count, explanation, advice, traceback, actions } = exception;
  const { last_message: lastMessage, last_traceback: lastTraceback } = exception;
  const isAlike = lastMessage === message && lastTraceback === traceback;
  const actionRows = actions.map((each) => [plain(each?.step), h("code", plain(each?.action))]);
  return h(
    "details.exception",
    { key: exception.kind, open: index === 0 },
    h(
      "summary",
      h("strong", type),
      count > 1 && h("span.badge", `${whole(count)} times`),
      h("span.exception-message.muted", lastMessage),
    ),
    h(
      "div.stack",
      count > 1 && h("p.muted", `The latest, at step ${whole(exception.last_step)}`),
      count > 1 && codeBlock(lastTraceback || lastMessage, "the latest traceback"),
      h("p.muted", facts(exception).filter(Boolean).join(" · ")),
      explanation && h("p.prose", prose(explanation)),
      advice && h("p.prose", h("strong", "What to do: "), prose(advice)),
      (count === 1 || !isAlike) && codeBlock(traceback || message, "the traceback"),
      savedFiles(exception.recording),
      actions.length > 0 &&
        h(
          "details",
          h("summary", "The actions that led up to it"),
          table(["Trainer's step", "Action"], actionRows),
        ),
    ),
  );
}

export function exceptionList(exceptions) {
  const heading = {
    id: "exceptions",
    title: "Exceptions",
    hint: "Grouped by the place that raised them.",
  };
  return (
    exceptions.length > 0 && section(heading, h("div.card.flush.entries", exceptions.map(entry)))
  );
}
