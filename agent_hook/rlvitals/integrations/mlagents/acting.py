"""What a behaviour's policy puts out as it acts."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from rlvitals.integrations.watch import OUTPUTS, Watch
from rlvitals.probes.arrays import Array
from rlvitals.probes.layers import HiddenProbe, SaturationProbe
from rlvitals.probes.outputs import GaussianProbe, LogitProbe
from rlvitals.protocol.facts import Facts

Rows = TypeVar("Rows", Tensor, Array)


def padded(rows: Rows, count: int) -> Rows:
    """Probes reduce many steps at once if those have one shape, and repeats change no extreme."""
    return rows if (given := rows.shape[0]) == count else rows[np.arange(count) % given]


def bounds_of(facts: Facts) -> tuple[Array, Array] | None:
    sizes = np.array([high for _, high in facts.action_box])
    return (np.zeros_like(sizes), sizes) if facts.action_box else None


class Acting:
    def __init__(self, watch: Watch, facts: Facts) -> None:
        self._watch, hub = watch, watch.hub
        self.hidden = HiddenProbe(hub)
        self._logits, self._gaussians = LogitProbe(hub, facts.action_branches), GaussianProbe(hub)
        bounds = None if facts.actions_are_squashed else bounds_of(facts)
        self._saturation = SaturationProbe(hub, bounds)
        self._is_sampleable = 0 not in facts.action_branches
        self._masks: Tensor | None = None
        self._has_masked, self._most_agents = False, 0
        watch.add_probes(self._logits, self._gaussians, self.hidden, self._saturation)

    def tap(self, policy: Any, is_learning: Callable[[], bool]) -> None:
        """An update calls the same methods, but with a gradient."""

        def see_inputs(inputs: Tensor, masks: Tensor | None = None) -> None:
            if not torch.is_grad_enabled() and is_learning():
                self._masks = masks
                if self.hidden.wanted > 0:
                    self.hidden.add(inputs)

        def see_distributions(dists: Any) -> None:
            if not torch.is_grad_enabled() and is_learning():
                self._add(dists.continuous, dists.discrete)

        def see_request(decision_requests: Any, *_: Any, **__: Any) -> None:
            self._has_masked |= decision_requests.action_mask is not None

        taps, model = self._watch.taps, policy.actor.action_model
        taps.tap(policy, "evaluate", OUTPUTS, before=see_request)
        taps.tap(model, "forward", OUTPUTS, before=see_inputs)
        taps.tap(model, "_sample_action", OUTPUTS, before=see_distributions)

    def _add(self, gaussian: Any, branches: list[Any] | None) -> None:
        step = self._watch.hub.counter()
        first = gaussian.mean if gaussian is not None else (branches or [])[0].logits
        self._most_agents = agents = max(self._most_agents, first.shape[0])
        if gaussian is not None:
            self._gaussians.add(step, padded(gaussian.mean, agents), padded(gaussian.std, agents))
            if self._saturation.wanted > 0:
                self._saturation.add(gaussian.mean)
        if branches and self._is_sampleable:
            parts = [branch.logits for branch in branches]
            logits = padded(torch.cat(parts, 1) if parts[1:] else parts[0], agents)
            masks = self._masks if self._has_masked else None
            self._logits.add(step, logits, None if masks is None else padded(masks, agents))
