"""Each finished episode: from `Monitor`, or counted here if the env has none."""

import weakref
from collections import deque
from typing import Any

import numpy as np

from rlvitals.probes.hub import take_all
from rlvitals.protocol import events, signals
from rlvitals.recording.buffer import Buffer

# Atari's lives end an "episode" several times before Monitor reports one.
ENDS_PER_ENV_WITHOUT_MONITOR = 8
_USUAL = {"r", "l", "t"}

MOST_UNREAD_RETURNS = 10_000

Episode = tuple[int, float, int, int]  # step, return, length, env

# Returns and lengths so far, so that a later `learn()` can finish an episode that this one began.
_unfinished: "weakref.WeakKeyDictionary[Any, tuple[Any, Any]]" = weakref.WeakKeyDictionary()


class EpisodeProbe:
    def __init__(self, env: Any, was_reset: bool, monitored: bool | None, is_misled: bool) -> None:
        """`monitored` is None where the envs are in other processes, and only time will tell.

        A monitor `is_misled` if it gets normalised rewards, whose scale moves as training goes.
        """
        self._is_misled = is_misled
        if is_misled:
            monitored = False
        if was_reset or env not in _unfinished:
            _unfinished[env] = np.zeros(env.num_envs), np.zeros(env.num_envs, int)
        self._returns, self._lengths = _unfinished[env]
        self.counting = not monitored
        self._patience = 1 if monitored is False else ENDS_PER_ENV_WITHOUT_MONITOR * env.num_envs
        self._counted: list[Episode] = []
        self._pending: deque[Episode] = deque()
        self._extras = Buffer()
        # For whoever scores checkpoints, who takes them out at steps of its own.
        self.returns: deque[float] = deque(maxlen=MOST_UNREAD_RETURNS)
        self._unreported: int | None = None

    def count(self, rewards: Any) -> None:
        """Call at each step while `counting`."""
        with np.errstate(all="ignore"):
            self._returns += rewards
        self._lengths += 1

    def finish(self, step: int, env: int, info: dict[str, Any]) -> None:
        reported = info.get("episode")
        reported = reported if isinstance(reported, dict) and {"r", "l"} <= reported.keys() else {}
        if reported.keys() - _USUAL:
            self._extras.add_row(step, _own_series(reported))
        if reported and not self._is_misled:
            self.counting = False
            self._counted.clear()
            total, length = (np.asarray(reported[key]).item() for key in "rl")
            self._pending.append((step, total, length, env))
            self.returns.append(total)
        elif self.counting:
            self._counted.append((step, self._returns[env], self._lengths[env], env))
            self._returns[env] = self._lengths[env] = 0
            if len(self._counted) >= self._patience:
                self.trust_own_count()

    def trust_own_count(self) -> None:
        if self._counted:
            if self._patience:
                self._unreported, self._patience = self._counted[0][0], 0
            self._pending.extend(self._counted)
            self.returns.extend(float(total) for _, total, _, _ in self._counted)
            self._counted.clear()

    def drain(self, out: Buffer) -> None:
        if self._unreported is not None:
            out.add_event(events.MissingMonitor(self._is_misled), self._unreported)
            self._unreported = None
        out.items.extend(take_all(self._extras.items))
        if episodes := take_all(self._pending):
            steps, *columns = zip(*episodes, strict=True)
            names = (signals.EPISODE_RETURN, signals.EPISODE_LENGTH, signals.EPISODE_ENV)
            out.add_columns(steps, dict(zip(names, columns, strict=True)))


def _own_series(reported: dict[str, Any]) -> dict[str, Any]:
    """`Monitor` adds its `info_keywords` to each episode: numbers, dicts of them, or text."""
    values = {}
    for key in [key for key in reported if key not in _USUAL]:
        is_nested = isinstance(reported[key], dict)
        for part, value in reported[key].items() if is_nested else [("", reported[key])]:
            if not isinstance(value, str):
                values[f"episode/{key}/{part}" if is_nested else f"episode/{key}"] = value
    return values
