"""What is kept of a loop's steps and errors, in order to describe its crash."""

import traceback
from collections import deque
from typing import Any

from rlvitals.integrations.torch_loop import steps
from rlvitals.protocol import events
from rlvitals.recording import crashes


class Failures:
    def __init__(self) -> None:
        self.actions: deque[tuple[int, Any]] = deque(maxlen=crashes.REMEMBERED_ACTIONS)
        # Exceptions that the script may have caught, by the steps and backward passes until then.
        self.caught: dict[tuple[int, int], events.Crash | None] = {}
        self._env_error: tuple[int, Any] | None = None

    def note_env_error(self, error: Exception, action: Any) -> None:
        self._env_error = id(error), action

    def describe(self, error: BaseException, counter: int, envs: int) -> events.Crash:
        crash, actions = crashes.describe(error), [*self.actions]
        crash.counter = counter
        names = {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
        if self._env_error and self._env_error[0] == id(error):
            crash.phase = "env"
            if "step" in names:
                actions.append((counter + envs, self._env_error[1]))
        elif "backward" in names:
            crash.phase = "update"
        crash.actions = [
            events.TakenAction(step, crashes.listed(steps.on_host(action), None))
            for step, action in actions
        ]
        return crash
