"""One training of a plain loop: its probes, its count of steps, and its attempt."""

import sys
import threading
import time
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from rlvitals.guest import harmless, report_fault, say_once
from rlvitals.integrations import attaching
from rlvitals.integrations.torch_loop import description, env_hooks, script, steps
from rlvitals.integrations.torch_loop.env_hooks import Call
from rlvitals.integrations.torch_loop.envs import EnvTaps
from rlvitals.integrations.torch_loop.failures import Failures
from rlvitals.integrations.torch_loop.method import Method
from rlvitals.integrations.torch_loop.normalisers import Normalisers
from rlvitals.integrations.torch_loop.places import (
    Place,
    have_been_left,
    is_in_a_later_loop,
    place_of,
)
from rlvitals.integrations.torch_loop.rhythm import Rhythm
from rlvitals.integrations.torch_loop.scalars import Scalars
from rlvitals.probes.hub import Hub
from rlvitals.probes.pace import PaceProbe, SpeedProbe
from rlvitals.protocol import events
from rlvitals.protocol.facts import Facts
from rlvitals.recording.attempt import Attempt
from rlvitals.recording.buffer import Buffer
from rlvitals.recording.identity import Identity

if TYPE_CHECKING:
    from torch import Tensor
    from torch.optim import Optimizer

    from rlvitals.integrations.torch_loop.networks import Networks
    from rlvitals.probes.distributions import Draw

SOURCE = "loop"
# A killed trainer cannot send its last state, so it is sent as it goes.
STATE_SECONDS = 2.0
MOST_HELD_ITEMS = 2000
NO_ENV = (
    "No env was stepped for training before the first update. It must be in this process, be one "
    "that rlvitals can read, such as a `gymnasium.Env`, and not go by a name such as `evaluate` or "
    "`test_env`. For as long as none is, steps are the optimisers' steps, and no observation, "
    "reward, episode or value is measured."
)
NO_OUTPUTS = (
    "No softmax, Categorical, Bernoulli or Normal of PyTorch's was found behind its actions, so "
    "its logits and σ are not measured."
)
RESCALED = "Its rewards are rescaled, so episodes that no wrapper reports are left out."
CAPTURED = "It captures a CUDA graph, and what that replays is not measured."
MANY_OPTIMISERS = (
    "The script makes too many optimisers for the later ones to be measured. If that is by "
    "mistake, make one before the loop: a new one has lost its momentum."
)
NO_TORCH = "It has no PyTorch optimiser, so its weights, gradients and outputs are not measured."


class Training:
    def __init__(self, start: int, draws: "deque[Draw]") -> None:
        """`draws` are those since the last step or backward pass."""
        self._draws = draws
        self.counter = self._start = start
        self.thread = self._acting_thread = 0  # that began it, and that steps its env
        self.since = time.monotonic()
        self.places: set[Place] = set()
        self._updated_from: Place | None = None
        self.signs, self.width, self.cycles = (0, 0), 1, 0
        # Those that are yet to be watched. Until they are used, the script has no name for them.
        self.optimizers: list[Optimizer] = []
        self.networks: Networks | None = None
        self.has_failed = self._has_rested = False
        self.was_reset = False  # since its last step
        self._hub = Hub(Buffer(), lambda: self.counter)
        self._envs: EnvTaps | None = None
        self._pace, self._rhythm = PaceProbe(self._hub), Rhythm(start)
        self._normalisers = Normalisers(self._hub)
        self._attempt: Attempt | None = None
        self._config = events.Config()
        self._notes: dict[str, bool] = {}  # and whether each has been sent
        self._method, self._failures = Method(), Failures()
        self._is_updating = False
        self._stepped_at = self._update_ended = self._state_due = 0.0

    # Which steps are its own

    def knows(self, env: Any) -> bool:
        return bool(self._envs and self._envs.known(env))

    def owns(self, call: Call) -> bool:
        return call.place in self.places or (
            self.knows(call.env)
            and call.place.signs <= self.signs[0]
            and any(self._goes_on_from(place, call.place) for place in self.places)
        )

    def _goes_on_from(self, own: Place, other: Place) -> bool:
        """A later loop may finish the episode. One that begins anew is a test."""
        is_beside = own.callers == other.callers
        return is_beside and not (self.was_reset and is_in_a_later_loop(other, own))

    def fits(self, call: Call) -> bool:
        """A warm-up steps the same env from another place."""
        return self.knows(call.env) and (not self.places or call.place.signs == self.signs[0])

    @property
    def has_a_team(self) -> bool:
        return bool(self._envs and self._envs.team.size)

    @property
    def steps_copies(self) -> bool:
        return bool(self._envs and self._envs.are_copies)

    def adopt(self, place: Place) -> None:
        self.places.add(place)
        self._acting_thread = threading.get_ident()
        self.signs = place.signs, place.hints

    def move_to(self, place: Place, missed_calls: int) -> None:
        """In an update, which has followed so many calls from there."""
        # A script may evaluate, and then update before its training's first step.
        self.places = {each for each in self.places if each.hints <= place.hints}
        self.adopt(place)
        self.counter += missed_calls * self.width
        self._rhythm.begin_update(self.counter)

    def look_away(self, env: Any) -> None:
        """Something other than this training has acted."""
        if self.networks:
            self.networks.layers.look_away()
        if self._envs:
            self._envs.forget(env)

    # Rollouts

    def _taps(self, env: Any) -> EnvTaps:
        self._envs = self._envs or EnvTaps(self._hub, env, self.note)
        return self._envs

    def _networks(self) -> "Networks | None":
        if self.networks is None and "rlvitals.integrations.distributions" in sys.modules:
            from rlvitals.integrations.torch_loop.networks import Networks

            networks = self.networks = Networks(self._hub, self._draws)
            networks.layers.hidden.inputs_vary = lambda: not self._envs or self._envs.inputs_vary
        return self.networks

    def reset(self, call: Call, result: Any) -> None:
        self.was_reset = True
        self._taps(call.env).reset(self.counter, call, result)

    def step(self, call: Call, result: Any) -> None:
        now, taps = time.perf_counter(), self._envs or self._taps(call.env)
        if self._is_updating:
            self._end_update(call.env)
        self._pace.env += now - call.started
        self._stepped_at, self.was_reset = now, False
        tally = taps.tally(call.env)
        usual = not tally.beginning and steps.read_uneventful(call, result, tally.width)
        step, is_on_gpu = None, False
        if not (usual and usual[0].shape == taps.usual_shape):
            if not self._normalisers.has_searched:
                found = self._networks()
                self._normalisers.search(call.env, [*found.layers.labels] if found else (), taps)
            result = steps.without_privileged(result) if tally.width else result
            usual, is_on_gpu = None, steps.is_step_on_gpu(result)
            step = None if is_on_gpu else taps.read(tally, call, result)
        width = self.width = len(step.rewards) if step else tally.width or 1
        at = self.counter = self.counter + width
        drawn, action = None, call.args[0] if call.args else steps.action_of(call)
        # A script may use one array for all of its actions.
        self._failures.actions.append((at, action.copy() if type(action) is ndarray else action))
        if networks := self.networks or self._networks():
            if self._draws:
                self._method.has_drawn = True
                try:
                    drawn = networks.acted(at, width, action, taps)
                except Exception as error:  # which must not cost the env its probes too
                    report_fault("the policy's tap", error)
            if networks.layers.is_due:
                replays = self._method.replays
                is_greedy = replays and not self._method.has_drawn
                q_values = taps.choices_after(action) if is_greedy else 0
                networks.layers.agents = taps.team.size
                # Envs in a list are stepped in turn, and may be acted for all at once.
                networks.layers.after_step(at, (width, taps.count), q_values, replays)
        if usual:
            taps.add_usual(at, tally, usual[0], usual[1], action, drawn)
        elif step:
            taps.add(at, tally, step, drawn)
        elif is_on_gpu:
            taps.fetch(at, tally, call, result, drawn)
        if time.monotonic() >= self._hub.due:
            self._hub.drain_if_due()

    def note_refusal(self, draw: "Draw") -> None:
        if networks := self.networks or self._networks():
            self.has_failed = True
            networks.drew(self.counter, draw)
            self._note_caught(sys.exc_info()[1])

    def note_env_error(self, call: Call, error: Exception) -> None:
        self.has_failed = True
        self._failures.note_env_error(error, steps.action_of(call))
        if self.knows(call.env) and call.place.signs <= self.signs[0]:
            self._note_caught(error)

    def _note_caught(self, error: BaseException | None) -> None:
        if self._attempt and error:
            self._failures.note_caught(error, self._moment(), lambda: self._describe_crash(error))

    def _moment(self) -> tuple[int, int]:
        return self.counter, self._method.passes

    # Updates

    def before_backward(self, loss: "Tensor", has_log_probs: bool) -> None:
        self._begin_update()
        method, networks = self._method, self.networks
        method.passes += 1
        if not networks:
            return
        if networks.zeroing.suspects:
            networks.zeroing.before_backward()
        if networks.losses_left > 0:
            networks.search_loss(loss)
        if networks.distributions.is_looking and self._envs and method.draws_unseen:
            networks.seek_logits(self.counter, loss, self._envs.choices)
        networks.distributions.before_backward(loss, has_log_probs)
        method.has_policy_gradient |= has_log_probs or networks.distributions.has_ratios
        if self._draws and not self.places:
            networks.drew(self.counter, self._draws[-1])

    def note_update(self, optimizer: "Optimizer | None") -> None:
        self._begin_update()
        if optimizer and self.networks and self.networks.zeroing.suspects:
            self.networks.zeroing.before_step(optimizer)
        self._update_ended = time.perf_counter()
        if not self.places:
            self.counter, self._updated_from = self.counter + 1, place_of(sys._getframe())
            self._send_state()

    def _begin_update(self) -> None:
        if self.optimizers:
            self._watch_optimizers()
        if self._is_updating:
            return
        self._is_updating, fresh = True, self._rhythm.begin_update(self.counter)
        if self.networks and self.places:
            layers = self.networks.layers
            fresh *= layers.agents if layers.acts_for_all else 1
            acts_elsewhere = self._acting_thread != threading.get_ident()
            self._method.note_update(fresh, layers.largest_batch, acts_elsewhere)
            comparable = 0 if self._method.excuse else fresh
            self.networks.distributions.begin_update(comparable, layers.policy_weights)
            layers.begin_update()
            self.networks.before_update(self._method, self._envs.choices if self._envs else 0)

    @harmless
    def _watch_optimizers(self) -> None:
        while self.optimizers and (networks := self._networks()):
            if not networks.watch(self.optimizers.pop(0)):
                self.note(MANY_OPTIMISERS)

    def _end_update(self, env: Any) -> None:
        if not self._has_rested:
            self._has_rested = True
            env_hooks.rest_within(env, steps.layers(env))
        self._is_updating, self.cycles = False, self.cycles + 1
        self._pace.update += max(0.0, self._update_ended - self._stepped_at)
        self._pace.end_cycle()
        if self._normalisers.probe:  # not before the update, in which a layer may take its samples
            self._normalisers.probe.look()
        self._send_state()

    def _send_state(self, at_once: bool = False) -> None:
        if self._attempt and self.networks and (at_once or time.monotonic() >= self._state_due):
            self._state_due = time.monotonic() + STATE_SECONDS
            state = replace(self.networks.snapshot() or events.Snapshot(), step=self.counter)
            state.vec_normalize = self._normalisers.state()
            self._attempt.event(events.State("latest", state))

    # Its attempt

    def open(self, optimizers: "list[Optimizer]", scalars: Scalars, run: Identity | None) -> None:
        self.thread, self._updated_from = threading.get_ident(), place_of(sys._getframe())
        self.optimizers += optimizers
        self._watch_optimizers()
        settings = harmless(script.settings)() or {}
        env = self._envs.description if self._envs else None
        self._config = description.configuration(settings, env)
        self._method.read(settings)
        self._config.facts = self._facts()
        attempt = self._attempt = attaching.begin(
            self._config, SOURCE, self._start, part=script.rank(), run=run
        )
        if self.networks and optimizers:
            opening = self.networks.snapshot(opening=True) or events.Snapshot()
            opening.vec_normalize = self._normalisers.opening(self.counter - self._start)
            attempt.event(events.State("start", replace(opening, step=self._start)), self._start)
        else:
            self.note(NO_TORCH)
        if not (self.places or self.has_failed):
            self.note(NO_ENV)
        self._hub.probes += [self._pace, SpeedProbe(self._hub), scalars, self]
        self._hub.send_to(attempt.buffer)
        attempt.on_tick.append(self._hub.drain_if_overdue)
        attempt.on_end.append(self._before_end)
        attempt.caught = lambda: self._failures.caught_at(self._moment())
        attempt.watchdog.has_left_its_loop = self._has_left_its_loop

    @harmless
    def _has_left_its_loop(self) -> bool:
        return have_been_left(filter(None, (*self.places, self._updated_from)))

    def limit_memory(self) -> None:
        """For one that may never be chosen."""
        while len(self._hub.buffer.items) > MOST_HELD_ITEMS:
            self._hub.buffer.items.popleft()

    def note(self, text: str) -> None:
        self._notes.setdefault(text, False)

    def _facts(self) -> Facts:
        facts = Facts(keeps_episode_window=False, may_reshape_rewards=True, hides_its_counter=True)
        facts.is_own_loop, facts.counts_env_steps = True, bool(self.places)
        if self._envs and self.places:
            self._envs.describe(facts)
        if self.networks and self.networks.optimizers:
            self.networks.describe(facts)
            facts.has_running_layer = self._normalisers.has_layers
            facts.has_normalising_layer |= facts.has_running_layer
            if self._rhythm.is_regular and self.networks.gradients.has_seen_a_step:
                facts.unstepped_optimizers = self.networks.gradients.unstepped
        self._method.describe(facts)
        return facts

    def drain(self, out: Buffer) -> None:
        """What has been found out about the trainer since the last time."""
        if (facts := self._facts()) != self._config.facts:
            self._config.facts = facts
            self._hub.buffer.add_event(events.Config(facts=facts))
        if self._envs and self._envs.is_blind:
            self.note(RESCALED)
        if self.networks and self.networks.is_stepped_unseen:
            self.note("Its updates are compiled, so its gradients and weights are not measured.")
        if Hub.has_captured:
            self.note(CAPTURED)
        elif self.networks and self.networks.sees_every_update:
            self._rhythm.report(out, self.counter)
        if self._method.excuse and self._method.has_policy_gradient:
            self.note(self._method.excuse)
        seen = (
            self.networks.distributions if self.networks and self.places and self.cycles else None
        )
        if seen and seen.has_ratios and not seen.has_outputs:
            self.note(NO_OUTPUTS)
        for text in [text for text, is_sent in self._notes.items() if not is_sent]:
            self._notes[text] = True
            out.add_event(events.Note(text))
            say_once(text, text)

    def end(self, error: BaseException | None) -> Identity:
        assert self._attempt
        if error:
            self._attempt.fail(error, self._describe_crash(error))
        else:
            self._attempt.end()
        return self._attempt.identity

    @harmless
    def _describe_crash(self, error: BaseException) -> events.Crash:
        crash = self._failures.describe(error, self.counter, self.width)
        if self.networks and (state := self.networks.snapshot()) and state.weights:
            crash.weights_finite, crash.updates = state.weights.finite, state.weights.updates
            if crash.weights_finite and self.networks.find_ruin_outside_optimizers():
                crash.weights_finite = False
        return crash

    @harmless
    def _before_end(self, *_: object) -> None:
        self._hub.drain()
        self._hub.buffer.add_row(self.counter, {})
        self._send_state(at_once=True)
        self.remove()

    def remove(self) -> None:
        """Left to the garbage collector, the networks of a sweep's trials would pile up."""
        networks, self.networks, self.optimizers, self._hub.probes = self.networks, None, [], []
        if networks:
            networks.remove()
