"""A thread that does one job at a time, and does not queue the same job twice."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

# A lane has time to spare while its jobs take less than this share of a core, over so many seconds.
SPARE_SHARE, EVENING_SECONDS = 0.5, 0.5


@dataclass
class _Job:
    work: Callable[[], Any]
    outcome: Future[Any] = field(default_factory=Future)


class Lane:
    def __init__(self, name: str) -> None:
        self._thread, self._lock = ThreadPoolExecutor(1, name), threading.Lock()
        self._pressing: dict[Hashable, _Job] = {}
        self._others: dict[Hashable, _Job] = {}
        self._rested_at = 0.0
        self._working_since: float | None = None

    @property
    def has_time(self) -> bool:
        now = time.monotonic()
        is_held_up = now - (self._working_since or now) > SPARE_SHARE * EVENING_SECONDS
        return not (is_held_up or self._pressing) and now + EVENING_SECONDS >= self._rested_at

    def submit(self, key: Hashable, work: Callable[[], T], is_pressing: bool = False) -> Future[T]:
        """Joins a job with this key that has not begun, so its result is never older than now."""
        with self._lock:
            job = self._pressing.get(key) or self._others.get(key)
            if job is None:
                self._thread.submit(self._do_next)
                job = self._others[key] = _Job(work)
            if is_pressing:
                self._others.pop(key, None)
                self._pressing[key] = job
            return job.outcome

    def _do_next(self) -> None:
        with self._lock:
            queue = self._pressing or self._others
            job = queue.pop(next(iter(queue)))
        if not job.outcome.set_running_or_notify_cancel():
            return
        # CPU time, since the time by the clock is mostly other threads'.
        began, used = time.monotonic(), time.thread_time()
        self._working_since = began
        try:
            job.outcome.set_result(job.work())
        except Exception as error:
            job.outcome.set_exception(error)
        finally:
            rest = (time.thread_time() - used) / SPARE_SHARE
            # A long spell of work that could not wait is not made up for afterwards.
            self._rested_at = min(max(self._rested_at, began), began + 2 * EVENING_SECONDS) + rest
            self._working_since = None

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        for job in (*self._pressing.values(), *self._others.values()):
            job.outcome.cancel()
