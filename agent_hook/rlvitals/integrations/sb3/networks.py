"""Attach the probes to a policy's networks, optimisers and buffers."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlvitals.guest import harmless, report_fault
from rlvitals.integrations.sb3 import description
from rlvitals.integrations.sb3.placing import Placer
from rlvitals.integrations.sb3.values import RolloutValues
from rlvitals.probes.compiled import eager
from rlvitals.probes.gradients import GradientProbe
from rlvitals.probes.hub import HELD_BYTES, Hub
from rlvitals.probes.layers import FeatureProbe, HiddenProbe, SaturationProbe
from rlvitals.probes.mismatch import FirstRatioProbe
from rlvitals.probes.outputs import GaussianProbe, LogitProbe, LogRatioProbe, ValueProbe
from rlvitals.probes.shadow import Direct, Method, Shadow, Visit

_HALF_PRECISION = (torch.float16, torch.bfloat16)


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


class OnPolicyTaps(NetworkTaps):
    def __init__(self, model: Any, hub: Hub) -> None:
        super().__init__(model, hub)
        self._first_ratio = FirstRatioProbe(hub)

    def begin_update(self) -> None:
        super().begin_update()
        self._first_ratio.begin_update()

    def _attach(self) -> None:
        model, policy, hub = self._model, self._model.policy, self._hub
        self._logits: Tensor | None = None
        self._listening = False
        self._ratios = LogRatioProbe(hub)
        self._outputs = _output_probe(model.action_space, hub, _is_maskable(policy))
        self._gaussian = isinstance(self._outputs, GaussianProbe)
        hub.probes[:0] = [self._outputs, self._first_ratio, self._ratios]
        if isinstance(getattr(model.rollout_buffer, "values", None), np.ndarray):
            self.rollout_values = RolloutValues(model, hub)
            hub.probes.insert(1, self.rollout_values)
        else:
            self._cannot_measure("values")
        self._is_compiled = self._samples_in_updates = self._placer.is_compiled(policy)
        self._tap(policy, "outputs", forward=Direct(self._acting), evaluate_actions=self._evaluate)
        self._placer.place(model.rollout_buffer, get=self._minibatches)
        if isinstance(head := getattr(policy, "action_net", None), nn.Module):
            self._tap_head(head, Direct(self._heading))
        if hasattr(model, "sub_sampling_factor"):  # TRPO, which never calls `evaluate_actions`
            self._tap(policy, "outputs", get_distribution=self._distribute)
        self._watch_layers()

    def _acting(self, forward: Method) -> Method:
        def act(*args: Any, **kwargs: Any) -> Any:
            if not self.acting:
                return forward(*args, **kwargs)
            self.acting, self._listening, result = False, True, None
            self._samples_layers = not self._is_compiled
            if head := self._samples_layers and self._head:
                head.begin()
            try:
                result = forward(*args, **kwargs)
                return result
            except Exception:
                if self._is_compiled:
                    self._act_eagerly(args[1:], kwargs)
                raise
            finally:  # NaN logits raise, and are the ones that matter most
                if head:
                    head.end()
                self._listening = self._samples_layers = False
                self._record_action(result, kwargs.get("action_masks"))

        return act

    @harmless
    def _act_eagerly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Compiled code that fails leaves nothing to read."""
        policy, shadows = eager(self._model.policy), self._placer.begin_eager()
        gpus = [policy.device] if policy.device.type == "cuda" else []
        with suppress(Exception), torch.random.fork_rng(gpus):
            self._with_head(True, policy.__class__.forward, policy, *args, **kwargs)
        for shadow in shadows:
            shadow.remove()

    def _heading(self, forward: Method) -> Method:
        def head(*args: Any, **kwargs: Any) -> Any:
            output = forward(*args, **kwargs)
            if self._listening:
                self._logits = output
            is_sampled = self._samples_layers and (self.hidden.wanted > 0 or self._saturation)
            if is_sampled:
                self._sample_last_layer(args[1] if args[1:] else None, output)
            is_noted = is_sampled or self._first_ratio.wanted
            if is_noted and getattr(output, "dtype", None) in _HALF_PRECISION:
                self._first_ratio.dtypes.add(output.dtype)
            return output

        return head

    def _record_action(self, result: Any, mask: Any) -> None:
        model, output, self._logits = self._model, self._logits, None
        try:  # not `harmless`, whose own call costs as much as all this
            step = model.num_timesteps + model.n_envs
            if self._is_compiled and result is not None:
                output = _parameters(model.policy.action_dist)
            if not isinstance(output, Tensor) or output.ndim != 2:
                if result is not None:
                    self._cannot_measure("logits or σ")
            elif self._gaussian:
                self._record_gaussian(step, output, was_refused=result is None)
            else:
                self._outputs.add(step, output, mask)
        except Exception as error:
            report_fault("the policy's tap", error)

    def _record_gaussian(self, step: int, means: Tensor, was_refused: bool) -> None:
        """A distribution that refused its parameters holds none to read."""
        policy = self._model.policy
        if not was_refused:
            if isinstance(normal := _distribution(policy), torch.distributions.Normal):
                return self._outputs.add(step, means, normal.scale)
            return self._cannot_measure("σ")
        log_std = getattr(policy, "log_std", None)
        if isinstance(log_std, Tensor) and log_std.shape[-1] == means.shape[-1]:
            stds = log_std.detach().reshape(-1, means.shape[-1]).exp().mean(0)
            self._outputs.add(step, means, stds.expand_as(means))
        return None

    def _minibatches(self, get: Method, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        for batch in get(*args, **kwargs):
            self.last_batch = batch
            yield batch

    def _evaluate(self, evaluate: Method, /, *args: Any, **kwargs: Any) -> Any:
        is_wanted = self.training and (self._first_ratio.wanted or self._wants_layers)
        result = self._with_head(is_wanted, evaluate, *args, **kwargs)
        if self.training and args:
            self._record_ratio(args[0], result)
        return result

    @harmless
    def _record_ratio(self, observations: Any, result: Any) -> None:
        batch = self.last_batch
        if observations is not getattr(batch, "observations", 0):
            return
        new, unpadded = result[1].detach(), getattr(batch, "mask", None)
        if self._first_ratio.wanted:
            self._first_ratio.add(new, batch.old_log_prob, unpadded)
        if hasattr(self._model, "clip_range"):  # A2C learns from each sample only once
            self._ratios.add(self._model.num_timesteps, new, batch.old_log_prob, unpadded)

    def _distribute(self, get_distribution: Method, /, *args: Any, **kwargs: Any) -> Any:
        is_wanted = self.training and self._first_ratio.wanted
        distribution = self._with_head(is_wanted, get_distribution, *args, **kwargs)
        if is_wanted:
            self._record_first_ratio(distribution)
        return distribution

    @harmless
    def _record_first_ratio(self, distribution: Any) -> None:
        batch, every = self.last_batch, self._model.sub_sampling_factor
        actions = batch.actions[::every]
        if isinstance(self._model.action_space, spaces.Discrete):
            actions = actions.long().flatten()
        with torch.no_grad():
            self._first_ratio.add(distribution.log_prob(actions), batch.old_log_prob[::every])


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
        normal = _distribution(self._model.policy.actor)
        if isinstance(normal, torch.distributions.Normal):
            step = self._model.num_timesteps
            self._gaussians.add(step, normal.loc.detach(), normal.scale.detach())

    def _last_layer(self, forward: Method, /, *args: Any, **kwargs: Any) -> Any:
        output = forward(*args, **kwargs)
        if self.training and args:
            self._sample_last_layer(args[0], output)
        return output


def taps_for(model: Any, hub: Hub) -> NetworkTaps:
    if isinstance(model.policy, nn.Module):
        has_buffer = getattr(model, "rollout_buffer", None) is not None
        if has_buffer and hasattr(model.policy, "evaluate_actions"):
            return OnPolicyTaps(model, hub)
        if getattr(model, "replay_buffer", None) is not None:
            return OffPolicyTaps(model, hub)
    return NetworkTaps(model, hub)


def _network(model: Any, name: str) -> Any:
    """An update calls the model's own, which may have been compiled apart from the policy's."""
    found = getattr(model, name, getattr(model.policy, name, None))
    return found if isinstance(found, nn.Module) else None


def _parameters(distribution: Any) -> Any:
    """The means, or the logits before masking, which it has shifted to log-probabilities."""
    held = vars(distribution)
    inner = held.get("distributions", held.get("distribution"))
    if isinstance(inner, list):
        parts = [_parameters(part) for part in inner]
        return torch.cat(parts, -1) if all(part is not None for part in parts) else None
    if inner is not None:
        return _parameters(inner)
    return held.get("loc", held.get("_original_logits", held.get("logits")))


def _is_maskable(policy: object) -> bool:
    return hasattr(getattr(policy, "action_dist", None), "apply_masking")


def _distribution(owner: object) -> object:
    return getattr(getattr(owner, "action_dist", None), "distribution", None)


def _output_probe(space: spaces.Space[Any], hub: Hub, maskable: bool) -> GaussianProbe | LogitProbe:
    if isinstance(space, spaces.Box):
        return GaussianProbe(hub)
    if isinstance(space, spaces.MultiDiscrete):
        return LogitProbe(hub, space.nvec.ravel().tolist())
    if isinstance(space, spaces.MultiBinary):  # a maskable one has a logit for off and one for on
        return LogitProbe(hub, [2] * space.shape[0]) if maskable else LogitProbe(hub, binary=True)
    return LogitProbe(hub)
