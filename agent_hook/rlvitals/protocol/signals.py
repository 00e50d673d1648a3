"""The series that rlvitals records or understands, each declared once.

Rules, importers, the manual and the dashboard all read this. Charts come in the order of their
first signals. What other frameworks call a signal is in `aliases/tags.py`.
"""

from dataclasses import dataclass
from typing import Literal

from rlvitals.protocol.charts import (
    GRADIENTS,
    INPUTS,
    MASKS,
    NAN_COUNTS,
    POLICY,
    SYSTEM,
    VALUES,
    Chart,
)

# A share is from 0 to 1. An index or a Unix time means nothing as a curve.
Unit = Literal[
    "number", "share", "count", "steps", "bytes", "seconds", "per second", "index", "Unix time"
]
Cadence = Literal[
    "env step",
    "env step or batch",
    "gradient step",
    "update",
    "sampled update",
    "episode",
    "period",
    "log",
    "0.8 s",
    "second",
    "attempt",
]
# What the dashboard builds its time axis and its reward chart from.
Role = Literal["clock", "mean reward", "episode return", "evaluation reward", "logged reward"]


@dataclass(frozen=True)
class Signal:
    name: str
    each: Cadence
    meaning: str
    unit: Unit = "number"
    chart: Chart | None = None
    # Tells it from the others on its chart.
    label: str = ""
    # Whether "NAME/PART" holds the same for one part, such as one optimiser.
    has_parts: bool = False
    role: Role | None = None


DECLARED: dict[str, Signal] = {}


def _declare(
    name: str,
    each: Cadence,
    meaning: str,
    chart: Chart | None = None,
    label: str = "",
    *,
    unit: Unit = "number",
    has_parts: bool = False,
    role: Role | None = None,
) -> str:
    DECLARED[name] = Signal(name, each, meaning, unit, chart, label, has_parts, role)
    return name


def _extremes(stem: str, each: Cadence, of: str, chart: Chart) -> tuple[str, str]:
    return (
        _declare(f"vitals/{stem}_max", each, f"The largest {of}", chart, "largest"),
        _declare(f"vitals/{stem}_min", each, f"The smallest {of}", chart, "smallest"),
    )


# Rewards

EPISODE_RETURN = _declare(
    "vitals/episode_return", "episode", "The sum of an episode's rewards", role="episode return"
)
EPISODE_ENV = _declare(
    "vitals/episode_env", "episode", "The env that played an episode", unit="index"
)
REWARD_MEAN = _declare(
    "rollout/ep_rew_mean", "log", "The mean return of the latest episodes", role="mean reward"
)
LENGTH_MEAN = _declare(
    "rollout/ep_len_mean", "log", "The mean length of the latest episodes", unit="steps"
)
EPISODE_WINDOW = _declare(
    "vitals/episode_window", "log", "The number of episodes behind the mean return", unit="count"
)
EVAL_REWARD_MEAN = _declare(
    "eval/mean_reward", "log", "The mean return of an evaluation", role="evaluation reward"
)
EVAL_LENGTH_MEAN = _declare(
    "eval/mean_ep_length", "log", "The mean length of an evaluation's episodes", unit="steps"
)
LOGGED_REWARD = _declare(
    "train/reward",
    "log",
    "A reward that a script adds to its log. It may be one step's",
    role="logged reward",
)
# A run's reward curve is the first of these that it has.
REWARD_CURVES = (REWARD_MEAN, EPISODE_RETURN, EVAL_REWARD_MEAN, LOGGED_REWARD)

# The policy

LOGIT_MAX, LOGIT_MIN = _extremes(
    "logit",
    "env step",
    "logit of a legal action, from before masking",
    Chart(
        POLICY,
        "Logits",
        "Of legal actions, before masking. They spread as the policy learns; growth that speeds "
        "up is the danger.",
    ),
)
LOGIT_GAP = _declare(
    "vitals/logit_gap",
    "env step",
    "The widest gap between the legal logits of one choice",
    Chart(
        POLICY,
        "Gap between legal logits",
        "Near 104 the least likely action's probability rounds to zero in float32.",
    ),
)
ENTROPY_SHARE = _declare(
    "vitals/entropy_share",
    "env step",
    "Entropy as a share of the most that the legal actions allow",
    Chart(
        POLICY,
        "Entropy",
        "100% is uniform over the legal actions. Near 0% is fine if the reward is good.",
    ),
    unit="share",
)
NEGATIVE_ENTROPY = _declare("train/entropy_loss", "update", "The policy's entropy, negated")
STD_MAX, STD_MIN = _extremes(
    "std",
    "env step or batch",
    "σ of a Gaussian policy",
    Chart(
        POLICY,
        "Action noise σ",
        "Usually shrinks slowly. A steady climb, or a dive towards zero, ends in NaN.",
    ),
)
STD_MAX_ACTION = _declare(
    "vitals/std_max_action", "0.8 s", "The action that has the largest σ", unit="index"
)
STD_MIN_ACTION = _declare(
    "vitals/std_min_action", "0.8 s", "The action that has the smallest σ", unit="index"
)
LOGGED_STD = _declare("train/std", "update", "The mean σ, as the trainer logs it")
ACTION_SCALE = _declare(
    "vitals/action_scale",
    "env step",
    "The largest action before clipping; 1 is the edge of a bounded box",
    Chart(
        POLICY,
        "Raw action size",
        "Before clipping, against the bounds. Far above 1, clipping hides a runaway.",
    ),
)
_SATURATION = Chart(
    POLICY,
    "Actions on the bounds",
    "Mean actions, without their noise. Near 100% is fine if the reward is good.",
)
ACTION_SATURATION = _declare(
    "vitals/action_saturation",
    "0.8 s",
    "The mean actions that are on or beyond a bound, of up to 64 samples",
    _SATURATION,
    "on either bound",
    unit="share",
)
ACTION_ONE_SIDED = _declare(
    "vitals/action_one_sided",
    "0.8 s",
    "Those on one bound of an action, less those on its other",
    _SATURATION,
    "always on the same",
    unit="share",
)
ACTION_DEPTH = _declare(
    "vitals/action_depth",
    "0.8 s",
    "The median size of mean actions before clipping or squashing; 1 is the bound, or where tanh "
    "gives 0.99",
)
APPROX_KL = _declare(
    "train/approx_kl",
    "update",
    "The KL divergence between the policy before it and after it",
    Chart(
        POLICY,
        "KL per update",
        "How far an update moved the policy. Up to 0.1 is common; above 1 it is a leap.",
    ),
)
CLIP_FRACTION = _declare(
    "train/clip_fraction",
    "update",
    "The samples whose probability ratio was clipped",
    Chart(
        POLICY,
        "Clipped samples",
        "The share of samples that hit the clip range. Near 100%, updates are too large.",
    ),
    unit="share",
)
LOG_RATIO_MAX = _declare(
    "vitals/log_ratio_max",
    "gradient step",
    "The size of the largest log-ratio between the new policy and the old",
    Chart(
        POLICY,
        "Largest log-ratio",
        "New policy against old, on one sample. At 88.7 the ratio overflows float32.",
    ),
)
FIRST_LOG_RATIO = _declare(
    "vitals/first_log_ratio",
    "sampled update",
    "The mean size of the log-ratios before the update's first step",
    Chart(
        POLICY,
        "Log-ratio before the first step",
        "It is 0 but for rounding, if the update sees what the rollout saw.",
    ),
)
POLICY_ROUNDING = _declare(
    "vitals/policy_rounding",
    "sampled update",
    "The machine epsilon of the coarsest type in which the policy's output was seen",
)
LOGGED_TEMPERATURE = _declare(
    "train/ent_coef",
    "update",
    "The weight of entropy in a soft actor-critic's objective",
    Chart(
        POLICY,
        "Entropy temperature",
        "Should settle. If it grows exponentially, the target entropy is out of reach.",
    ),
)

# Gradients

GRAD_NORM = _declare(
    "vitals/grad_norm",
    "gradient step",
    "The gradient's norm before clipping. With several optimisers it is the first's, mostly the "
    "critic's, and each has `vitals/grad_norm/NAME`",
    Chart(
        GRADIENTS,
        "Gradient norm",
        "Before clipping. Spikes are normal; a level that rises by decades is not.",
    ),
    has_parts=True,
)
WEIGHT_NORM = _declare(
    "vitals/weight_norm",
    "gradient step",
    "The norm of all that is optimised",
    Chart(
        GRADIENTS,
        "Weight norm",
        "Drifts up slowly in a healthy run. A sharp bend follows an oversized update.",
    ),
)
POLICY_CHANGE = _declare(
    "vitals/policy_change",
    "sampled update",
    "How far the policy's weights moved since the last reading, against their norm. It leaves out "
    "the critic and a free log σ. Of several policies, it is 0 if any that is trained is still",
    Chart(
        GRADIENTS,
        "Change in the policy's weights",
        "Between readings, which grow rarer. At 0 the policy learns nothing.",
    ),
)
POLICY_DISTANCE = _declare(
    "vitals/policy_distance",
    "sampled update",
    "How far the policy's weights are from the attempt's first, against the norm of those. Only of "
    "one policy of 64 weights or more, and until another acts in its place",
)
POLICY_TRAINABLE = _declare(
    "vitals/policy_trainable",
    "sampled update",
    "The policy's weights that take a gradient",
    unit="share",
)
POLICY_OPTIMISED = _declare(
    "vitals/policy_optimised",
    "sampled update",
    "The policy's weights that take a gradient and belong to an optimiser",
    unit="share",
)
LEARNING_RATE = _declare(
    "vitals/learning_rate",
    "update",
    "The lowest rate among the optimisers in use",
    Chart(
        GRADIENTS,
        "Learning rate",
        "As the optimiser really has it. A jump at a restart means the schedule began again.",
    ),
)
HIGHEST_LEARNING_RATE = _declare(
    "vitals/highest_learning_rate", "update", "The highest rate in use, once there are several"
)
LOGGED_LEARNING_RATE = _declare("train/learning_rate", "update", "The rate that the trainer logs")
HIDDEN_ABS_MAX = _declare(
    "vitals/hidden_abs_max",
    "0.8 s",
    "The largest activation in the policy's last hidden layer, on up to 64 samples",
    Chart(
        GRADIENTS,
        "Largest hidden activation",
        "In the policy's last hidden layer. Growth here comes before growth in the logits.",
    ),
)
HIDDEN_INACTIVE = _declare(
    "vitals/hidden_inactive",
    "0.8 s",
    "The units of that layer that are constant or saturated, unless observations are constant",
    Chart(
        GRADIENTS,
        "Dead or saturated units",
        "Their share of that layer. Near 100%, little gradient gets through.",
    ),
    unit="share",
)

# Values

VALUE_MAX, VALUE_MIN = _extremes(
    "value",
    "env step or batch",
    "V, or Q with quantiles averaged",
    Chart(
        VALUES,
        "Value estimates",
        "Q or V. Rewards allow no more than the largest reward / (1 − γ), plus any entropy bonus.",
    ),
)
_LOSS_HINT = "May rise while the reward improves. Growth by decades means divergence."
VALUE_LOSS = _declare(
    "train/value_loss", "update", "The loss of V", Chart(VALUES, "Value loss", _LOSS_HINT)
)
CRITIC_LOSS = _declare(
    "train/critic_loss", "update", "The loss of Q", Chart(VALUES, "Critic loss", _LOSS_HINT)
)
TOTAL_LOSS = _declare("train/loss", "update", "All that is minimised; in Q-learning, the loss of Q")
EXPLAINED_VARIANCE = _declare(
    "train/explained_variance",
    "update",
    "How much of the returns' variance V explains",
    Chart(
        VALUES,
        "Explained variance",
        "1 predicts the returns perfectly; 0 is no better than their mean.",
    ),
)

# Inputs

OBS_MAX, OBS_MIN = _extremes(
    "obs",
    "env step",
    "observation value, after any normaliser",
    Chart(INPUTS, "Observations", "Networks learn best from features within about ±10."),
)
OBS_ABS_MAX = _declare(
    "vitals/obs_abs_max",
    "env step",
    "The largest size that the network sees: images divided by 255, discrete parts left out",
    Chart(
        INPUTS,
        "Largest observation",
        "In absolute size. It should level off; growth by decades swamps the network.",
    ),
)
OBS_LARGEST_FEATURE = _declare(
    "vitals/obs_largest_feature", "0.8 s", "The observation's largest feature", unit="index"
)
_SCALE_GROWTH = Chart(
    INPUTS,
    "Growth of the normaliser's scales",
    "Between readings. It stays near 1; a leap means an outlier that is never forgotten.",
)
OBS_STD_GROWTH = _declare(
    "vitals/obs_std_growth",
    "sampled update",
    "The largest factor by which a normaliser's standard deviation of a feature has grown since "
    "the last reading. Features that are mostly at rest are left out",
    _SCALE_GROWTH,
    "observations",
)
OBS_STD_GROWTH_FEATURE = _declare(
    "vitals/obs_std_growth_feature", "sampled update", "That feature, or −1", unit="index"
)
RETURN_STD_GROWTH = _declare(
    "vitals/return_std_growth",
    "sampled update",
    "The same factor for its scale of the rewards",
    _SCALE_GROWTH,
    "rewards",
)
FEATURE_ABS_MAX = _declare(
    "vitals/feature_abs_max",
    "0.8 s",
    "The largest size that the policy's feature extractor puts out, on up to 64 samples",
)
FEATURE_SPREAD = _declare(
    "vitals/feature_spread",
    "0.8 s",
    "The widest range of one extracted feature, on up to 64 samples",
)
ECHO_FEATURE = _declare(
    "vitals/obs_echo_feature",
    "attempt",
    "A feature of the observation that is the action just taken, if there is one",
    unit="index",
)
_CHANGES = Chart(
    INPUTS, "Observations that change", "If both stay at 0%, the policy has nothing to go by."
)
OBS_CHANGES = _declare(
    "vitals/obs_changes",
    "period",
    "The steps within episodes that changed anything in the env's own observation",
    _CHANGES,
    "from step to step",
    unit="share",
)
START_CHANGES = _declare(
    "vitals/start_changes",
    "period",
    "The episodes that began differently from the one before in their env",
    _CHANGES,
    "from start to start",
    unit="share",
)
COPIED_ENVS = _declare(
    "vitals/copied_envs",
    "attempt",
    "The envs that share one random sequence of first observations",
    unit="count",
)
REWARD_MEMORY = _declare(
    "vitals/reward_memory",
    "period",
    "The correlation of a reward with the next in its episode, while observations do not change",
)
REWARD_MAX, REWARD_MIN = _extremes(
    "reward",
    "env step",
    "reward, after any normaliser",
    Chart(INPUTS, "Step rewards", "The extremes over all envs, at each step."),
)
STEP_REWARD_MEAN = _declare(
    "vitals/step_reward_mean",
    "env step",
    "The mean reward of three envs or more, until a first episode ends",
)
REWARD_ABS_MAX = _declare(
    "vitals/reward_abs_max",
    "env step",
    "The largest size of a reward",
    Chart(
        INPUTS,
        "Largest reward",
        "In absolute size. If it grows by decades, the value loss follows.",
    ),
)
EPISODE_LENGTH = _declare(
    "vitals/episode_length",
    "episode",
    "Its length",
    Chart(INPUTS, "Episode length", "In steps. A flat top is the time limit."),
    unit="steps",
)
TRUNCATED_SHARE = _declare(
    "vitals/truncated_share",
    "period",
    "The finished episodes that were truncated, and did not terminate",
    unit="share",
)
_RUNNING = Chart(
    INPUTS, "Running episodes", "The longest of any env. Both climb for ever if an env is stuck."
)
EPISODE_AGE = _declare(
    "vitals/episode_age",
    "period",
    "The length so far of the oldest running episode",
    _RUNNING,
    "since it began",
    unit="steps",
)
OLDEST_ENV = _declare(
    "vitals/oldest_env", "period", "The env with the oldest running episode", unit="index"
)
STILL_STEPS = _declare(
    "vitals/still_steps",
    "period",
    "The longest that an env which once moved has now gone with no change and no reset",
    _RUNNING,
    "since anything changed",
    unit="steps",
)
STILL_ENV = _declare(
    "vitals/still_env", "period", "The env that has stood still for longest", unit="index"
)
STILL_REWARD_GAIN = _declare(
    "vitals/still_reward_gain",
    "period",
    "The stillest env's mean reward in this period, less its mean so far",
)
INSTANT_ENVS = _declare(
    "vitals/instant_envs",
    "period",
    "The envs whose episodes last three steps at most, while those of half last 20 or more",
    unit="count",
)
INSTANT_ENV = _declare(
    "vitals/instant_env", "period", "The env that has ended the most episodes", unit="index"
)

# NaN and infinity

NONFINITE_STEM = "vitals/nonfinite_"


def _nonfinite(stem: str, each: Cadence, of: str, chart: Chart, label: str) -> str:
    meaning = f"NaN and infinite values in {of}"
    return _declare(NONFINITE_STEM + stem, each, meaning, chart, label, unit="count")


_FROM_ENV = Chart(
    NAN_COUNTS, "From the environment", "One is enough to poison a normaliser or a replay buffer."
)
_IN_UPDATE = Chart(
    NAN_COUNTS, "In the update", "Once the weights hold one, only an earlier checkpoint helps."
)
_IN_OUTPUT = Chart(
    NAN_COUNTS, "In the policy's output", "Usually the last link: look at inputs and weights first."
)
NONFINITE_OBS = _nonfinite("obs", "env step", "the env's observations", _FROM_ENV, "observations")
NONFINITE_REWARD = _nonfinite("reward", "env step", "the env's rewards", _FROM_ENV, "rewards")
NONFINITE_GRAD = _nonfinite("grad", "gradient step", "the gradient", _IN_UPDATE, "gradients")
NONFINITE_WEIGHTS = _nonfinite("weights", "gradient step", "the weights", _IN_UPDATE, "weights")
NONFINITE_LOGITS = _nonfinite(
    "logits", "env step or batch", "logits, means and σ", _IN_OUTPUT, "logits"
)

# Masks

MASK_SPARSITY = _declare(
    "vitals/mask_sparsity",
    "env step",
    "The actions that are masked",
    Chart(
        MASKS, "Masked actions", "The share that is illegal. A high share is no fault in itself."
    ),
    unit="share",
)
LEGAL_ACTIONS_MIN = _declare(
    "vitals/legal_actions_min",
    "env step",
    "The fewest legal actions of any choice",
    Chart(
        MASKS,
        "Fewest legal actions",
        "Over all envs. At 0 the policy picks an illegal action, and no error says so.",
    ),
    unit="count",
)

# The process

STEPS_PER_SECOND = _declare(
    "vitals/steps_per_second",
    "second",
    "Env steps",
    Chart(
        SYSTEM,
        "Steps per second",
        "Dips at updates and evaluations. A lasting fall points to the env or the machine.",
    ),
    unit="per second",
)
_TIME = Chart(
    SYSTEM, "Seconds for each step", "A busy machine slows every part. A fault slows only one."
)


def _seconds(stem: str, where: str, label: str) -> str:
    meaning = f"The time {where}, for each env step"
    name = f"vitals/{stem}_seconds"
    return _declare(name, "sampled update", meaning, _TIME, label, unit="seconds")


ENV_SECONDS = _seconds("env", "in the envs", "env")
UPDATE_SECONDS = _seconds("update", "in updates", "update")
CALLBACK_SECONDS = _seconds("callback", "in callbacks, with evaluation", "callbacks")
OTHER_SECONDS = _seconds("other", "elsewhere, mostly choosing actions", "the rest")
_MEMORY = Chart(
    SYSTEM, "Memory", "Workers included. A filling replay buffer levels off; a leak does not."
)
MEMORY = _declare(
    "vitals/memory",
    "second",
    "Resident memory, with env workers. On macOS it needs psutil",
    _MEMORY,
    "resident",
    unit="bytes",
)
REPLAY_MEMORY = _declare(
    "vitals/replay_memory",
    "second",
    "The filled part of the replay buffer",
    _MEMORY,
    "replay buffer",
    unit="bytes",
)
WALL_TIME = _declare(
    "vitals/wall_time", "0.8 s", "For the time axis", unit="Unix time", role="clock"
)
