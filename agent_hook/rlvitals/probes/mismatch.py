"""Whether an update sees what the rollout saw."""

from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlvitals.guest import harmless
from rlvitals.probes.arrays import Observation, by_key
from rlvitals.probes.hub import Hub, Schedule, take_all
from rlvitals.protocol import events, signals
from rlvitals.recording.buffer import Buffer

OBSERVATIONS_TO_CHECK = 16


class FirstRatioProbe:
    """Until an update has taken its first step, every probability ratio must be 1."""

    def __init__(self, hub: Hub) -> None:
        self.wanted = False
        # The types in which the policy's output has been worked out.
        self.dtypes = {torch.float32}
        self._hub, self._schedule = hub, Schedule(hub)
        self._pending: deque[tuple[int, Tensor]] = deque()

    def begin_update(self) -> None:
        self.wanted = self._schedule.is_due()

    @harmless
    def add(self, new: Tensor, old: Tensor, unpadded: Tensor | None = None) -> None:
        """Log-probabilities, shaped as the loss has them. Call only while `wanted`."""
        self.wanted = False
        self.dtypes.add(new.dtype)
        sizes = (new.detach() - old).abs().float()
        counted = torch.ones_like(sizes) if unpadded is None else (unpadded > 1e-8).expand_as(sizes)
        mean = sizes.masked_fill(counted == 0, 0).sum() / counted.sum()
        self._pending.append((self._hub.counter(), mean))

    def drain(self, out: Buffer) -> None:
        if rows := take_all(self._pending):
            rounding = max(torch.finfo(dtype).eps for dtype in list(self.dtypes))
            out.add_columns(
                [step for step, _ in rows],
                {
                    signals.FIRST_LOG_RATIO: [mean.item() for _, mean in rows],
                    signals.POLICY_ROUNDING: [rounding] * len(rows),
                },
            )


def layer_that_differs_in_training(policy: nn.Module) -> str | None:
    for name, layer in policy.named_modules():
        drops = isinstance(layer, nn.modules.dropout._DropoutNd) and layer.p > 0
        if drops or isinstance(layer, nn.modules.batchnorm._BatchNorm):
            return f"{name} ({type(layer).__name__})"
    return None


class OverwriteCheck:
    """For a trainer that stores an observation only after the env's next step."""

    def __init__(self, hub: Hub) -> None:
        self.left = OBSERVATIONS_TO_CHECK
        self._hub = hub
        self._returned: object = None
        self._copy: Observation = {}
        self._found_at: int | None = None

    @harmless
    def check(self, to_store: Any, newest: Any) -> None:
        """Call after each env step while `left` is positive."""
        self.left -= 1
        if to_store is self._returned and any(
            not np.array_equal(part, self._copy[key], equal_nan=part.dtype.kind == "f")
            for key, part in by_key(to_store).items()
        ):
            self._found_at, self.left = self._hub.counter(), 0
        self._returned, self._copy = (newest, by_key(newest, True)) if self.left else (None, {})

    def drain(self, out: Buffer) -> None:
        step, self._found_at = self._found_at, None
        if step is not None:
            out.add_event(events.OverwrittenObservation(), step)
