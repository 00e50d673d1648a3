"""What a rule needs in order to say anything. A run shows which of its rules lack it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from rlvitals.protocol import signals
from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.rules.learning import Standing
from rlvitals_server.analysis.setup import Setup


@dataclass(frozen=True)
class Available:
    points: Mapping[str, int]  # how many each series has
    attempt: Setup
    standing: Standing
    # Whether a trainer's own process reports, and not a log of it.
    is_live: bool


Lack = tuple[Literal["waiting", "no_signal", "not_applicable"], str]
Need = Callable[[Available], Lack | None]
# Once a series has so many points, more change no check.
MOST_NEEDED = 16


def points(*any_of: str, fewest: int = 1) -> Need:
    assert fewest <= MOST_NEEDED

    def lack(run: Available) -> Lack | None:
        name = max(any_of, key=lambda name: run.points.get(name, 0))
        if not (count := run.points.get(name, 0)):
            return "no_signal", f"It needs {' or '.join(any_of[:2])}, which this run has not sent."
        if count < fewest:
            return "waiting", f"It needs {fewest} points of {name}, and has {count}."
        return None

    return lack


def applies_unless(holds: Callable[[Available], object], reason: str) -> Need:
    return lambda run: ("not_applicable", reason) if holds(run) else None


def blind_unless(holds: Callable[[Available], object], reason: str) -> Need:
    return lambda run: None if holds(run) else ("no_signal", reason)


def reward_curve(run: Available) -> Lack | None:
    """For a rule whose verdict rests on whether the run is learning."""
    if run.attempt.facts.plays_itself:
        return (
            "no_signal",
            "Other agents may be learning against it, so its reward is no measure of its skill.",
        )
    if run.standing.learning == "unknown":
        return "no_signal", "It needs the reward, under a name such as `episode_return`."
    if run.standing.learning == "too_early":
        return "waiting", "It is too early to tell whether the run is learning."
    return None


def _has_box(run: Available) -> bool:
    facts = run.attempt.facts
    return bool(facts.action_box or facts.action_half_range or facts.action_names)


def _is_probed(run: Available) -> bool:
    """An on-policy algorithm has logits or σ, so without either its outputs were out of reach."""
    facts = run.attempt.facts
    has_outputs = signals.NONFINITE_LOGITS in run.points or not facts.on_policy
    return facts.counts_nonfinite and signals.NONFINITE_WEIGHTS in run.points and has_outputs


def probed_alone(name: str, reason: str) -> Need:
    """Where the probes would have sent this signal if the trainer had such a thing."""
    return applies_unless(lambda run: _is_probed(run) and name not in run.points, reason)


CONTINUOUS_ACTIONS = applies_unless(
    lambda run: run.attempt.facts.action_branches and not _has_box(run), "The actions are discrete."
)
DISCRETE_ACTIONS = applies_unless(
    lambda run: _has_box(run) and not run.attempt.facts.action_branches,
    "The actions are continuous.",
)
ON_POLICY = applies_unless(
    lambda run: run.attempt.facts.has_replay_buffer, "The algorithm learns from replay."
)
OFF_POLICY = applies_unless(
    lambda run: run.attempt.facts.on_policy, "The algorithm has no replay buffer."
)
OWN_LOOP = applies_unless(
    lambda run: not run.attempt.facts.is_own_loop, "It is for a script's own loop."
)
GAUSSIAN = probed_alone(signals.STD_MAX, "No σ was found in the policy.")
SEVERAL_ENVS = applies_unless(
    lambda run: run.attempt.setting(Setting.ENVS) == 1, "There is only one env."
)
UNPROBED_VALUES = applies_unless(
    lambda run: signals.VALUE_MAX in run.points and signals.REWARD_ABS_MAX in run.points,
    "Values and rewards are measured, and are checked themselves.",
)
LIVE = blind_unless(lambda run: run.is_live, "A log does not show this.")
DESCRIBED = blind_unless(
    lambda run: run.attempt.facts.settings is not None,
    "It needs a description of the model and its env, which this trainer does not give.",
)
ACTION_SPACE = blind_unless(
    lambda run: _has_box(run) or run.attempt.facts.action_branches or not DESCRIBED(run),
    "It needs the action space as the policy has it, which this trainer does not give.",
)
