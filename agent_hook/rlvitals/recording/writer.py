"""What one process records for an attempt: a buffer, and its own numbered batches."""

import os
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlvitals import settings
from rlvitals.guest import harmless
from rlvitals.protocol import events, wire
from rlvitals.recording import limits, termination
from rlvitals.recording.buffer import Buffer, Contents
from rlvitals.recording.translation import Translator
from rlvitals.transport.courier import courier_for

BATCH_POINTS = 100_000


@dataclass(frozen=True)
class Destination:
    """The arguments that say where data goes. Making one checks them."""

    url: str | None = None
    token: str | None = None
    start_server: bool = True

    def __post_init__(self) -> None:
        if settings.configured_url(self.url) is None:
            settings.local_port()
        settings.spool_limit()
        limits.stall_seconds()
        limits.snapshot_bytes()

    @property
    def server(self) -> str:
        return self.url or settings.local_url()


@dataclass(frozen=True)
class Invitation:
    """Lets another process write to an attempt. It can be pickled, and holds the token."""

    attempt: dict[str, Any]  # as the owner's batches describe it
    destination: Destination


class Writer:
    owns_attempt = False

    def __init__(self, destination: Destination) -> None:
        """A subclass ends with `_open`."""
        self.buffer, self.ended, self.id = Buffer(), False, ""
        # Each is called on the writing thread before every batch.
        self.on_tick: list[Callable[[], object]] = []
        self._url = settings.configured_url(destination.url)
        self._token = destination.token or settings.token()
        autostart = destination.start_server and settings.autostart()
        self._courier = courier_for(self._url, self._token, autostart)
        self.buffer.hurry = self._courier.wake_writer.set
        self._pid, self._translator = os.getpid(), Translator()
        self._header: dict[str, Any] = {}
        self._seq = 0

    def _open(self) -> None:
        self._courier.add(self)
        termination.watch()

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy, which nothing will ever send."""
        return os.getpid() != self._pid

    def event(self, data: events.EventData, step: int | None = None) -> None:
        """Record something that is not a number. Without a step, it takes the newest."""
        self.buffer.add_event(data, step)

    def note(self, text: str) -> None:
        """Say on the run's page what cannot be measured."""
        self.event(events.Note(text))

    @harmless
    def end(self, status: events.Status = "finished", reason: str = "") -> None:
        if not (self.ended or self.inherited):
            self._close(status, reason)

    def _close(self, status: events.Status, reason: str) -> None:
        self.ended, self.on_tick = True, []
        self.event(events.End(status, reason))
        self._courier.write()
        termination.unwatch()

    def end_with_process(self, signal_name: str | None = None) -> None:
        self.end("stopped" if signal_name else "finished", signal_name or "")

    def flush(self, timeout: float) -> bool:
        return not self.inherited and self._courier.flush(timeout)

    def spill(self) -> None:
        """For a caller that logs faster than the writing thread can keep up."""
        if self.inherited:
            self.buffer.items.clear()
        else:
            self._courier.write()

    # The courier's side

    def hand_over(self, take: Callable[[bytes], None]) -> bool:
        for tick in self.on_tick:
            tick()
        ended, points = False, 0
        for contents in self.buffer.take(BATCH_POINTS):
            if contents is None:
                for record in self._counter_went_back():
                    take(record)
            elif contents.blocks or contents.events:
                ended = ended or any(event["kind"] == events.End.kind for event in contents.events)
                points = max([points, *(len(block.steps) for block in contents.blocks)])
                self._translator.add_signals(contents.blocks)
                take(self._record(contents))
        if not ended:
            self._took(points)
        return ended

    def _counter_went_back(self) -> list[bytes]:
        return []

    def _took(self, points: int) -> None:
        """`points` is the most that one series has gained since the last call."""

    def _record(self, contents: Contents) -> bytes:
        header = {**self._header, "seq": self._seq, "time": time.time(), "events": contents.events}
        self._seq += 1
        return wire.encode(wire.Batch(header, wire.side_by_side(contents.blocks)))

    def heartbeat(self) -> bytes | None:
        if not self._seq:  # the first batch, which describes the attempt, goes first
            return None
        return wire.encode(wire.Batch({**self._header, "time": time.time()}))

    def receive(self, receipt: dict[str, Any], server_url: str) -> None:
        """Only the owner speaks to the user."""


class Contributor(Writer):
    """An env runner, a learner or a rank. Its steps are on the counter of the attempt's owner.

    It can neither end the attempt, nor restart it, nor keep it alive.
    """

    def __init__(self, invitation: Invitation) -> None:
        super().__init__(invitation.destination)
        self.id = secrets.token_hex(12)
        own = {"id": self.id, "lineage": self.id, "process": self._courier.process, "resume": False}
        self._header = {"attempt": {**invitation.attempt, **own}, "joins": invitation.attempt}
        self.buffer.keeps_time = False
        self._open()
