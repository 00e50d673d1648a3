"""The taps on a policy that learns from its own rollouts."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlvitals.guest import harmless, report_fault
from rlvitals.integrations.sb3.networks import NetworkTaps, distribution_of
from rlvitals.integrations.sb3.values import RolloutValues
from rlvitals.probes.compiled import eager
from rlvitals.probes.hub import Hub
from rlvitals.probes.mismatch import FirstRatioProbe
from rlvitals.probes.outputs import GaussianProbe, LogitProbe, LogRatioProbe
from rlvitals.probes.shadow import Direct, Method

_HALF_PRECISION = (torch.float16, torch.bfloat16)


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
            if isinstance(normal := distribution_of(policy), torch.distributions.Normal):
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


def _output_probe(space: spaces.Space[Any], hub: Hub, maskable: bool) -> GaussianProbe | LogitProbe:
    if isinstance(space, spaces.Box):
        return GaussianProbe(hub)
    if isinstance(space, spaces.MultiDiscrete):
        return LogitProbe(hub, space.nvec.ravel().tolist())
    if isinstance(space, spaces.MultiBinary):  # a maskable one has a logit for off and one for on
        return LogitProbe(hub, [2] * space.shape[0]) if maskable else LogitProbe(hub, binary=True)
    return LogitProbe(hub)
