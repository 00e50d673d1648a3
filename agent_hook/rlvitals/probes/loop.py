"""The probes behind `Run.watch`, `Run.logits` and `Run.inputs`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from rlvitals.probes.gradients import GradientProbe
from rlvitals.probes.hub import Hub
from rlvitals.probes.inputs import InputProbe
from rlvitals.probes.outputs import LogitProbe
from rlvitals.probes.transit import Transit
from rlvitals.recording.attempt import Attempt


class LoopProbes:
    def __init__(self, attempt: Attempt, counter: Callable[[], int]) -> None:
        self.hub = Hub(attempt.buffer, counter)
        self._inputs, self._logits = InputProbe(self.hub), LogitProbe(self.hub)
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
        # Copied, since the caller may go on to mask them in place.
        copied = torch.as_tensor(logits).detach().clone()
        copied = copied.reshape(-1, copied.shape[-1])
        if mask is not None:
            mask = torch.as_tensor(mask).detach().clone().reshape(-1, copied.shape[-1])
            mask = mask.expand_as(copied)
        self._logits.add(self.hub.counter(), copied, mask)
        if not self._has_logits:  # or the rules would settle on the entropy that the script logs
            self._has_logits, self.hub.due = True, 0.0
        self.hub.drain_if_due()

    def inputs(self, observation: Any, reward: Any) -> None:
        parts = observation.values() if isinstance(observation, dict) else [observation]
        add = partial(self._add_inputs, self.hub.counter())
        if on_gpu := [part for part in (reward, *parts) if getattr(part, "is_cuda", False)]:
            self._transit.send(on_gpu[0].device, add, observation, reward)
        else:
            add(observation, reward)
        self.hub.drain_if_due()

    def _add_inputs(self, step: int, observation: Any, reward: Any) -> None:
        rewards = _on_host(reward)
        parts = observation if isinstance(observation, dict) else {"": observation}
        arrays = {key: _on_host(part) for key, part in parts.items() if part is not None}
        if rewards.ndim == 0:  # one env
            rewards, arrays = rewards[None], {key: part[None] for key, part in arrays.items()}
        self._inputs.add(step, arrays, rewards.astype(float))

    def _end(self, *_: object) -> None:
        self._gradients.remove()
        self.hub.drain()


def _on_host(value: Any) -> Any:
    return value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)
