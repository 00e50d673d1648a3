// The vitals by theme, and how to read each. The names are those of rlvitals/signals.py.

import { bytes, percent } from "../format.js";

export const WALL_TIME = "vitals/wall_time";
export const REWARD_MEAN = "rollout/ep_rew_mean";
export const EPISODE_RETURN = "vitals/episode_return";

/** Clocks and indices, which mean nothing as a curve. */
const isCharted = (name) => !/^vitals\/(wall_time|episode_env|\w+_feature|\w+_action)$/.test(name);

const SHARE = { format: percent, log: false };
// From zero, or a change of a thousandth would look like a leak.
const AMOUNT = { fromZero: true, log: false };
const COUNT = { whole: true, ...AMOUNT };

/** `series` maps each name to its label; a name alone is labelled by the title. */
function chart(title, series, hint, options = {}) {
  const labels = typeof series === "string" ? { [series]: title } : series;
  return { key: Object.keys(labels)[0], title, labels, hint, ...options };
}

const extremes = (name) => ({
  [`vitals/${name}_max`]: "largest",
  [`vitals/${name}_min`]: "smallest",
});

const THEMES = [
  {
    title: "Logits and policy",
    hint: "How sure the policy is, and how far each update moves it.",
    charts: [
      chart(
        "Logits",
        extremes("logit"),
        "Of legal actions, before masking. They spread as the policy learns; growth that speeds up is the danger.",
      ),
      chart(
        "Gap between legal logits",
        "vitals/logit_gap",
        "Near 104 the least likely action's probability rounds to zero in float32.",
      ),
      chart(
        "Entropy",
        "vitals/entropy_share",
        "100% is uniform over the legal actions. Near 0% is fine if the reward is good.",
        SHARE,
      ),
      chart(
        "Action noise σ",
        extremes("std"),
        "Usually shrinks slowly. A steady climb, or a dive towards zero, ends in NaN.",
      ),
      chart(
        "Raw action size",
        "vitals/action_scale",
        "Before clipping, against the bounds. Far above 1, clipping hides a runaway.",
      ),
      chart(
        "KL per update",
        "train/approx_kl",
        "How far an update moved the policy. Up to 0.1 is common; above 1 it is a leap.",
      ),
      chart(
        "Clipped samples",
        "train/clip_fraction",
        "The share of samples that hit PPO's clip range. Near 100%, updates are too large.",
        SHARE,
      ),
      chart(
        "Largest log-ratio",
        "vitals/log_ratio_max",
        "New policy against old, on one sample. At 88.7 the ratio overflows float32.",
      ),
      chart(
        "Entropy temperature",
        "train/ent_coef",
        "Should settle. If it grows exponentially, the target entropy is out of reach.",
      ),
    ],
  },
  {
    title: "Gradients",
    hint: "What each update does to the network.",
    charts: [
      chart(
        "Gradient norm",
        "vitals/grad_norm",
        "Before clipping. Spikes are normal; a level that rises by decades is not.",
        { family: "vitals/grad_norm/" },
      ),
      chart(
        "Weight norm",
        "vitals/weight_norm",
        "Drifts up slowly in a healthy run. A sharp bend follows an oversized update.",
      ),
      chart(
        "Learning rate",
        "vitals/learning_rate",
        "As the optimiser really has it. A jump at a restart means the schedule began again.",
      ),
      chart(
        "Largest hidden activation",
        "vitals/hidden_abs_max",
        "In the policy's last hidden layer. Growth here comes before growth in the logits.",
      ),
      chart(
        "Dead or saturated units",
        "vitals/hidden_inactive",
        "Their share of that layer. Near 100%, little gradient gets through.",
        SHARE,
      ),
    ],
  },
  {
    title: "Values",
    hint: "Whether the critic's estimates are believable.",
    charts: [
      chart(
        "Value estimates",
        extremes("value"),
        "Q or V. Rewards allow no more than the largest reward / (1 − γ), plus any entropy bonus.",
      ),
      chart(
        "Value loss",
        "train/value_loss",
        "May rise while the reward improves. Growth by decades means divergence.",
      ),
      chart(
        "Critic loss",
        "train/critic_loss",
        "May rise while the reward improves. Growth by decades means divergence.",
      ),
      chart(
        "Explained variance",
        "train/explained_variance",
        "1 predicts the returns perfectly; 0 is no better than their mean.",
      ),
    ],
  },
  {
    title: "Inputs",
    hint: "What the environment feeds in. Trouble that shows here first is the environment's.",
    charts: [
      chart("Observations", extremes("obs"), "Networks learn best from features within about ±10."),
      chart(
        "Largest observation",
        "vitals/obs_abs_max",
        "In absolute size. It should level off; growth by decades swamps the network.",
      ),
      chart("Step rewards", extremes("reward"), "The extremes over all envs, at each step."),
      chart(
        "Largest reward",
        "vitals/reward_abs_max",
        "In absolute size. If it grows by decades, the value loss follows.",
      ),
      chart("Episode length", "vitals/episode_length", "In steps. A flat top is the time limit."),
    ],
  },
  {
    title: "NaN counts",
    hint: "NaN and infinite values. Any count above zero is a fault, and the first to rise is its source.",
    charts: [
      chart(
        "From the environment",
        { "vitals/nonfinite_obs": "observations", "vitals/nonfinite_reward": "rewards" },
        "One is enough to poison a normaliser or a replay buffer.",
        COUNT,
      ),
      chart(
        "In the update",
        { "vitals/nonfinite_grad": "gradients", "vitals/nonfinite_weights": "weights" },
        "Once the weights hold one, only an earlier checkpoint helps.",
        COUNT,
      ),
      chart(
        "In the policy's output",
        { "vitals/nonfinite_logits": "logits" },
        "Usually the last link: look at inputs and weights first.",
        COUNT,
      ),
    ],
  },
  {
    title: "Masks",
    hint: "Which actions the environment allows.",
    charts: [
      chart(
        "Masked actions",
        "vitals/mask_sparsity",
        "The share that is illegal. A high share is no fault in itself.",
        SHARE,
      ),
      chart(
        "Fewest legal actions",
        "vitals/legal_actions_min",
        "Over all envs. At 0 the policy picks an illegal action, and no error says so.",
        COUNT,
      ),
    ],
  },
  {
    title: "System",
    hint: "The process that trains.",
    charts: [
      chart(
        "Steps per second",
        "vitals/steps_per_second",
        "Dips at updates and evaluations. A lasting fall points to the env or the machine.",
        AMOUNT,
      ),
      chart(
        "Memory",
        { "vitals/memory": "resident", "vitals/replay_memory": "replay buffer" },
        "Workers included. A filling replay buffer levels off; a leak does not.",
        { format: bytes, ...AMOUNT },
      ),
    ],
  },
];

const ENTRIES = new Map(
  THEMES.flatMap(({ charts }) => charts).flatMap((entry) =>
    Object.keys(entry.labels).map((name) => [name, entry]),
  ),
);

const COLOURS = 8;
const DASHES = ["solid", "dash", "dot", "dashdot"];

/** Lines on one chart differ in their dashes too, from the third on, for those who see no colour. */
export const lineLook = (index) => ({
  colour: `series-${(index % COLOURS) + 1}`,
  dash: DASHES[Math.floor(index / 2) % DASHES.length],
});

/** The themes with only the charts and lines that `names` has, and the names that are left over. */
export function arrange(names) {
  const all = names.filter(isCharted);
  const left = new Set(all);
  function present(entry) {
    const members = entry.family ? names.filter((name) => name.startsWith(entry.family)) : [];
    const labelled = [
      ...Object.entries(entry.labels).map(([name, label]) => [
        name,
        members.length ? "all" : label,
      ]),
      ...members.map((name) => [name, name.slice(entry.family.length)]),
    ];
    return { ...entry, series: labelled.filter(([name]) => left.delete(name)) };
  }
  const themes = THEMES.map((theme) => ({
    ...theme,
    charts: theme.charts.map(present).filter(({ series }) => series.length),
  }));
  return { themes: themes.filter(({ charts }) => charts.length), others: [...left], all };
}

/** How the values of a series are written and scaled, also where it is drawn by itself. */
export function lookOf(name) {
  const entry = ENTRIES.get(name);
  const { format, log, whole, fromZero } = entry ?? {};
  return { format, log, whole, fromZero };
}

/** A name in words, if the catalogue has it. */
export function titleOf(name) {
  const entry = ENTRIES.get(name);
  if (!entry) return name;
  if (name.startsWith("vitals/nonfinite_")) return `NaN or inf in the ${entry.labels[name]}`;
  return entry.labels[name] === entry.title ? entry.title : `${entry.title}: ${entry.labels[name]}`;
}
