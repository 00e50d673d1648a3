"""What a behaviour's agents see and earn.

Agents come and go, and each asks for a decision when it likes. The end of an episode is reported
apart from the decisions, and in Unity the next episode has a new id.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from rlvitals.integrations.mlagents.acting import Acting, bounds_of, padded
from rlvitals.integrations.mlagents.description import observation_keys
from rlvitals.integrations.watch import EPISODES, INPUTS, Watch
from rlvitals.probes.arrays import Array
from rlvitals.probes.envs import EnvProbe, Transitions
from rlvitals.probes.hub import HELD_BYTES, take_all
from rlvitals.probes.inputs import InputProbe
from rlvitals.protocol import events
from rlvitals.protocol.facts import Facts
from rlvitals.recording.buffer import Buffer

MOST_UNREAD = 256
EXPERIENCE = "observations, rewards and episodes"


class Agents:
    def __init__(self, watch: Watch, facts: Facts, learner: Any, acting: Acting) -> None:
        self._watch, self._bounds = watch, bounds_of(facts)
        self._keys = observation_keys(learner.policy.behavior_spec)
        self._inputs, self._width = InputProbe(watch.hub, None, self._bounds), 0
        self._formation = Formation(watch)
        self._teams = self._unread_bytes = 0
        self._places = itertools.count()
        self._unread: deque[Callable[[], None]] = deque()
        acting.hidden.inputs_vary = lambda: self._formation.has_varied
        watch.add_probes(self, self._formation)
        watch.hub.on_nonfinite.append(_forget_the_row)

    def tap(self, manager: Any, is_learning: Callable[[], bool], has_curve: bool) -> None:
        taps, counter = self._watch.taps, self._watch.hub.counter
        episodes = Episodes(self._watch, self._places)
        self._teams += 1
        is_followed = self._teams == 1 and has_curve

        add_inputs = taps.guard(INPUTS, self._add)
        add_to_formation = taps.guard(INPUTS, self._formation.add)
        add_to_episodes = taps.guard(EPISODES, episodes.add)

        def read(step: int, learns: bool, worker: int, actions: Any, *batches: Any) -> None:
            if learns:
                add_inputs(step, actions, *batches)
            if is_followed and worker == 0:
                add_to_formation(step, *batches)
            if has_curve:
                add_to_episodes(step, worker, *batches)

        def see(
            decision_steps: Any, terminal_steps: Any, worker_id: int, previous_action: Any
        ) -> None:
            held = counter(), is_learning(), worker_id, previous_action
            self._unread.append(partial(read, *held, decision_steps, terminal_steps))
            self._unread_bytes += sum(part.nbytes for part in decision_steps.obs)
            if self._unread_bytes >= HELD_BYTES or len(self._unread) >= MOST_UNREAD:
                self._read()

        def end_all() -> None:
            self._read()
            self._formation.reset()
            episodes.drop_all()

        taps.tap(manager, "add_experiences", EXPERIENCE, before=see)
        taps.tap(manager, "end_episode", EXPERIENCE, before=end_all)

    def _read(self) -> None:
        """Many steps at once, since code that is in the CPU's cache runs several times as fast."""
        with self._watch.hub.lock, np.errstate(all="ignore"):
            self._unread_bytes = 0
            for read in take_all(self._unread):
                read()

    def _add(self, step: int, previous_action: Any, decisions: Any, terminals: Any) -> None:
        if not (batches := [batch for batch in (decisions, terminals) if len(batch)]):
            return
        columns = [[_paid(batch), *batch.obs] for batch in batches]
        rewards, *parts = (
            map(np.concatenate, zip(*columns, strict=True)) if batches[1:] else columns[0]
        )
        # A NaN must not be repeated, or it would be counted twice.
        if (count := len(rewards)) > self._width or (
            count < self._width and not all(np.isfinite(part).all() for part in (rewards, *parts))
        ):
            self._inputs.change_shape()
            self._width = count
        width, actions = self._width, None
        if self._bounds:
            taken = previous_action.action.continuous if previous_action.outputs else None
            actions = (
                np.zeros((width, len(self._bounds[0]))) if taken is None else padded(taken, width)
            )
        observation = {
            key: padded(part, width) for key, part in zip(self._keys, parts, strict=True)
        }
        self._inputs.add(step, observation, padded(rewards, width), actions)

    def drain(self, out: Buffer) -> None:
        self._read()
        self._inputs.drain(out)


def _forget_the_row(data: events.Nonfinite, _: Any) -> None:
    """A row of a batch is no env, nor the same agent as that row of the actions."""
    data.env = data.action = None


class Episodes:
    """Of one team. As in ML-Agents, what an agent has earned before its first decision is lost.

    A new agent takes the place of one that has ended, and so each place is as an env.
    """

    def __init__(self, watch: Watch, new_places: Iterator[int]) -> None:
        self._watch, self._new_places = watch, new_places
        self._free: deque[int] = deque()
        # By worker and agent: the return and the length so far, and the place.
        self._running: dict[tuple[int, int], tuple[float, int, int]] = {}

    def add(self, step: int, worker_id: int, decision_steps: Any, terminal_steps: Any) -> None:
        running, free = self._running, self._free
        for agent, reward in _earnings(terminal_steps):
            if so_far := running.pop((worker_id, agent), None):
                self._watch.end_episode(so_far[0] + reward, so_far[1] + 1, so_far[2], step)
                free.append(so_far[2])
        for agent, reward in _earnings(decision_steps):
            if so_far := running.get(key := (worker_id, agent)):
                running[key] = so_far[0] + reward, so_far[1] + 1, so_far[2]
            else:
                running[key] = 0.0, 0, free.popleft() if free else next(self._new_places)

    def drop_all(self) -> None:
        self._free.extend(place for *_, place in self._running.values())
        self._running.clear()


def _paid(steps: Any) -> Array:
    """Each agent's own reward, and its group's."""
    paid: Array = np.add(steps.reward, steps.group_reward, dtype=float)
    return paid


def _earnings(steps: Any) -> list[tuple[int, float]]:
    if not len(steps):
        return []
    return [*zip(np.asarray(steps.agent_id).tolist(), _paid(steps).tolist(), strict=True)]


class Formation:
    """The first worker's agents as so many envs, for as long as they all decide together."""

    def __init__(self, watch: Watch) -> None:
        self._hub = watch.hub
        self._probe: EnvProbe | None = None
        self._is_broken = self._was_reset = False
        self._agents: list[int] = []
        # By agent: the last reward of an episode that has ended, and whether it was cut short.
        self._ends: dict[int, tuple[float, bool]] = {}
        self._pending: deque[tuple[Any, ...]] = deque()
        self._reduced = Buffer()

    @property
    def has_varied(self) -> bool:
        return self._is_broken or self._probe is None or self._probe.has_varied

    def reset(self) -> None:
        self._was_reset = True

    def add(self, step: int, decisions: Any, terminals: Any) -> None:
        if self._is_broken:
            return
        if len(terminals):
            ends = zip(_paid(terminals), terminals.interrupted, strict=True)
            self._ends.update(zip(np.asarray(terminals.agent_id).tolist(), ends, strict=True))
        if not len(decisions):
            return
        before, self._agents = self._agents, np.asarray(decisions.agent_id).tolist()
        self._probe = self._probe or EnvProbe(len(self._agents))
        if before and not self._is_the_same(before):
            self._is_broken = True
            return
        rewards, endings = _paid(decisions), np.zeros((2, len(self._agents)), bool)
        for row, agent in enumerate(before if self._ends or self._was_reset else ()):
            if (end := self._ends.get(agent, (0.0, True) if self._was_reset else None)) is not None:
                rewards[row], endings[:, row] = end[0], (True, end[1])
        self._ends, self._was_reset = {}, False
        self._pending.append((step, rewards, *endings, *decisions.obs))
        if len(self._pending) * sum(part.nbytes for part in decisions.obs) >= HELD_BYTES:
            with self._hub.lock, np.errstate(all="ignore"):
                self._reduce()

    def _is_the_same(self, before: list[int]) -> bool:
        return before == self._agents or (
            len(before) == len(self._agents)
            and all(
                old == new or old in self._ends or self._was_reset
                for old, new in zip(before, self._agents, strict=True)
            )
        )

    def _reduce(self) -> None:
        if self._probe and (rows := take_all(self._pending)):
            columns: list[Array] = [np.array(column) for column in zip(*rows, strict=True)]
            steps, rewards, ended, truncated, *parts = columns
            flat = [part.reshape(*rewards.shape, -1) for part in parts]
            self._probe.take(
                Transitions(steps, flat, rewards, None, ended, truncated), self._reduced
            )

    def drain(self, out: Buffer) -> None:
        self._reduce()
        out.items.extend(take_all(self._reduced.items))
