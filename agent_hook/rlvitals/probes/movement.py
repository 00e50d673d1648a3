"""How far the policy's own weights move, whoever moves them."""

import math
from collections import deque
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from rlvitals.guest import harmless
from rlvitals.probes.hub import Hub, Schedule, take_all
from rlvitals.probes.tensors import own_values
from rlvitals.protocol import events, signals
from rlvitals.recording.buffer import Buffer

# Of each tensor. An update changes nearly all of its values.
SAMPLED_VALUES = 256
# Fewer may come back towards their start by chance.
FEWEST_FOR_A_DISTANCE = 64
_SIGNALS = (signals.POLICY_CHANGE, signals.POLICY_TRAINABLE, signals.POLICY_OPTIMISED)


class _Move(NamedTuple):
    norms: Tensor  # of the change, and of the weights before it
    counts: list[int]  # of all weights, those that take a gradient, and those that are optimised


class MovementProbe:
    """It asks for the weights and optimisers each time, since a trainer may replace either.

    Several policies are measured as one, unless some of them have not moved at all.
    """

    def __init__(
        self,
        hub: Hub,
        policies: Callable[[], dict[str, list[Tensor]]],
        optimizers: Callable[[], Iterable[Optimizer]],
    ) -> None:
        self._hub, self._policies, self._optimizers = hub, policies, optimizers
        self._schedule = Schedule(hub)
        self._samples: dict[str, Tensor] = {}
        self._pending: deque[tuple[int, dict[str, _Move]]] = deque()
        self._named: list[str] = []
        # The first sample and whose it is, as long as no other weights have been looked at.
        self._origin: tuple[Tensor, list[int]] | None = None
        self._distances: deque[tuple[int, Tensor]] = deque()

    @harmless
    def look(self, idle: Container[str] = ()) -> bool:
        """Call before the first update, and wherever one should just have been made.

        The `idle` policies have had none since the last look. False if it was not yet time.
        """
        if not self._schedule.is_due():
            return False
        moves = {
            name: move
            for name, weights in self._policies().items()
            if (move := self._measure(name, [w for w in weights if own_values(w).numel()]))
            and name not in idle
        }
        if moves:
            self._pending.append((self._hub.counter(), moves))
        return True

    def _measure(self, name: str, weights: list[Tensor]) -> _Move | None:
        if not weights:
            return None
        device = weights[0].device
        # A noisy layer keeps its noise among those that take no gradient, and draws it anew.
        trainable = [weight for weight in weights if weight.requires_grad]
        own = (own_values(weight).detach().ravel() for weight in trainable or weights)
        parts = [values[:: 1 + len(values) // SAMPLED_VALUES].to(device) for values in own]
        earlier, sample = self._samples.get(name), torch.cat(parts).float()
        self._measure_distance(sample, [*map(id, trainable or weights)])
        self._samples[name] = sample
        if earlier is None or earlier.shape != sample.shape or earlier.device != device:
            return None
        held = {id(p) for o in self._optimizers() for g in o.param_groups for p in g["params"]}
        optimised = [weight for weight in trainable if id(weight) in held]
        counts = [sum(map(Tensor.numel, each)) for each in (weights, trainable, optimised)]
        return _Move(torch.stack((sample - earlier, earlier)).norm(dim=1), counts)

    def _measure_distance(self, sample: Tensor, ids: list[int]) -> None:
        if not self._samples and len(sample) >= FEWEST_FOR_A_DISTANCE:
            self._origin = sample, ids
        elif self._origin:
            first, first_ids = self._origin
            if (ids, sample.shape, sample.device) == (first_ids, first.shape, first.device):
                distance = (sample - first).norm() / first.norm().clamp(min=1e-30)
                self._distances.append((self._hub.counter(), distance))
            else:
                self._origin = None

    def drain(self, out: Buffer) -> None:
        if measured := take_all(self._distances):
            steps, distances = zip(*measured, strict=True)
            out.add_columns(steps, {signals.POLICY_DISTANCE: torch.stack(distances).cpu().numpy()})
        if rows := take_all(self._pending):
            readings = zip(*(self._reading(out, *row) for row in rows), strict=True)
            out.add_columns([step for step, _ in rows], dict(zip(_SIGNALS, readings, strict=True)))

    def _reading(self, out: Buffer, step: int, moves: dict[str, _Move]) -> tuple[float, ...]:
        rows = {name: (*move.norms.tolist(), *move.counts) for name, move in moves.items()}
        if still := [name for name, (change, *_) in rows.items() if change == 0]:
            named = still if len(still) < len(self._samples) else []
            if named != self._named:
                self._named = named
                out.add_event(events.StillPolicies(named), step)
        changes, norms, *counts = zip(*map(rows.__getitem__, still or rows), strict=True)
        size, trainable, optimised = map(sum, counts)
        change = math.hypot(*changes) / max(math.hypot(*norms), 1e-30)
        return change, trainable / size, optimised / size
