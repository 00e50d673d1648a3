"""The probes on a loop's optimisers and distributions, and its names for them."""

import re
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from rlvitals.guest import harmless
from rlvitals.integrations.torch_loop import script, steps
from rlvitals.integrations.torch_loop.envs import EnvTaps
from rlvitals.integrations.torch_loop.layers import Layers
from rlvitals.integrations.torch_loop.method import Method
from rlvitals.integrations.torch_loop.zeroing import Zeroing
from rlvitals.probes import graph, weights
from rlvitals.probes.broadcasting import broadcast_in
from rlvitals.probes.compiled import has_compiled
from rlvitals.probes.distributions import DistributionProbes, Draw
from rlvitals.probes.gradients import GradientProbe
from rlvitals.probes.hub import Hub
from rlvitals.probes.layers import SaturationProbe, has_normalising_layer
from rlvitals.probes.movement import MovementProbe
from rlvitals.probes.temperature import TemperatureProbe
from rlvitals.probes.tensors import may_be_freed, own_values
from rlvitals.protocol import events, signals
from rlvitals.protocol.facts import Facts

MOST_OPTIMISERS, MOST_ROWS = 16, 256
# An update may make many passes for the actor before the first for the critic.
SEARCHED_LOSSES = 200
_NAMELESS = ("optimizer", "optim", "opt", "self")
_LOG_TEMPERATURE = re.compile(r"(^|\.)_?log_?(alpha|ent(ropy)?_coef(ficient)?)$")


class Networks:
    def __init__(self, hub: Hub, draws: deque[Draw]) -> None:
        self.optimizers: list[Optimizer] = []
        self.distributions = DistributionProbes(hub)
        self.layers = Layers(hub, draws, self.distributions.note_dtype)
        self.gradients, self.zeroing = GradientProbe(hub), Zeroing()
        # A cycle through `self` would keep them in memory.
        policy = partial(_trained_with_the_head, self.layers.policy_weights, self.optimizers)
        self.movement = MovementProbe(hub, lambda: {"": policy()}, self.optimizers.copy)
        hub.probes += [self.gradients, self.movement]
        self._hub, self._draws = hub, draws
        self._saturation: SaturationProbe | None = None
        self._temperature: TemperatureProbe | None = None
        self._steps_at_start = 0
        self._names: set[str] = set()
        self.losses_left, self._has_read_a_loss = SEARCHED_LOSSES, False
        self._broadcast: tuple[str, list[int]] | None = None
        self.find()

    def find(self) -> dict[int, tuple[str, Any]]:
        """Learn the script's names for its layers. Returns its networks, tensors and optimisers."""
        held = script.variables(nn.Module, Optimizer, Tensor)
        networks = [(name, each) for name, each in held.values() if isinstance(each, nn.Module)]
        networks = [each for each in networks if isinstance(each[1], Hashable)]
        for name, network in sorted(networks, key=lambda item: -len(list(item[1].modules()))):
            self.layers.label(name, network)
        return held

    def watch(self, optimizer: Optimizer) -> bool:
        """False if there are too many."""
        self._let_go_of_the_dropped()
        if len(self._names) >= MOST_OPTIMISERS:
            return False
        held = self.find()
        named = [(name, each) for name, each in held.values() if isinstance(each, Tensor)]
        for layer, label in self.layers.labels.items():
            named += layer.named_parameters(label, recurse=False)
        self.optimizers.append(optimizer)
        self._steps_at_start = weights.gradient_steps(self.optimizers).steps or 0
        own = {id(parameter) for parameter in parameters_of([optimizer])}
        self.layers.find_critics(own)
        name = held.get(id(optimizer), ("",))[0]
        if not (last := name.rpartition(".")[2]).isidentifier() or last.strip("_") in _NAMELESS:
            name = _holder({id(each): label for label, each in named if id(each) in own}.values())
        name = f"{name}_{len(self._names) + 1}" if name in self._names else name
        self._names.add(name)
        self.gradients.watch(name, optimizer, named)
        self.zeroing.watch(optimizer, named)
        if len(own) == 1 and not self._temperature:
            self._find_temperature([each for each in named if id(each[1]) in own])
        return True

    def _let_go_of_the_dropped(self) -> None:
        """They are held for the last snapshot, but a script may make one copy after another."""
        with self._hub.lock:
            held = [*map(weakref.ref, self.optimizers)]
            self.optimizers.clear()
            self.optimizers += [each for reference in held if (each := reference()) is not None]

    def _find_temperature(self, named: list[tuple[str, Tensor]]) -> None:
        for label, value in named:
            if value.numel() == 1 and _LOG_TEMPERATURE.search(label):
                self._temperature = TemperatureProbe(self._hub, value)
                self._hub.probes.append(self._temperature)
                return

    def before_update(self, method: Method, choices: int) -> None:
        """What moves slowly is looked at now and then."""
        if self.movement.look():
            self.layers.doubt_policy()
            # A Q-value for each action
            if method.replays and choices and self.distributions.has_outputs:
                self.layers.find_critics({*map(id, parameters_of(self.optimizers))}, choices)
            if self._temperature and method.may_replay:  # else it may be any multiplier
                self._temperature.look()

    @harmless
    def search_loss(self, loss: Tensor) -> None:
        self.losses_left -= 1
        if Hub.is_capturing or type(loss.grad_fn).__name__.startswith("CompiledFunction"):
            return
        self._has_read_a_loss = True
        if shape := broadcast_in(loss.grad_fn):
            self._broadcast, self.losses_left = (script.current_line(), shape), 0

    def describe(self, facts: Facts) -> None:
        facts.reads_losses, facts.broadcast_loss = self._has_read_a_loss, self._broadcast
        facts.counts_nonfinite, facts.unzeroed_weights = True, self.zeroing.piling
        facts.measures_policy_change = bool(self.layers.policy_weights())
        facts.has_normalising_layer = any(map(has_normalising_layer, self.layers.policy))

    @property
    def sees_every_update(self) -> bool:
        return self.gradients.has_seen_a_step and not has_compiled()

    @property
    def is_stepped_unseen(self) -> bool:
        if self.gradients.has_seen_a_step or not has_compiled():
            return False
        return (weights.gradient_steps(self.optimizers).steps or 0) > self._steps_at_start + 1

    @harmless
    def snapshot(self, opening: bool = False) -> events.Snapshot:
        if not self.optimizers:
            return events.Snapshot()
        parameters = parameters_of(self.optimizers)
        state = weights.snapshot(parameters, self.optimizers)
        digested = state.weights
        assert digested
        digested.updates = digested.updates or None  # some optimisers keep no count
        if opening:
            own = set(map(id, parameters))
            layers = [x for x in self.layers.labels if own & {*map(id, x.parameters(False))}]
            digested.fresh = not digested.updates and weights.looks_untrained(nn.ModuleList(layers))
        return state

    def find_ruin_outside_optimizers(self) -> bool:
        """A policy that is moved by a line search has none, so no hook sees its weights."""
        held = {*map(id, parameters_of(self.optimizers))}
        loose = [w for w in self.layers.policy_weights() if w.requires_grad and id(w) not in held]
        if may_be_freed() or weights.digested(loose, None).finite:
            return False
        self._hub.drain()  # so that no earlier step arrives after it
        count = sum(int((~own_values(each).isfinite()).sum()) for each in loose)
        self._hub.buffer.add_columns([self._hub.counter()], {signals.NONFINITE_WEIGHTS: [count]})
        return True

    def acted(self, step: int, envs: int, action: Any, taps: EnvTaps) -> Tensor | None:
        """Measure the draws behind an action. Returns a continuous sample."""
        size = action.size if type(action) is np.ndarray else steps.size_of(action)
        draws, total, first = self._draws, 0, 0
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
            self.distributions.add(step, [*draws][first:], envs)
        if first != -1 or last.std is None or last.sample is None or not taps.mapping:
            return None
        if taps.mapping.is_settled:
            if not self._saturation or self._saturation.wanted > 0:
                self._note_means(last.output, taps)
            if taps.mapping.kind in ("squashed", "unknown"):
                return None
        return last.sample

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

    def seek_logits(self, step: int, loss: Tensor, choices: int) -> None:
        """An update's will do, for a policy that draws by `multinomial` or with NumPy."""
        heads = [w for w in self.layers.policy_weights() if w.ndim == 2 and len(w) == choices]
        if heads and (logits := graph.log_probabilities(loss.grad_fn, heads)) is not None:
            rows = logits.reshape(-1, choices)[:MOST_ROWS]
            self.drew(step, Draw("categorical", rows, None, None))

    def remove(self) -> None:
        self.layers.look_away()
        self.gradients.remove()


def _trained_with_the_head(
    policy: Callable[[], list[Tensor]], optimizers: list[Optimizer]
) -> list[Tensor]:
    """An encoder that the critic trains keeps moving, whatever becomes of the actor."""
    weights, held = policy(), [{*map(id, parameters_of([each]))} for each in optimizers]
    if not (own := [ids for ids in held if weights and id(weights[-1]) in ids]):
        return weights
    others = set().union(*held).difference(*own)
    kept = [weight for weight in weights if id(weight) not in others]
    # A last layer alone may be held still on purpose.
    return kept if sum(weight.ndim > 1 for weight in kept) > 1 else weights


def _holder(labels: Iterable[str]) -> str:
    """The name of what holds all these weights, or else the first of them."""
    paths = [label.split(".") for label in labels] or [["optimizer"]]
    shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    return ".".join(parts[0] for parts in shared) or paths[0][0]


def parameters_of(optimizers: Iterable[Optimizer]) -> list[Tensor]:
    return [p for each in optimizers for group in each.param_groups for p in group["params"]]
