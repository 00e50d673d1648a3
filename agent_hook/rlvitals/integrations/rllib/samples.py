"""Measure the episodes that an env runner hands to RLlib.

A run may have a hundred runners, so each sends one reading for a stretch of its steps: the
extremes over that stretch, and over all policies that are being trained.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from ray.rllib.utils.numpy import MAX_LOG_NN_OUTPUT, MIN_LOG_NN_OUTPUT

from rlvitals.integrations.rllib.layout import Layout, columns
from rlvitals.probes.arrays import Array, centre_and_half_width
from rlvitals.probes.hub import Hub, Probe
from rlvitals.probes.inputs import InputProbe
from rlvitals.probes.layers import SaturationProbe
from rlvitals.probes.outputs import GaussianProbe, LogitProbe
from rlvitals.protocol import events, signals
from rlvitals.recording.buffer import Buffer, Columns

DEFAULT_POLICY = "default_policy"
OUTPUTS = "action_dist_inputs"
STRETCH_STEPS, STRETCH_STEPS_PER_ENV = 128, 32
# A slow env's steps do not wait for their stretch to fill.
LONGEST_SECONDS = 1.0
# Each index series, and the extreme that it points to.
_INDEXES = {
    signals.OBS_LARGEST_FEATURE: signals.OBS_ABS_MAX,
    signals.STD_MAX_ACTION: signals.STD_MAX,
    signals.STD_MIN_ACTION: signals.STD_MIN,
}


class Clock:
    """A runner's place on the algorithm's step counter, which it is told only now and then.

    In between, it takes the other runners to be as quick as itself.
    """

    def __init__(self, start: int, runners: int, told: Callable[[], float]) -> None:
        self.step = self._estimate = start
        self._runners, self._told, self._last_told = runners, told, told()

    def after(self, own_steps: int) -> int:
        if (told := self._told()) != self._last_told:
            self._last_told, self._estimate = told, int(told)
        return max(self.step, self._estimate + own_steps * self._runners)

    def advance(self, own_steps: int) -> None:
        self.step = self.after(own_steps)
        self._estimate += own_steps * self._runners


class _Steps(NamedTuple):
    """Some of one agent's. Each observation is the one that followed the action."""

    env: int
    observations: dict[str, Array]
    rewards: Array
    actions: dict[str, Array]
    outputs: Array | None

    @property
    def is_finite(self) -> bool:
        arrays = (self.rewards, *self.observations.values())
        return all(each.dtype.kind != "f" or np.isfinite(each).all() for each in arrays)

    def part(self, index: int, count: int) -> "_Steps":
        size = len(self.rewards)
        rows = slice(size * index // count, size * (index + 1) // count)
        return _Steps(
            self.env,
            {key: values[rows] for key, values in self.observations.items()},
            self.rewards[rows],
            {key: values[rows] for key, values in self.actions.items()},
            None if self.outputs is None else self.outputs[rows],
        )


def _joined(parts: list[dict[str, Array]]) -> dict[str, Array]:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


class _Policy:
    def __init__(self, layout: Layout, counter: Callable[[], int]) -> None:
        self.layout = layout
        self.steps: list[_Steps] = []
        self.starts: list[tuple[int, dict[str, Array]]] = []  # env, first observation
        self._hub = hub = Hub(Buffer(), counter)
        hub.on_nonfinite.append(self._name_env)
        self._bounded = layout.bounded
        low, high = np.array([layout.bounds[i] for i in self._bounded]).reshape(-1, 2).T
        self._bounds = centre_and_half_width(low, high)
        self._inputs: InputProbe | None = None
        self._logits = LogitProbe(hub, layout.branches, infers_masks=True)
        self._gaussians = GaussianProbe(hub)
        self._saturation = SaturationProbe(hub, None if layout.is_squashed else self._bounds)
        self._is_as_described = self.has_unread_outputs = False
        # Of the rows that the input probe is looking at
        self._envs: Any = []
        self._actions: Array | None = None

    def read(self, step: int, out: Buffer) -> dict[str, float]:
        """Events go to `out`."""
        starts, steps, self.starts, self.steps = self.starts, self.steps, [], []
        if starts:
            firsts = self.layout.by_key(_joined([first for _, first in starts]))
            self._envs, self._actions = [env for env, _ in starts], None
            self._inputs_for(firsts).check_first(step, firsts)
        if steps:
            self._add_inputs(step, steps)
            self._add_outputs(step, [each.outputs for each in steps if each.outputs is not None])
        stage, reading = Buffer(), dict[str, float]()
        probes: list[Probe | None] = [self._inputs, self._logits, self._gaussians, self._saturation]
        for probe in filter(None, probes):
            probe.drain(stage)
        for item in stage.items:
            if isinstance(item, Columns):
                _merge(reading, {name: each[0] for name, each in item.block.columns.items()})
                continue
            if isinstance(item, dict) and item["kind"] == events.EmptyMask.kind:
                # Its probe has taken each row for an env.
                item["data"]["env"] = int(self._envs[item["data"]["env"]])
            out.items.append(item)
        for name in _INDEXES.keys() & reading.keys():
            first = self.layout.first_action
            if name == signals.OBS_LARGEST_FEATURE:
                first = self.layout.first_feature if self._is_as_described else None
            if first is None:
                del reading[name]
            else:
                reading[name] += first
        return reading

    def _inputs_for(self, observations: dict[str, Array]) -> InputProbe:
        if self._inputs is None:
            shapes = {key: values.shape[1:] for key, values in observations.items()}
            self._is_as_described = shapes == self.layout.shapes
            scales = {part.key: 0.0 for part in self.layout.observation if part.is_discrete}
            for key, values in observations.items():
                if values.dtype == np.uint8 and values.ndim > 3:
                    scales[key] = 1 / 255
            self._inputs = InputProbe(self._hub, scales, self._bounds if self._bounded else None)
        return self._inputs

    def _add_inputs(self, step: int, steps: list[_Steps]) -> None:
        observations = self.layout.by_key(_joined([each.observations for each in steps]))
        rewards = np.concatenate([each.rewards for each in steps])
        actions = _joined([each.actions for each in steps]).values()
        self._actions = np.hstack([values.reshape(len(rewards), -1) for values in actions])
        self._envs = np.repeat([each.env for each in steps], [len(each.rewards) for each in steps])
        bounded = self._actions[:, [self.layout.places[index] for index in self._bounded]]
        self._inputs_for(observations).add(step, observations, rewards, bounded)

    def _add_outputs(self, step: int, outputs: list[Array]) -> None:
        layout = self.layout
        if not outputs or outputs[0].shape[1:] != (layout.width,):
            self.has_unread_outputs = True
            return
        table = torch.from_numpy(np.concatenate(outputs))
        if layout.logits:
            self._logits.add(step, table[:, layout.logits], None)
        if layout.means:
            means, log_stds = table[:, layout.means], table[:, layout.log_stds]
            if layout.is_squashed:
                log_stds = log_stds.clamp(MIN_LOG_NN_OUTPUT, MAX_LOG_NN_OUTPUT)
            self._gaussians.add(step, means, log_stds.exp())
            if self._bounded and self._saturation.wanted > 0:
                spread = means[:: max(1, len(means) // self._saturation.wanted)]
                self._saturation.add(spread[:, self._bounded])

    def _name_env(self, data: events.Nonfinite, _: object) -> None:
        """The input probe has taken each row for an env."""
        if (row := data.env) is not None:
            data.env = int(self._envs[row])
            data.action = None if self._actions is None else self._actions[row]


def _extreme(name: str) -> Callable[..., Any]:
    if name.startswith("vitals/nonfinite_"):
        return np.add
    return np.minimum if name.endswith("_min") or name == signals.ENTROPY_SHARE else np.maximum


def _merge(reading: dict[str, float], more: Mapping[str, float]) -> None:
    for name in more.keys() - _INDEXES:
        reading[name] = _extreme(name)(reading[name], more[name]) if name in reading else more[name]
    for index, extreme in _INDEXES.items():
        if index in more and (extreme not in more or reading[extreme] == more[extreme]):
            reading[index] = more[index]


class Samples:
    """`layout_of` gives None for a policy that is not being trained."""

    def __init__(
        self, out: Buffer, clock: Clock, envs: int, layout_of: Callable[[str], Layout | None]
    ) -> None:
        self._out, self._clock, self._layout_of = out, clock, layout_of
        self._stretch = max(STRETCH_STEPS, STRETCH_STEPS_PER_ENV * envs)
        self._policies: dict[str, _Policy] = {}
        self.is_sound = True  # until the first observation or reward that is not finite
        self._held, self._read_at = 0, time.monotonic()
        self._returns: dict[str, tuple[float, int]] = {}  # and lengths, of unfinished episodes
        self._finished: list[tuple[int, float, int, int]] = []

    @property
    def has_unread_outputs(self) -> bool:
        return any(policy.has_unread_outputs for policy in self._policies.values())

    def take(self, episodes: Iterable[Any], env_of: Callable[[Any], int]) -> None:
        """Each is the part of an episode that has been played since the last call."""
        earlier, self._returns, taken = self._returns, {}, 0
        with np.errstate(all="ignore"):
            for episode in episodes:
                env, size = env_of(episode), episode.env_steps()
                trained = self._trained_in(episode)
                self._take_steps(trained, env, size)
                # With no start, it began before this attempt did.
                start = getattr(episode, "env_t_started", None) or getattr(episode, "t_started", 0)
                earned = sum(float(agent.get_return()) for _, agent in trained)
                if so_far := earlier.get(episode.id_, None if start else (0.0, 0)):
                    totals = so_far[0] + earned, so_far[1] + size
                    if not episode.is_done:
                        self._returns[episode.id_] = totals
                    elif trained or totals[0]:  # or it was played among opponents
                        self._finished.append((self._clock.step, *totals, env))
                taken += size
        if taken >= self._stretch or time.monotonic() - self._read_at >= LONGEST_SECONDS:
            self.read()

    def _trained_in(self, episode: Any) -> list[tuple[_Policy, Any]]:
        """Each such agent's policy, and its own episode."""
        agents = getattr(episode, "agent_episodes", {None: episode}).values()
        return [
            (policy, agent)
            for agent in agents
            if (policy := self._policy(agent.module_id or DEFAULT_POLICY))
        ]

    def _take_steps(self, trained: list[tuple[_Policy, Any]], env: int, size: int) -> None:
        whole = []
        for policy, agent in trained:
            seen = columns(agent.get_observations())
            if seen and not agent.t_started:
                policy.starts.append((env, {key: values[:1] for key, values in seen.items()}))
            if seen and len(agent):
                outputs = None
                if OUTPUTS in agent.extra_model_outputs:
                    outputs = np.asarray(agent.get_extra_model_outputs(OUTPUTS))
                after = {key: values[1:] for key, values in seen.items()}
                rewards, actions = np.asarray(agent.get_rewards(), float), agent.get_actions()
                whole.append((policy, _Steps(env, after, rewards, columns(actions), outputs)))
        # The first fault is read at its very step.
        has_fault = self.is_sound and not all(steps.is_finite for _, steps in whole)
        count = max(1, size if has_fault else size // self._stretch)
        for index in range(count):
            was_sound = self.is_sound
            for policy, steps in whole:
                if len((part := steps.part(index, count) if count > 1 else steps).rewards):
                    policy.steps.append(part)
                    self.is_sound &= not has_fault or part.is_finite
            own = size * (index + 1) // count - size * index // count
            self._clock.advance(own)
            self._held += own
            if self._held >= self._stretch or was_sound != self.is_sound:
                self.read()

    def _policy(self, name: str) -> _Policy | None:
        if (layout := self._layout_of(name)) is None:
            return None
        if name not in self._policies:
            self._policies[name] = _Policy(layout, lambda: self._clock.step)
        return self._policies[name]

    def read(self) -> None:
        step, reading = self._clock.step, dict[str, float]()
        self._held, self._read_at = 0, time.monotonic()
        with np.errstate(all="ignore"):
            for policy in self._policies.values():
                if policy.steps or policy.starts:
                    _merge(reading, policy.read(step, self._out))
        if reading:
            self._out.add_columns([step], {name: [reading[name]] for name in sorted(reading)})
        if self._finished:
            (steps, *values), self._finished = zip(*self._finished, strict=True), []
            names = (signals.EPISODE_RETURN, signals.EPISODE_LENGTH, signals.EPISODE_ENV)
            self._out.add_columns(steps, dict(zip(names, values, strict=True)))
