"""The taps on networks that learn from a replay buffer."""

from typing import Any

import torch
from torch import Tensor, nn

from rlvitals.guest import harmless
from rlvitals.integrations.sb3.networks import NetworkTaps, distribution_of
from rlvitals.probes.outputs import GaussianProbe, ValueProbe
from rlvitals.probes.shadow import Method


class OffPolicyTaps(NetworkTaps):
    """Measured on replay batches, where there is one forward pass for every gradient step."""

    def _attach(self) -> None:
        model, hub = self._model, self._hub
        self._wants_values = self._wants_gaussian = False
        self._placer.place(model.replay_buffer, sample=self._sample)
        # The axis of each kind of critic's output that holds quantiles, if any does.
        axes = {"q_net": None, "quantile_net": 1, "critic": None}
        name = next((name for name in axes if _network(model, name) is not None), None)
        if name is None:
            return super()._attach()
        critic, actor = _network(model, name), _network(model, "actor")
        self._values = ValueProbe(hub, -1 if hasattr(critic, "quantiles_total") else axes[name])
        self._gaussians = GaussianProbe(hub)
        hub.probes[:0] = [self._gaussians, self._values]
        self._tap(critic, "values", forward=self._criticise)
        if hasattr(actor, "action_log_prob"):
            self._tap(actor, "σ", action_log_prob=self._act)
        elif actor is not None:
            self._tap(actor, "hidden layers", forward=self._act_plainly)
        head = getattr(actor, "mu", critic)
        if layers := [module for module in head.modules() if isinstance(module, nn.Linear)]:
            self._tap_head(layers[-1], self._last_layer)
        self._watch_layers()
        return None

    def _sample(self, sample: Method, /, *args: Any, **kwargs: Any) -> Any:
        batch = sample(*args, **kwargs)
        if self.training:
            self.last_batch, self._wants_values, self._wants_gaussian = batch, True, True
        return batch

    def _criticise(self, forward: Method, /, *args: Any, **kwargs: Any) -> Any:
        values = self._with_head(self._wants_layers, forward, *args, **kwargs)
        if self._wants_values and self.training:
            self._wants_values = False
            self._record_values(values)
        return values

    @harmless
    def _record_values(self, values: Any) -> None:
        each = values if isinstance(values, tuple | list) else (values,)
        self._values.add(self._model.num_timesteps, *map(Tensor.detach, each))

    def _act(self, action_log_prob: Method, /, *args: Any, **kwargs: Any) -> Any:
        result = self._with_head(self._wants_layers, action_log_prob, *args, **kwargs)
        if self._wants_gaussian and self.training:
            self._wants_gaussian = False
            self._record_gaussian()
        return result

    def _act_plainly(self, forward: Method, /, *args: Any, **kwargs: Any) -> Any:
        return self._with_head(self._wants_layers, forward, *args, **kwargs)

    @harmless
    def _record_gaussian(self) -> None:
        normal = distribution_of(self._model.policy.actor)
        if isinstance(normal, torch.distributions.Normal):
            step = self._model.num_timesteps
            self._gaussians.add(step, normal.loc.detach(), normal.scale.detach())

    def _last_layer(self, forward: Method, /, *args: Any, **kwargs: Any) -> Any:
        output = forward(*args, **kwargs)
        if self.training and args:
            self._sample_last_layer(args[0], output)
        return output


def _network(model: Any, name: str) -> Any:
    """An update calls the model's own, which may have been compiled apart from the policy's."""
    found = getattr(model, name, getattr(model.policy, name, None))
    return found if isinstance(found, nn.Module) else None
