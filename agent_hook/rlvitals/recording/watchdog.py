"""Notice that a trainer takes no steps, and say where it is. Runs on the writing thread."""

import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from rlvitals.guest import harmless
from rlvitals.protocol import events
from rlvitals.recording import crashes

# A pause is a stall only if it is this many times the longest that the run has come back from.
PACE_FACTOR = 4
# In units of the shortest stall: inside one env call, inside any other one call, and on the move,
# as in a first long evaluation. Before the second step there is no pace to go by.
IN_ENV, IN_ONE_CALL, BUSY, NO_PACE = 1, 2, 10, 20
_ENV_CALLS = frozenset({"step", "step_wait", "get_steps", "reset"})
# A longer time between two looks means that the whole process was suspended.
LONGEST_TICK_SECONDS = 2.0

# By run key, so that a restart does not forget how long an evaluation takes.
_longest_pauses: dict[str, float] = {}


def stack_of(thread_id: int) -> list[FrameType]:
    """Innermost first. Empty if the thread has ended."""
    frame, frames = sys._current_frames().get(thread_id), []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def exited(processes: Iterable[Any]) -> list[events.DeadWorker]:
    names = {-number.value: number.name for number in signal.Signals}
    return [
        events.DeadWorker(index, process.exitcode, names.get(process.exitcode))
        for index, process in enumerate(processes)
        if process.exitcode is not None
    ]


class Watchdog:
    """Made on the training thread."""

    def __init__(
        self,
        run_key: str,
        shortest: float,
        report: Callable[[events.Stall | events.Unstall], object],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.pause = 0.0
        self.dead_workers: Callable[[], list[events.DeadWorker]] = list
        # For a trainer that does not say when its training is over.
        self.has_left_its_loop: Callable[[], bool | None] = bool
        self._run_key, self._shortest, self._report, self._clock = run_key, shortest, report, clock
        self._thread, self._looked = threading.get_ident(), clock()
        self._counter: int | None = None
        self._stalled = False
        # How long the pause had lasted when each of these calls was first seen.
        self._calls: dict[FrameType, float] = {}

    def release(self) -> None:
        """Let go of the trainer's frames and objects."""
        self._calls, self.dead_workers, self.has_left_its_loop = {}, list, bool

    @harmless
    def observe(self, counter: int | None, points: int) -> None:
        """`points` is the most that one series has gained since the last call."""
        now = self._clock()
        self.pause += min(now - self._looked, LONGEST_TICK_SECONDS)
        self._looked = now
        if points:
            self._progressed(counter, points)
        elif self._shortest and not self._stalled and self.pause > self._shortest / 10:
            self._inspect()

    def _progressed(self, counter: int | None, points: int) -> None:
        if self._stalled:
            self._report(events.Unstall(self.pause))
        known = self._run_key in _longest_pauses
        # The wait for the first step is set-up, and says nothing of the pace.
        pause = 0.0 if self._counter is None else self.pause
        if known or points > 1 or self._counter not in (None, counter):
            _longest_pauses[self._run_key] = max(pause, _longest_pauses.get(self._run_key, 0.0))
        self.pause, self._counter, self._stalled, self._calls = 0.0, counter, False, {}

    def _inspect(self) -> None:
        frames = stack_of(self._thread) or stack_of(threading.main_thread().ident or 0)
        in_env = [frame for frame in frames if frame.f_code.co_name in _ENV_CALLS]
        self._calls = {f: self._calls.get(f, self.pause) for f in (*frames[:1], *in_env)}
        longest = _longest_pauses.get(self._run_key)
        if self.pause < (NO_PACE * self._shortest if longest is None else PACE_FACTOR * longest):
            return
        # Calls are first looked at a tenth of the way in.
        stuck = any(
            self.pause - since
            >= ((IN_ENV if frame in in_env else IN_ONE_CALL) - 0.1) * self._shortest
            for frame, since in self._calls.items()
        )
        if (stuck or self.pause >= BUSY * self._shortest) and not self.has_left_its_loop():
            self._stalled, self._calls = True, {}
            stack = traceback.extract_stack(frames[0], 60) if frames else traceback.StackSummary()
            theirs = crashes.their_frames(stack)
            place, listed = crashes.place(theirs), "".join(traceback.format_list(theirs))
            workers = self.dead_workers()
            self._report(events.Stall(self.pause, longest, not stuck, place, listed, workers))
