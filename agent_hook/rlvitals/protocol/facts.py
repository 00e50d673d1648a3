"""What an attempt declares about itself. The server goes by these, and never by a brand."""

from dataclasses import dataclass, field
from enum import Enum


class Setting(str, Enum):
    """The part that a hyperparameter plays. The value is what to call it if its name is unknown."""

    LEARNING_RATE = "the learning rate"
    ENTROPY_BONUS = "the entropy bonus"
    KL_LIMIT = "the KL limit"
    EPOCHS = "the number of epochs"
    DISCOUNT = "the discount"
    ENVS = "the number of envs"
    ROLLOUT_STEPS = "the rollout's length"  # in each env
    MINIBATCH = "the minibatch size"
    NORMALISE_ADVANTAGE = "advantage normalisation"
    REPLAY_SIZE = "the replay buffer's size"
    WARM_UP = "the random warm-up"
    TEMPERATURE = "the temperature"
    TARGET_ENTROPY = "the target entropy"
    TARGET_INTERVAL = "the interval between target updates"
    TARGET_RATE = "the target network's rate"
    EPISODE_WINDOW = "the number of episodes in the mean reward"

    @property
    def key(self) -> str:
        """In `Facts.settings`."""
        return self.name.lower()


@dataclass
class Facts:
    """None means that it is not known."""

    # The trainer's own name for each `Setting` that it has, by that setting's key. If None, the
    # hyperparameters are searched for the usual spellings.
    settings: dict[str, str] | None = None
    # The entry of `aliases/idioms.py` in whose words advice is given.
    dialect: str = ""

    # False if its steps are iterations, updates or epochs.
    counts_env_steps: bool | None = None
    envs: int | None = None  # as seen, for a trainer whose settings may not say
    on_policy: bool | None = None
    has_replay_buffer: bool | None = None
    # It learns from rewards that the env never paid, as hindsight replay does.
    relabels_rewards: bool = False
    # The script has a loop of its own, and may mean what no framework would do.
    is_own_loop: bool = False
    # Its own code may scale the rewards that were measured, or add to them.
    may_reshape_rewards: bool = False
    # Its opponent learns too, or is a copy of itself, so its rewards say nothing of its skill.
    plays_itself: bool = False
    # How far its curriculum has gone. Rewards are compared only within one lesson.
    lesson: int = 0
    # Whether the episodes behind its mean reward survive a restart that keeps the step counter.
    keeps_episode_window: bool = True
    # It carries its step counter on from call to call, so `total_steps` may not be the last.
    trains_in_parts: bool = False
    # Its steps are counted for it from 0, even if it resumes with `total_steps` partly done.
    hides_its_counter: bool = False
    # The replay buffer when it is full.
    replay_bytes: int | None = None
    replay_steps: int | None = None

    # The policy has a normalising layer, which may undo the scale of its inputs.
    has_normalising_layer: bool = False
    # One that keeps running statistics, which may move between a rollout and its update.
    has_running_layer: bool = False
    # The wrappers outside its normaliser that change the observation's space, innermost first.
    reshapers_after_normaliser: list[str] = field(default_factory=list)

    actions_are_squashed: bool = False
    # The size of each branch of a discrete action space.
    action_branches: list[int] = field(default_factory=list)
    # Half the width of a bounded box, in its widest dimension.
    action_half_range: float | None = None
    # The lowest and highest value of each action in that box.
    action_box: list[tuple[float, float]] = field(default_factory=list)
    # What to call each continuous action, where its number alone would not say which it is.
    action_names: list[str] = field(default_factory=list)
    # By key, in the order in which features are counted. A plain observation has the key "".
    observation_shapes: list[tuple[str, list[int]]] = field(default_factory=list)

    # What its probes can be relied on for
    counts_nonfinite: bool = False
    measures_replay_memory: bool = False
    episodes_name_their_env: bool = False
    measures_policy_change: bool = False
    reads_losses: bool = False

    # Known hazards
    normalises_single_samples: bool = False
    evaluates_without_masks: bool = False
    evaluates_normalised_rewards: bool = False
    # The trainer counts discrete actions from 0, or draws fractions, whatever the space says.
    ignores_action_start: bool = False
    ignores_integer_actions: bool = False
    zeroes_nan_gradients: bool = False
    # By name, those that have taken no step in many updates of the others.
    unstepped_optimizers: list[str] = field(default_factory=list)
    # By name, weights whose gradients pile up from step to step.
    unzeroed_weights: list[str] | None = None
    # Of the first loss that became n × n, where its `backward` is and the shape of its vector.
    broadcast_loss: tuple[str, list[int]] | None = None
    # A layer of the policy, such as dropout, that acts differently in rollouts and updates.
    layer_that_differs_in_training: str | None = None
    # The library, its version and the first mended one, if it refuses probabilities that miss a
    # sum of 1 by rounding alone.
    rejects_rounding: tuple[str, str, str] | None = None
