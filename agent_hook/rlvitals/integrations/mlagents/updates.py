"""A behaviour's updates: their losses, probability ratios and values."""

import functools
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlvitals.integrations.patching import patch
from rlvitals.integrations.watch import LOSSES, RATIOS, VALUES, Watch
from rlvitals.probes.outputs import LogRatioProbe, ValueProbe
from rlvitals.protocol import signals
from rlvitals.protocol.facts import Facts


class _Thread(threading.local):
    see_ratios: Callable[..., object] | None = None


_thread = _Thread()


class Updates:
    def __init__(self, watch: Watch, facts: Facts, learner: Any) -> None:
        self.count = 0
        self._watch, self._learner = watch, learner
        self._ratios, self._values = LogRatioProbe(watch.hub), ValueProbe(watch.hub)
        self._see_ratios = watch.taps.guard(RATIOS, self._add_ratios)
        # Those of the present update's minibatches, and the range that they are clipped to.
        self._log_ratios: list[tuple[Tensor, Tensor]] = []
        self._epsilon = 0.0
        self._losses: dict[str, list[float]] = defaultdict(list)
        kind = "Continuous" if facts.action_box else "Discrete"
        self._signals = {
            "Losses/Value Loss": signals.VALUE_LOSS,
            "Losses/Q1 Loss": signals.CRITIC_LOSS,
            f"Policy/{kind} Entropy Coeff": signals.LOGGED_TEMPERATURE,
            "Policy/Learning Rate": signals.LOGGED_LEARNING_RATE,
        }
        watch.add_probes(self._values, self._ratios)
        watch.taps.tap(learner, "_update_policy", LOSSES, after=self._end, failed=self._log)
        if facts.on_policy:
            watch.taps.guard(RATIOS, _hook_policy_loss)()

    def tap(self, optimizer: Any) -> None:
        taps = self._watch.taps
        taps.tap(optimizer, "update", LOSSES, self._before_minibatch, self._after_minibatch)
        taps.tap(optimizer, "get_trajectory_value_estimates", VALUES, after=self._add_values)

    def _before_minibatch(self, *_: Any, **__: Any) -> None:
        """SAC is asked to update at each step, and mostly has nothing to do."""
        if not self._watch.is_updating:
            self._watch.begin_update()
        _thread.see_ratios = self._see_ratios

    def _after_minibatch(self, statistics: dict[str, float], *_: Any, **__: Any) -> None:
        _thread.see_ratios = None
        for tag, signal in self._signals.items():
            if tag in statistics:
                self._losses[signal].append(statistics[tag])

    def _add_ratios(
        self,
        advantages: Tensor,
        log_probs: Tensor,
        old_log_probs: Tensor,
        loss_masks: Tensor,
        epsilon: float,
    ) -> None:
        new, unpadded = log_probs.detach(), loss_masks[:, None]
        self._ratios.add(self._watch.hub.counter(), new, old_log_probs, unpadded)
        self._log_ratios.append((new - old_log_probs, unpadded))
        self._epsilon = epsilon

    def _add_values(self, estimates: tuple[dict[str, Any], ...], *_: Any, **__: Any) -> None:
        """The env's rewards do not bound the values of curiosity or imitation."""
        reward = self._learner.optimizer.reward_signals.get("extrinsic")
        if reward is not None and reward.strength:
            values = estimates[0]["extrinsic"]
            extremes = np.array([values.min(), values.max()]) / reward.strength
            self._values.add(self._watch.hub.counter(), extremes)

    def _end(self, *_: Any) -> None:
        if self._watch.is_updating:
            self.count += 1
            self._log()
            self._watch.end_update()

    def _log(self, *_: Any) -> None:
        row = {name: sum(values) / len(values) for name, values in self._losses.items()}
        if self._log_ratios:
            # For one action or branch on average, since each has a ratio that is clipped alone.
            logarithms, unpadded = map(torch.cat, zip(*self._log_ratios, strict=True))
            logarithms = logarithms[unpadded[:, 0]]
            changes = logarithms.expm1()
            row[signals.APPROX_KL] = (changes - logarithms).mean().item()
            row[signals.CLIP_FRACTION] = (changes.abs() > self._epsilon).float().mean().item()
        self._losses.clear()
        self._log_ratios.clear()
        self._watch.log(row)


@functools.cache
def _hook_policy_loss() -> None:
    def look_on(loss: Callable[..., Tensor], /, *args: Any, **kwargs: Any) -> Tensor:
        if _thread.see_ratios:
            _thread.see_ratios(*args, **kwargs)
        return loss(*args, **kwargs)

    utilities = sys.modules["mlagents.trainers.torch_entities.utils"].ModelUtils
    patch(utilities, "trust_region_policy_loss", look_on)
    utilities.trust_region_policy_loss = staticmethod(utilities.trust_region_policy_loss)
