"""When to send. A server with many trainers asks for fewer requests, and bad news never waits."""

import time

from rlvitals.protocol import events, wire
from rlvitals.protocol.surprises import Surprises

# How often what is recorded goes to the spool, and so the soonest that it is sent.
WRITE_SECONDS = 0.4
_ROUTINE = (events.State.kind, events.Saved.kind, events.Checkpoints.kind)


class Pace:
    def __init__(self) -> None:
        self.seconds = 0.0  # between two requests, as the server last asked
        # Whether the next request has bad news, and so should ask to be judged at once.
        self.is_urgent = False
        self._sent_at = 0.0
        self._surprises = Surprises()

    def is_due(self, records: list[bytes]) -> bool:
        """Whether to send, now that these have joined what is waiting."""
        if not self.seconds:
            return True
        now = time.monotonic()
        for batch in (wire.decode(record, widen=False) for record in records):
            if any(event["kind"] not in _ROUTINE for event in batch.header.get("events", ())):
                self.is_urgent = True
            self.is_urgent |= self._surprises.are_in(batch.blocks)
        return self.is_urgent or now - self._sent_at >= self.seconds - WRITE_SECONDS / 2

    def begin_sending(self) -> bool:
        """Returns whether it is urgent."""
        was_urgent, self.is_urgent, self._sent_at = self.is_urgent, False, time.monotonic()
        return was_urgent
