"""Reduce a series to one value for each stretch of steps, wherever its batches were cut."""

from typing import Any

import numpy as np

from rlvitals_server.rules.window import Window, finite
from rlvitals_server.series.layout import Points

STRETCH_STEPS = 128
# With many envs, a stretch must still hold a good part of an episode.
STRETCH_STEPS_PER_ENV = 32


def stretch_steps(window: Window) -> int:
    return int(max(STRETCH_STEPS, STRETCH_STEPS_PER_ENV * (window.attempt.setting("n_envs") or 1)))


def _ends(state: dict[str, Any], points: Points, span: int) -> list[int]:
    """A stretch ends with its first point that is `span` steps beyond the last stretch.

    So a series with few points, such as one from an imported log, gets a stretch for each.
    """
    ends, index = [], 0
    while True:
        index = max(index, int(points.steps.searchsorted(state.get("due", 0))))
        if index >= points.size:
            return ends
        state["due"] = points.steps.item(index) + span
        index += 1
        ends.append(index)


def peaks(state: dict[str, Any], points: Points, window: Window) -> list[tuple[int, float]]:
    """The last step and the largest finite value of each stretch that `points` complete."""
    points = finite(points)
    if not points.size:
        return []
    ends = _ends(state, points, stretch_steps(window))
    starts = [0, *(end for end in ends if end < points.size)]
    largest = np.maximum.reduceat(points.values, starts).tolist()
    if (carried := state.get("peak")) is not None:
        largest[0] = max(largest[0], carried)
    state["peak"] = largest[-1] if len(largest) > len(ends) else None
    return [(points.steps.item(end - 1), peak) for end, peak in zip(ends, largest, strict=False)]


def means(state: dict[str, Any], points: Points, window: Window) -> list[tuple[int, float]]:
    """The last step and the mean of each stretch that `points` complete."""
    points = finite(points)
    if not points.size:
        return []
    ends = _ends(state, points, stretch_steps(window))
    starts = [0, *(end for end in ends if end < points.size)]
    sums = np.add.reduceat(points.values, starts).tolist()
    counts = np.diff([*starts, points.size]).tolist()
    carried_sum, carried_count = state.get("sum", (0.0, 0))
    sums[0], counts[0] = sums[0] + carried_sum, counts[0] + carried_count
    state["sum"] = [sums[-1], counts[-1]] if len(sums) > len(ends) else [0.0, 0]
    return [(points.steps.item(end - 1), sums[i] / counts[i]) for i, end in enumerate(ends)]
