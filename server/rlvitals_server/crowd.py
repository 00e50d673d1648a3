"""How many trainers are calling. With many, a server does its work in fewer and larger pieces."""

import math
import threading
import time

FEW_TRAINERS = 15
REMEMBERED_SECONDS = 5.0
# The shortest pace leaves 0.8 s for an alert to be out within 2 s. Under the longest, a live
# trainer is still heard within the 3 s after which a newcomer may take its run.
SHORTEST_PACE_SECONDS, LONGEST_PACE_SECONDS = 1.2, 2.0
REQUESTS_PER_SECOND = 100
# A crowd presses when a request waits this long for its turn, and for so long afterwards.
WAITED_SECONDS, PRESSING_SECONDS = 0.25, 0.3


class Crowd:
    def __init__(self) -> None:
        self._heard_at: dict[str, float] = {}  # for each process, the latest last
        self._lock = threading.Lock()
        self._pressed_at = -math.inf

    def note(self, process: str) -> None:
        with self._lock:
            self._heard_at.pop(process, None)
            self._heard_at[process] = time.monotonic()

    def note_wait(self, seconds: float) -> None:
        if seconds >= WAITED_SECONDS:
            self._pressed_at = time.monotonic()

    @property
    def is_pressing(self) -> bool:
        return time.monotonic() - self._pressed_at < PRESSING_SECONDS

    @property
    def size(self) -> int:
        heard, since = self._heard_at, time.monotonic() - REMEMBERED_SECONDS
        with self._lock:
            while heard and heard[oldest := next(iter(heard))] < since:
                del heard[oldest]
            return len(heard)

    @property
    def pace(self) -> float:
        """The seconds that a trainer should leave between requests. 0 while there are few."""
        if (size := self.size) <= FEW_TRAINERS:
            return 0.0
        if time.monotonic() - self._pressed_at < REMEMBERED_SECONDS:
            return LONGEST_PACE_SECONDS
        return min(max(size / REQUESTS_PER_SECOND, SHORTEST_PACE_SECONDS), LONGEST_PACE_SECONDS)
