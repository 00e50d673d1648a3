"""What a script gives its `SummaryWriter`, on our count of steps."""

from collections import deque
from numbers import Integral
from typing import Any

from rlvitals.probes.hub import take_all
from rlvitals.recording.buffer import Buffer, as_number, frozen

MOST_HELD = 100_000


class Scalars:
    """A script may count iterations, or count otherwise for each tag."""

    def __init__(self) -> None:
        self._pending: deque[tuple[int, str, float | None]] = deque(maxlen=MOST_HELD)
        self._last: dict[str, int] = {}

    def add(self, tag: str, value: Any, own_step: Any, counter: int, envs: int) -> None:
        """Its own step is kept if that is ours, give or take when in the loop it counts."""
        agrees = isinstance(own_step, Integral) and 0 <= counter - int(own_step) <= envs
        step = max(int(own_step) if agrees else counter, self._last.get(tag, 0))
        self._last[tag] = step
        # Its writer has just waited for it, so a GPU's value is there to be read.
        self._pending.append((step, tag, as_number(tag, frozen(value))))

    def drain(self, out: Buffer) -> None:
        for step, tag, value in take_all(self._pending):
            out.add_row(step, {tag: value})
