"""The probes behind `Run.watch`, `Run.logits` and `Run.inputs`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from rlvitals.probes.arrays import as_array, leaves
from rlvitals.probes.captures import hook_captures
from rlvitals.probes.compiled import is_traced
from rlvitals.probes.gradients import GradientProbe
from rlvitals.probes.hub import Hub
from rlvitals.probes.inputs import InputProbe
from rlvitals.probes.outputs import LogitProbe
from rlvitals.probes.transit import Transit, is_on_gpu
from rlvitals.recording.attempt import Attempt

# Of more, such as a language model's, evenly spaced rows stand for all.
MOST_LOGITS = 2**20


class LoopProbes:
    def __init__(self, attempt: Attempt, counter: Callable[[], int]) -> None:
        hook_captures()
        self.hub = Hub(attempt.buffer, counter)
        self.hub.outputs_may_change = False  # `logits` has copied them
        self._inputs, self._logits = InputProbe(self.hub), LogitProbe(self.hub)
        self._shapes: object = None  # of the latest inputs
        self._gradients = GradientProbe(self.hub)
        self._optimizers, self._has_logits = 0, False
        self._transit = Transit(self.hub, attempt.note)
        self.hub.probes += [self._transit, self._inputs, self._logits, self._gradients]
        attempt.on_tick.append(self.hub.drain_if_overdue)
        attempt.on_end.append(self._end)

    def watch(self, module: torch.nn.Module, optimizer: Any, name: str | None) -> None:
        self._optimizers += 1
        label = name or f"optimizer_{self._optimizers}"
        self._gradients.watch(label, optimizer, module.named_parameters())

    def logits(self, logits: Any, mask: Any) -> None:
        if is_traced():
            return
        whole = torch.as_tensor(logits).detach()
        whole, width = whole.reshape(-1, whole.shape[-1]), whole.shape[-1]
        chosen = slice(None, None, 1 + whole.numel() // MOST_LOGITS)
        copied = whole[chosen].clone()  # since the caller may go on to mask them in place
        if mask is not None:
            mask = (
                torch.as_tensor(mask).detach().reshape(-1, width).expand_as(whole)[chosen].clone()
            )
        self._logits.add(self.hub.counter(), copied, mask)
        if not self._has_logits:  # or the rules would settle on the entropy that the script logs
            self._has_logits, self.hub.due = True, 0.0
        self.hub.drain_if_due()

    def inputs(self, observation: Any, reward: Any) -> None:
        if is_traced():
            return
        if is_on_gpu(reward) or is_on_gpu(observation):
            self._transit.send(partial(self._add_inputs, self.hub.counter()), observation, reward)
        else:
            self._add_inputs(self.hub.counter(), observation, reward)
        self.hub.drain_if_due()

    def _add_inputs(self, step: int, observation: Any, reward: Any) -> None:
        if not (rewards := as_array(reward)).size:  # no agent is left
            return
        is_nested = isinstance(observation, Mapping)  # a tuple has one for each env
        arrays = dict(leaves(observation if is_nested else as_array(observation), as_array))
        if rewards.ndim == 0:  # one env
            rewards, arrays = rewards[None], {key: part[None] for key, part in arrays.items()}
        shapes = {key: part.shape for key, part in arrays.items()}, rewards.shape
        if shapes != self._shapes:
            self._inputs.change_shape()
            self._shapes = shapes
        self._inputs.add(step, arrays, rewards.astype(float))

    def _end(self, *_: object) -> None:
        self._gradients.remove()
        self.hub.drain()
