import { lineLook } from "../../charts/catalogue.js";
import { swatch } from "../../charts/legend.js";
import { finalReward, groupKey, groupVerdict } from "../../components/group-figures.js";
import { iconButton } from "../../components/icon.js";
import { wrappable } from "../../components/run-names.js";
import { differingNames } from "../../components/run-table.js";
import { section } from "../../components/section.js";
import { table } from "../../components/table.js";
import { h } from "../../dom.js";
import { plain, plural } from "../../format.js";
import { link } from "../../router.js";

const MOST_VALUES = 3;

/** The highest final reward first. `remove` takes the ids of runs. */
export function groupList(bands, conclusion, remove) {
  const level = ([{ group }]) => group?.final_reward.iqm ?? -Infinity;
  const item = ([{ group, label, runs, source }, index]) => {
    const href = group
      ? link("runs", { project: group.project, group: group.name })
      : runs.length === 1 && link(`runs/${runs[0].id}`);
    return h(
      "li",
      { key: group ? groupKey(group) : source.id },
      swatch(lineLook(index)),
      h("div.name", h("a", { href }, wrappable(label)), h("small", plural(runs.length, "run"))),
      group && [groupVerdict(group), finalReward(group)],
      iconButton("close", `Remove ${label}`, () => remove(runs.map(({ id }) => id))),
    );
  };
  const ranked = bands.map((band, index) => [band, index]).sort((a, b) => level(b) - level(a) || 0);
  return h(
    "section.card.groups",
    { "aria-label": "Groups" },
    conclusion && h("p.conclusion", conclusion),
    h("ul", ranked.map(item)),
    h("p.hint", "Final reward: the interquartile mean over runs, and its 95% bootstrap interval."),
  );
}

export function differences(subjects) {
  const cell = (settings, name) => {
    const values = [...new Set(settings.map((each) => plain(each.get(name))))].sort();
    return values.length > MOST_VALUES ? plural(values.length, "value") : values.join(" or ");
  };
  const rows = differingNames(subjects.flatMap(({ settings }) => settings)).map((name) => [
    name.split(/(?<=[._])/).map((piece) => [piece, h("wbr")]),
    ...subjects.map(({ settings }) => cell(settings, name)),
  ]);
  const headings = subjects.map(({ label }, index) =>
    h("span", swatch(lineLook(index)), h("div", wrappable(label))),
  );
  return section(
    { title: "What differs", hint: "Hyperparameters, wrappers, commits and versions." },
    h(
      "div.card",
      rows.length
        ? table(["", ...headings], rows, "differences")
        : h("p.muted", "Nothing that was recorded."),
    ),
  );
}
