"""A rollout's values. They are read from its buffer, which costs a step nothing."""

from collections import deque
from typing import Any

import numpy as np

from rlvitals.guest import harmless
from rlvitals.probes.arrays import Array
from rlvitals.probes.hub import Hub, take_all
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer


class RolloutValues:
    def __init__(self, model: Any, hub: Hub) -> None:
        self._model, self._hub = model, hub
        self._first_step: int | None = None  # of the rollout that is under way
        self._rows_read = 0
        self._pending: deque[tuple[int, Array]] = deque()

    def begin_rollout(self) -> None:
        self._rows_read, self._first_step = 0, self._model.num_timesteps

    @harmless
    def end_rollout(self) -> None:
        """Before the update, which rearranges the buffer."""
        with self._hub.lock:
            self._read()
            self._first_step = None

    def _read(self) -> None:
        if self._first_step is None:
            return
        model, buffer, read = self._model, self._model.rollout_buffer, self._rows_read
        # Until the first step, the buffer may still hold the rollout before.
        filled = min(buffer.pos, (model.num_timesteps - self._first_step) // model.n_envs)
        if filled > read:
            self._rows_read = filled
            step = self._first_step + read * model.n_envs
            self._pending.append((step, buffer.values[read:filled].copy()))

    def drain(self, out: Buffer) -> None:
        self._read()
        if parts := take_all(self._pending):
            envs = self._model.n_envs
            steps = np.concatenate([at + envs * np.arange(1, len(rows) + 1) for at, rows in parts])
            values = np.concatenate([rows for _, rows in parts]).reshape(len(steps), -1)
            extremes = {signals.VALUE_MIN: values.min(1), signals.VALUE_MAX: values.max(1)}
            out.add_columns(steps, extremes)
