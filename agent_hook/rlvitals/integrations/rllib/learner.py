"""The probes in the first learner. Any others have the same gradients and weights."""

import re
import threading
import time
from typing import Any

import torch
from torch import Tensor, nn

from rlvitals.guest import harmless
from rlvitals.integrations.rllib import failure, layout
from rlvitals.integrations.rllib.overrides import Method, Overrides
from rlvitals.integrations.rllib.post import NO_HOOK, Joined, Post
from rlvitals.probes import weights
from rlvitals.probes.gradients import GradientProbe
from rlvitals.probes.hub import Hub
from rlvitals.probes.layers import HiddenProbe
from rlvitals.probes.mismatch import FirstRatioProbe
from rlvitals.probes.movement import MovementProbe
from rlvitals.probes.outputs import LogRatioProbe, ValueProbe
from rlvitals.protocol import events
from rlvitals.recording.writer import Invitation, Writer

# The networks' outputs are looked at in an update's first and last minibatch, and this rarely
# in between.
MINIBATCHES_PER_LOOK = 16
# A killed learner cannot send its last state, so it is sent as it goes.
STATE_SECONDS = 1.0
# Under this name a learner has the optimisers that its policies share.
_ALL_POLICIES = "__all_modules__"
_NOT_THE_POLICY = re.compile(r"(^|[._])(critic|vf|qf|value|target|log_std)")


def _networks(learner: Any) -> dict[str, Any]:
    modules = {name: module.unwrapped() for name, module in sorted(learner.module.items())}
    return {name: module for name, module in modules.items() if isinstance(module, nn.Module)}


def _named_weights(networks: dict[str, Any]) -> list[tuple[str, Tensor]]:
    return [each for name, network in networks.items() for each in network.named_parameters(name)]


def snapshot(learner: Any) -> events.Snapshot:
    networks, optimizers = _networks(learner).values(), list(learner._named_optimizers.values())
    parameters = [weight for network in networks for weight in network.parameters()]
    return weights.snapshot(parameters, optimizers, getattr(learner, "_weights_seq_no", None))


def opening(learner: Any) -> events.Snapshot:
    state = snapshot(learner)
    assert state.weights and state.optimizer
    is_unused = not (state.weights.updates or state.optimizer.steps)
    networks = _networks(learner).values()
    state.weights.fresh = is_unused and all(map(weights.looks_untrained, networks))
    return state


def join(learner: Any, attempt: Writer | Invitation, start: int, has_ratios: bool) -> Joined:
    """With `has_ratios`, each update learns from what the current weights have just sampled."""
    return _LearnerPost(learner, attempt, start, has_ratios).joined()


class _LearnerPost(Post):
    def __init__(
        self, learner: Any, attempt: Writer | Invitation, start: int, has_ratios: bool
    ) -> None:
        super().__init__(learner, attempt)
        self._learner, self._step, self._has_ratios = learner, start, has_ratios
        self._minibatches, self._last_count, self._state_due = 0, 0, 0.0
        self._trained: dict[str, Any] = {}
        self._updated: set[str] = set()  # since the weights were last looked at
        self._parameters: list[Tensor] = []
        self._hub = hub = Hub(self.writer.buffer, lambda: self._step)
        self._gradients, self._hidden = GradientProbe(hub, are_peers=True), HiddenProbe(hub)
        self._values, self._ratios = ValueProbe(hub), LogRatioProbe(hub)
        self._first_ratio = FirstRatioProbe(hub)
        self._movement = MovementProbe(
            hub, self._policy_weights, lambda: learner._named_optimizers.values()
        )
        hub.probes += [self._values, self._first_ratio, self._ratios, self._hidden]
        hub.probes += [self._gradients, self._movement]
        self._tick = hub.drain_if_overdue
        self.writer.on_tick.append(self._tick)

        methods: dict[str, Method] = {
            "before_gradient_based_update": self._begin_update,
            "after_gradient_based_update": self._end_update,
            "_update": self._learn_from,
        }
        # A compiler would trace our code too. Mixed precision has its gradients scaled until the
        # step, and overflows on purpose.
        self._is_compiled = bool(learner.config.torch_compile_learner)
        self._sees_steps = not getattr(learner, "_torch_compile_complete_update", False)
        if self._sees_steps and getattr(learner, "_grad_scalers", None) is None:
            methods["postprocess_gradients"] = self._before_clipping
        self._overrides = Overrides(learner, weakly=False, **methods)
        if {"_update", "before_gradient_based_update"} & {*self._overrides.missing}:
            self._overrides.remove()
            self.unmeasured["gradients, weights and values"] = NO_HOOK
        elif self._is_compiled:
            what = (
                "values and hidden layers" if self._sees_steps else "gradients, weights and values"
            )
            self.unmeasured[what] = "the learner is compiled"
        elif "postprocess_gradients" in self._overrides.missing:
            self.unmeasured["gradients before clipping"] = NO_HOOK

    def remove(self) -> events.Snapshot:
        self._overrides.remove()
        self._gradients.remove()
        self._hub.drain()
        self.writer.on_tick = [tick for tick in self.writer.on_tick if tick is not self._tick]
        return snapshot(self._learner)

    def _policy_weights(self) -> dict[str, list[Tensor]]:
        return {
            policy: [
                w for name, w in network.named_parameters() if not _NOT_THE_POLICY.search(name)
            ]
            for policy, network in self._trained.items()
        }

    def _begin_update(self, begin: Method, /, *args: Any, **kwargs: Any) -> Any:
        self._prepare(kwargs.get("timesteps") or {})
        return begin(*args, **kwargs)

    @harmless
    def _prepare(self, timesteps: dict[str, Any]) -> None:
        self._step = max(self._step, int(timesteps.get("num_env_steps_sampled_lifetime") or 0))
        self._last_count, self._minibatches = self._minibatches, 0
        if self._has_ratios:
            self._first_ratio.begin_update()

    @harmless
    def _watch(self, policies: set[str]) -> None:
        """A policy is being trained once it has been in a batch."""
        for policy, network in _networks(self._learner).items():
            if policy not in policies:
                continue
            self._trained[policy] = network
            named = _named_weights({policy: network})
            self._parameters += [weight for _, weight in named]
            for name, optimizer in self._learner.get_optimizers_for_module(policy):
                label = policy if name == "default_optimizer" else f"{policy}/{name}"
                if self._sees_steps:
                    self._gradients.watch(label, optimizer, named)
        if self._sees_steps and _ALL_POLICIES in self._learner._module_optimizers:
            named = _named_weights(_networks(self._learner))
            self._parameters = [weight for _, weight in named]
            for name, optimizer in self._learner.get_optimizers_for_module(_ALL_POLICIES):
                self._gradients.watch(name, optimizer, named)

    def _learn_from(self, update: Method, batch: Any, /, *args: Any, **kwargs: Any) -> Any:
        if new := batch.keys() - self._trained.keys():
            self._watch(new)
        if not self._minibatches and self._movement.look(self._trained.keys() - self._updated):
            self._updated.clear()
        self._updated.update(batch.keys())
        is_due = not self._minibatches % MINIBATCHES_PER_LOOK
        self._minibatches += 1
        looks = (is_due or self._minibatches == self._last_count) and not self._is_compiled
        taps = (self._tap_networks(batch) or []) if looks else []
        try:
            result = update(batch, *args, **kwargs)
        except Exception as error:
            self._update_failed(error)
            raise
        finally:
            for each in taps:
                each.remove()
        if looks and self._has_ratios:
            self._compare(batch, result[0])
        elif looks:
            self._add_q_values(result[0])
        return result

    @harmless
    def _tap_networks(self, batch: Any) -> list[Overrides]:
        """Only for one minibatch, since users copy and pickle their networks."""
        networks = [self._trained[policy] for policy in batch if policy in self._trained]
        taps = [Overrides(network, compute_values=self._compute_values) for network in networks]
        head = getattr(next(iter(self._trained.values()), None), "pi", None)
        if self._hidden.wanted > 0 and isinstance(head, nn.Module):
            layers = [layer for layer in head.modules() if isinstance(layer, nn.Linear)]
            taps += [Overrides(layer, forward=self._last_layer) for layer in layers[-1:]]
        return taps

    def _compute_values(self, compute: Method, /, *args: Any, **kwargs: Any) -> Any:
        values = compute(*args, **kwargs)
        if isinstance(values, Tensor) and values.ndim:
            harmless(self._values.add)(self._step, values.detach())
        return values

    @harmless
    def _add_q_values(self, outputs: Any) -> None:
        for policy in outputs.keys() & self._trained.keys():
            if isinstance(values := outputs[policy].get("qf_preds"), Tensor) and values.ndim:
                self._values.add(self._step, values.detach())

    def _last_layer(self, forward: Method, /, *args: Any, **kwargs: Any) -> Any:
        if self._hidden.wanted > 0 and args and isinstance(activations := args[0], Tensor):
            # A batch may be in the order of time, in which neighbours are alike.
            self._hidden.add(activations[:: max(1, len(activations) // self._hidden.wanted)])
        return forward(*args, **kwargs)

    @harmless
    def _compare(self, batch: Any, outputs: Any) -> None:
        is_first = self._first_ratio.wanted
        for policy in outputs.keys() & self._trained.keys():
            data, inputs = batch[policy], outputs[policy].get("action_dist_inputs")
            if inputs is None or "action_logp" not in data:
                continue
            distribution = self._trained[policy].get_train_action_dist_cls()
            if layout.kind_of(distribution):
                with torch.no_grad():
                    new = distribution.from_logits(inputs).logp(data["actions"])
                old, counted = data["action_logp"], data.get("loss_mask")
                self._ratios.add(self._step, new, old, counted)
                if is_first:
                    self._first_ratio.add(new, old, counted)
        self._first_ratio.wanted = False

    def _before_clipping(self, postprocess: Method, /, *args: Any, **kwargs: Any) -> Any:
        if self._parameters:
            self._gradients.before_clipping(self._parameters, None)
        return postprocess(*args, **kwargs)

    def _end_update(self, end: Method, /, *args: Any, **kwargs: Any) -> Any:
        result = end(*args, **kwargs)
        if time.monotonic() >= self._state_due:
            self._send_state()
        return result

    @harmless
    def _send_state(self) -> None:
        self._state_due = time.monotonic() + STATE_SECONDS
        self.writer.event(events.State("latest", snapshot(self._learner)), self._step)

    @harmless
    def _update_failed(self, error: Exception) -> None:
        self._hub.drain()
        state = snapshot(self._learner).weights or events.Weights()
        crash = failure.describe(
            error, "update", weights_finite=state.finite, updates=state.updates
        )
        # IMPALA's thread dies of it, and the algorithm then waits for ever.
        is_unseen = threading.current_thread().name == "_LearnerThread"
        failure.remember(error, crash, is_reported=is_unseen)
        if is_unseen:
            self.writer.event(crash, self._step)
        self.flush()
