"""Whether the agent is doing better than at its start, as the second signal for other rules."""

import math
from typing import Any, NamedTuple

import numpy as np

from rlvitals import signals
from rlvitals_server.rules.stretches import stretch_steps
from rlvitals_server.rules.window import Window, finite

SERIES = (signals.EPISODE_RETURN, signals.REWARD_MEAN)
GROUP_EPISODES, GROUP_STRETCHES = 20, 4
RECENT_GROUPS = 3


class Group(NamedTuple):
    """Some episodes in a row, or one logged mean, whose error is unknown and taken as 0."""

    step: int
    mean: float
    error: float


def pooled(groups: list[Group]) -> Group:
    means = [group.mean for group in groups]
    error = math.hypot(*(group.error for group in groups)) / len(groups)
    # Means that disagree by more than their errors allow are noisier than those errors say.
    spread = float(np.std(means, ddof=1)) / math.sqrt(len(means)) if len(means) > 1 else 0.0
    return Group(groups[-1].step, sum(means) / len(means), max(error, spread))


class Progress:
    """Make one for each window. Then `advance` it to each step at which it is consulted."""

    def __init__(self, state: dict[str, Any], window: Window) -> None:
        self._state = state
        self._queue: list[list[Any]] = state.setdefault("queue", [])
        episodes = finite(window.points(signals.EPISODE_RETURN))
        if episodes.size:
            state.setdefault("episodes_from", episodes.steps.item(0))
        logged = finite(window.points(signals.REWARD_MEAN))
        logged = logged[: int(logged.steps.searchsorted(state.get("episodes_from", 2**62)))]
        self._queue += [
            [step, mean, 0.0]
            for step, mean in zip(logged.steps.tolist(), logged.values.tolist(), strict=True)
        ]
        span = GROUP_STRETCHES * stretch_steps(window)
        for step, value in zip(episodes.steps.tolist(), episodes.values.tolist(), strict=True):
            self._add_episode(step, value, span)

    def _add_episode(self, step: int, value: float, span: int) -> None:
        began, count, mean, squares = self._state.get("group") or (step, 0, 0.0, 0.0)
        change = value - mean
        count, mean = count + 1, mean + change / (count + 1)
        squares += change * (value - mean)
        self._state["group"] = [began, count, mean, squares]
        if count >= GROUP_EPISODES and step - began >= span:
            self._queue.append([step, mean, math.sqrt(abs(squares) / (count - 1) / count)])
            self._state["group"] = None

    def next_before(self, step: int) -> Group | None:
        """Take in one more group, if one was complete before `step`."""
        if not self._queue or self._queue[0][0] >= step:
            return None
        state, group = self._state, self._queue.pop(0)
        state.setdefault("first", group)
        state["groups"] = self.groups + 1
        state["recent"] = [*state.get("recent", ()), group][-RECENT_GROUPS:]
        if self.groups > RECENT_GROUPS:
            recent = self.recent
            assured = recent.mean - 2 * recent.error
            if "best" not in state or assured > state["best"][1]:
                state["best"] = [recent.mean, assured]
        return Group(*group)

    def advance(self, step: int) -> None:
        while self.next_before(step):
            pass

    @property
    def groups(self) -> int:
        return int(self._state.get("groups", 0))

    # The rest need at least one group.

    @property
    def first(self) -> Group:
        return Group(*self._state["first"])

    @property
    def recent(self) -> Group:
        return pooled([Group(*group) for group in self._state["recent"]])

    @property
    def best(self) -> float:
        return float(self._state.get("best", self._state["first"][1:])[0])

    @property
    def has_learnt(self) -> bool:
        """It has at some time been clearly better than at its start."""
        if "best" not in self._state:
            return False
        return bool(self._state["best"][1] > self.first.mean + 2 * self.first.error)

    @property
    def has_fallen(self) -> bool:
        """It has clearly lost more than half of what it had gained."""
        if not self.has_learnt:
            return False
        halfway, recent = (self.first.mean + self._state["best"][1]) / 2, self.recent
        return bool(recent.mean + 2 * recent.error < halfway)
