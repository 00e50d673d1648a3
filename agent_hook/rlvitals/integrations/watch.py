"""One attempt of a framework's trainer, whose integration says when it acts and when it learns."""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from rlvitals.guest import harmless
from rlvitals.integrations.taps import Taps
from rlvitals.probes import weights
from rlvitals.probes.gradients import GradientProbe
from rlvitals.probes.hub import Hub, take_all
from rlvitals.probes.movement import MovementProbe
from rlvitals.probes.pace import PaceProbe, SpeedProbe
from rlvitals.protocol import events, signals
from rlvitals.recording import crashes
from rlvitals.recording.attempt import Attempt
from rlvitals.recording.buffer import Buffer

EPISODE_WINDOW, FEWEST_STEPS_BETWEEN_MEANS = 100, 100
# A killed trainer cannot send its last state, so it is sent as it goes.
STATE_SECONDS = 2.0
SETTINGS = "the settings"
STATE, NETWORKS = "the state that a restart is compared with", "gradients and weights"
EPISODES, INPUTS, OUTPUTS = "episodes", "observations and rewards", "the policy's outputs"
VALUES, LOSSES, RATIOS, PACE = "values", "losses", "probability ratios", "where the time goes"

_Episode = tuple[int, float, int, int]  # step, return, length, env


def optimizers_in(holder: object) -> dict[str, Optimizer]:
    """By the names of its attributes. The critic's is first."""
    found = {
        re.sub("optim(izer)?", "", name).strip("_") or "optimizer": value
        for name, value in vars(holder).items()
        if isinstance(value, Optimizer)
    }
    return dict(sorted(found.items(), key=lambda item: item[0] not in ("q", "critic", "value")))


class Watch:
    """`state` completes a snapshot with what only the framework knows."""

    def __init__(
        self,
        attempt: Attempt,
        taps: Taps,
        counter: Callable[[], int],
        state: Callable[[events.Snapshot], object],
    ) -> None:
        self.attempt, self.taps, self._state = attempt, taps, state
        self.hub = hub = Hub(attempt.buffer, counter)
        self.pace = PaceProbe(hub)
        self.optimizers: dict[str, Optimizer] = {}
        self._policy: nn.Module | None = None
        self._acting_weights: list[Tensor] = []
        self._gradients = GradientProbe(hub)
        self._movement = MovementProbe(
            hub, lambda: {"": self._acting_weights}, lambda: self.optimizers.values()
        )
        self._rows = Buffer()
        self._episodes: deque[_Episode] = deque()
        self._window: deque[tuple[float, int]] = deque(maxlen=EPISODE_WINDOW)
        self._first_step, self._mean_due = counter(), 0
        self._has_updated, self._noted = False, ""
        self._state_due = 0.0
        self._updating: int | None = None  # the thread that is in an update
        self._update_began = 0.0
        hub.probes += [self._gradients, self._movement, self.pace, self, SpeedProbe(hub)]
        attempt.buffer.add_row(counter(), {})  # starts the clock
        attempt.on_tick.append(hub.drain_if_overdue)
        attempt.on_end.append(self._before_end)

    def add_probes(self, *probes: Any) -> None:
        """In front, since where a fault shows in several places, the earliest is its cause."""
        self.hub.probes = [*probes, *self.hub.probes]

    def watch_networks(
        self,
        policy: nn.Module,
        acting_weights: list[Tensor],
        optimizers: dict[str, Optimizer],
        named: Sequence[tuple[str, Tensor]],
    ) -> None:
        """`policy` is what a checkpoint is known by. A later call replaces an earlier one's."""
        if self.optimizers:
            self.hub.drain()
            self._gradients.remove()
            place = self.hub.probes.index(self._gradients)
            self._gradients = self.hub.probes[place] = GradientProbe(self.hub)
        self._policy, self._acting_weights, self.optimizers = policy, acting_weights, optimizers
        for name, optimizer in optimizers.items():
            self._gradients.watch(name, optimizer, named)
        if not optimizers:
            self.taps.give_up(NETWORKS, "no optimiser was found")

    def snapshot(self) -> events.Snapshot:
        state = events.Snapshot()
        if self._policy is not None:
            state = weights.snapshot(self._policy.parameters(), [*self.optimizers.values()])
        state.step = self.hub.counter()
        self.taps.guard(STATE, self._state)(state)
        return state

    def open(self) -> None:
        """Call once the networks are watched."""
        state = self.snapshot()
        if state.weights:
            state.weights.fresh = not state.weights.updates and weights.looks_untrained(
                self._policy
            )
        state.envs = "rebuilt"
        self.attempt.event(events.State("start", state), state.step)

    def note_saved(self) -> None:
        if digest := self.snapshot().weights:
            self.tell(events.Saved(digest.digest))

    def tell(self, event: events.EventData) -> None:
        """At its step, after all that the probes still hold."""
        self._rows.add_event(event, self.hub.counter())

    def log(self, values: Mapping[str, Any], step: int | None = None) -> None:
        self._rows.add_row(self.hub.counter() if step is None else step, values)

    def end_episode(self, total: float, length: int, env: int, step: int | None = None) -> None:
        # A counter may lag, and the step at which it began is the last of the attempt before.
        step = max(self.hub.counter() if step is None else step, self._first_step + 1)
        self._episodes.append((step, total, length, env))

    @property
    def is_updating(self) -> bool:
        """On the caller's thread."""
        return self._updating == threading.get_ident()

    def begin_update(self) -> None:
        if not self._has_updated:
            self._movement.look()
        self._updating, self._update_began = threading.get_ident(), time.perf_counter()

    def end_update(self) -> None:
        self._updating, self._has_updated = None, True
        self.pace.update += time.perf_counter() - self._update_began
        self._movement.look()
        if (now := time.monotonic()) >= self._state_due:
            self._state_due = now + STATE_SECONDS
            self._rows.add_event(events.State("latest", self.snapshot()))

    @harmless
    def fail(self, error: BaseException, phase: str, **known: Any) -> None:
        """`known` are further fields of the crash."""
        crash = None
        if not self.attempt.ended and crashes.ending(error)[0] == "crashed":
            crash = self.describe(error, "update" if self.is_updating else phase, **known)
        self.attempt.fail(error, crash)

    def describe(self, error: BaseException, phase: str, **known: Any) -> events.Crash:
        crash = crashes.describe(error)
        vars(crash).update(known, phase=phase, counter=self.hub.counter())
        if now := self.snapshot().weights:
            crash.weights_finite, crash.updates = now.finite, now.updates
        return crash

    @harmless
    def _before_end(self, *_: object) -> None:
        self._gradients.remove()
        self.taps.remove()
        self._has_updated = True
        self.hub.drain()
        self.attempt.buffer.add_row(self.hub.counter(), {})
        self.attempt.event(events.State("latest", self.snapshot()))

    def drain(self, out: Buffer) -> None:
        if episodes := take_all(self._episodes):
            steps, *columns = zip(*episodes, strict=True)
            names = (signals.EPISODE_RETURN, signals.EPISODE_LENGTH, signals.EPISODE_ENV)
            out.add_columns(steps, dict(zip(names, columns, strict=True)))
            self._add_means(out, episodes)
        out.items.extend(take_all(self._rows.items))
        # By the first update each tap has been tried, so that one line says it all.
        if self._has_updated and (text := self.taps.shortfall()) and text != self._noted:
            self._noted = text
            out.add_event(events.Note(text))

    def _add_means(self, out: Buffer, episodes: list[_Episode]) -> None:
        """Both frameworks log theirs too seldom for a live curve."""
        for step, together in groupby(episodes, key=lambda episode: episode[0]):
            self._window.extend(episode[1:3] for episode in together)
            if step >= self._mean_due:
                self._mean_due = step + FEWEST_STEPS_BETWEEN_MEANS
                count = len(self._window)
                total, length = map(sum, zip(*self._window, strict=True))
                means = {signals.REWARD_MEAN: total / count, signals.LENGTH_MEAN: length / count}
                out.add_row(step, {**means, signals.EPISODE_WINDOW: count})
