"""Bound the requests in hand, so that a server with too much to do wastes nothing on it."""

import asyncio
import heapq
import itertools
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from rlvitals_server.errors import UserError
from rlvitals_server.ingest import pipeline
from rlvitals_server.services import Services
from rlvitals_server.store.database import OUTAGES

log = logging.getLogger(__name__)

MOST_REQUESTS = 1000
MOST_BYTES = 64 * 2**20
# Once the oldest request has waited this long, no more large ones are let in.
FULL_SECONDS = 4.0
# Well within the 15 s after which a trainer sends its request again.
LONGEST_WAIT_SECONDS = 9.0
LOOK_SECONDS = 1.0
# A trainer that is keeping up sends little, and its alerts should not wait behind backlogs. So a
# request lets others pass for a time that grows with its size.
SMALL_BYTES = 32 * 2**10
YIELDED_SECONDS_PER_BYTE = 2.0 / 2**20
# In a crowd, requests up to this size share a transaction, which begins once in so many seconds.
JOINING_BYTES, GATHERING_SECONDS = 2**20, 0.08
MOST_JOINED, MOST_JOINED_BYTES = 32, 4 * 2**20


class Busy(Exception):
    """Nothing of the request was stored."""


@dataclass(order=True)
class _Request:
    turn: tuple[float, int]
    sent: pipeline.Request = field(compare=False)
    arrived: float = field(compare=False)
    may_join: bool = field(compare=False)
    outcome: Future[list[pipeline.Receipt]] = field(compare=False, default_factory=Future)

    @property
    def size(self) -> int:
        return len(self.sent.body)


class IngestQueue:
    def __init__(self, services: Services) -> None:
        self._services, self._lock = services, threading.Lock()
        # Threads of its own, so that a page's queries never wait in line behind a hundred trainers.
        self.threads = ThreadPoolExecutor(1 if services.database.is_sqlite else 4, "ingest")
        self._waiting: list[_Request] = []  # a heap
        self._numbers = itertools.count()
        self._gathering, self._gathered_at = threading.Lock(), 0.0

    async def store(
        self, body: bytes, skew: float, has_gone: Callable[[], Awaitable[bool]]
    ) -> list[pipeline.Receipt]:
        """Raises `Busy`."""
        arrived, deadline = self._services.clock(), time.monotonic() + LONGEST_WAIT_SECONDS
        turn = arrived + min(len(body), 2**20) * YIELDED_SECONDS_PER_BYTE
        may_join = len(body) <= JOINING_BYTES and self._services.crowd.pace > 0
        sent = pipeline.Request(body, skew)
        request = _Request((turn, next(self._numbers)), sent, arrived, may_join)
        self._admit(request)
        self._services.arrivals.append(arrived)
        try:
            stored = asyncio.wrap_future(request.outcome)
            while not (await asyncio.wait([stored], timeout=LOOK_SECONDS))[0]:
                if (time.monotonic() > deadline or await has_gone()) and self._withdraw(request):
                    raise self._busy()
            return stored.result()
        finally:
            self._services.arrivals.remove(arrived)

    def _admit(self, request: _Request) -> None:
        with self._lock:
            waiting = self._waiting
            if len(waiting) >= MOST_REQUESTS:
                raise self._busy()
            if waiting and request.size > SMALL_BYTES:
                held = sum(each.size for each in (request, *waiting))
                longest = request.arrived - min(each.arrived for each in waiting)
                if held > MOST_BYTES or longest > FULL_SECONDS:
                    raise self._busy()
            heapq.heappush(waiting, request)
        self.threads.submit(self._store_next)

    def _withdraw(self, request: _Request) -> bool:
        """False if it is already being stored."""
        with self._lock:
            if request not in self._waiting:
                return False
            self._waiting.remove(request)
            heapq.heapify(self._waiting)
            return True

    def _busy(self) -> Busy:
        self._services.strained_at = self._services.clock()
        return Busy("the server is busy: send the same again after `Retry-After`")

    def _take(self, joining: bool, most: int) -> list[_Request]:
        """The next in turn, as long as they are of this kind."""
        with self._lock:
            taken: list[_Request] = []
            while self._waiting and self._waiting[0].may_join == joining and len(taken) < most:
                taken.append(heapq.heappop(self._waiting))
                if sum(each.size for each in taken) >= MOST_JOINED_BYTES:
                    break
            return taken

    def _store_next(self) -> None:
        """Called once for each request that is queued."""
        while self._waiting:
            for request in self._take(joining=False, most=1):
                try:
                    request.outcome.set_result(pipeline.ingest_alone(self._services, request.sent))
                except Exception as error:
                    request.outcome.set_exception(error)
                break
            else:
                # One joint transaction at a time, since more only take the GIL from alerts.
                if not self._gathering.acquire(blocking=False):
                    return  # its thread comes back for the rest
                try:
                    self._gather()
                finally:
                    self._gathering.release()

    def _gather(self) -> None:
        if 0 < len(self._waiting) < MOST_JOINED:
            time.sleep(max(0, self._gathered_at + GATHERING_SECONDS - time.monotonic()))
        if group := self._take(joining=True, most=MOST_JOINED):
            self._gathered_at = time.monotonic()
            self._store_together(group)

    def _store_together(self, group: list[_Request]) -> None:
        self._services.crowd.note_wait(self._services.clock() - min(each.arrived for each in group))
        try:
            receipts = pipeline.ingest_together(self._services, [each.sent for each in group])
        except Exception as error:  # alone, it will befall only the request that caused it
            if not isinstance(error, (UserError, *OUTAGES)):
                log.exception("requests could not be stored together")
            receipts = [None] * len(group)
        for request, receipt in zip(group, receipts, strict=True):
            if receipt:
                request.outcome.set_result([receipt])
                continue
            request.may_join = False
            with self._lock:
                heapq.heappush(self._waiting, request)
            self.threads.submit(self._store_next)
