"""What passes through a loop's layers. A hook on them all is on for some steps after each drain."""

import functools
import re
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlvitals.guest import harmless
from rlvitals.integrations.patching import this_thread
from rlvitals.probes.compiled import has_compiled, is_traced
from rlvitals.probes.distributions import Draw
from rlvitals.probes.hub import Hub, take_all
from rlvitals.probes.layers import FeatureProbe, HiddenProbe
from rlvitals.probes.outputs import ValueProbe
from rlvitals.probes.tensors import lasting
from rlvitals.recording.buffer import Buffer

# The hook is costly, and some policies never fill a sample.
MOST_CALLS, MOST_STEPS = 256, 256
_CRITIC = re.compile(r"(?i)critic|value|(^|[._])(q[fs]?|vf?|val)\d?($|[._\[])")
_is_critic = functools.lru_cache(4096)(_CRITIC.search)


class _Call(NamedTuple):
    layer: nn.Module
    is_before_draw: bool
    is_critic: bool
    weight_ids: list[int]
    # Of those in a row that play one part, only the first, the last and heads keep these.
    given: Tensor = torch.empty(0, device="cpu")
    output: Tensor = given


def _weight_ids(layer: nn.Module) -> list[int]:
    return [*map(id, layer._parameters.values())]


def _compares_values(layer: nn.Module) -> bool:
    """As TensorDict's parameters do, which raises when they are looked up."""
    return any("__eq__" in vars(kind) for kind in type(layer).__mro__[:-1])


def _up_to_the_head(calls: list[_Call], drawn: Tensor) -> list[_Call]:
    """Less a critic with no such name: several layers after it, which end in one number."""
    widths, outputs = [getattr(call.layer, "out_features", None) for call in calls], drawn.shape[-1]
    if widths[-1] != 1 or calls[-1].output.numel() == drawn.numel():  # it may score each action
        return calls
    heads = [index for index, width in enumerate(widths) if width in (outputs, 2 * outputs)]
    return calls[: heads[-1] + 1] if heads and heads[-1] + 2 < len(calls) else calls


class Layers:
    """`draws` are those since the last step. `note_dtype` is told that of the policy's output."""

    def __init__(
        self, hub: Hub, draws: deque[Draw], note_dtype: Callable[[torch.dtype], None]
    ) -> None:
        self.labels: weakref.WeakKeyDictionary[nn.Module, str] = weakref.WeakKeyDictionary()
        # Those that chose the latest action that was looked at.
        self.policy: list[nn.Module] = []
        self.largest_batch = 0  # that the policy has learnt from, since the last update began
        # Of an env that has several, and whether the policy acts for them all in one batch.
        self.agents, self.acts_for_all = 0, False
        self.is_due = True
        self.hidden, self._features = HiddenProbe(hub), FeatureProbe(hub)
        self._values = ValueProbe(hub)
        hub.probes += [self._values, self._features, self.hidden, self]
        self._hub, self._draws, self._note_dtype = hub, draws, note_dtype
        # The last layers of those that are optimised.
        self._critics: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._calls: deque[_Call] = deque(maxlen=MOST_CALLS)
        self._hook: Any = None
        self._called: set[int] = set()
        self._acting_rows: tuple[int, ...] = ()
        self._steps_left = MOST_STEPS
        self._wants_values = self._acts_with_values = self._is_compiled = False
        # Whether it acts with weights that are not its layers' own, as by `functional_call`.
        self._wants_policy = self._lends_weights = False
        self._writes: int | None = None
        self._lacks_values = True  # since the last drain

    def label(self, name: str, network: nn.Module) -> None:
        for label, layer in network.named_modules(prefix="" if name == "self" else name):
            if not _compares_values(layer):
                self.labels.setdefault(layer, label)
            self._is_compiled |= bool(vars(layer).get("_compiled_call_impl"))
            self._is_compiled |= "_orig_mod" in layer._modules

    def find_critics(self, optimised: set[int], outputs: int = 1) -> None:
        """Given the ids of an optimiser's parameters."""
        self._critics |= {
            layer
            for layer, label in self.labels.items()
            if isinstance(layer, nn.Linear) and layer.out_features == outputs
            if _is_critic(label) and not optimised.isdisjoint(map(id, layer.parameters()))
        }

    def policy_weights(self) -> list[Tensor]:
        # One agent's policy may be an opponent's, or waiting for its turn to learn.
        is_one_of_several = self.agents > 1 and not self.acts_for_all
        layers = [] if self._lends_weights or is_one_of_several else self.policy
        return [weight for layer in layers for weight in layer.parameters(not layer._parameters)]

    def after_step(self, step: int, rows: tuple[int, ...], q_values: int, replays: bool) -> None:
        """Call while `is_due`. The policy acts on one of so many `rows` at a time.

        `q_values` is how many it puts out, if it acts on them.
        """
        self._acting_rows = (*rows, self.agents)
        if self._calls:
            self._take(step, take_all(self._calls), q_values)
        self._wants_values = not q_values and (replays or not self._acts_with_values)
        self._steps_left -= 1
        self._look((self.hidden.wanted > 0 or self._wants_policy) and self._steps_left >= 0)

    def doubt_policy(self) -> None:
        """If nothing has written to it, the script may be acting with a copy or a new network."""
        writes = sum(each._version for each in self.policy_weights() if not each.is_inference())
        if self._writes in (None, writes):
            self._wants_policy = self.is_due = True
        self._writes = writes

    def begin_update(self) -> None:
        """Some critics are asked only in updates, which may all miss the steps that are sampled."""
        self.largest_batch = 0
        if self._lacks_values and self._critics and not self.is_due:
            self._wants_values, self._lacks_values = True, False
            self._look(True)

    def _look(self, is_wanted: bool) -> None:
        # A hook that comes and goes would make compiled code be compiled again.
        self.is_due = is_wanted and not (self._is_compiled or has_compiled())
        if not self.is_due:
            self.look_away()
        elif self._hook is None:
            self._hook = nn.modules.module.register_module_forward_hook(self._on_call)

    def look_away(self) -> None:
        hook, self._hook = self._hook, None
        if hook:
            hook.remove()
        self.forget_calls()

    def forget_calls(self) -> None:
        self._calls.clear()

    def _on_call(self, layer: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if is_traced() or not args or this_thread.is_in_env:
            return
        if layer._parameters:
            self._called.add(id(layer))
            self._note_call(layer, args[0], output)
        elif self._is_noisy_layer(layer):
            self._note_call(layer, args[0], output)

    def _is_noisy_layer(self, layer: nn.Module) -> bool:
        """One may have a linear layer for its means and one for its σ, and call neither."""
        parts = layer._modules.values()
        is_linear = len(parts) == 2 and all(isinstance(part, nn.Linear) for part in parts)
        return is_linear and self._called.isdisjoint(map(id, parts))

    @harmless
    def _note_call(self, layer: nn.Module, given: Any, output: Any) -> None:
        if type(given) is not Tensor or type(output) is not Tensor or not (shape := given.shape):
            return
        if torch._C._functorch.is_functorch_wrapped_tensor(output):
            return
        if shape[0] in self._acting_rows or (len(shape) == 1 and 1 in self._acting_rows):
            self._keep(layer, given, output)
        elif layer in self.policy:
            # The first, since a later one may get several rows for each observation.
            if layer is self.policy[0] and shape[1:] and output.requires_grad:
                self.largest_batch = max(self.largest_batch, shape[0])
        elif self._wants_values and layer in self._critics:
            self._wants_values = self._lacks_values = False
            self._values.add(self._hub.counter(), output.detach())
            if self.hidden.wanted <= 0:
                self.look_away()

    def _keep(self, layer: nn.Module, given: Tensor, output: Tensor) -> None:
        calls, part = self._calls, (not self._draws, bool(_is_critic(self.labels.get(layer, ""))))
        is_between = len(calls) > 1 and calls[-2][1:3] == calls[-1][1:3] == part
        if is_between and not self._is_a_head(calls[-1].layer):
            calls[-1] = _Call(*calls[-1][:4])
        calls.append(_Call(layer, *part, _weight_ids(layer), lasting(given), lasting(output)))

    def _is_a_head(self, layer: nn.Module) -> bool:
        return layer in self._critics or layer in self.policy[-1:]

    def _take(self, step: int, calls: list[_Call], q_values: int) -> None:
        acting = [call for call in calls if call.is_before_draw]
        if not q_values:  # else the policy is its own critic, whatever its layers are called
            acting = [call for call in acting if not call.is_critic] or acting
        if not acting or not acting[-1].output.numel():  # another thread's calls came between
            return
        self._note_dtype(acting[-1].output.dtype)
        acting = _up_to_the_head(acting, self._draws[-1].output) if self._draws else acting
        self.policy = list(dict.fromkeys(call.layer for call in acting))
        self._wants_policy = False
        self._lends_weights = any(call.weight_ids != _weight_ids(call.layer) for call in acting)
        seen, head = acting[0].given, acting[-1]
        self.acts_for_all |= self.agents > 1 and seen.shape[:-1][:1] == (self.agents,)
        if self._features.wanted > 0 and seen.is_floating_point() and seen.numel():
            self._features.add(seen.flatten(1) if seen.ndim > 1 else seen[None])
        if not (isinstance(head.layer, nn.Linear) and head.output.numel()):
            return
        if len(acting) > 1 and self.hidden.wanted > 0:
            self.hidden.add(head.given)
        values = [
            c.output for c in calls if c.layer in self._critics and c.layer not in self.policy
        ]
        if head.layer.out_features == q_values:
            values = [head.output]
        if values:
            self._acts_with_values, self._lacks_values = True, False
            self._values.add(step, values[0])

    def drain(self, out: Buffer) -> None:
        self._steps_left, self.is_due = MOST_STEPS, self.is_due or self.hidden.wanted > 0
        self._lacks_values = not self._acts_with_values
