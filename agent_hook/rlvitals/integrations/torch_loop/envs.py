"""The probes on the envs that a loop trains in."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rlvitals.integrations.torch_loop import description, steps
from rlvitals.integrations.torch_loop.actions import ActionMapping, bounds_of
from rlvitals.integrations.torch_loop.env_hooks import Call
from rlvitals.integrations.torch_loop.episodes import Episodes, Tally
from rlvitals.integrations.torch_loop.steps import Step
from rlvitals.integrations.torch_loop.teams import Team
from rlvitals.probes.arrays import Array, Observation
from rlvitals.probes.envs import EnvProbe
from rlvitals.probes.hub import Hub, take_all
from rlvitals.probes.inputs import InputProbe
from rlvitals.probes.transit import Transit
from rlvitals.protocol import events
from rlvitals.protocol.facts import Facts
from rlvitals.recording.buffer import Buffer

# That a script holds in a list, and steps in turn.
MOST_LISTED_ENVS = 256
SAMPLED_ENVS, SAMPLED_FEATURES = 64, 2**15
NO_OBSERVATIONS = "No array of numbers was found in its observations, so they are not measured."


class EnvTaps:
    def __init__(self, hub: Hub, env: Any, note: Callable[[str], object]) -> None:
        self.observation_space, declared = description.spaces_of(env)
        self._take_action_space(declared)
        self._has_acted = False
        self.description = description.of_env(env)
        self._seen_choices, self._width = 0, steps.width(env)
        self.observation_shapes: list[tuple[str, list[int]]] = []
        self._hub, self._note, self._episodes = hub, note, Episodes()
        self._transit, self.team = Transit(hub, note), Team()
        self._tallies: dict[int, tuple[weakref.ref[Any], Tally]] = {}
        self.count, self._prune_at = 0, 0  # of the envs in those
        self._never_reset: list[weakref.ref[Any]] = []
        self._reduced = Buffer()
        self._inputs: InputProbe | None = None
        self.sample: Observation = {}
        self._wants_sample = False
        self._shapes: object = None
        self.usual_shape: tuple[int, ...] | None = None  # of the last observation, if it was plain
        # Only while every step is one of all the envs.
        self._regular: EnvProbe | None = None
        self._is_regular = True
        hub.probes.insert(0, self)  # where a fault shows in several places, inputs are its cause
        hub.on_nonfinite.append(self._doubt_the_env)

    def _take_action_space(self, space: Any) -> None:
        self.action_space = space
        # How many actions there are, if it takes one of several.
        self.choices = int(getattr(space, "n", 0)) if self._is("Discrete") else 0
        self.bounds = bounds_of(space)
        self.mapping = self.bounds and ActionMapping(self.bounds)

    def _is(self, space: str) -> bool:
        return type(self.action_space).__name__ == space

    def choices_after(self, action: Any) -> int:
        """Where no space says how many actions there are, as many as have been seen."""
        if isinstance(action, dict) and self.team.size:  # the last agent's network is sampled
            action = next(reversed(action.values()), None)
        if self.action_space is None and isinstance(action, int | np.integer):
            self._seen_choices = max(self._seen_choices, int(action) + 1)
        return self.choices or self._seen_choices

    def describe(self, facts: Facts) -> None:
        facts.episodes_name_their_env = True
        facts.envs, facts.plays_itself = self._width, self.team.is_divided
        facts.observation_shapes = self.observation_shapes
        if self.choices:
            facts.action_branches = [self.choices]
        elif self._is("MultiDiscrete"):
            facts.action_branches = self.action_space.nvec.ravel().tolist()
        elif self.mapping and self.mapping.is_settled:
            description.describe_box(facts, self.action_space, self.mapping.kind)

    @property
    def is_blind(self) -> bool:
        return any(tally.is_blind for _, tally in list(self._tallies.values()))

    @property
    def has_observations(self) -> bool:
        return bool(self.observation_shapes)

    @property
    def inputs_vary(self) -> bool:
        return self._regular is None or self._regular.has_varied

    @property
    def are_copies(self) -> bool:
        """A search steps copies of its env, and resets none."""
        unreset = self._never_reset
        return len(unreset) >= MOST_LISTED_ENVS or sum(env() is None for env in unreset) > 1

    def want_sample(self) -> None:
        """Of the next step's observations."""
        self._wants_sample, self.usual_shape = True, None

    def known(self, env: Any) -> Tally | None:
        held = self._tallies.get(id(env))
        return held[1] if held and held[0]() is env else None

    def tally(self, env: Any, is_reset: bool = False) -> Tally:
        if (held := self._tallies.get(id(env))) and held[0]() is env:
            return held[1]
        self._is_regular &= not self._tallies
        self.usual_shape = None
        if (size := len(self._tallies)) < MOST_LISTED_ENVS or size >= self._prune_at:
            self._tallies = {k: held for k, held in self._tallies.items() if held[0]() is not None}
            self.count = sum(tally.width or 1 for _, tally in self._tallies.values())
            self._prune_at = 2 * len(self._tallies)
        tally = Tally(env, self.count, self._episodes)
        self._tallies[id(env)] = weakref.ref(env), tally
        self.count += tally.width or 1
        if not is_reset and len(self._never_reset) < MOST_LISTED_ENVS:
            self._never_reset.append(weakref.ref(env))
        return tally

    def read(self, tally: Tally, call: Call, result: Any) -> Step | None:
        step = self._read(tally, call, result)
        if step and not (step.observation or self.has_observations):
            self._note(NO_OBSERVATIONS)
        return step

    def _read(self, tally: Tally, call: Call, result: Any) -> Step | None:
        try:
            return steps.read_step(call, result, bool(tally.width))
        except steps.Unreadable as why:
            self._note(f"The env's steps are counted but not measured, since {why}.")
            return None

    def fetch(self, at: int, tally: Tally, call: Call, result: Any, drawn: Any) -> None:
        """A step that is on a GPU is added once it has arrived."""

        def add(seen: Any, rest: tuple[Any, ...], args: tuple[Any, ...], drawn: Any) -> None:
            if step := self._read(tally, replace(call, args=args), (seen, *rest)):
                self.add(at, tally, step, drawn)

        rest = result[1:] if len(result) == 3 else (*result[1:-1], steps.without_bulk(result[-1]))
        self._transit.send(add, result[0], rest, call.args or (steps.action_of(call),), drawn)

    def add(self, at: int, tally: Tally, step: Step, drawn: Any) -> None:
        """`drawn` is the tensor that the policy drew, if its actions are continuous."""
        began, envs = tally.add(at, step), len(step.rewards)
        if self._wants_sample:
            parts = ((key, part[:SAMPLED_ENVS]) for key, part in step.observation.items())
            self.sample = {key: x.copy() for key, x in parts if x[0].size <= SAMPLED_FEATURES}
            self._wants_sample = False
        if not self._has_acted:
            self._take_action_space(description.fitted(self.action_space, step.action, envs))
            if self._inputs:
                self._inputs.action_bounds = self.bounds
        rewards = step.rewards if step.shares is None else self.team.add(step.shares)
        if step.envs is not None and list(step.envs) != list(range(tally.width or 1)):
            self._is_regular = False
        if not step.observation and self.has_observations:  # such as None at an episode's end
            return
        action = self.mapping.raw(step.action, drawn, envs) if self.mapping else None
        inputs, seen = (
            self._inputs_for(step.observation),
            step.observation.get("", step.observation),
        )
        self._has_acted = True
        self.usual_shape = seen.shape if isinstance(seen, np.ndarray) else None
        inputs.add(at, seen, rewards, action, None, step.replaced or None, began)

    def add_usual(
        self, at: int, tally: Tally, seen: Array, rewards: Array, action: Any, drawn: Any
    ) -> None:
        """A step of all of an env's envs, in `usual_shape`, at which no episode begins or ends."""
        assert self._inputs
        if tally.counts:
            tally.count(rewards)
        taken = self.mapping.raw(action, drawn, len(rewards)) if self.mapping else None
        self._inputs.add(at, seen, rewards, taken)

    def reset(self, at: int, call: Call, result: Any) -> None:
        self._transit.deliver()
        tally = self.tally(call.env, is_reset=True)
        envs, seen = steps.read_reset(call, result, bool(tally.width))
        try:
            first = steps.read_observation(self._transit.within_limit(seen), bool(tally.width))
        except steps.Unreadable as why:
            self._note(f"The env is not measured, since {why}.")
            return
        tally.reset(at, envs)
        if first:
            (self._inputs or self._inputs_for(first)).check_first(at, first)

    def forget(self, env: Any) -> None:
        """Something other than the training has stepped it."""
        if tally := self.known(env):
            self._transit.deliver()
            tally.forget()

    def _inputs_for(self, observation: Observation) -> InputProbe:
        """A probe reduces many steps at once, so all of its steps must have one shape."""
        shapes = [(key, part.shape) for key, part in observation.items()], self._is_regular
        if self._inputs and shapes == self._shapes:
            return self._inputs
        if self._inputs:
            self._is_regular &= not self._has_acted  # a reset may return more than a step
            with self._hub.lock, np.errstate(all="ignore"):
                self._inputs.drain(self._reduced)
        self._shapes = shapes[0], self._is_regular
        self.observation_shapes = [
            (k, list(part.shape[1:])) for k, part in sorted(observation.items())
        ]
        first = next(iter(observation.values()), None)
        self._regular = EnvProbe(len(first)) if self._is_regular and first is not None else None
        scales = description.scales(observation, self.observation_space)
        self._inputs = InputProbe(self._hub, scales, self.bounds, self._regular)
        return self._inputs

    def _doubt_the_env(self, data: events.Nonfinite, _: Any) -> None:
        if not self._is_regular:  # a row is then not always the same env
            data.env = None

    def drain(self, out: Buffer) -> None:
        self._transit.deliver()
        out.items.extend(take_all(self._reduced.items))
        if self._inputs:
            self._inputs.drain(out)
        self._episodes.drain(out)
