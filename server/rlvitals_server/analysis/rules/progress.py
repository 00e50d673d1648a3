"""Whether the agent is doing better than at its start: worked out once, for all rules."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import asdict, replace
from statistics import fmean, median
from typing import Any

from rlvitals.protocol import signals
from rlvitals.protocol.events import BY_CALLBACK, Config, End
from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.rules import falls, first_round, rewards
from rlvitals_server.analysis.rules.curve import NOISE_GROUPS, RECENT, Curve, Level, extend
from rlvitals_server.analysis.rules.learning import DIP_NOISES, Measure, Standing
from rlvitals_server.analysis.rules.window import Window

# No gain is `flat` after this many steps, or this share of the training if that is less.
PATIENCE_STEPS, PATIENCE_SHARE = 50_000, 0.25
# Where steps may be iterations, after this many groups.
PATIENCE_GROUPS = 30
# It has had no chance to gain before this many updates.
FEWEST_UPDATES = 5
# A gain is clear at so many standard errors, and such a share of the level. Half of each keeps it.
GAIN_ERRORS, GAIN_SHARE = 4.0, 0.05
# Episodes must have become longer or shorter by this share.
LENGTH_SHARE = 0.2
# Where steps are iterations, the first rewards are those of a few unfinished episodes.
EARLIEST_FALL, EARLIEST_LAST_LOOK = 100, 25
# Learning from replay swings more slowly, since the buffer keeps what a bad spell put into it.
REPLAY_PATIENCE = 2.0


def advance(engine_state: dict[str, Any], window: Window) -> None:
    """Take in the window's rewards, and give it its `standings`."""
    if "progress" not in engine_state:
        engine_state["progress"] = _inherited(engine_state, window)
    state = engine_state["progress"]
    window.standings = [Standing(**state.get("standing", {}))]
    if state.get("plays_itself"):
        return
    self_play_from = _note_changes_of_task(state, window)
    if (weights := window.attempt.start_state.weights) is not None:
        state.setdefault("was_trained", weights.fresh is False)
    if (updates := window.points(signals.GRAD_NORM)).size:
        state["updated"] = updates.steps.item(-1)
    queue = state["queue"]
    queue += rewards.new_groups(state, window)
    queue.sort(key=lambda waiting: waiting[1])
    # More may yet arrive for the newest step. An import that is not complete says "stopped".
    endings = {
        "finished" if event.data.reason == BY_CALLBACK else event.data.status
        for event in window.heard(End)
    }
    is_over = bool(endings - {"stopped"})
    settled = bisect_left(
        queue, min(window.step + is_over, self_play_from), key=lambda waiting: waiting[1]
    )
    for index, (curve, *group) in enumerate(queue[:settled]):
        while state.get("lessons_from") and state["lessons_from"][0] < group[0]:
            _begin_lesson(state, window.standings[-1])
        extend(state["curves"].setdefault(curve, []), *group)
        if index + 1 == settled or queue[index + 1][1] > group[0]:
            window.standings.append(_assess(state, window, group[0]))
    del queue[:settled]
    # A loop of `learn()` calls would get a look at each end, and one would find a dip.
    is_part = window.attempt.facts.trains_in_parts
    if self_play_from < math.inf:
        state["plays_itself"] = True
        if not window.standings[-1].fallen:
            window.standings.append(Standing(int(self_play_from)))
    elif "finished" in endings and not (is_part and state.get("has_ended_a_part")):
        if is_part:
            state["has_ended_a_part"] = True
        window.standings.append(_assess(state, window, window.step, is_last=True))
    if len(window.standings) > 1:
        state["standing"] = dict(vars(window.standings[-1]))


def _note_changes_of_task(state: dict[str, Any], window: Window) -> float:
    """Queues new lessons, and gives the step from which the run plays itself, or infinity.

    By the events and not by the attempt's facts, since these change in mid-training.
    """
    told = [(event.step, event.data.facts) for event in window.heard(Config) if event.data.facts]
    for step, facts in told:
        if facts.lesson > state.get("lesson", 0):
            state["lesson"] = facts.lesson
            state.setdefault("lessons_from", []).append(step)
    return min((step for step, facts in told if facts.plays_itself), default=math.inf)


def _begin_lesson(state: dict[str, Any], standing: Standing) -> None:
    """A harder task pays less, so the curve begins anew. The run's first level stays."""
    state["lesson_from"] = state["lessons_from"].pop(0)
    # A fall stands, and lessons that are each too short to judge are judged together.
    if standing.fallen or len(state["curves"].get("reward", ())) < NOISE_GROUPS:
        return
    state["curves"] = {}
    if standing.improving and standing.measure == "reward":
        state.setdefault("earlier_first", [standing.first, standing.noise])
        state["was_trained"] = True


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


def _assess(state: dict[str, Any], window: Window, step: int, is_last: bool = False) -> Standing:
    before = window.standings[-1]
    if (leading := rewards.leading_curve(state, window, step)) is None:
        is_void = before.measure in (None, "reward per step") and first_round.many_envs(window)
        return Standing(step, "too_early") if is_void else replace(before, step=step)
    measure, curve = leading
    # The last round has no later one to close it. It may not be whole, so it shows no gain.
    if ends_a_round := is_last and measure == "reward" and rewards.come_in_rounds(state):
        whole = rewards.with_the_rest(state, curve, window)
        curve = whole if whole.means[-1] < curve.recent else curve
    earlier = Level(*state["earlier_first"]) if "earlier_first" in state else None
    first, recent = earlier.value if earlier else curve.means[0], curve.recent
    has_gained = before.improving and before.measure == measure
    if not curve.is_long_enough and has_gained and recent >= first:
        return replace(before, step=step)
    if not curve.is_long_enough:
        levels = first, max(first, recent), recent
        return Standing(step, "too_early", measure, *levels, noise=curve.own_error(0, curve.size))
    best = max(recent, curve.best.value)
    now = Standing(step, "too_early", measure, first, best, recent, curve.steps[curve.peak])
    now = replace(now, noise=curve.noise(curve.size - RECENT, curve.size))
    if ends_a_round and curve.means[-1] < recent:  # so many episodes are enough for a dip
        now = replace(now, recent=curve.means[-1], noise=curve.own_error(-1, curve.size))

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
        now = replace(now, learning="improving", first=first if first < (low + recent) / 2 else low)
        return _dipping(state, now, curve, window, is_last)
    if earlier and curve.endings()[-1].is_above(earlier, GAIN_ERRORS / 2, GAIN_SHARE):
        return replace(now, learning="improving")
    if measure == "reward" and (better := _by_length(state, curve, step)):
        state["gained_in_length"] = True  # so its returns can fall, though they never rose
        # To put off a penalty pays more for each step too, so in the end the return decides.
        if not (is_last and now.has_worsened):
            return better
    # In a dip that may yet pass, the gain still stands.
    if eased < 1 and (low := falls.gained_from(curve)) is not None and falls.has_lasted(curve, low):
        return _dipping(state, replace(now, learning="improving"), curve, window, is_last)
    has_ended_worse = is_last and curve.size >= 2 * NOISE_GROUPS and now.has_worsened
    has_had_time = has_ended_worse or _has_had_time(state, step, curve, window)
    if _is_short_and_rising(curve, now) or not has_had_time:
        return now
    return replace(now, learning="flat")


def _is_short_and_rising(curve: Curve, now: Standing) -> bool:
    """Its noise is then hardly known, and its very climb passes for noise."""
    if curve.size >= NOISE_GROUPS or not now.seems_higher:
        return False
    return min(curve.means[-RECENT:]) > median(curve.means[: curve.size // 2])


def _fall(
    state: dict[str, Any], measure: Measure, curve: Curve, window: Window, is_last: bool
) -> falls.Fall | None:
    if curve.steps[-1] - state["start"] < (EARLIEST_LAST_LOOK if is_last else EARLIEST_FALL):
        return None
    # A log may begin in the middle of a training.
    began_late = curve.steps[0] > curve.steps[-1] / 2 and curve.size > 2 * RECENT
    start = curve.steps[0] if began_late else state["start"]
    planned = (window.attempt.planned_end or start) - start
    patience = REPLAY_PATIENCE if window.attempt.facts.has_replay_buffer else 1.0
    was_trained = began_late or state.get("was_trained", False)
    if first_round.may_hide_a_gain(state.get("first_round", {}), state["start"]):
        was_trained |= falls.gained_from(curve) is None
    # Returns that sink as episodes grow longer are no fall while each step pays more.
    was_trained |= state.get("gained_in_length", False) and not _by_length(state, curve, 0)
    run = falls.Circumstances(start, planned, patience, was_trained, is_last)
    # One evaluation may be a single episode.
    if (fall := falls.find(curve, run)) or not is_last or measure != "reward":
        return fall
    whole = _with_last_rewards(state, curve, window)
    return falls.find(whole, run, last=1) if whole else None


def _with_last_rewards(state: dict[str, Any], curve: Curve, window: Window) -> Curve | None:
    """The weights that a user keeps are those behind the very last rewards."""
    if not rewards.come_in_rounds(state):
        curve = rewards.with_the_rest(state, curve, window)
    # What a script plays once it has stopped updating, such as a random baseline, is not theirs.
    return curve if state.get("updated", window.step) >= fmean(curve.steps[-2:]) else None


def _dipping(
    state: dict[str, Any], now: Standing, curve: Curve, window: Window, is_last: bool
) -> Standing:
    """With the figures by which a dip shows, if these do."""
    whole = (
        _with_last_rewards(state, curve, window) if is_last and now.measure == "reward" else None
    )
    if not replace(now, recent=(whole or curve).means[-1], noise=0).is_dipping:
        return now
    noise = falls.lost_ending(curve).error * math.sqrt(RECENT)
    lately = replace(now, noise=min(now.noise, noise))
    if whole and not lately.is_dipping:
        last = falls.lost_ending(whole, 1)
        error = math.hypot(last.error, curve.best.error)
        lately = replace(now, recent=last.value, noise=error * falls.ALONE_ERRORS / DIP_NOISES)
    return lately if lately.is_dipping else now


def _by_length(state: dict[str, Any], returns: Curve, step: int) -> Standing | None:
    """Episodes have become clearly longer or shorter, in the way that pays more for each step."""
    lengths = Curve(state["curves"].get("episode length", []))
    if not lengths.is_long_enough or min(lengths.means) <= 0:
        return None
    if max(lengths.means) - min(lengths.means) <= LENGTH_SHARE * min(lengths.means):
        return None
    ending, recent = lengths.level(lengths.size - RECENT, lengths.size), lengths.recent
    beginnings = zip(
        lengths.beginnings(lengths.size), returns.beginnings(returns.size), strict=False
    )
    for first, reward in beginnings:
        has_changed = max(first, ending).is_above(min(first, ending), 3.0, LENGTH_SHARE)
        pay = reward.value / first.value
        if has_changed and returns.recent / recent - pay > 0.2 * abs(pay):
            best = (max if recent > first.value else min)(recent, *lengths.lasting.tolist())
            return Standing(step, "improving", "episode length", first.value, best, recent)
    return None


def _has_had_time(state: dict[str, Any], step: int, curve: Curve, window: Window) -> bool:
    attempt, start = window.attempt, state["start"]
    rollout = attempt.rollout_steps()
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
