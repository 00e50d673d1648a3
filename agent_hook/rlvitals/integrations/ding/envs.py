"""What a collector's env manager returns.

A manager resets an env by itself, perhaps on another thread, and steps only those that are ready.
So a step is recorded just before the next, with the observation that every env then shows.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlvitals.integrations.watch import EPISODES, INPUTS, Watch
from rlvitals.probes.arrays import NUMERIC, Array, Observation, centre_and_half_width, leaves
from rlvitals.probes.envs import EnvProbe
from rlvitals.probes.inputs import InputProbe
from rlvitals.protocol.facts import Facts
from rlvitals.recording.buffer import Buffer


def _sound(timesteps: Mapping[int, Any]) -> list[tuple[int, Any]]:
    """A collector drops those that are abnormal."""
    return [
        (env, step)
        for env, step in timesteps.items()
        if not (isinstance(step.info, dict) and step.info.get("abnormal"))
    ]


def count_steps(timesteps: Mapping[int, Any]) -> int:
    return len(_sound(timesteps))


class Envs:
    def __init__(self, watch: Watch, facts: Facts) -> None:
        self._watch, self._is_followed = watch, True
        self._manager: Any = None  # the first that collects
        self._bounds: tuple[Array, Array] | None = None
        if facts.action_box:
            self._bounds = centre_and_half_width(*np.array(facts.action_box).T)
        self._inputs: InputProbe | None = None
        self._regular: EnvProbe | None = None
        self._actions: Mapping[int, Any] = {}
        self._unrecorded: list[tuple[int, Any]] = []
        # For each env whose next episode has yet to show, whether the last was cut short.
        self._resetting: dict[int, bool] = {}
        self._lengths: dict[int, int] = {}
        guard = watch.taps.guard
        self.before_step, self.flush = guard(INPUTS, self._before_step), guard(INPUTS, self._record)
        self._count_episodes = guard(EPISODES, self._add_to_episodes)
        watch.add_probes(self)

    @property
    def has_varied(self) -> bool:
        return self._regular is None or self._regular.has_varied

    def _before_step(self, manager: Any, actions: Mapping[int, Any]) -> None:
        if self._manager is None:
            self._manager = manager
            # Where the quick envs take more steps than the slow, the slow would look stuck.
            is_async = type(manager).__name__.startswith("Async")
            self._regular = None if is_async else EnvProbe(manager.env_num)
            self._inputs = InputProbe(self._watch.hub, None, self._bounds, self._regular)
            self._inputs.check_first(self._watch.hub.counter(), self._observation())
        self._record()
        self._is_followed, self._actions = manager is self._manager, actions

    def after_step(self, timesteps: Mapping[int, Any]) -> None:
        steps = _sound(timesteps)
        if self._is_followed:
            self._unrecorded = steps
            self._count_episodes(steps)

    def _add_to_episodes(self, steps: list[tuple[int, Any]]) -> None:
        for env, step in steps:
            self._lengths[env] = self._lengths.get(env, 0) + 1
            if step.done and isinstance(step.info, list | tuple):
                self._watch.taps.give_up(EPISODES, "its env has several players")
            elif step.done:
                total = float(np.sum(np.asarray(step.info["eval_episode_return"])))
                self._watch.end_episode(total, self._lengths.pop(env), env)

    def _observation(self) -> Observation:
        shown = vars(self._manager)["_ready_obs"]
        rows = [shown[env] for env in range(len(shown))]
        if isinstance(rows[0], np.ndarray) and rows[0].dtype.kind in NUMERIC:
            return {"": np.array(rows)}
        parts = [dict(leaves(row)) for row in rows]
        return {key: np.array([part[key] for part in parts]) for key in parts[0]}

    def _record(self) -> None:
        steps, self._unrecorded = self._unrecorded, []
        if not (steps and self._inputs):
            return
        observation, held = self._observation(), vars(self._manager)
        rewards, terminal = np.zeros(len(held["_ready_obs"])), {}
        for env, step in steps:
            reward = np.asarray(step.reward)
            rewards[env] = reward.item() if reward.size == 1 else reward.flat[abs(reward).argmax()]
            if step.done:
                terminal[env] = {key: part.copy() for key, part in leaves(step.obs)}
                info = step.info[0] if isinstance(step.info, list | tuple) else step.info
                self._resetting[env] = bool(info.get("TimeLimit.truncated"))
        states = held.get("_env_states", {})
        begun = [env for env in self._resetting if getattr(states.get(env), "name", "RUN") == "RUN"]
        ended = {env: self._resetting.pop(env) for env in begun}
        actions = None
        if self._bounds:
            actions = np.tile(self._bounds[0], (len(rewards), 1))
            for env, action in self._actions.items():
                actions[env] = np.ravel(action)[: actions.shape[1]]
        step = self._watch.hub.counter()
        seen = observation.get("", observation)
        self._inputs.add(step, seen, rewards, actions, None, terminal or None, ended)

    def drain(self, out: Buffer) -> None:
        if self._inputs:
            self._inputs.drain(out)
