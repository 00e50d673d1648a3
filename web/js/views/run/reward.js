import { nameFor } from "../../charts/catalogue.js";
import { rewardLines, rewardNames, standInOf } from "../../charts/reward-lines.js";
import { h } from "../../dom.js";
import { link, params, setParams } from "../../router.js";
import { alertMark, annotations, restartMark } from "./evidence.js";
import { beginsTraining } from "./restart.js";

// So few make no curve, and are shown one by one.
const FEW_EPISODES = 5;

export function rewardChart(view) {
  const { source, restarts } = view;
  const { reported, continuous } = rewardLines(source, restarts);
  if (!reported && !continuous) return null;

  const isSparse = !reported && source.series.get(nameFor("episode return")).points < FEW_EPISODES;
  const showEpisodes = Boolean(continuous) && (isSparse || params().episodes === "1");
  const toggleEpisodes = () => {
    setParams({ episodes: showEpisodes ? null : 1 });
    view.draw();
  };
  const [names, standIn] = [rewardNames(source), standInOf(source)];
  const lines = [
    showEpisodes && {
      source,
      role: "dots",
      name: nameFor("episode return"),
      label: "single episodes",
      colour: "series-5",
      dots: true,
    },
    // Beneath the other, so that it shows only where the two part.
    reported && {
      ...reported,
      label: standIn?.label ?? "as reported",
      colour: continuous ? "series-2" : "series-1",
      width: continuous ? 1.6 : 2,
    },
    continuous && {
      ...continuous,
      label: "from episodes, with 95% band",
      colour: "series-1",
      width: 2.4,
    },
    ...names.map((name) => ({ source, name, label: name, onlyNonfinite: true })),
  ];
  const alarms = view.alerts.filter(
    (alert) => names.includes(alert.series) || (alert.severity !== "info" && !alert.symptom_of),
  );
  const overlaid = link("compare", { runs: source.id, show: "trainings" });
  return view.board.chart({
    ...annotations(view, names),
    key: "reward",
    title: standIn?.title ?? "Episode reward",
    size: "large",
    lines: lines.filter(Boolean),
    marks: [
      ...restarts.map((restart) => restartMark(view, restart)),
      ...alarms.map((alert) => alertMark(view, alert)),
    ],
    tools: [
      restarts.some(beginsTraining) && h("a.button.quiet", { href: overlaid }, "Overlay trainings"),
      continuous &&
        !isSparse &&
        h("button.quiet", { "aria-pressed": showEpisodes, onclick: toggleEpisodes }, "Episodes"),
    ],
    hint:
      restarts.length > 0 &&
      !standIn &&
      "Where a restart empties the window behind the reported mean, its next points rest on few episodes. " +
        (continuous
          ? "The curve from episodes runs across restarts, but for those on fresh weights. "
          : "Episode counts are estimates. ") +
        "Open a restart's marker for its verdict.",
  });
}
