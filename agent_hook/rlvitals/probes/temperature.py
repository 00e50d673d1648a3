"""An entropy temperature that is learnt. Trainers log it seldom, or never."""

from collections import deque

from torch import Tensor

from rlvitals.probes.hub import Hub, take_all
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer


class TemperatureProbe:
    def __init__(self, hub: Hub, logarithm: Tensor) -> None:
        self._hub, self._logarithm = hub, logarithm
        self._pending: deque[tuple[int, Tensor]] = deque()

    def look(self) -> None:
        self._pending.append((self._hub.counter(), self._logarithm.detach().float().exp()))

    def drain(self, out: Buffer) -> None:
        if rows := take_all(self._pending):
            values = [value.item() for _, value in rows]
            out.add_columns([step for step, _ in rows], {signals.LOGGED_TEMPERATURE: values})
