"""What the taps on any policy share: its optimisers, and samples of its layers."""

from typing import Any

import torch
from torch import Tensor, nn

from rlvitals.guest import harmless
from rlvitals.integrations.sb3 import description
from rlvitals.integrations.sb3.placing import Placer
from rlvitals.integrations.sb3.values import RolloutValues
from rlvitals.probes.compiled import eager
from rlvitals.probes.gradients import GradientProbe
from rlvitals.probes.hub import HELD_BYTES, Hub
from rlvitals.probes.layers import FeatureProbe, HiddenProbe, SaturationProbe
from rlvitals.probes.shadow import Direct, Method, Shadow, Visit


class NetworkTaps:
    """Evaluation, `predict()` and self-play run the same networks, and must not be counted.

    So a tap only records when it is told that the algorithm's own call is next.
    """

    def __init__(self, model: Any, hub: Hub) -> None:
        self.acting = False  # the next call of the policy chooses the rollout's action
        self.training = False  # inside `train()`
        self._samples_layers = False  # the algorithm itself is calling the actor
        self.last_batch: Any = None  # the minibatch that is being learnt from
        self.unmeasured: list[str] = []
        self.gradients = GradientProbe(hub)
        self.rollout_values: RolloutValues | None = None
        self._model, self._hub = model, hub
        self.hidden, self._features = HiddenProbe(hub), FeatureProbe(hub)
        self._saturation: SaturationProbe | None = None
        self._placer = Placer(model)
        hub.outputs_may_change = self._placer.has_compiled_parts
        self._head: Visit | None = None
        self._eager_shadows: list[Shadow] = []
        self._samples_in_updates = True
        hub.probes += [self._features, self.hidden, self.gradients]

    @harmless
    def attach(self) -> None:
        self._watch_optimizers()
        self._attach()

    def _attach(self) -> None:
        self.unmeasured.append("logits, σ, values and hidden layers")

    @harmless
    def begin_update(self) -> None:
        self.training, self._samples_layers = True, self._samples_in_updates
        self._eager_shadows = self._placer.begin_eager()

    @harmless
    def end_update(self) -> None:
        self.training = self._samples_layers = False
        seen = getattr(self.last_batch, "observations", None)
        parts = seen.values() if isinstance(seen, dict) else [seen]
        if sum(getattr(part, "nbytes", 0) for part in parts) > HELD_BYTES:
            self.last_batch = None  # or it would lie beside the next update's first
        while self._eager_shadows:
            self._eager_shadows.pop().remove()

    def remove(self) -> None:
        self.end_update()
        self.gradients.remove()
        self._placer.remove()

    def _tap(self, target: object, measured: str, **methods: Method | Direct) -> None:
        if not self._placer.place(target, **methods):
            self._cannot_measure(f"{measured} within compiled code")

    def _tap_head(self, layer: nn.Module, forward: Method | Direct) -> None:
        if self._placer.can_visit(layer):
            self._head = Visit(layer, forward=forward)
        else:
            self._tap(layer, "hidden layers", forward=forward)

    def _with_head(self, is_wanted: bool, call: Method, /, *args: Any, **kwargs: Any) -> Any:
        if not (is_wanted and self._head):
            return call(*args, **kwargs)
        self._head.begin()
        try:
            return call(*args, **kwargs)
        finally:
            self._head.end()

    @property
    def _wants_layers(self) -> bool:
        is_short = self.hidden.wanted > 0 or (self._saturation and self._saturation.wanted > 0)
        return self._samples_layers and bool(is_short)

    def _cannot_measure(self, what: str) -> None:
        if what not in self.unmeasured:
            self.unmeasured.append(what)

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        model, policy = self._model, self._model.policy
        owners = {name: getattr(policy, name, None) for name in ("critic", "actor")}
        owners["policy"] = policy
        found = [(name, getattr(owner, "optimizer", None)) for name, owner in owners.items()]
        found += [(name.removesuffix("_optimizer"), value) for name, value in vars(model).items()]
        # Optimisers have had hooks since PyTorch 2.0.
        return {
            name: optimizer
            for name, optimizer in found
            if isinstance(optimizer, torch.optim.Optimizer)
            and hasattr(optimizer, "register_step_pre_hook")
        }

    def _watch_optimizers(self) -> None:
        model, policy, usable = self._model, eager(self._model.policy), self.optimizers()
        named = [(name, value) for name, value in vars(model).items() if isinstance(value, Tensor)]
        named += policy.named_parameters() if isinstance(policy, nn.Module) else []
        for name, optimizer in usable.items():
            self.gradients.watch(name, optimizer, named)
        if not usable:
            self.unmeasured.append("gradients and weights")

    def _watch_layers(self) -> None:
        model, actor = self._model, description.actor(self._model.policy)
        if isinstance(extractor := getattr(actor, "features_extractor", None), nn.Module):
            self._tap(extractor, "features", forward=Direct(self._extracting))
        if bounds := description.action_bounds(model.action_space):
            is_squashed = getattr(model.policy, "squash_output", False)
            self._saturation = SaturationProbe(self._hub, None if is_squashed else bounds)
            self._hub.probes.append(self._saturation)

    def _extracting(self, forward: Method) -> Method:
        probe = self._features

        def extract(*args: Any, **kwargs: Any) -> Any:
            features = forward(*args, **kwargs)
            if probe.wanted > 0 and self._samples_layers and isinstance(features, Tensor):
                probe.add(features)
            return features

        return extract

    def _sample_last_layer(self, activations: Any, output: Any) -> None:
        if self.hidden.wanted > 0 and isinstance(activations, Tensor):
            self.hidden.add(activations)
        if self._saturation and self._saturation.wanted > 0 and isinstance(output, Tensor):
            self._saturation.add(output)


def distribution_of(owner: object) -> object:
    return getattr(getattr(owner, "action_dist", None), "distribution", None)
