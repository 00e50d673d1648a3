// Runs with their rewards and the settings in which they differ, sorted by any column.

import { get } from "../api.js";
import { h } from "../dom.js";
import { flattened, number, plain, whole } from "../format.js";
import { link, params, setParams } from "../router.js";
import { icon } from "./icon.js";
import { wrappable } from "./run-names.js";
import { verdictOf } from "./status.js";

export const MOST_COMPARED = 1000;
const SHOWN_AT_FIRST = 50;
// Hundreds of runs take the server a while, so it is left this many times as long in peace.
const REST_PER_WAIT = 5;
const collator = new Intl.Collator("en", { numeric: true });

/** The answer of /compare, asked for no more often than it can be afforded. */
export class Comparison {
  runs = [];
  groups = [];
  series = [];
  conclusion = "";
  #asked = null;
  #due = 0;

  async refresh(ids) {
    const [runs, began] = [ids.join(), Date.now()];
    if (runs === this.#asked && began < this.#due) return;
    const answer = runs ? await get("compare", { runs }) : new Comparison();
    Object.assign(this, answer);
    [this.#asked, this.#due] = [runs, Date.now() + REST_PER_WAIT * (Date.now() - began)];
  }
}

/** A configuration as a Map of what can be compared. */
export function settingsOf({ algorithm, env, seed, wrappers, git_commit: commit, ...config }) {
  const { hyperparameters, wrapper_settings: ofWrappers, versions } = config;
  const all = flattened({
    ...{ algorithm, env, seed, ...hyperparameters },
    wrappers: Array.isArray(wrappers) ? wrappers.join(", ") : wrappers,
    ...ofWrappers,
    commit: String(commit ?? "").replace(/^(\w{10})\w+/, "$1") || null,
    versions: Object.keys(versions ?? {}).length ? versions : null,
  });
  return new Map([...all].filter(([, value]) => value != null));
}

/** Those in which `settings`, which are Maps, are not all the same. */
export function differingNames(settings) {
  const names = [...new Set(settings.flatMap((each) => [...each.keys()]))];
  return names.filter((name) => new Set(settings.map((each) => plain(each.get(name)))).size > 1);
}

/** What is missing comes last either way. */
function compared(a, b, sign) {
  if (a == null || b == null) return (a == null) - (b == null);
  const areNumbers = typeof a === "number" && typeof b === "number";
  return sign * (areNumbers ? a - b : collator.compare(plain(a), plain(b)));
}

function columnsOf(runs) {
  const settings = new Map(runs.map((run) => [run, settingsOf(run.config)]));
  const reward = (key, title) => ({
    key,
    title,
    highestFirst: true,
    value: (run) => (Number.isFinite(run[key]) ? run[key] : null),
    cell: (run) => number(run[key], 4),
  });
  const name = (run) => {
    const { level, text } = verdictOf(run);
    const verdict = h("span.row", { title: text, role: "img", "aria-label": text }, icon(level));
    return h("div", verdict, h("a", { href: link(`runs/${run.id}`) }, wrappable(run.name)));
  };
  const isOwnGroup = (run) => !run.group || run.name.startsWith(`${run.group}/`);
  return [
    { key: "name", title: "Run", value: (run) => run.name, cell: name },
    !runs.every(isOwnGroup) && { key: "group", title: "Group", value: (run) => run.group },
    reward("final_reward", "Reward"),
    runs.some((run) => run.evaluation_reward != null) && reward("evaluation_reward", "Evaluation"),
    ...differingNames([...settings.values()]).map((title) => ({
      key: `setting.${title}`,
      title,
      value: (run) => settings.get(run).get(title),
    })),
  ].filter(Boolean);
}

export function runTable(runs, redraw) {
  const columns = columnsOf(runs);
  const [, minus, key] = (params().by ?? "-final_reward").match(/^(-?)(.*)$/s);
  const sorted = columns.find((column) => column.key === key) ?? columns[0];
  const rows = [...runs].sort((a, b) => compared(sorted.value(a), sorted.value(b), minus ? -1 : 1));
  const shown = params().rows === "all" ? rows : rows.slice(0, SHOWN_AT_FIRST);
  const set = (changes) => () => {
    setParams(changes);
    redraw();
  };
  function heading(column) {
    const falls = column === sorted ? !minus : column.highestFirst;
    const order = column === sorted ? (minus ? "descending" : "ascending") : null;
    const onclick = set({ by: `${falls ? "-" : ""}${column.key}` });
    return h("th", { scope: "col", "aria-sort": order }, h("button", { onclick }, column.title));
  }
  const cell = (run) => (column, index) => {
    const content = column.cell?.(run) ?? plain(column.value(run));
    return index ? h("td", h("div", content)) : h("th", { scope: "row" }, content);
  };
  const row = (run) => h("tr", { key: run.id }, columns.map(cell(run)));
  return h(
    "div.card",
    h(
      "div.scrolls",
      h("table.sortable", h("thead", h("tr", columns.map(heading))), h("tbody", shown.map(row))),
    ),
    shown.length < rows.length &&
      h("button.more", { onclick: set({ rows: "all" }) }, `Show all ${whole(rows.length)}`),
  );
}
