"""How a loop's updates follow its steps, and whether they have stopped."""

from rlvitals.protocol import events
from rlvitals.recording.buffer import Buffer

# After so many turns of steps and updates, it is clear how the script goes about them.
REGULAR_TURNS = 8
# Updates have stopped after so many steps without one, and so many times the longest such gap.
IDLE_STEPS, IDLE_GAPS = 5000, 10
# It is said again whenever the wait has grown by this factor.
AGAIN_AFTER = 1.1


class Rhythm:
    def __init__(self, start: int) -> None:
        self._updated_at = start
        self._turns = self._longest_gap = self._reported = 0

    @property
    def is_regular(self) -> bool:
        return self._turns >= REGULAR_TURNS

    def begin_update(self, step: int) -> int:
        """Returns the steps since the last."""
        gap, self._updated_at = step - self._updated_at, step
        if self._turns and gap > self._longest_gap:  # a warm-up says nothing of later gaps
            self._longest_gap = gap
        self._turns += 1
        return gap

    def report(self, out: Buffer, step: int) -> None:
        idle = step - self._updated_at
        if idle < self._reported:
            self._reported = 0
            out.add_event(events.NoUpdate(0), step)
        least = max(IDLE_STEPS, IDLE_GAPS * self._longest_gap, AGAIN_AFTER * self._reported)
        if self.is_regular and idle > least:
            self._reported = idle
            out.add_event(events.NoUpdate(idle), step)
