"""How far the policy's own weights move, whoever moves them."""

from collections import deque
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.optim import Optimizer

from rlvitals.guest import harmless
from rlvitals.probes.hub import Hub, Schedule, take_all
from rlvitals.probes.tensors import own_values
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer

# Of each tensor. An update changes nearly all of its values.
SAMPLED_VALUES = 256


class MovementProbe:
    """It asks for the weights and optimisers each time, since a trainer may replace either."""

    def __init__(
        self,
        hub: Hub,
        weights: Callable[[], list[Tensor]],
        optimizers: Callable[[], Iterable[Optimizer]],
    ) -> None:
        self._hub, self._weights, self._optimizers = hub, weights, optimizers
        self._schedule = Schedule(hub)
        self._sample: Tensor | None = None
        self._pending: deque[tuple[int, Tensor, float, float]] = deque()

    @harmless
    def look(self) -> bool:
        """Call before the first update, and wherever one should just have been made.

        False if it was not yet time.
        """
        is_due = self._schedule.is_due()
        if is_due and (weights := [each for each in self._weights() if own_values(each).numel()]):
            self._measure(weights)
        return is_due

    def _measure(self, weights: list[Tensor]) -> None:
        device = weights[0].device
        own = (own_values(weight).detach().ravel() for weight in weights)
        parts = [values[:: 1 + len(values) // SAMPLED_VALUES].to(device) for values in own]
        earlier, self._sample = self._sample, torch.cat(parts).float()
        if earlier is None or earlier.shape != self._sample.shape or earlier.device != device:
            return
        change = (self._sample - earlier).norm() / earlier.norm().clamp(min=1e-30)
        held = {id(p) for o in self._optimizers() for g in o.param_groups for p in g["params"]}
        trainable = [weight for weight in weights if weight.requires_grad]
        optimised = [weight for weight in trainable if id(weight) in held]
        size, *sizes = (sum(map(Tensor.numel, each)) for each in (weights, trainable, optimised))
        self._pending.append((self._hub.counter(), change, sizes[0] / size, sizes[1] / size))

    def drain(self, out: Buffer) -> None:
        if rows := take_all(self._pending):
            steps, changes, trainable, optimised = zip(*rows, strict=True)
            out.add_columns(
                steps,
                {
                    signals.POLICY_CHANGE: [change.item() for change in changes],
                    signals.POLICY_TRAINABLE: trainable,
                    signals.POLICY_OPTIMISED: optimised,
                },
            )
