// How a group's health and reward are shown, wherever the group is.

import { h } from "../dom.js";
import { number, plural } from "../format.js";
import { icon } from "./icon.js";

export const groupKey = ({ project, name }) => JSON.stringify([project, name]);

/** Only a group in which every run is learning is green. */
export function groupLevel({ health, learning, dipping, runs }) {
  if (health === "critical" || health === "warning") return health;
  return learning.improving === runs && !dipping ? "ok" : "info";
}

export const groupVerdict = (group) =>
  h("div.verdict", icon(groupLevel(group)), h("span", { title: group.summary }, group.summary));

export function finalReward({ final_reward: { iqm, low, high, runs, too_few: isRough } }) {
  if (iqm === null) return h("span.faint", "–");
  const title = `The interquartile mean of ${plural(runs, "run")}, with a 95% bootstrap interval`;
  return h(
    "div.final-reward",
    { title },
    h("b", number(iqm)),
    low !== null && ` (${number(low)} to ${number(high)})`,
    isRough && h("small", "too few seeds to rely on"),
  );
}
