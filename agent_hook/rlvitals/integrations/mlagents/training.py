"""One `mlagents-learn`: its behaviours, its envs' workers, and how it ends.

It exports its models on the way out, whatever happened, and with ruined or empty networks that
fails too. So errors are taken where they first pass, before the export can hide them.
"""

import time
import traceback
from typing import Any

from rlvitals.frames import variables_of
from rlvitals.guest import harmless
from rlvitals.integrations.mlagents.behaviour import Behaviour
from rlvitals.integrations.taps import Taps
from rlvitals.integrations.watch import PACE
from rlvitals.protocol import events
from rlvitals.recording.watchdog import exited

TESTED = "1.1"
BEHAVIOURS, ERRORS, RESTARTS = "any behaviour", "the first error", "env workers' failures"
LESSONS = "the curriculum's lessons"
WORKERS_SECONDS = 1.0
_EDITOR_STOPPED = "UnityCommunicatorStoppedException"
# The innermost of these calls says where an error was raised.
_PHASES = {
    "get_steps": "env",
    "_reset_env": "env",
    "get_action": "rollout",
    "_process_trajectory": "rollout",
    "_update_policy": "update",
    "_checkpoint": "unknown",
}


class Training:
    def __init__(self, controller: Any, env_manager: Any, version: str) -> None:
        self._controller, self._envs = controller, env_manager
        self._behaviours: dict[str, Behaviour] = {}
        self._step_began = self._stepped = self._workers_due = 0.0
        self._killed: set[int | None] = set()
        self._taps = taps = Taps("ML-Agents", version, TESTED)
        taps.tap(controller, "_create_trainers_and_managers", BEHAVIOURS, after=self._register)
        taps.tap(controller, "advance", ERRORS, after=self._advanced, failed=self.fail)
        for method in ("_reset_env", "reset_env_if_ready", "trainer_update_func"):
            taps.tap(controller, method, ERRORS, failed=self.fail)
        taps.tap(controller.param_manager, "log_current_lesson", LESSONS, after=self._note_lesson)
        if hasattr(env_manager, "env_workers"):
            taps.tap(env_manager, "_assert_worker_can_restart", RESTARTS, after=self._survived)
            taps.tap(env_manager, "_queue_steps", PACE, after=self._begin_step)
            taps.tap(env_manager, "_step", PACE, after=self._end_step)

    def _register(self, _: None, env_manager: Any, behavior_ids: set[str]) -> None:
        """An id is a behaviour's name and a team."""
        if not behavior_ids:
            return
        for name, trainer in self._controller.trainers.items():
            ids = sorted(self._controller.brain_name_to_identifier[name] & behavior_ids)
            if ids and name not in self._behaviours:
                self._behaviours[name] = Behaviour(
                    self._controller, env_manager, trainer, self._taps.fork(), self._pids
                )
                self._watch_pauses(self._behaviours[name])
            if ids and not self._behaviours[name].watch.attempt.ended:
                self._behaviours[name].add_teams({i: env_manager.agent_managers[i] for i in ids})

    def _note_lesson(self, *_: Any, **__: Any) -> None:
        lesson = sum(self._controller.param_manager.get_current_lesson_number().values())
        for behaviour in self._behaviours.values():
            behaviour.note_lesson(lesson)

    def _pids(self) -> list[int]:
        return [process.pid for process in self._processes()]

    def _processes(self) -> list[Any]:
        return [worker.process for worker in getattr(self._envs, "env_workers", ())]

    def _watch_pauses(self, behaviour: Behaviour) -> None:
        """A behaviour has not stalled while the others, or its opponents, have their turn."""
        attempt, seen = behaviour.watch.attempt, [0.0]

        def look() -> None:
            if seen[0] != self._stepped and len(self._behaviours) > 1:
                attempt.watchdog.pause = 0.0
            seen[0] = self._stepped

        attempt.on_tick.append(look)
        attempt.watchdog.dead_workers = lambda: exited(self._processes())

    def _begin_step(self, *_: Any) -> None:
        self._step_began = time.perf_counter()

    def _end_step(self, *_: Any) -> None:
        seconds = time.perf_counter() - self._step_began
        for behaviour in self._behaviours.values():
            behaviour.watch.pace.env += seconds

    def _advanced(self, *_: Any, **__: Any) -> None:
        self._stepped = time.monotonic()
        if self._stepped >= self._workers_due:
            self._workers_due = self._stepped + WORKERS_SECONDS
            self._report_killed_workers()
        everyone = self._behaviours.values()
        for behaviour in everyone:
            if not behaviour.watch.attempt.ended:
                behaviour.after_step(is_alone=len(everyone) == 1)
                if behaviour.is_done and not all(other.is_done for other in everyone):
                    behaviour.watch.attempt.end()

    def _report_killed_workers(self) -> None:
        """It replaces only a worker that says goodbye, and trains on without any other."""
        for worker in exited(self._processes()):
            if worker.signal and worker.index not in self._killed:
                self._killed.add(worker.index)
                crash = events.Crash(worker.signal, place=f"worker {worker.index}")
                crash.phase, crash.workers, crash.survived = "env", [worker], True
                for behaviour in self._behaviours.values():
                    if not behaviour.watch.attempt.ended:
                        behaviour.watch.attempt.event(crash)

    def _survived(self, _: None, worker_id: int, exception: Exception) -> None:
        if type(exception).__name__ == _EDITOR_STOPPED:
            return
        for behaviour in self._behaviours.values():
            if not (watch := behaviour.watch).attempt.ended:
                watch.hub.drain()
                crash = watch.describe(exception, "env", env_index=worker_id, survived=True)
                watch.attempt.event(crash)

    @harmless
    def fail(self, error: BaseException) -> None:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        calls = [frame.f_code.co_name for frame in frames]
        phase = next((_PHASES[name] for name in reversed(calls) if name in _PHASES), "unknown")
        busy = [variables_of(frame).get("self") for frame in frames]
        blamed = [name for name, each in self._behaviours.items() if any(map(each.has, busy))]
        for name, behaviour in list(self._behaviours.items()):
            if type(error).__name__ == _EDITOR_STOPPED:
                behaviour.watch.attempt.end("stopped", "Unity was stopped")
            elif isinstance(error, Exception) and blamed and name not in blamed:
                behaviour.watch.attempt.end("stopped", f"{blamed[0]} crashed")
            else:
                behaviour.watch.fail(error, phase)

    @harmless
    def finish(self) -> None:
        """It returns as usual after Ctrl-C."""
        self._taps.remove()
        if not self._behaviours:
            self._taps.shortfall()
        for behaviour in self._behaviours.values():
            if behaviour.is_done:
                behaviour.watch.attempt.end()
            else:
                behaviour.watch.attempt.end("stopped", "interrupted")
