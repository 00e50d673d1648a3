"""All that a run's record holds besides numbers. The trainer builds these, and the server checks
them. Their names and their fields' names are part of the wire format.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from rlvitals.protocol import wire
from rlvitals.protocol.facts import Facts
from rlvitals.protocol.redaction import redacted, secrets_in_environment


def _whole(default: int | None = None, least: int = 0, most: int = 2**64) -> Any:
    return field(default=default, metadata={"ge": least, "le": most})


KINDS: dict[str, type["EventData"]] = {}


class EventData:
    kind: ClassVar[str]
    # A batch is refused if one of these is malformed. Any other field then counts as absent.
    essential: ClassVar[tuple[str, ...]] = ()
    is_made_by_server: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        KINDS[cls.kind] = cls


def on_wire(data: EventData, step: int | None, time: float) -> dict[str, Any]:
    """As a batch's header lists it, without secrets. `step` is on the trainer's counter."""
    fields = wire.plain(data)
    if not isinstance(data, State):  # which has no text, and is compared when it is read back
        fields = redacted(fields, secrets_in_environment())
    return {"kind": data.kind, "step": step, "time": time, "data": fields}


# How an attempt is set up


@dataclass
class Host:
    name: str = ""
    system: str = ""
    pid: int | None = None
    home: str | None = None  # so that a report can leave it out


@dataclass
class Config(EventData):
    """An attempt may send several. Each adds to those before."""

    kind = "config"
    essential = ("algorithm", "env", "memory_limit", "hyperparameters", "versions")

    algorithm: str | None = None
    env: str | None = None
    # The trainer's counter when it means to stop.
    total_steps: int | None = _whole(least=-wire.MAX_STEP, most=wire.MAX_STEP)
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    observation_space: str | None = None
    action_space: str | None = None
    wrappers: list[str] | None = None
    # Their arguments, under names such as "TimeLimit.max_episode_steps".
    wrapper_settings: dict[str, Any] | None = None
    callbacks: list[str] | None = None
    versions: dict[str, str] = field(default_factory=dict)
    host: Host | None = None
    memory_limit: int | None = _whole()
    seed: int | None = _whole(least=-(2**64))
    tags: list[str] | None = None
    trial: int | None = _whole()  # its number in a search for hyperparameters
    command_line: str | None = None
    # With "-dirty" after it if tracked files have changed since.
    git_commit: str | None = None
    # The script that a launcher started, or the `format` and `framework` of an imported log.
    command: str | None = None
    imported: dict[str, str | None] | None = None
    facts: Facts | None = None
    # What a 0.1.0 server reads in place of `facts`; see `aliases/sources.py`.
    traits: dict[str, Any] | None = None


# What a restart can lose or change


@dataclass
class Weights:
    digest: str = ""
    updates: int | None = _whole()
    finite: bool | None = None
    # Whether they are untrained. Only said at an attempt's start.
    fresh: bool | None = None


@dataclass
class OptimizerState:
    steps: int | None = _whole()


@dataclass
class NormaliserState:
    """The samples behind its statistics, and how many of them a mere reset of the envs adds."""

    count: int | None = _whole()
    initial: int = _whole(0)


@dataclass
class Snapshot:
    step: int | None = _whole()
    weights: Weights | None = None
    optimizer: OptimizerState | None = None
    learning_rate: float | None = None
    exploration_rate: float | None = None
    # The entropy bonus or temperature, and whether a tuned one is still at its first value.
    ent_coef: float | None = None
    ent_coef_fresh: bool | None = None
    replay_buffer: int | None = _whole()  # transitions
    episode_window: int | None = _whole()  # episodes
    vec_normalize: NormaliserState | None = None
    envs: Literal["continued", "reset", "rebuilt"] | None = None
    # How much of its log an import has sent.
    import_cursor: dict[str, Any] | None = None


@dataclass
class State(EventData):
    kind = "state"
    essential = ("at", "state")

    # "start" opens the attempt, "settled" amends that once a schedule has been applied, and
    # "latest" is the newest that is known.
    at: Literal["start", "settled", "latest"]
    state: Snapshot
    # For "settled": the value before the schedule was applied.
    loaded: float | None = None


@dataclass
class Saved(EventData):
    """The trainer wrote its weights to a file, so another run may start from them."""

    kind = "saved"

    digest: str = ""


# One checkpoint's reward is clearly above another's at so many times the larger standard error.
CLEAR_ERRORS = 4.0


@dataclass
class SavedWeights:
    name: str
    # On this attempt's counter, and so below its start for weights from an earlier attempt.
    counter: int = field(metadata={"ge": -wire.MAX_STEP, "le": wire.MAX_STEP})
    normaliser: str | None = None
    reward: float | None = None
    error: float = 0.0  # the reward's standard error


@dataclass
class Checkpoints(EventData):
    """All that a folder on the trainer's disk now holds, oldest first. All of it is finite."""

    kind = "checkpoints"

    folder: str = ""  # with a separator at its end
    files: list[SavedWeights] = field(default_factory=list)
    # The name of the one with the best lasting reward.
    best: str | None = None


# How an attempt goes on, and ends

Status = Literal["finished", "stopped", "crashed", "lost"]


# Why a training was stopped that has run as long as it was meant to.
BY_CALLBACK = "a callback ended training"


@dataclass
class End(EventData):
    kind = "end"
    essential = ("status", "reason")

    status: Status
    reason: str = ""


@dataclass
class Start(EventData):
    kind, is_made_by_server = "start", True


@dataclass
class Lost(EventData):
    kind, is_made_by_server = "lost", True

    seconds: float = 0.0


@dataclass
class Back(EventData):
    """A trainer that was lost has been heard from again."""

    kind, is_made_by_server = "back", True


@dataclass
class Note(EventData):
    """What cannot be measured or checked."""

    kind = "note"
    essential = ("text",)

    text: str


# Faults

Spoilt = Literal["observation", "reward", "gradient", "weights", "logits"]


@dataclass
class DeadWorker:
    index: int | None = None
    exit_code: int | None = None
    signal: str | None = None  # by name, since their numbers differ between systems


@dataclass
class TakenAction:
    step: int = _whole(0)
    action: Any = None


@dataclass
class Crash(EventData):
    kind = "exception"
    essential = ("type", "message", "traceback", "place", "phase")

    type: str
    message: str = ""
    traceback: str = ""
    # Where it was raised. With `type`, that tells one kind of exception from another.
    place: str = ""
    phase: str = "unknown"  # or env, rollout, update or callback
    weights_finite: bool | None = None
    updates: int | None = _whole()
    # The trainer's counter, on which the steps of `actions` are.
    counter: int | None = _whole()
    actions: list[TakenAction] = field(default_factory=list)
    env_index: int | None = _whole()
    workers: list[DeadWorker] = field(default_factory=list)
    # Files on the trainer's disk, by what they hold.
    recording: dict[str, str] = field(default_factory=dict)
    # Whether the training is being carried on for the user.
    recovering: bool = False
    # Whether the attempt goes on all the same, with a new env or worker.
    survived: bool = False
    # In a fast crash loop, one stands for this many more.
    unrecorded: int = _whole(0)


@dataclass
class UnrecordedCrashes(EventData):
    kind = "unrecorded_exceptions"

    type: str = ""
    place: str = ""
    count: int = _whole(0)


@dataclass
class Nonfinite(EventData):
    """Describes the first of the values that a `nonfinite_*` signal counts at this step."""

    kind = "nonfinite"

    what: Spoilt | None = None
    # Of an input
    env: int | None = None
    key: str | None = None
    index: list[int] | None = None
    value: Any = None
    action: Any = None
    normalised: bool | None = None
    from_normaliser: bool | None = None
    # Of a gradient or weights
    optimizer: str | None = None
    layer: str | None = None
    counts_tensors: bool | None = None  # in place of values, for a large network on a GPU
    recording: dict[str, str] | None = None


@dataclass
class EmptyMask(EventData):
    kind = "empty_mask"

    env: int | None = None


@dataclass
class LossyDtype(EventData):
    """The env emits fractions into an integer space: `share` of one observation's non-zeros."""

    kind = "lossy_dtype"

    key: str = ""
    dtype: str = "an integer type"
    example: float | None = None
    share: float | None = None


@dataclass
class OverwrittenObservation(EventData):
    """The env's next step changed an observation that the trainer had yet to store."""

    kind = "overwritten_observation"


@dataclass
class Broadcast(EventData):
    """An update took the probability of every action under every other sample's distribution."""

    kind = "broadcast"

    actions: list[int] = field(default_factory=list)
    parameters: list[int] = field(default_factory=list)
    result: list[int] = field(default_factory=list)


@dataclass
class StillPolicies(EventData):
    """Whose weights a `policy_change` of 0 is from, until the next of these. Empty for all."""

    kind = "still_policies"

    names: list[str] = field(default_factory=list)


@dataclass
class NoUpdate(EventData):
    """For so many env steps, which is far longer than usual. With 0, one has come again."""

    kind = "no_update"

    steps: int = _whole(0, most=wire.MAX_STEP)


@dataclass
class MissingMonitor(EventData):
    kind = "missing_monitor"

    # There is one, but it adds up rewards that have been normalised.
    is_misplaced: bool = False


@dataclass
class Stall(EventData):
    kind = "stall"

    seconds: float = 0.0
    longest_pause: float | None = None
    # Whether it moves from call to call, and does not wait in one.
    busy: bool = False
    place: str = ""
    stack: str = ""
    workers: list[DeadWorker] = field(default_factory=list)


@dataclass
class Unstall(EventData):
    kind = "unstall"

    seconds: float = 0.0
