"""A quick look for points that must not wait, where there is too much to send or judge at once."""

import math
import time
from collections.abc import Iterable
from itertools import accumulate

import numpy as np

from rlvitals.protocol import signals, wire

# A value is a surprise if it is this many times the largest that its series has had.
LEAP = 10.0
# A series that was not finite this recently is no news, or one that never is would set the pace.
NEWS_SECONDS = 60.0


class Surprises:
    def __init__(self) -> None:
        self._peaks: dict[str, float] = {}
        self._nonfinite_at: dict[str, float] = {}

    def are_in(self, blocks: Iterable[wire.Block]) -> bool:
        """Call with each of a run's blocks once, in their order."""
        columns = [each for block in blocks if len(block.steps) for each in block.columns.items()]
        if not columns:
            return False
        names, arrays = zip(*columns, strict=True)
        # All together, since a batch has many short columns and a call costs more than its work.
        starts = [0, *accumulate(map(len, arrays[:-1]))]
        with np.errstate(all="ignore"):  # what overflows float32 is news too
            values = np.concatenate(arrays, dtype=np.float32)
            peaks = np.maximum.reduceat(np.abs(values, out=values), starts).tolist()
        found, known, now = False, self._peaks, time.monotonic()
        for name, peak in zip(names, peaks, strict=True):
            if peak <= known.get(name, -1.0):
                continue
            if not math.isfinite(peak) or (peak and name.startswith(signals.NONFINITE_STEM)):
                found |= now - self._nonfinite_at.get(name, -math.inf) > NEWS_SECONDS
                self._nonfinite_at[name] = now
            else:
                found |= peak > LEAP * known.get(name, math.inf)
                known[name] = peak
        return found
