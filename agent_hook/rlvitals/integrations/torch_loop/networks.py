"""The probes on a loop's optimisers, distributions and layers."""

import functools
import re
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rlvitals.guest import harmless
from rlvitals.integrations.torch_loop import script, steps
from rlvitals.integrations.torch_loop.envs import EnvTaps
from rlvitals.probes import weights
from rlvitals.probes.compiled import is_traced
from rlvitals.probes.distributions import DistributionProbes, Draw
from rlvitals.probes.gradients import GradientProbe
from rlvitals.probes.hub import Hub, take_all
from rlvitals.probes.inputs import Array
from rlvitals.probes.layers import FeatureProbe, HiddenProbe, SaturationProbe, has_normalising_layer
from rlvitals.probes.movement import MovementProbe
from rlvitals.probes.outputs import ValueProbe
from rlvitals.protocol import events
from rlvitals.protocol.facts import Facts

MOST_OPTIMISERS, MOST_CALLS = 16, 256
_CRITIC = re.compile(r"(?i)critic|value|(^|[._])(qf?|vf?)\d?($|[._\[])")
_is_critic = functools.lru_cache(4096)(_CRITIC.search)


class _Call(NamedTuple):
    layer: nn.Module
    given: Tensor
    output: Tensor
    is_before_draw: bool


class Networks:
    def __init__(self, hub: Hub) -> None:
        self.optimizers: list[Optimizer] = []
        # The layers that chose the latest action that was looked at.
        self.policy: list[nn.Module] = []
        self.hidden, self._features = HiddenProbe(hub), FeatureProbe(hub)
        self.distributions = DistributionProbes(hub)
        self.gradients, self._values = GradientProbe(hub), ValueProbe(hub)
        self.movement = MovementProbe(hub, self._policy_weights, lambda: self.optimizers)
        hub.probes += [self._values, self._features, self.hidden, self.gradients, self.movement]
        self._hub = hub
        self._layers: dict[nn.Module, str] = {}
        self._critics: set[nn.Module] = set()  # the last layers of those that are optimised
        self._calls: deque[_Call] = deque(maxlen=MOST_CALLS)
        self._hook: Any = None
        self._envs, self.has_drawn, self._wants_values = 0, False, False
        self._is_compiled = False
        self._saturation: SaturationProbe | None = None
        self._names: set[str] = set()
        self.find()

    def find(self) -> dict[int, tuple[str, Any]]:
        """Learn the script's names for its layers. Returns its networks, tensors and optimisers."""
        held = script.variables(nn.Module, Optimizer, Tensor)
        networks = [(name, each) for name, each in held.values() if isinstance(each, nn.Module)]
        for name, network in sorted(networks, key=lambda item: -len(list(item[1].modules()))):
            for label, layer in network.named_modules(prefix="" if name == "self" else name):
                self._layers.setdefault(layer, label)
                self._is_compiled |= bool(vars(layer).get("_compiled_call_impl"))
                self._is_compiled |= "_orig_mod" in layer._modules
        return held

    def watch(self, optimizer: Optimizer) -> bool:
        """False if there are too many."""
        if len(self.optimizers) >= MOST_OPTIMISERS:
            return False
        held = self.find()
        named = [(name, each) for name, each in held.values() if isinstance(each, Tensor)]
        for layer, label in self._layers.items():
            named += layer.named_parameters(label, recurse=False)
        self.optimizers.append(optimizer)
        own = {id(parameter) for parameter in parameters_of([optimizer])}
        self._critics |= {
            layer
            for layer, label in self._layers.items()
            if isinstance(layer, nn.Linear) and layer.out_features == 1
            if id(layer.weight) in own and _is_critic(label)
        }
        name = held.get(id(optimizer), ("",))[0]
        if not name.isidentifier() or name in ("optimizer", "optim", "opt", "self"):
            layers = (label for label, parameter in named[::-1] if id(parameter) in own)
            name = next(layers, "optimizer").partition(".")[0]
        name = f"{name}_{len(self.optimizers)}" if name in self._names else name
        self._names.add(name)
        self.gradients.watch(name, optimizer, named)
        return True

    def _policy_weights(self) -> list[Tensor]:
        return [weight for layer in self.policy for weight in layer.parameters(recurse=False)]

    def describe(self, facts: Facts) -> None:
        facts.counts_nonfinite, facts.measures_policy_change = True, bool(self.policy)
        facts.has_normalising_layer = any(map(has_normalising_layer, self.policy))

    def snapshot(self, opening: bool = False) -> events.Snapshot:
        if not self.optimizers:
            return events.Snapshot()
        parameters, counted = (
            parameters_of(self.optimizers),
            weights.gradient_steps(self.optimizers),
        )
        rate = float(self.optimizers[0].param_groups[0].get("lr", 0))
        digested = weights.digested(parameters, counted.steps or None)
        if opening:
            own = set(map(id, parameters))
            layers = [x for x in self._layers if id(x._parameters.get("weight")) in own]
            digested.fresh = not counted.steps and weights.looks_untrained(nn.ModuleList(layers))
        return events.Snapshot(weights=digested, optimizer=counted, learning_rate=rate)

    def acted(
        self, step: int, draws: list[Draw], envs: int, action: Any, taps: EnvTaps
    ) -> Array | None:
        """Measure the draws behind an action. Returns a continuous sample."""
        size = action.size if type(action) is np.ndarray else steps.size_of(action)
        total = first = 0
        while total < size and first > -len(draws):
            first -= 1
            total += draws[first].sample.numel()  # type: ignore[union-attr]
        last = draws[-1]
        if total != size:
            # One draw for a list of envs, which are then stepped in turn.
            if first == -1 and size and not total % size and len(last.output) == total // size:
                self.distributions.add(step, [last], len(last.output))
            return None
        if first != -1 or not self.distributions.add_usual(step, last, envs):
            self.distributions.add(step, draws[first:], envs)
        if first != -1 or last.std is None or last.sample is None or not taps.mapping:
            return None
        if taps.mapping.is_settled:
            if not self._saturation or self._saturation.wanted > 0:
                self._note_means(last.output, taps)
            if taps.mapping.kind in ("squashed", "unknown"):
                return None
        # Reading it from a GPU costs nothing more, since the script has just waited for it too.
        return last.sample.float().numpy(force=True)

    def _note_means(self, means: Tensor, taps: EnvTaps) -> None:
        if self._saturation is None and taps.mapping and taps.mapping.kind != "unknown":
            bounds = {"direct": taps.bounds, "scaled": (np.zeros(1), np.ones(1))}
            self._saturation = SaturationProbe(self._hub, bounds.get(taps.mapping.kind))
            self._hub.probes.append(self._saturation)
        if self._saturation and self._saturation.wanted > 0:
            self._saturation.add(means)

    def drew(self, step: int, draw: Draw) -> None:
        """One that no step of an env has followed."""
        self.distributions.add(step, [draw], draw.output.numel() // draw.output.shape[-1])

    # A hook on every layer's call is on for a few steps after each drain.

    def look_away(self) -> None:
        self.stop_looking()
        self.forget_calls()

    def forget_calls(self) -> None:
        self._calls.clear()
        self.has_drawn = False

    def after_step(self, step: int, envs: int, q_values: int, replays: bool) -> bool:
        """`q_values` is how many the policy puts out, if it acts on them. True while it looks."""
        self._envs, self._wants_values = envs, replays and not q_values
        self.has_drawn = False
        if self._calls:
            self._take(step, take_all(self._calls), q_values)
        if self.hidden.wanted <= 0:
            if self._hook:
                self.stop_looking()
        elif self._hook is None and not (self._is_compiled or _has_compiled()):
            self._hook = nn.modules.module.register_module_forward_hook(self._on_call)
        return self._hook is not None

    def stop_looking(self) -> None:
        hook, self._hook = self._hook, None
        if hook:
            hook.remove()

    def _on_call(self, layer: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if not is_traced() and layer._parameters and args:
            self._note_call(layer, args[0], output)

    @harmless
    def _note_call(self, layer: nn.Module, given: Any, output: Any) -> None:
        if type(given) is not Tensor or type(output) is not Tensor or not (shape := given.shape):
            return
        is_acting = shape[0] == self._envs or len(shape) == self._envs == 1
        is_value = self._wants_values and layer in self._critics and layer not in self.policy
        if not (is_acting or is_value) or torch._C._functorch.is_functorch_wrapped_tensor(output):
            return
        if is_acting:
            self._calls.append(_Call(layer, given.detach(), output.detach(), not self.has_drawn))
        else:
            self._wants_values = False
            self._values.add(self._hub.counter(), output.detach())

    def _take(self, step: int, calls: list[_Call], q_values: int) -> None:
        early = [call for call in calls if call.is_before_draw]
        acting = [c for c in early if not _is_critic(self._layers.get(c.layer, ""))] or early
        if not acting:
            return
        self.policy = list(dict.fromkeys(call.layer for call in acting))
        self.distributions.note_dtype(acting[-1].output.dtype)
        if self._features.wanted > 0 and acting[0].given.is_floating_point():
            self._features.add(acting[0].given.reshape(self._envs, -1).clone())
        head = acting[-1]
        if not isinstance(head.layer, nn.Linear):
            return
        if len(acting) > 1 and self.hidden.wanted > 0:
            self.hidden.add(head.given)
        critics = self._critics.difference(self.policy)
        values = [call.output for call in calls if call.layer in critics]
        if head.layer.out_features == q_values:
            values = [head.output]
        if values:
            self._values.add(step, values[0].clone())

    def remove(self) -> None:
        self.stop_looking()
        self.gradients.remove()


def parameters_of(optimizers: Iterable[Optimizer]) -> list[Tensor]:
    return [p for each in optimizers for group in each.param_groups for p in group["params"]]


def _has_compiled() -> bool:
    """A hook that comes and goes would make it compile again."""
    counters = getattr(getattr(vars(torch).get("_dynamo"), "utils", None), "counters", {})
    return bool(counters.get("frames") or counters.get("stats"))
