"""Reduce a series to one value for each stretch of steps, wherever its batches were cut."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rlvitals.protocol.facts import Setting
from rlvitals_server.analysis.points import Points
from rlvitals_server.analysis.rules.window import Window, finite

STRETCH_STEPS = 128
# With many envs, a stretch must still hold a good part of an episode.
STRETCH_STEPS_PER_ENV = 32
# Where steps may be iterations, a whole run can be a few hundred. There a stretch is at most this
# share of the run so far.
EARLY_STRETCHES = 64
# In a sparse series each point is a stretch. For every this many points so far a stretch takes one
# more, up to the most, so that a log of a million rows does not take a million turns of a loop.
POINTS_PER_WIDENING, MOST_WIDENING = 2000, 32
# A group of rewards is at least this many stretches, and this share of the run so far. So a curve
# has a few hundred groups however long it is, and "for some groups" means a part of the run.
GROUP_STRETCHES, GROUPS_PER_RUN = 4, 50
# A ruined policy's episodes may be very short, so this share of the points so far is enough too.
CROWDED_SHARE = 0.04
EVEN_FROM_POINTS = 256
# The last points are kept as they are: as many as so many of the smallest groups have.
KEPT_GROUPS = 4


def _span(window: Window) -> int:
    envs = window.attempt.setting(Setting.ENVS) or 1
    return max(STRETCH_STEPS, int(STRETCH_STEPS_PER_ENV * envs))


def _even_ends(state: dict[str, Any], points: Points, span: int) -> list[int] | None:
    """As `_ends` with one width, where all stretches have as many points. Then it takes no loop."""
    steps, (seen, due_step, due_count) = points.steps, state.get("due", (0, 0, 1))
    if points.size < EVEN_FROM_POINTS:
        return None
    first = max(due_count - seen - 1, int(steps.searchsorted(due_step)))
    if first >= points.size:
        return None
    stride = int(steps.searchsorted(steps.item(first) + span)) - first
    widening = min(MOST_WIDENING, 1 + (seen + points.size) // POINTS_PER_WIDENING)
    reached, short = steps[first::stride], steps[first + stride - 1 :: stride]
    due = reached + span
    if stride < widening or (reached[1:] < due[:-1]).any() or (short >= due[: len(short)]).any():
        return None
    if steps.item(-1) >= due.item(-1):
        return None
    ends = list(range(first + 1, points.size + 1, stride))
    count = seen + ends[-1]
    due_count = count + min(MOST_WIDENING, 1 + count // POINTS_PER_WIDENING)
    state["due"] = [seen + points.size, due.item(-1), due_count]
    return ends


def _stretch_ends(state: dict[str, Any], points: Points, window: Window) -> list[int]:
    span = _span(window)
    if window.attempt.facts.counts_env_steps:
        return _even_ends(state, points, span) or _ends(state, points, lambda _: span)
    is_late = points.steps.item(0) // EARLY_STRETCHES >= span
    return (is_late and _even_ends(state, points, span)) or _ends(
        state, points, lambda step: min(span, 1 + step // EARLY_STRETCHES)
    )


def _ends(
    state: dict[str, Any],
    points: Points,
    width: Callable[[int], int],
    fewest: int = 1,
    crowded_width: int = 0,
) -> list[int]:
    """A stretch ends at its first point that is enough steps and points past the last one.

    With a `crowded_width`, so many steps are enough if they have very many points.
    """
    ends: list[int] = []
    seen, due_step, due_count = state.get("due", (0, 0, fewest))
    while True:
        index = _first_from(points, due_step, due_count - seen)
        if crowded := state.get("crowded"):
            index = min(index, _first_from(points, crowded[0], crowded[1] - seen))
        if index >= points.size:
            break
        ends.append(index + 1)
        count = seen + index + 1
        step = points.steps.item(index)
        due_step = step + width(step)
        due_count = count + max(fewest, min(MOST_WIDENING, 1 + count // POINTS_PER_WIDENING))
        if crowded_width:
            state["crowded"] = [step + crowded_width, due_count + int(CROWDED_SHARE * count)]
    state["due"] = [seen + points.size, due_step, due_count]
    return ends


def _first_from(points: Points, step: int, count: int) -> int:
    """The index of the first point that reaches `step` and is at least the `count`th."""
    index = max(count - 1, 0)
    if index >= points.size or points.steps.item(index) >= step:
        return index
    # Not `searchsorted`, which would give up the GIL and wait for it again each time.
    return bisect_left(range(points.size), step, index + 1, key=points.steps.item)


def peaks(state: dict[str, Any], points: Points, window: Window) -> list[tuple[int, float]]:
    """The last step and the largest finite value of each stretch that `points` complete."""
    if not points.size or not (points := finite(points)).size:
        return []
    ends = _stretch_ends(state, points, window)
    starts = [0, *ends[:-1]] if ends and ends[-1] == points.size else [0, *ends]
    largest = np.maximum.reduceat(points.values, starts).tolist()
    if (carried := state.get("peak")) is not None:
        largest[0] = max(largest[0], carried)
    state["peak"] = largest[-1] if len(largest) > len(ends) else None
    return list(zip(map(points.steps.item, [end - 1 for end in ends]), largest, strict=False))


def dated_peaks(
    state: dict[str, Any], points: Points, window: Window
) -> list[tuple[int, float, int]]:
    """The same, with the step of each peak."""
    if not points.size or not (points := finite(points)).size:
        return []
    ends, found = _stretch_ends(state, points, window), list[tuple[int, float, int]]()
    for start, end in pairwise([0, *ends, points.size]):
        if start < end:
            top = start + int(points.values[start:end].argmax())
            if state.get("peak") is None or points.values.item(top) > state["peak"]:
                state["peak"], state["peak_step"] = points.values.item(top), points.steps.item(top)
        if len(found) < len(ends):
            last = points.steps.item(end - 1)
            found.append((last, state.pop("peak"), state.pop("peak_step", last)))
    return found


def means(state: dict[str, Any], points: Points, window: Window) -> list[tuple[int, float, float]]:
    """The last step, the mean and its standard error for each stretch that `points` complete."""
    if not points.size or not (points := finite(points)).size:
        return []
    return _means(state, points, _stretch_ends(state, points, window))


def groups(
    state: dict[str, Any],
    points: Points,
    window: Window,
    fewest: int = 1,
    width: int = 0,
    lessons: Sequence[int] = (),
) -> list[tuple[int, float, float]]:
    """The same for groups of rewards, of at least `width` steps, which widen as the run goes on.

    They are narrow again from the first step of each of the `lessons`.
    """
    if not points.size or not (points := finite(points)).size:
        return []
    # So that sums of squares stay finite.
    points = Points(points.steps, points.values.clip(-1e100, 1e100))
    start = state.setdefault("start", points.steps.item(0))
    least = GROUP_STRETCHES * _span(window) if window.attempt.facts.counts_env_steps else 1
    least = max(least, width)
    state.setdefault("due", [0, start + least - 1, fewest])
    kept = KEPT_GROUPS * fewest
    state["last"] = [*state.get("last", ()), *points.values[-kept:].tolist()][-kept:]

    def wide(step: int) -> int:
        since = max([start, *(first for first in lessons if first < step)])
        return max(least, (step - since) // GROUPS_PER_RUN)

    return _means(state, points, _ends(state, points, wide, fewest, least))


def _means(
    state: dict[str, Any], points: Points, ends: list[int]
) -> list[tuple[int, float, float]]:
    starts = [0, *ends[:-1]] if ends and ends[-1] == points.size else [0, *ends]
    # About the series' first value, so that a constant has no rounding error to pass for spread.
    origin = state.setdefault("origin", points.values.item(0))
    offsets = points.values - origin
    totals = np.add.reduceat([np.ones(points.size), offsets, offsets * offsets], starts, axis=1)
    totals[:, 0] += state.get("totals", 0.0)
    state["totals"] = totals[:, -1].tolist() if len(starts) > len(ends) else 0.0
    return [
        (points.steps.item(end - 1), *_mean_and_error(origin, *sums))
        for end, sums in zip(ends, totals.T.tolist(), strict=False)
    ]


def _mean_and_error(
    origin: float, count: float, total: float, squares: float
) -> tuple[float, float]:
    variance = abs(squares - total * total / count) / max(1, count - 1)
    mean = origin + total / count
    return (0.0 if abs(mean) < 1e-12 * abs(origin) else mean), (variance / count) ** 0.5


def unfinished(state: dict[str, Any], fewest: int, at_least: int = 0) -> tuple[float, float] | None:
    """The mean and its standard error of what has come since the last group, if `at_least` have.

    Too few points are made up with the last of that group.
    """
    totals, last = state.get("totals"), np.array(state.get("last", ()))
    if not totals or totals[0] < at_least or len(last) < KEPT_GROUPS * fewest:
        return None
    if totals[0] < fewest:
        offsets = last[-fewest:] - state["origin"]
        totals = fewest, float(offsets.sum()), float(offsets @ offsets)
    mean, error = _mean_and_error(state["origin"], *totals)
    if fewest == 1:  # the curve's own bends show how a lone value varies
        return mean, error
    # A few failures in a row have no spread of their own, though they may be mere luck.
    return mean, max(error, float(last[: len(last) // 2].std()) / totals[0] ** 0.5)
