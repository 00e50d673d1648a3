// The lines of a reward chart, from /reward.

import { get } from "../api.js";
import { plural } from "../format.js";
import { nameFor } from "./catalogue.js";
import { JUST_AFTER } from "./clock.js";

const EPISODES_FOR_SCALE = 10;
// More would be too short to see as lines, and slow to draw.
const MOST_PIECES = 200;
const latestRequest = new WeakMap();

/** Both curves come in one reply, so the second line to ask gets the first one's request. */
function fetchReward(source, { start, end, max_points }, points) {
  const key = JSON.stringify([start, end, max_points, source.run.restarts, points]);
  if (latestRequest.get(source)?.key !== key) {
    const reply = get(`${source.path}/reward`, { start, end, max_points });
    reply.catch(() => latestRequest.delete(source));
    latestRequest.set(source, { key, reply });
  }
  return latestRequest.get(source).reply;
}

/** From each restart to the first point that has a full window behind it. */
function refillingSpans(segments, restarts) {
  return segments.flatMap(({ step, refilling }) => {
    const restart = restarts.findLast((each) => each.step < step[0])?.step;
    if (restart === undefined || !refilling[0]) return [];
    return [[restart + JUST_AFTER, step[refilling.indexOf(false)] ?? step.at(-1)]];
  });
}

function reportedCurve({ reported, estimated }, restarts) {
  const joined = (key) => reported.flatMap((segment) => segment[key]);
  const note = (count) =>
    count !== null && `${estimated ? "about " : ""}${plural(count, "episode")}`;
  return {
    ...Object.fromEntries(["step", "mean", "min", "max"].map((key) => [key, joined(key)])),
    notes: joined("episodes").map(note),
    breaks: reported.length > MOST_PIECES ? [] : reported.map(({ step }) => step.at(-1)),
    shades: refillingSpans(reported, restarts),
  };
}

function continuousCurve({ continuous: { step, mean, low, high, episodes } }, restarts) {
  // The band around the first few episodes is so wide that it may run off the chart.
  const overflows = episodes.map((count) => count < EPISODES_FOR_SCALE);
  return {
    step,
    mean,
    min: low,
    max: high,
    overflows,
    breaks: restarts.filter((each) => each.fresh_weights).map((each) => each.step),
    notes: episodes.map((n) => plural(n, "episode")),
  };
}

// For a run that has no training reward, with the best first.
const STAND_INS = [
  { role: "evaluation reward", title: "Evaluation reward", label: "in evaluations" },
  { role: "logged reward", title: "Logged reward", label: "as logged, perhaps of single steps" },
];
const trainingNames = (source) =>
  ["mean reward", "episode return"].map(nameFor).filter((name) => source.series.has(name));

/** What is drawn in place of a training reward, if anything. */
export const standInOf = (source) =>
  trainingNames(source).length
    ? undefined
    : STAND_INS.find(({ role }) => source.series.has(nameFor(role)));

export const rewardNames = (source) =>
  standInOf(source) ? [nameFor(standInOf(source).role)] : trainingNames(source);

/** `reported` and `continuous`, each null if the run has nothing to draw it from. */
export function rewardLines(source, restarts = []) {
  const names = rewardNames(source);
  const points = names.map((name) => source.series.get(name).points);
  const line = (role, curveOf, look) => ({
    source,
    role,
    name: names[0],
    version: [restarts.length, points],
    load: async (query) => curveOf(await fetchReward(source, query, points), restarts),
    ...look,
  });
  const isReported = standInOf(source) || names.includes(nameFor("mean reward"));
  return {
    reported: isReported ? line("reported", reportedCurve) : null,
    continuous: names.includes(nameFor("episode return"))
      ? line("continuous", continuousCurve, { interval: true })
      : null,
  };
}
