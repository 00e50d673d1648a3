"""How a series is cut up.

A series is a tree. Each leaf holds `LEAF_POINTS` raw points, all but the last exactly so. A full
leaf also has a summary of `BUCKETS` buckets, and each `FANOUT` full nodes get a parent with a
summary of the same size. A plot of any range therefore reads a bounded number of rows.
These numbers are part of the stored format.
"""

from dataclasses import dataclass

import numpy as np

from rlvitals.wire import Steps, Values

LEAF_POINTS = 8192
BUCKETS = 32
FANOUT = 8


@dataclass(slots=True)
class Points:
    """Steps never decrease, and several points may share one."""

    steps: Steps
    values: Values

    def __getitem__(self, part: slice) -> "Points":
        return Points(self.steps[part], self.values[part])

    @property
    def size(self) -> int:
        return len(self.steps)

    def between(self, start: int, end: int) -> "Points":
        """Both ends included."""
        low, high = self.steps.searchsorted(start), self.steps.searchsorted(end, "right")
        return self[low:high]


NO_POINTS = Points(np.empty(0, np.int64), np.empty(0, np.float64))


def joined(parts: list[Points]) -> Points:
    if len(parts) <= 1:
        return parts[0] if parts else NO_POINTS
    steps = np.concatenate([part.steps for part in parts])
    return Points(steps, np.concatenate([part.values for part in parts]))
