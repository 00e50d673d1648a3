import { h, render } from "../dom.js";
import { capitalised, dateTime } from "../format.js";
import { icon } from "./icon.js";

let lastAnswer = null;

/** Say that the page is stale, and why; or, with null, stop saying so. */
export function showConnection(problem) {
  if (!problem) lastAnswer = Date.now();
  const since = lastAnswer ? ` This page is as of ${dateTime(lastAnswer)}.` : "";
  render(
    document.getElementById("connection"),
    problem &&
      h(
        "p.notice.failed",
        icon("warning"),
        h("span", h("strong", `${capitalised(problem.message)}.`), `${since} Reconnecting…`),
      ),
  );
}
