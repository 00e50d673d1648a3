"""A trainer's probes, drained together so that the server sees their steps in order."""

import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from itertools import repeat, starmap
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

from rlvitals.guest import harmless, report_fault
from rlvitals.protocol import events
from rlvitals.recording.buffer import Buffer

T = TypeVar("T")

# A drain's cost hardly depends on how much it holds. It goes to the spool at once, so a killed
# trainer loses less than a second. The first drains come twice as often, to show a run soon.
DRAIN_SECONDS, EARLY_DRAINS = 0.8, 2
# After this long the trainer is stuck in one step, and the writing thread drains for it.
OVERDUE_SECONDS = 0.15
# What one probe holds before it reduces, on whichever device that is.
HELD_BYTES = 4 * 2**20
# A fault that recurs is described again only after this many steps. It is counted every time.
DESCRIBE_EVERY_STEPS = 1000
# What moves slowly is measured after this many steps, or this share of the steps so far.
SCHEDULE_STEPS, SCHEDULE_SHARE = 128, 0.01


def take_all(pending: deque[T]) -> list[T]:
    """Safe while another thread appends."""
    return list(starmap(pending.popleft, repeat((), len(pending))))


def take_columns(cells: list[Any], width: int) -> list[list[Any]]:
    """Of rows that were added end to end, which leaves the garbage collector nothing to count.

    Safe while another thread adds whole rows.
    """
    count = len(cells)
    columns = [cells[column:count:width] for column in range(width)]
    del cells[:count]
    return columns


def _may_use_mps() -> bool:
    """On Apple's GPU, tensor operations from two threads at once abort the process."""
    mps = sys.modules.get("torch.backends.mps")
    return bool(mps and mps.is_built())


class Probe(Protocol):
    def drain(self, out: Buffer) -> None: ...


class Hub:
    # While a CUDA graph is captured, a probe's work would become part of it. And to wait for the
    # device, from any thread, would spoil it.
    is_capturing = has_captured = False
    alive: ClassVar["weakref.WeakSet[Hub]"] = weakref.WeakSet()

    def __init__(self, buffer: Buffer, counter: Callable[[], int]) -> None:
        self.counter = counter
        self.probes: list[Probe] = []
        self.lock = threading.RLock()
        # A CUDA graph's replay writes over them, and `torch.compile` may use one.
        self.outputs_may_change = True
        self._drains = 0
        self._wait()
        # Called with the data of each `nonfinite` event, which it may add to, and with the
        # offending input if that was the fault.
        self.on_nonfinite: list[Callable[[events.Nonfinite, Any], object]] = []
        # Called with what each drain has produced.
        self.on_drain: list[Callable[[Buffer], object]] = []
        self.buffer = buffer
        self._described: dict[str | None, int] = {}
        Hub.alive.add(self)

    def _wait(self) -> None:
        self.due = time.monotonic() + DRAIN_SECONDS / (2 if self._drains < EARLY_DRAINS else 1)

    def send_to(self, buffer: Buffer) -> None:
        """For probes that began before their attempt did."""
        with self.lock:
            buffer.items.extend(take_all(self.buffer.items))
            self.buffer = buffer

    def drain_if_due(self) -> None:
        if time.monotonic() >= self.due:
            self.drain()
            self.buffer.hurry()

    def drain_if_overdue(self) -> None:
        if _may_use_mps():
            return
        # Without waiting: the trainer may hold this lock while it waits for the writing thread's.
        if time.monotonic() >= self.due + OVERDUE_SECONDS and self.lock.acquire(blocking=False):
            try:
                self.drain()
            finally:
                self.lock.release()

    @harmless
    def drain(self) -> None:
        # Users set np.seterr(all="raise") to hunt NaNs, and must not catch ours.
        with self.lock, np.errstate(all="ignore"):
            if Hub.is_capturing:
                return
            self._drains += 1
            self._wait()
            stage = Buffer()
            try:
                for probe in self.probes:
                    try:
                        probe.drain(stage)
                    except Exception as error:
                        report_fault(type(probe).__name__, error)
            finally:  # at Ctrl-C too, since the probes before no longer have it
                self.buffer.items.extend(list(stage.items))
            for hook in self.on_drain:
                hook(stage)
            self._wait()  # or one that takes long, as of a very large network, is due again at once

    def describe_nonfinite(
        self, out: Buffer, step: int, data: events.Nonfinite, offending: Any = None
    ) -> None:
        """Call before adding the counts, so that the alert has its details from the start."""
        last = self._described.get(data.what)
        if last is None or abs(step - last) >= DESCRIBE_EVERY_STEPS:
            self._described[data.what] = step
            for hook in self.on_nonfinite:
                hook(data, offending)
            out.add_event(data, step)


class Schedule:
    """When to measure something that moves slowly: often at first, and then ever more rarely."""

    def __init__(self, hub: Hub) -> None:
        self._counter = hub.counter
        self._first = self._due = hub.counter()

    def is_due(self) -> bool:
        """True once for each turn."""
        if (step := self._counter()) < self._due:
            return False
        self._due = step + max(SCHEDULE_STEPS, int(SCHEDULE_SHARE * (step - self._first)))
        return True
