"""What is kept of a loop's steps and errors, in order to describe its crash."""

import time
import traceback
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rlvitals.guest import harmless
from rlvitals.probes.arrays import on_host
from rlvitals.protocol import events
from rlvitals.recording import crashes

# A script that survives an exception may meet it at every step.
DESCRIBE_SECONDS = 1.0
# One that it has gone on from so many times is its way to end an episode, and no failure.
ROUTINE, MOST_ORIGINS = 10, 100


class Failures:
    def __init__(self) -> None:
        self.actions: deque[tuple[int, Any]] = deque(maxlen=crashes.REMEMBERED_ACTIONS)
        self._caught: tuple[object, events.Crash | None] = None, None
        self._origin: object = None
        self._described_at, self._survived = 0.0, Counter[object]()
        self._env_error: tuple[int, Any] | None = None

    def note_env_error(self, error: Exception, action: Any) -> None:
        self._env_error = id(error), action

    def note_caught(
        self, error: BaseException, moment: object, describe: Callable[[], events.Crash | None]
    ) -> None:
        """One that the script may catch, as a search over settings does."""
        origin, now, crash = crashes.origin(error), time.monotonic(), self._caught[1]
        if moment == self._caught[0]:  # it is not getting anywhere
            self._survived.clear()
        elif len(self._survived) < MOST_ORIGINS or origin in self._survived:
            self._survived[origin] += 1
        if crash and origin == self._origin and now < self._described_at + DESCRIBE_SECONDS:
            crash = replace(crash, counter=None, actions=[], weights_finite=None, updates=None)
        else:
            crash, self._origin, self._described_at = describe(), origin, now
        self._caught = moment, crash

    def caught_at(self, moment: object) -> events.Crash | None:
        """The latest, if the training has not gone on since."""
        then, crash = self._caught
        return crash if then == moment and self._survived[self._origin] <= ROUTINE else None

    def describe(self, error: BaseException, counter: int, envs: int) -> events.Crash:
        crash, actions = crashes.describe(error, is_own_loop=True), [*self.actions]
        crash.counter = counter
        names = {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
        if self._env_error and self._env_error[0] == id(error):
            crash.phase = "env"
            if "step" in names:
                actions.append((counter + envs, self._env_error[1]))
        elif "backward" in names:
            crash.phase = "update"
        crash.actions = _listed(actions) or []
        return crash


@harmless  # a GPU that has failed gives none
def _listed(actions: list[tuple[int, Any]]) -> list[events.TakenAction]:
    return [
        events.TakenAction(step, crashes.listed(on_host(action), None)) for step, action in actions
    ]
