"""How many trainers are calling. With many, a server does its work in fewer and larger pieces."""

import math
import threading
import time

FEW_TRAINERS = 15
REMEMBERED_SECONDS = 5.0
# At the shortest pace each of a trainer's drains is sent as it comes. Under the longest, a live
# trainer is still heard within the 3 s after which a newcomer may take its run.
SHORTEST_PACE_SECONDS, LONGEST_PACE_SECONDS = 0.8, 2.0
REQUESTS_PER_SECOND = 125
# A crowd presses when a request waits this long for its turn, and for so long afterwards.
WAITED_SECONDS, PRESSING_SECONDS = 0.25, 0.3
# Each such wait is added to the pace, which then shortens by this much a second. So one hiccup
# delays few alerts, and only a lasting queue brings the longest pace.
EASING = 0.25


class Crowd:
    def __init__(self) -> None:
        self._heard_at: dict[str, float] = {}  # for each process, the latest last
        self._lock = threading.Lock()
        self._pressed_at, self._added = -math.inf, 0.0

    def note(self, process: str) -> None:
        with self._lock:
            self._heard_at.pop(process, None)
            self._heard_at[process] = time.monotonic()

    def note_wait(self, seconds: float) -> None:
        if seconds >= WAITED_SECONDS:
            now, most = time.monotonic(), LONGEST_PACE_SECONDS - SHORTEST_PACE_SECONDS
            # All that were held up together have waited the same seconds.
            self._added = min(self._still_added + min(seconds, now - self._pressed_at), most)
            self._pressed_at = now

    @property
    def _still_added(self) -> float:
        return max(0.0, self._added - EASING * (time.monotonic() - self._pressed_at))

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
        unpressed = max(size / REQUESTS_PER_SECOND, SHORTEST_PACE_SECONDS)
        return min(unpressed + self._still_added, LONGEST_PACE_SECONDS)
