"""Whether the agent is doing better than at its start: worked out once, for all rules."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import asdict, replace
from statistics import fmean, median
from typing import Any

from rlvitals.protocol import signals
from rlvitals.protocol.events import BY_CALLBACK, End
from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.rules import falls, stretches
from rlvitals_server.analysis.rules.curve import NOISE_GROUPS, RECENT, Curve, Level, extend
from rlvitals_server.analysis.rules.learning import Measure, Standing
from rlvitals_server.analysis.rules.window import Window, finite

# Each curve's series, and the fewest points in a group. One is read until one before it begins.
CURVES: dict[Measure, dict[str, int]] = {
    "reward": {signals.EPISODE_RETURN: 5, signals.REWARD_MEAN: 1},
    "evaluation reward": {signals.EVAL_REWARD_MEAN: 1},
    "logged reward": {signals.LOGGED_REWARD: 1},
    "episode length": {signals.EPISODE_LENGTH: 5, signals.LENGTH_MEAN: 1},
}
_EPISODES = (signals.EPISODE_RETURN, signals.EPISODE_LENGTH)
_THEIR_MEANS = (signals.REWARD_MEAN, signals.LENGTH_MEAN)
# Where no episode ever ends, the middle of each step's rewards stands in for the return.
STEP_REWARDS = (signals.REWARD_MAX, signals.REWARD_MIN)
# No gain is `flat` after this many steps, or this share of the training if that is less.
PATIENCE_STEPS, PATIENCE_SHARE = 50_000, 0.25
# Where steps may be iterations, after this many groups.
PATIENCE_GROUPS = 30
# It has had no chance to gain before this many updates.
FEWEST_UPDATES = 5
# A gain is clear at so many standard errors, and such a share of the level. Half of each keeps it.
GAIN_ERRORS, GAIN_SHARE = 4.0, 0.05
# A gain from before the episodes counted stands while they are within this share of their best.
HELD_WITHIN = 0.3
# Episodes must have become longer or shorter by this share.
LENGTH_SHARE = 0.2
# Where steps are iterations, the first rewards are those of a few unfinished episodes.
EARLIEST_FALL = 100
# Learning from replay swings more slowly, since the buffer keeps what a bad spell put into it.
REPLAY_PATIENCE = 2.0


def advance(engine_state: dict[str, Any], window: Window) -> None:
    """Take in the window's rewards, and give it its `standings`."""
    if "progress" not in engine_state:
        engine_state["progress"] = _inherited(engine_state, window)
    state = engine_state["progress"]
    window.standings = [Standing(**state.get("standing", {}))]
    if (weights := window.attempt.start_state.weights) is not None:
        state.setdefault("was_trained", weights.fresh is False)
    if (updates := window.points(signals.GRAD_NORM)).size:
        state["updated"] = updates.steps.item(-1)
    queue = state["queue"]
    queue += _new_groups(state, window)
    queue.sort(key=lambda waiting: waiting[1])
    # More may yet arrive for the newest step. An import that is not complete says "stopped".
    endings = {
        "finished" if event.data.reason == BY_CALLBACK else event.data.status
        for event in window.heard(End)
    }
    is_over = bool(endings - {"stopped"})
    settled = bisect_left(queue, window.step + is_over, key=lambda waiting: waiting[1])
    for index, (curve, *group) in enumerate(queue[:settled]):
        extend(state["curves"].setdefault(curve, []), *group)
        if index + 1 == settled or queue[index + 1][1] > group[0]:
            window.standings.append(_assess(state, window, group[0]))
    del queue[:settled]
    # A loop of `learn()` calls would get a look at each end, and one would find a dip.
    is_part = window.attempt.facts.trains_in_parts
    if "finished" in endings and not (is_part and state.get("has_ended_a_part")):
        if is_part:
            state["has_ended_a_part"] = True
        window.standings.append(_assess(state, window, window.step, is_last=True))
    if len(window.standings) > 1:
        state["standing"] = dict(vars(window.standings[-1]))


def _inherited(engine_state: dict[str, Any], window: Window) -> dict[str, Any]:
    """In 0.1.0's state a rule has the first level. Without it, a solved task would seem flat."""
    state: dict[str, Any] = {"start": window.attempt.first_step, "queue": [], "curves": {}}
    earlier = engine_state["rules"].get("not_learning", {}).pop("progress", {})
    if "first" in earlier:
        _, first, error = earlier["first"]
        state["earlier_first"] = [first, error]
        best, assured = earlier.get("best", (first, first))
        if assured > first + 2 * error:
            standing = Standing(-1, "improving", "reward", first, best, best)
            state |= {"standing": asdict(standing), "was_trained": True}
    return state


def _new_groups(state: dict[str, Any], window: Window) -> Iterator[list[Any]]:
    began, open_groups = state.setdefault("began", {}), state.setdefault("open_groups", {})
    # A log that continues a run may have only the lesser series.
    kind = [window.attempt.source, (window.attempt.config.imported or {}).get("format")]
    if state.setdefault("kind", kind) != kind:
        state["kind"], state["began_lately"] = kind, {}
    lately = _began_lately(state)

    def groups(series: str, fewest: int, rivals: list[str]) -> list[tuple[int, float, float]]:
        points = window.points(series)
        if ends := [lately[rival] for rival in rivals if rival in lately]:
            points = points[: int(points.steps.searchsorted(min(ends)))]
        if not points.size or (series in _THEIR_MEANS and stretches.has_many_envs(window)):
            return []
        points, held = finite(points), open_groups.setdefault(series, {})
        if series in _EPISODES:
            points = stretches.past_first_endings(held, points, window)
        if not points.size:
            return []
        for firsts in (began, lately):
            firsts.setdefault(series, points.steps.item(0))
        return stretches.groups(held, points, window, fewest)

    for curve, sources in CURVES.items():
        for rank, (series, fewest) in enumerate(sources.items()):
            yield from ([curve, *group] for group in groups(series, fewest, [*sources][:rank]))
    for series in () if window.attempt.facts.plays_itself else STEP_REWARDS:
        yield from ([series, *group] for group in groups(series, 1, [*CURVES["reward"]]))


def _began_lately(state: dict[str, Any]) -> dict[str, int]:
    """The first step of each series since the run's kind of source last changed."""
    firsts: dict[str, int] = state.get("began_lately", state["began"])
    return firsts


def _smoothed_from(state: dict[str, Any]) -> float:
    """The step from which the reward is known only by its logged mean."""
    if signals.EPISODE_RETURN not in state["began"]:
        return 0
    lately = _began_lately(state)
    if signals.EPISODE_RETURN in lately:
        return math.inf
    return lately.get(signals.REWARD_MEAN, math.inf)


def _leading_curve(state: dict[str, Any]) -> tuple[Measure, Curve] | None:
    """The first that is long enough, or else the first that has begun."""
    stored = state["curves"]
    highs, lows = (stored.get(series, []) for series in STEP_REWARDS)
    middles = [
        [high[0], (high[1] + low[1]) / 2, max(high[2], low[2])]
        for high, low in zip(highs, lows, strict=False)
    ]
    curves: dict[Measure, Curve] = {
        "reward": Curve(stored.get("reward", []), _smoothed_from(state)),
        "evaluation reward": Curve(stored.get("evaluation reward", [])),
        "logged reward": Curve(stored.get("logged reward", []), smoothed_from=0),
        "reward per step": Curve(middles),
    }
    begun = [(measure, curve) for measure, curve in curves.items() if curve.size]
    return min(begun, key=lambda each: not each[1].is_long_enough, default=None)


def _assess(state: dict[str, Any], window: Window, step: int, is_last: bool = False) -> Standing:
    before = window.standings[-1]
    if (leading := _leading_curve(state)) is None:
        return replace(before, step=step)
    measure, curve = leading
    # Many envs may learn their task before their episodes count.
    takes_over = before.measure == "reward per step" != measure
    if before.improving and takes_over and stretches.has_many_envs(window):
        state |= {"was_trained": True, "early_gain": asdict(before)}
    earlier = Level(*state["earlier_first"]) if "earlier_first" in state else None
    first, recent = earlier.value if earlier else curve.means[0], curve.recent
    if not curve.is_long_enough and before.improving:  # as 0.1.0 left it
        return replace(before, step=step)
    if not curve.is_long_enough:
        levels = first, max(first, recent), recent
        return Standing(step, "too_early", measure, *levels, noise=curve.own_error(0, curve.size))
    best = max(recent, curve.lasting_level(curve.peak).value)
    now = Standing(step, "too_early", measure, first, best, recent, curve.steps[curve.peak])
    now = replace(now, noise=curve.noise(curve.size - RECENT, curve.size))

    if before.fallen and before.measure == measure:
        since = curve.means[bisect_right(curve.steps, before.fallen_since or 0) :][-RECENT:]
        level = median(since) if since else before.recent or 0
        if not falls.is_over(state["fell_towards"], before.best or 0, level):
            return replace(before, step=step, recent=level, noise=now.noise)
    elif fall := _fall(state, measure, curve, window, is_last):
        state["fell_towards"], now = fall.first, replace(now, recent=fall.recent)
        return replace(now, learning="fallen", best=fall.best, fallen_since=fall.since)

    eased = 0.5 if before.measure == measure and (before.improving or before.fallen) else 1.0
    if (low := curve.gained_from(eased * GAIN_ERRORS, eased * GAIN_SHARE)) is not None:
        return replace(
            now, learning="improving", first=first if first < (low + recent) / 2 else low
        )
    if earlier and curve.endings()[-1].is_above(earlier, GAIN_ERRORS / 2, GAIN_SHARE):
        return replace(now, learning="improving")
    if measure == "reward" and (better := _by_length(state, curve, step)):
        state["gained_in_length"] = True  # so its returns can fall, though they never rose
        return better
    highest, latest = max(curve.means), min(recent, curve.means[-1])
    if "early_gain" in state and highest - latest <= HELD_WITHIN * abs(highest):
        return replace(Standing(**state["early_gain"]), step=step)
    # In a dip that may yet pass, the gain still stands.
    if eased < 1 and (low := falls.gained_from(curve)) is not None and falls.has_lasted(curve, low):
        return replace(now, learning="improving")
    if _is_short_and_rising(curve, now) or not _has_had_time(state, step, curve, window):
        return now
    return replace(now, learning="flat")


def _is_short_and_rising(curve: Curve, now: Standing) -> bool:
    """Its noise is then hardly known, and its very climb passes for noise."""
    if curve.size >= NOISE_GROUPS or not now.seems_higher:
        return False
    return min(curve.means[-RECENT:]) > max(curve.means[: curve.size // 2])


def _fall(
    state: dict[str, Any], measure: Measure, curve: Curve, window: Window, is_last: bool
) -> falls.Fall | None:
    if curve.steps[-1] - state["start"] < EARLIEST_FALL:
        return None
    # A log may begin in the middle of a training.
    began_late = curve.steps[0] > curve.steps[-1] / 2 and curve.size > 2 * RECENT
    start = curve.steps[0] if began_late else state["start"]
    planned = (window.attempt.planned_end or start) - start
    patience = REPLAY_PATIENCE if window.attempt.facts.has_replay_buffer else 1.0
    was_trained = began_late or state.get("was_trained", False)
    # Returns that sink as episodes grow longer are no fall while each step pays more.
    was_trained |= state.get("gained_in_length", False) and not _by_length(state, curve, 0)
    run = falls.Circumstances(start, planned, patience, was_trained, is_last)
    # One evaluation may be a single episode.
    if (fall := falls.find(curve, run)) or not is_last or measure != "reward":
        return fall
    # The weights that a user keeps are those behind the very last rewards.
    begun = _began_lately(state)
    if not (series := next((name for name in CURVES[measure] if name in begun), None)):
        return None
    if rest := stretches.unfinished(state["open_groups"][series], CURVES[measure][series]):
        curve = curve.with_group(window.step, *rest)
    # What a script plays once it has stopped updating, such as a random baseline, is not theirs.
    was_training = state.get("updated", window.step) >= fmean(curve.steps[-2:])
    return falls.find(curve, run, last=1) if was_training else None


def _by_length(state: dict[str, Any], rewards: Curve, step: int) -> Standing | None:
    """Episodes have become clearly longer or shorter, in the way that pays more for each step."""
    lengths = Curve(state["curves"].get("episode length", []))
    if not lengths.is_long_enough or min(lengths.means) <= 0:
        return None
    if max(lengths.means) - min(lengths.means) <= LENGTH_SHARE * min(lengths.means):
        return None
    ending, recent = lengths.level(lengths.size - RECENT, lengths.size), lengths.recent
    beginnings = zip(
        lengths.beginnings(lengths.size), rewards.beginnings(rewards.size), strict=False
    )
    for first, reward in beginnings:
        has_changed = max(first, ending).is_above(min(first, ending), 3.0, LENGTH_SHARE)
        pay = reward.value / first.value
        if has_changed and rewards.recent / recent - pay > 0.2 * abs(pay):
            best = (max if recent > first.value else min)(recent, *lengths.lasting.tolist())
            return Standing(step, "improving", "episode length", first.value, best, recent)
    return None


def _has_had_time(state: dict[str, Any], step: int, curve: Curve, window: Window) -> bool:
    attempt, start = window.attempt, state["start"]
    rollout = (attempt.setting(Setting.ROLLOUT_STEPS) or 0) * (attempt.setting(Setting.ENVS) or 1)
    warm_up = attempt.setting(Setting.WARM_UP) or 0
    learning_for = step - start - warm_up
    if attempt.facts.counts_env_steps and learning_for < max(1, FEWEST_UPDATES * rollout):
        return False
    # In a loop of short `learn()` calls, the end of one says nothing of the training's length.
    end = attempt.planned_end if attempt.first_step == start else None
    if end and learning_for >= PATIENCE_SHARE * (end - start - warm_up):
        return True
    is_long = curve.size >= PATIENCE_GROUPS and not attempt.facts.counts_env_steps
    return is_long or learning_for >= PATIENCE_STEPS
