"""The first episodes of many envs, which are kept off the reward curve.

Envs begin together, so the short episodes are too many until each env has ended one. A policy that
never changes would seem to gain, and one that was resumed to fall.
"""

import math
from typing import Any

import numpy as np

from rlvitals.protocol import signals
from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.points import Points
from rlvitals_server.analysis.rules.curve import Level
from rlvitals_server.analysis.rules.window import Window
from rlvitals_server.analysis.setup import Setup

SERIES = (signals.EPISODE_RETURN, signals.EPISODE_LENGTH)
# With fewer, the first round is a small part of the first groups.
MANY_ENVS = 16
# An env that never ends an episode is not waited for beyond so many episodes for each env.
MOST_ROUNDS = 10
# Episodes that were cut short at random lie 1.7 of their standard deviations below whole ones.
# This share of one, taken as an error, keeps that from being a clear gain.
MOST_DOUBT = 0.6
# If this share of the envs ends the round together, as at a time limit, they do so again and again.
TOGETHER = 0.1
# Where trainings of fewer rounds follow one another, all are tilted alike, and little else is left.
FEWEST_ROUNDS = 4
# A task may be solved unseen in a round of so many steps of each env, and so many updates.
LONG_ROUND, MANY_UPDATES = 500, 20


def many_envs(window: Window) -> int:
    """How many, or 0 if they are few or their episodes are not each known."""
    envs = int(window.attempt.setting(Setting.ENVS) or 1)
    return envs if envs >= MANY_ENVS and window.attempt.facts.episodes_name_their_env else 0


def follow(state: dict[str, Any], window: Window) -> None:
    """Find the step at which the round is over. A restart begins another."""
    attempt, named = window.attempt, window.points(signals.EPISODE_ENV)
    if window.previous:
        state["follows_a_finish"] = window.previous.ending == "finished"
    if len(updates := state.setdefault("updates", [])) < MANY_UPDATES:
        known = np.union1d(window.points(signals.GRAD_NORM).steps, updates)
        state["updates"] = known[:MANY_UPDATES].tolist()
    if window.series.keys().isdisjoint((signals.EPISODE_ENV, *SERIES)):
        return
    if state.get("began_at") != attempt.first_step:
        if "since" not in state or attempt.start_state.envs != "continued":
            state["is_one_of_many"] = _follows_a_short_training(state, attempt)
            state.update(envs=many_envs(window), since=attempt.first_step)
            state.update(over_at=None, heard=[], ended=0, latest=[0, 0])
            if "first_over_at" not in state:
                state["totals"] = {}
        state["began_at"] = attempt.first_step
    if state["over_at"] is None and named.size:
        _hear(state, named)
    if (steps := named.steps[named.steps <= _over_at(state)]).size:
        (step, count), last = state["latest"], steps.item(-1)
        state["latest"] = [last, int((steps == last).sum()) + count * (step == last)]


def _follows_a_short_training(state: dict[str, Any], attempt: Setup) -> bool:
    """And is not planned to be far longer itself."""
    if "since" not in state or not state.get("follows_a_finish"):
        return False
    length, round_length = attempt.first_step - state["since"], _over_at(state) - state["since"]
    planned = (attempt.planned_end or 0) - attempt.first_step
    return bool(length < FEWEST_ROUNDS * round_length and planned <= FEWEST_ROUNDS * length)


def _hear(state: dict[str, Any], named: Points) -> None:
    heard, envs = state["heard"], state["envs"]
    ids, firsts = np.unique(named.values, return_index=True)
    newcomers = np.sort(firsts[~np.isin(ids, heard)])
    last = min([MOST_ROUNDS * envs - state["ended"] - 1, *newcomers[envs - len(heard) - 1 :]])
    if last < named.size:
        state.update(heard=[], over_at=named.steps.item(last))
        state.setdefault("first_over_at", state["over_at"])
    else:
        heard += named.values[newcomers].tolist()
        state["ended"] += named.size


def counted(state: dict[str, Any], series: str, episodes: Points) -> Points:
    """Those from after the round. The run's first round is summed up."""
    if state["is_one_of_many"]:
        return episodes
    first = episodes.values[episodes.steps <= state.get("first_over_at", math.inf)]
    if (first := first.clip(-1e100, 1e100)).size:
        totals = np.array([first.size, first.sum(), first @ first]) + state["totals"].get(series, 0)
        state["totals"][series] = totals.tolist()
    # So that groups end half way between such moments, whose period is only roughly known.
    start = _over_at(state) + period(state) // 2
    return episodes[int(episodes.steps.searchsorted(start, "right")) :]


def _over_at(state: dict[str, Any]) -> float:
    return math.inf if state["over_at"] is None else float(state["over_at"])


def period(state: dict[str, Any]) -> int:
    """The steps between the moments at which many end together, or 0 if they do not.

    In between only short episodes end, so a fair group is at least this wide.
    """
    if state.get("is_one_of_many", True):
        return 0
    step, count = state["latest"]
    return int(step - state["since"]) if count >= TOGETHER * state["envs"] else 0


def may_hide_a_gain(state: dict[str, Any], start: int) -> bool:
    """Whether the policy had learnt for long by the time that the run's first round was over."""
    over_at, updates = state.get("first_over_at", start), state.get("updates", ())
    is_long = over_at - start >= LONG_ROUND * state.get("envs", 1)
    return bool(is_long and len(updates) == MANY_UPDATES and updates[-1] <= over_at)


def level(state: dict[str, Any], before: int) -> Level | None:
    """The return of the run's first round, if that was over `before` a step.

    A quick gain has no other first level. It is in doubt as far as the episodes' lengths differ.
    """
    if (
        state.get("first_over_at", math.inf) >= before
        or signals.EPISODE_RETURN not in state["totals"]
    ):
        return None
    count, mean, spread = _summary(*state["totals"][signals.EPISODE_RETURN])
    _, length, length_spread = _summary(*state["totals"].get(signals.EPISODE_LENGTH, (1, 0, 0)))
    doubt = min(MOST_DOUBT, length_spread / length) if length > 0 else MOST_DOUBT
    return Level(mean, spread * (doubt + count**-0.5))


def _summary(count: float, total: float, squares: float) -> tuple[float, float, float]:
    return count, total / count, math.sqrt(abs(squares - total * total / count) / count)
