"""Show the env probe the steps of one runner's vector env, before any connector has them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlvitals.guest import harmless
from rlvitals.integrations.rllib.layout import columns
from rlvitals.probes.envs import SHORTEST_PERIOD, EnvProbe, Transitions
from rlvitals.recording.buffer import Buffer


class TransitionFeed:
    """An env is reset by the step after its last, so that step is shown as the episode's end."""

    def __init__(self, envs: int, out: Buffer, counter: Callable[[], int]) -> None:
        self._probe, self._out, self._counter = EnvProbe(envs), out, counter
        self._everyone = np.ones(envs, bool)
        self._ends: tuple[Any, Any] | None = None  # terminated and truncated, at the last step
        self._rows: list[tuple[Any, ...]] = []
        self._step = 0

    @harmless
    def after_reset(self, result: tuple[Any, ...]) -> None:
        if self._ends:
            cut_short = ~self._ends[0]
            self._rows.append((result[0], 0.0 * cut_short, self._everyone, cut_short))
        self._ends = ~self._everyone, ~self._everyone

    @harmless
    def after_step(self, result: tuple[Any, ...]) -> None:
        observations, rewards, *ends, _ = result
        if self._ends:
            terminated, truncated = self._ends
            self._rows.append((observations, rewards, terminated | truncated, truncated))
        self._ends = ends[0], ends[1]
        if len(self._rows) >= SHORTEST_PERIOD:
            self._show()

    def _show(self) -> None:
        (observations, *others), self._rows = zip(*self._rows, strict=True), []
        rewards, ended, truncated = map(np.array, others)
        parts = sorted(columns(list(observations)).items())
        self._step = max(self._step, self._counter())
        if parts:
            tables = [values.reshape(*rewards.shape, -1) for _, values in parts]
            steps = np.full(len(rewards), self._step)
            with np.errstate(all="ignore"):
                new = Transitions(steps, tables, rewards, None, ended, truncated)
                self._probe.take(new, self._out)
