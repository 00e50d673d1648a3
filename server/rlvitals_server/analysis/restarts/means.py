"""The verdict on a restart when only window means were logged, which can show less."""

import math

import numpy as np
from numpy.typing import NDArray

from rlvitals.protocol.wire import Steps, Values
from rlvitals_server.analysis.restarts.episodes import Reported
from rlvitals_server.analysis.restarts.verdict import LARGEST_RETURN, WINDOW, Level, Verdict
from rlvitals_server.text import number

# Without episode lengths, a window is taken to span at least this many logged points.
FEWEST_POINTS = 3
HISTORY_WINDOWS, SETTLED_WINDOWS = 12, 4
LASTING_WINDOWS = 3
FEWEST_DIFFERENCES = 3
_BASIS = "Only means were logged"


def estimate_episodes(steps_since_restart: Steps, mean_lengths: Values, window: int) -> Values:
    """A mean of lengths is the steps taken over the episodes finished, until the window is full."""
    with np.errstate(all="ignore"):
        counts = np.floor(steps_since_restart / mean_lengths + 0.01).clip(1, window)
    return np.where(mean_lengths > 0, counts, np.nan)


def _usable(points: Reported) -> Reported:
    keep = np.abs(points.means) < LARGEST_RETURN
    return Reported(points.steps[keep], points.means[keep], points.episodes[keep])


def _memory(means: Values) -> int:
    """How many logged points a window spans: the longer it is, the smoother the curve."""
    recent = means[len(means) // 3 :]
    rough = float(np.diff(recent).var())
    if len(recent) < 4 * FEWEST_POINTS or not rough:
        return FEWEST_POINTS
    position = np.arange(len(recent))
    straightened = recent - np.polyval(np.polyfit(position, recent, 1), position)
    # Twice the variance would be exact for a long history. A short one hides part of it.
    return max(FEWEST_POINTS, math.ceil(3 * float(straightened.var()) / rough))


def judge(
    history: Reported,
    following: Reported,
    *,
    window_steps: float | None,
    window: int = WINDOW,
    growing: bool = False,
    opening: Reported | None = None,
) -> Verdict:
    """`window_steps` is how many steps one window of episodes took before the restart.

    If the counter began at 0 again, `opening` is the run's own start, moved to the restart's step.
    """
    history, following = _usable(history), _usable(following)
    if len(history.steps) <= FEWEST_DIFFERENCES:
        return Verdict("inconclusive", f"{_BASIS}, and too few before it to know how they vary.")
    interval = max(1.0, float(np.median(np.diff(history.steps))))
    lag = max(1, math.ceil(window_steps / interval)) if window_steps else _memory(history.means)
    old = history.means[~(history.episodes < window)][-HISTORY_WINDOWS * lag :]
    if len(old) < lag + FEWEST_DIFFERENCES:
        return Verdict("inconclusive", f"{_BASIS}, and too few before it to know how they vary.")
    last = float(old[-1])
    before = Level(last, None, None)

    known = ~np.isnan(following.episodes)
    refilling = np.where(known, following.episodes < window, np.arange(len(known)) < lag - 1)
    # A window that was kept has turned over once it has taken as many steps as it used to.
    settled = max(
        int(np.flatnonzero(refilling).max(initial=-1)) + 1, 0 if refilling.any() else lag - 1
    )
    new = following.means[settled : settled + LASTING_WINDOWS * lag]
    if not len(new):
        if growing:
            return Verdict("pending", f"{_BASIS}, and their window is not yet full again.", before)
        return Verdict("inconclusive", f"{_BASIS}, and their window never filled again.", before)
    first = float(new[0])
    after = Level(first, None, None)

    # How far the mean moves in the time that one window takes, when nothing has happened.
    moves = old[lag:] - old[:-lag]
    trend = float(moves[-2 * lag :].mean())
    # The end of a climb long ago is no noise.
    lately = moves[-SETTLED_WINDOWS * lag :]
    usual = min(_spread(each, lag) for each in (moves, lately)) + 1e-6 * abs(last)
    low, high = sorted((last, last + trend))
    figures = f"the first full window averaged {number(first)} against {number(last)} before"

    steps = following.steps[settled : settled + len(new)]
    if opening and _retraces(
        _usable(opening), steps[:FEWEST_POINTS], new[:FEWEST_POINTS], old, lag
    ):
        change = "the reward is back where the run began, as after a new training"
        return Verdict("real_shift", f"{_BASIS}; {figures}: {change}.", before, after)
    if low - 2 * usual <= first <= high + 2 * usual:
        return _unchanged(following, refilling, usual, figures, before, after)
    drift = trend * (1 + np.arange(len(new)) / lag)
    above = (new > last + np.maximum(drift, 0) + 3 * usual).all()
    below = (new < last + np.minimum(drift, 0) - 3 * usual).all()
    if (above or below) and len(new) == LASTING_WINDOWS * lag:
        change = f"the level lasted: a real {'rise' if above else 'drop'}"
        return Verdict("real_shift", f"{_BASIS}; {figures}, and {change}.", before, after)
    if (above or below) and growing:
        return Verdict("pending", f"{_BASIS}; {figures}. It may not last.", before, after)
    summary = f"{_BASIS}; {figures}, but no new level is seen to last, so it may be chance."
    return Verdict("inconclusive", summary, before, after)


def _spread(moves: Values, lag: int) -> float:
    doubt = 1 + 2 * lag / len(moves)  # a short history understates it
    return doubt * float(moves.std(ddof=1))


def of_evaluations(before: Values, after: Values) -> Verdict:
    """The last evaluation before the restart and the first after it, where there are such."""
    summary = "Only evaluations were logged, which do not show how the training's episodes changed."
    if len(before) and len(after):
        summary += f" The first gave {number(after[0])}, against {number(before[0])} before."
    return Verdict("inconclusive", summary)


def _retraces(opening: Reported, steps: Steps, new: Values, old: Values, lag: int) -> bool:
    """Whether the means are what they were this far into the run, and clearly not what they became.

    A run that learnt fast has such large moves in its history that no fall would stand out.
    """
    if not len(opening.steps) or steps[-1] > opening.steps[-1]:
        return False
    then = np.interp(steps, opening.steps, opening.means)
    noise = float(np.median(np.abs(np.diff(old, 2)))) * math.sqrt(lag) + 1e-6 * abs(old[-1])
    gain = old[-1] - then
    return bool((gain > 6 * noise).all() and (np.abs(new - then) < 0.4 * gain).all())


def _unchanged(
    following: Reported,
    refilling: NDArray[np.bool_],
    usual: float,
    figures: str,
    before: Level,
    after: Level,
) -> Verdict:
    low, high = sorted((before.mean, after.mean))
    beyond = np.where(refilling, np.maximum(following.means - high, low - following.means), 0)
    jumped = (beyond > usual) & (np.abs(following.means - before.mean) > 2.5 * usual)
    if not jumped.any():
        return Verdict("no_change", f"{_BASIS}; {figures}: no change shown.", before, after)
    worst = int(np.where(jumped, beyond, 0).argmax())
    behind = following.episodes[worst]
    basis = "a part-filled window" if np.isnan(behind) else f"an estimated {behind:.0f} episodes"
    summary = f"{_BASIS}. {number(following.means[worst])} rests on {basis}; {figures}"
    return Verdict("window_artifact", f"{summary}: no change shown.", before, after)
