"""The episodes of a loop's envs: as a wrapper reports them, or else counted here."""

import math
import re
from collections import Counter, deque
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from rlvitals.integrations.torch_loop import steps
from rlvitals.integrations.torch_loop.steps import Step
from rlvitals.probes.arrays import Array
from rlvitals.probes.hub import take_all
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer

# Atari's lives end an "episode" several times before its wrapper reports one.
_REPORTER = re.compile(r"gym(nasium)?\..*RecordEpisodeStatistics.*|stable_baselines3\..*Monitor")
_NORMALISERS = ("NormalizeReward", "VecNormalize")
MOST_UNCOUNTED = 256

Episode = tuple[int, float, int, int]  # step, return, length, env


class Episodes:
    def __init__(self) -> None:
        self.pending: deque[Episode] = deque()

    def drain(self, out: Buffer) -> None:
        if episodes := take_all(self.pending):
            at, *columns = zip(*episodes, strict=True)
            names = (signals.EPISODE_RETURN, signals.EPISODE_LENGTH, signals.EPISODE_ENV)
            out.add_columns(at, dict(zip(names, columns, strict=True)))


class _Cuts:
    """Whether a script that resets an env in mid-episode has ended that episode, or dropped it.

    A cap on its length ends it, as does any rule of the script's own. A reset that comes every so
    many steps, such as for each rollout, drops a part that says nothing of the policy.
    """

    def __init__(self) -> None:
        self._longest = 0
        # By env: what the steps between such resets are all multiples of, and those since the last.
        self._periods: dict[int, int] = {}
        self._steps: Counter[int] = Counter()

    def note(self, env: int, length: int) -> None:
        self._longest = max(self._longest, length)
        self._steps[env] += length

    def ends(self, env: int, length: int) -> bool:
        """Of the episode that was last noted."""
        if length == self._longest:
            return True
        is_first, steps = env not in self._periods, self._steps.pop(env)
        # What came before the first may include a warm-up.
        period = self._periods[env] = 0 if is_first else math.gcd(self._periods[env], steps)
        return 0 < period <= length


class Tally:
    """Of one env object, whose envs are numbered from `first`."""

    def __init__(self, env: Any, first: int, episodes: Episodes) -> None:
        self.first, self.width = first, steps.width(env)
        self._episodes = episodes
        layers = steps.layers(env)
        kinds = [f"{k.__module__}.{k.__name__}" for layer in layers for k in type(layer).__mro__]
        # Any other is known when it first reports.
        self.is_reported = any(map(_REPORTER.fullmatch, kinds))
        # A sum of normalised rewards shrinks as the policy learns, and is no reward curve. Nor can
        # a sum on any other scale stand beside a wrapper's.
        outer = takewhile(lambda kind: not _REPORTER.fullmatch(kind), kinds)
        changers = (*_NORMALISERS, "RewardWrapper") if self.is_reported else _NORMALISERS
        self._is_rescaled = any(name in kind for kind in outer for name in changers)
        self.is_blind = False  # whether an episode has been left out for that
        modes = (steps.metadata(layer, "autoreset_mode") for layer in layers)
        mode = next(filter(None, modes), "")
        self._resets_at_next_step = self.width is not None and "NEXT" in str(mode).upper()
        self._returns = np.zeros(self.width or 1)
        self._lengths = np.zeros(self.width or 1, int)
        # Those that will show a new episode at their next step, and whether the last was cut short.
        self.beginning: dict[int, bool] = {}
        self._uncounted: list[Array] = []
        self._cuts = _Cuts()
        # Of a simulator that is batched within one env, those that have yet to end an episode.
        self._in_first = set(range(steps.width(layers[-1]) or 0))
        self._is_spread = False
        # A first reset may be a cap, or the end of a warm-up. A cap comes again at that length.
        self._doubtful: list[Episode] = []
        self._has_finished = False
        # A script that steps one env may end an episode itself, of which no wrapper tells.
        self.counts = not self.is_reported or self.width is None

    def count(self, rewards: Array) -> None:
        """For a step of all the envs at which no episode begins or ends."""
        self._uncounted.append(rewards.copy())
        if len(self._uncounted) >= MOST_UNCOUNTED:
            self._catch_up()

    def _catch_up(self) -> None:
        if self._uncounted:
            with np.errstate(all="ignore"):
                self._returns += np.array(self._uncounted, float).sum(axis=0)
            self._lengths += len(self._uncounted)
            self._uncounted = []

    def add(self, at: int, step: Step) -> dict[int, bool]:
        """Returns the rows that show a new episode, and whether the one before was cut short."""
        began: dict[int, bool] = {}
        self._catch_up()
        if self.counts:
            chosen = slice(None) if step.envs is None else step.envs
            with np.errstate(all="ignore"):
                self._returns[chosen] += step.rewards
            self._lengths[chosen] += 1
        if not (self.beginning or step.ended):
            return began
        envs = range(len(step.rewards)) if step.envs is None else step.envs
        # Of thousands of envs, few begin at any one step.
        rows = [(env, env) for env in self.beginning] if step.envs is None else enumerate(envs)
        for row, env in rows:
            if env in self.beginning:
                began[row] = self.beginning.pop(env)
                if self._resets_at_next_step and self._lengths[env] == 1:
                    self._lengths[env] = 0
        # A time limit cuts all first episodes at once. If not, their clocks were set forward to
        # spread the envs out, as rsl-rl does, and only the short ones can end by themselves.
        firsts = self._in_first.intersection(step.ended) if step.envs is None else set()
        self._in_first -= firsts
        self._is_spread |= bool(self._in_first) and any(step.ended[row] for row in firsts)
        for row, was_cut in step.ended.items():
            is_part = self._is_spread and row in firsts
            if row in step.episodes and not is_part:
                self.is_reported, (total, length) = True, step.episodes[row]
                is_same = math.isclose(total, self._returns[envs[row]], rel_tol=1e-3, abs_tol=1e-5)
                self._is_rescaled |= length == self._lengths[envs[row]] and not is_same
                self._episodes.pending.append((at, total, length, self.first + envs[row]))
            if is_part:
                self._returns[row] = self._lengths[row] = 0
            else:
                self._finish(at, envs[row], was_reset=False)
            if row in step.replaced:
                began[row] = was_cut
            else:
                self.beginning[envs[row]] = was_cut
        return began

    def reset(self, at: int, envs: Sequence[int] | None) -> None:
        self._catch_up()
        is_first = not self._has_finished
        for env in range(len(self._lengths)) if envs is None else envs:
            if self._lengths[env]:
                self.beginning[env] = True
                self._finish(at, env, was_reset=True, is_doubtful=is_first)
            elif self.is_reported:
                self.beginning.setdefault(env, True)

    def forget(self) -> None:
        """Something else has stepped the env."""
        self._returns[:] = self._lengths[:] = 0
        self._uncounted = []

    def _finish(self, at: int, env: int, was_reset: bool, is_doubtful: bool = False) -> None:
        length, self._has_finished = int(self._lengths[env]), True
        self._cuts.note(env, length)
        if self._cuts.ends(env, length) if was_reset else not self.is_reported:
            self.is_blind |= self._is_rescaled
            if not self._is_rescaled:
                episode = at, self._returns[env], length, self.first + env
                if was_reset and not is_doubtful:
                    self._confirm(at, length)
                (self._doubtful if is_doubtful else self._episodes.pending).append(episode)
        self._returns[env] = self._lengths[env] = 0

    def _confirm(self, at: int, cap: int) -> None:
        doubtful, self._doubtful = self._doubtful, []
        self._episodes.pending += [(at, *each[1:]) for each in doubtful if each[2] == cap]
