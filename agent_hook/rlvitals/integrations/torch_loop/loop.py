"""Tell which of all that a script does is its training, and when another begins.

Until the first update, each env that is stepped may be the one. Each is measured, and nothing is
sent. Then one is chosen, and whatever else is stepped is taken for evaluation.
"""

import sys
import threading
import time
import weakref
from collections import deque
from typing import TYPE_CHECKING, Any

from rlvitals.guest import harmless
from rlvitals.integrations import patching
from rlvitals.integrations.torch_loop import endings, env_hooks
from rlvitals.integrations.torch_loop.absence import Absence
from rlvitals.integrations.torch_loop.agents import MIXED, Agents, Paused
from rlvitals.integrations.torch_loop.env_hooks import Call
from rlvitals.integrations.torch_loop.own_envs import OwnEnvs
from rlvitals.integrations.torch_loop.places import EVALUATION, Place, place_of
from rlvitals.integrations.torch_loop.scalars import Scalars
from rlvitals.integrations.torch_loop.training import Training
from rlvitals.protocol import events
from rlvitals.recording import termination

if TYPE_CHECKING:
    from torch import Tensor
    from torch.optim import Optimizer

    from rlvitals.probes.distributions import Draw

MOST_CANDIDATES, MOST_DRAWS = 4, 64
# A warm-up that lasts so long is shown without waiting for its first update.
WARM_UP_SECONDS, LOOK_SECONDS = 20.0, 0.25


class Loop:
    def __init__(self) -> None:
        self._training: Training | None = None
        self._candidates: list[Training] = []  # the one that was last active is last
        self._scalars, self._agents = Scalars(), Agents()
        self._own_envs = OwnEnvs(self, self._needs_an_env)
        self.draws: deque[Draw] = deque(maxlen=MOST_DRAWS)
        self._optimizers: list[weakref.ref[Optimizer]] = []
        # Those with weights of their own that were made since the training began.
        self._newcomers: list[weakref.ref[Optimizer]] = []
        # A notebook's next cell may go on with the same training.
        self._paused: Paused | None = None
        self._set_up_at = place_of(sys._getframe())
        self._absence: Absence | None = None
        self._next_look = 0.0
        self._steps_taken: int | None = None  # by the optimisers, at the last look
        self._hears_torch = self._is_silent = False
        self.hook_envs()
        endings.listen(self.end, self._trains_here)
        patching.on_leaving.append(self._give_way)

    @harmless
    def _give_way(self) -> None:
        """What was trained so far, such as a policy that was cloned first, is over."""
        self.end(None)
        self.fall_silent()

    def hook_envs(self) -> None:
        env_hooks.listen(None if self._is_silent else self)

    def fall_silent(self) -> None:
        """In a forked child, or where something else watches this process."""
        self._is_silent = True
        self.hook_envs()
        self._drop_candidates()
        if self._training:
            self._training.remove()
        self._training = self._absence = None
        if self._hears_torch:
            from rlvitals.integrations import distributions

            distributions.stop_listening(self)

    # Envs

    def on_step(self, call: Call, result: Any) -> None:
        training = self._training
        if training and self._newcomers and (training.was_reset or not training.knows(call.env)):
            training = self._end_for_newcomers()
        if training is None or (
            self._agents.is_in_doubt and any(each.knows(call.env) for each in self._candidates)
        ):
            self._step_candidate(call, result)
        elif call.place in training.places or training.owns(call):
            self._absence = None
            training.step(call, result)
            if self._agents.wants_a_look:
                self._agents.learn_holders(call.place.stack[0].code)
        else:
            training.look_away(call.env)
            self._absence = self._absence or Absence(training)
            self._absence.note_step(call)
        self.draws.clear()

    def _step_candidate(self, call: Call, result: Any) -> None:
        matches = (each for each in self._candidates if each.owns(call) or each.fits(call))
        candidate = self._activate(max(matches, key=lambda each: each.counter, default=None))
        if not candidate.owns(call):
            candidate.adopt(call.place)
        candidate.step(call, result)
        if (now := time.monotonic()) >= self._next_look:
            candidate.limit_memory()
            self._next_look = now + LOOK_SECONDS
            held = self._live(self._newcomers or self._optimizers)
            is_unused = now > candidate.since + WARM_UP_SECONDS and not any(o.state for o in held)
            # A worker that only acts may have been sent a whole agent.
            is_warming_up = is_unused and not (self._paused or termination.is_worker())
            if held and not self._training and (is_warming_up or self._learns_unseen(held)):
                self._open(self._set_up_at, needs_steps=True)

    def _learns_unseen(self, optimizers: "list[Optimizer]") -> bool:
        """No hook sees into a compiled update."""
        from rlvitals.probes import compiled, weights

        if not compiled.has_compiled():
            return False
        before, self._steps_taken = self._steps_taken, weights.gradient_steps(optimizers).steps
        return bool(before and self._steps_taken and self._steps_taken > before)

    def _activate(self, candidate: Training | None) -> Training:
        if not self._candidates or candidate is not self._candidates[-1]:
            others = [each for each in self._candidates if each is not candidate]
            for other in others:
                other.look_away(None)
            others.sort(key=lambda each: (bool(each.places), not each.steps_copies))
            paused = self._agents.resumed if self._training else self._paused
            start = paused[1] if paused and not self._newcomers else 0
            candidate = candidate or Training(start, self.draws)
            self._candidates = [*others[1 - MOST_CANDIDATES :], candidate]
        return self._candidates[-1]

    def on_reset(self, call: Call, result: Any) -> None:
        if self._training and self._newcomers:
            self._end_for_newcomers()
        resetting = call.place.stack[0].code
        if self._training and self._agents.has_changed(resetting, self._training.cycles):
            self._drop_candidates()
        if self._training is None or self._agents.is_in_doubt:
            known = (each for each in self._candidates if each.knows(call.env))
            self._activate(next(known, None)).reset(call, result)
        elif self._training.knows(call.env):
            self._training.reset(call, result)

    def _needs_an_env(self) -> bool:
        # A script's wrapper of several agents' env tells which of them is the learner.
        single = [each for each in self._candidates if not each.has_a_team]
        current = [*single, None if self._newcomers else self._training]
        return not (self._is_silent or any(each and each.places for each in current))

    @property
    def is_training(self) -> bool:
        return bool(self._training or self._paused)

    @harmless
    def on_env_error(self, call: Call, error: Exception) -> None:
        if training := self._active():
            training.note_env_error(call, error)

    def _active(self) -> Training | None:
        return self._training or next(reversed(self._candidates), None)

    # Networks

    @harmless
    def on_optimizer(self, optimizer: "Optimizer") -> None:
        if self._is_silent:
            return
        from rlvitals.integrations import distributions
        from rlvitals.integrations.torch_loop.networks import parameters_of

        if not self._hears_torch:
            self._hears_torch = True
            distributions.listen(self)
        self._agents.made.add(optimizer)
        held = self._live(self._optimizers)
        is_new = set(map(id, parameters_of(held))).isdisjoint(map(id, parameters_of([optimizer])))
        if is_new and self.is_training:
            if self._paused and not self._newcomers:  # they went on with the last one's count
                self._drop_candidates()
            self._newcomers.append(weakref.ref(optimizer))
        else:
            self._optimizers = [weakref.ref(each) for each in (*held, optimizer)]
            if self._training:
                self._training.optimizers.append(optimizer)
        if not self._training:
            self._set_up_at = place_of(sys._getframe())
        self._own_envs.search()

    @staticmethod
    def _live(references: "list[weakref.ref[Optimizer]]") -> "list[Optimizer]":
        return [each for reference in references if (each := reference()) is not None]

    def on_refusal(self, draw: "Draw") -> None:
        if training := self._active():
            training.note_refusal(draw)

    def on_broadcast(self, shapes: events.Broadcast) -> None:
        if (training := self._active()) and training.networks:
            training.networks.distributions.note_broadcast(shapes)

    @harmless
    def before_backward(self, loss: "Tensor", has_log_probs: bool) -> None:
        if not self._agents.is_in_doubt and (training := self._updating()):
            training.before_backward(loss, has_log_probs)

    def after_backward(self) -> None:
        self.draws.clear()
        if self._training and (networks := self._training.networks):
            networks.layers.forget_calls()
            if networks.zeroing.suspects:
                networks.zeroing.after_backward()

    @harmless
    def on_update(self, optimizer: "Optimizer | None" = None) -> None:
        if self._is_silent:
            return
        if self._agents.is_in_doubt and optimizer:
            self._settle_doubt(self._agents.owner_of(optimizer))
        if training := self._updating():
            training.note_update(optimizer)
            if optimizer and self._agents.note_step(optimizer):
                training.note(MIXED)

    def _settle_doubt(self, others: "list[Optimizer]") -> None:
        """With the optimisers of the agent that has been acting, if it is trained."""
        if not others:
            self._drop_candidates()
            return
        candidates, self._candidates, resumed = self._candidates, [], self._agents.resumed
        self.end(None)
        self._agents.forget(self._paused)
        self._candidates, self._paused = candidates, resumed
        self._optimizers = [*map(weakref.ref, others)]

    def _drop_candidates(self) -> None:
        while self._candidates:
            self._candidates.pop().remove()

    def _updating(self) -> Training | None:
        training = self._training
        if training and self._newcomers:
            if training.places:  # an auxiliary network, or else an env would have been reset
                training.optimizers += self._live(self._newcomers)
                held = self._live(self._optimizers + self._newcomers)
                self._optimizers, self._newcomers = [*map(weakref.ref, held)], []
            else:
                training = self._end_for_newcomers()
        if training and self._absence:
            self._absence.note_update()
        return training or self._open(place_of(sys._getframe()))

    @harmless
    def on_scalar(self, tag: Any, value: Any, step: Any) -> None:
        if self._is_silent or not isinstance(tag, str):
            return
        if not (self.is_training or EVALUATION.search(tag)):
            self._open(place_of(sys._getframe()), needs_steps=True)
        training = self._training
        counter = training.counter if training else self._paused[1] if self._paused else 0
        self._scalars.add(tag, value, step, counter, training.width if training else 0)

    # Beginnings and ends

    def _open(self, here: Place, needs_steps: bool = False) -> Training | None:
        """`here` is a place that is no evaluation, whatever the functions above it are called."""
        if self._is_silent or termination.is_watching():
            self.fall_silent()
            return None
        stepped = [each for each in self._candidates if each.places and each.signs[0] <= here.signs]
        if needs_steps and not stepped:
            return None
        if self._newcomers:
            self._take_newcomers()
        run, start = self._paused or (None, 0)
        # One that was only reset may have begun with a bad observation.
        unstepped = [each for each in self._candidates[-1:] if not each.places]
        chosen = min(reversed(stepped), key=lambda x: (x.steps_copies, x.signs), default=None)
        chosen = chosen or (unstepped[0] if unstepped else Training(start, self.draws))
        for other in self._candidates:
            if other is not chosen:
                other.remove()
        self._training, self._candidates, self._paused = chosen, [], None
        chosen.was_reset = False
        chosen.open(self._live(self._optimizers), self._scalars, run)
        return chosen

    def _take_newcomers(self) -> None:
        self._optimizers, self._newcomers, self._paused = self._newcomers, [], None
        self._agents.forget()

    def _end_for_newcomers(self) -> Training | None:
        self.end(None)
        self._take_newcomers()
        return None

    @harmless
    def end(self, error: BaseException | None) -> None:
        had_begun = any(each.places or each.has_failed for each in self._candidates)
        is_unopened = had_begun and not self._training and self._live(self._optimizers)
        if isinstance(error, Exception) and is_unopened:
            self._open(self._set_up_at)
        self._drop_candidates()
        training, self._training, self._absence = self._training, None, None
        self._agents.is_in_doubt = False
        if training:
            self._paused, self._scalars = (training.end(error), training.counter), Scalars()

    def _trains_here(self) -> bool:
        return bool(self._training and self._training.thread == threading.get_ident())
