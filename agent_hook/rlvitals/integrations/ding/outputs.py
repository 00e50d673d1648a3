"""What a policy's model puts out, as it collects and as it learns.

Its target is a copy, and so is not seen. Its wrappers call `forward` itself, past any hook.
"""

import threading
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlvitals.integrations import distributions
from rlvitals.integrations.ding import description
from rlvitals.integrations.watch import OUTPUTS, RATIOS, VALUES, Watch
from rlvitals.probes.distributions import DistributionProbes, Draw
from rlvitals.probes.layers import HiddenProbe, SaturationProbe
from rlvitals.probes.outputs import GaussianProbe, LogitProbe, ValueProbe
from rlvitals.probes.shadow import Method, Visit
from rlvitals.protocol import events
from rlvitals.protocol.facts import Facts

HIDDEN = "the last hidden layer"
# A mean that tanh keeps within the box counts as on its bound from this share of it.
EDGE = 0.99


class Outputs:
    def __init__(self, watch: Watch, facts: Facts, policy: Any, has_reward_model: bool) -> None:
        self._watch, self._facts, self._policy, hub = watch, facts, policy, watch.hub
        self._acts_on_values = description.acts_on_values(policy)
        self._logits: LogitProbe | None = None
        self._gaussians, self._values = GaussianProbe(hub), ValueProbe(hub)
        self.hidden = HiddenProbe(hub)
        self._saturation: SaturationProbe | None = None
        self._ratios = _Ratios(watch) if facts.on_policy else None
        self._acting: int | None = None  # the thread that collects
        self._head: Visit | None = None
        self._add_hidden = watch.taps.guard(HIDDEN, self.hidden.add)
        self._wants_q = self._has_sought_head = False
        self._acts_with_critic = self._acts_on_values
        self._add_values = watch.taps.guard(VALUES, self._values_in)
        self._rescale_values = watch.taps.guard(VALUES, self._follow_normaliser)
        self._rescale_values()
        if has_reward_model:
            watch.taps.give_up(VALUES, "a reward model pays other rewards than the env")
        watch.add_probes(self._gaussians, self._values, self.hidden)
        watch.taps.tap(policy._model, "forward", OUTPUTS, after=self._see)

    def begin_acting(self) -> None:
        self._acting = threading.get_ident()
        if self._head and self.hidden.wanted > 0:
            self._head.begin()

    def end_acting(self) -> None:
        self._acting = None
        if self._head:
            self._head.end()

    def begin_update(self, fresh_steps: int) -> None:
        self._wants_q = True
        if self._ratios:
            self._ratios.probes.begin_update(fresh_steps)
            distributions.listen(self._ratios)

    def end_update(self) -> None:
        self._wants_q = False
        self._rescale_values()
        if self._ratios:
            distributions.stop_listening(self._ratios)

    def _follow_normaliser(self) -> None:
        """It changes only in an update. A team has one for each agent."""
        if (normaliser := vars(self._policy).get("_running_mean_std")) is not None:
            self._values.rescale(float(torch.as_tensor(normaliser.std).min()))

    def _see(self, output: Any, *_: Any, **__: Any) -> None:
        if self._acting == threading.get_ident():
            self._take_acting(_plain(output) if hasattr(output, "keys") else {"logit": output})
        elif self._wants_q and isinstance(output, dict):
            # A critic that is not asked while acting is read once in each update.
            key = "q_value" if "q_value" in output or self._acts_with_critic else "value"
            if key in output:
                self._wants_q = False
                self._add_values(output[key])

    def _take_acting(self, output: Mapping[str, Any]) -> None:
        if "total_q" in output:  # a team's mixer may scale each agent's values as it likes
            self._add_values(output["total_q"])
            return
        if "value" in output and not self._acts_on_values:
            self._acts_with_critic = True
            self._add_values(output["value"])
        if (logit := _plain(output.get("logit"))) is None:
            if isinstance(action := output.get("action"), Tensor):  # before its noise is added
                self._add_means(action.clone(), is_before_tanh=False)
            return
        is_hybrid = isinstance(logit, dict) and "action_type" in logit
        for part in (logit["action_type"], _plain(logit["action_args"])) if is_hybrid else (logit,):
            if isinstance(part, dict):
                self._add_gaussian(part["mu"], part["sigma"])
            elif isinstance(part, list | tuple) and not self._is_discrete():
                self._add_gaussian(*part)
            else:
                branches = [part] if isinstance(part, Tensor) else list(part)
                self._add_choices(branches, output.get("action_mask"))

    def _is_discrete(self) -> bool:
        """A list is of branches, or else a mean and a σ."""
        kind = self._policy._cfg.get("model", {}).get("action_space")
        return self._acts_on_values or not (self._facts.action_box or kind == "reparameterization")

    def _add_gaussian(self, means: Tensor, stds: Tensor) -> None:
        means, stds = means.detach(), stds.detach().expand_as(means)
        self._gaussians.add(self._watch.hub.counter(), means, stds)
        self._add_means(means, self._facts.actions_are_squashed)

    def _add_means(self, means: Tensor, is_before_tanh: bool) -> None:
        self._seek_head(means.shape[-1])
        if self._saturation is None and self._facts.action_box:
            low, high = np.array(self._facts.action_box).T / 2
            bounds = None if is_before_tanh else (low + high, EDGE * (high - low))
            self._saturation = SaturationProbe(self._watch.hub, bounds)
            self._watch.hub.probes.append(self._saturation)
        if self._saturation and self._saturation.wanted > 0:
            self._saturation.add(means)

    def _add_choices(self, branches: list[Tensor], mask: Any) -> None:
        self._seek_head(branches[0].shape[-1])
        logits = branches[0]
        # They are about to be masked in place, and a probe copies only what NumPy can see.
        if branches[1:] or logits.requires_grad or logits.type() != "torch.FloatTensor":
            logits = torch.cat(branches, -1).detach()
        if self._acts_on_values:
            self._add_values(logits if mask is None else logits[_joined(mask).bool()])
            return
        if self._logits is None:
            self._logits = LogitProbe(self._watch.hub, [part.shape[-1] for part in branches])
            self._watch.hub.probes.insert(1, self._logits)
        self._logits.add(self._watch.hub.counter(), logits, None if mask is None else _joined(mask))

    def _values_in(self, values: Tensor | list[Tensor]) -> None:
        whole = torch.cat([*map(torch.ravel, values)]) if isinstance(values, list) else values
        flat = (whole.detach() if whole.requires_grad else whole).ravel()
        if flat.numel():
            self._values.add(self._watch.hub.counter(), flat)

    def _seek_head(self, width: int) -> None:
        """It is known by its width, and what it is given is the last hidden layer."""
        if self._has_sought_head:
            return
        self._has_sought_head = True
        actor = description.actor_of(self._policy)
        layers = [layer for layer in actor.modules() if isinstance(layer, nn.Linear)]
        heads = [layer for layer in layers[1:] if layer.out_features == width]
        # A head of atoms or quantiles has several for each action.
        if heads := heads or [last for last in layers[1:][-1:] if not last.out_features % width]:
            self._head = Visit(heads[-1], forward=self._see_hidden)

    def _see_hidden(self, forward: Method, /, *args: Any, **kwargs: Any) -> Any:
        if self.hidden.wanted > 0 and self._acting == threading.get_ident():
            self._add_hidden(*args[:1])
        return forward(*args, **kwargs)


def _plain(output: Any) -> Any:
    """A tree tensor as a dict."""
    return dict(output.items()) if hasattr(output, "items") else output


def _joined(mask: Any) -> Tensor:
    return mask if isinstance(mask, Tensor) else torch.cat(list(mask), -1)


class _Ratios:
    """Listens to `torch.distributions` during an update."""

    def __init__(self, watch: Watch) -> None:
        self.probes = DistributionProbes(watch.hub)
        # Those of acting are taken from the model, which shows masks too.
        self.draws: deque[Draw] = deque(maxlen=0)
        self._see_loss = watch.taps.guard(RATIOS, self.probes.before_backward)

    def on_refusal(self, draw: Draw) -> None:
        pass

    def on_broadcast(self, shapes: events.Broadcast) -> None:
        self.probes.note_broadcast(shapes)

    def before_backward(self, loss: Tensor, has_log_probs: bool) -> None:
        self._see_loss(loss, has_log_probs)

    def after_backward(self) -> None:
        pass
