"""What SB3 was doing when an exception was raised."""

import multiprocessing.connection
import traceback
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from types import FrameType
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from rlvitals.guest import harmless
from rlvitals.integrations.sb3 import state
from rlvitals.integrations.sb3.finite import NonFiniteError
from rlvitals.protocol import events
from rlvitals.recording import crashes, watchdog

_OURS = "rlvitals."
# A worker's pipe closes a moment before the process has an exit code.
WORKER_EXIT_SECONDS = 3.0


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def phase(error: BaseException) -> str:
    if isinstance(error, NonFiniteError):
        return error.phase
    found = "rollout"
    for frame in _frames(error):
        owner = frame.f_locals.get("self")
        if isinstance(owner, BaseCallback):
            return "callback"
        if isinstance(owner, VecEnv):
            return "env"
        if frame.f_code.co_name == "train":
            found = "update"
    return found


def _dead_workers(error: BaseException) -> list[events.DeadWorker]:
    """Of the env that raised, which may be an evaluation's."""
    if not isinstance(error, EOFError | OSError):
        return []
    owners = [frame.f_locals.get("self") for frame in _frames(error)]
    envs = [owner for owner in owners if isinstance(owner, VecEnv) and "processes" in vars(owner)]
    processes = vars(envs[-1])["processes"] if envs else []
    if processes:
        sentinels = {process.sentinel: process for process in processes}
        for ready in multiprocessing.connection.wait(list(sentinels), WORKER_EXIT_SECONDS):
            sentinels[ready].join(WORKER_EXIT_SECONDS)
    return watchdog.exited(processes)


def env_index(error: BaseException) -> int | None:
    for frame in _frames(error):
        if isinstance(frame.f_locals.get("self"), VecEnv) and "env_idx" in frame.f_locals:
            return int(frame.f_locals["env_idx"])
    return None


def fatal_action(error: BaseException) -> Any:
    """The step that raises never reaches a callback, so its action is only in the traceback."""
    theirs = [f for f in _frames(error) if not f.f_globals.get("__name__", "").startswith(_OURS)]
    for frame, called in pairwise(theirs):
        if frame.f_code.co_name == "collect_rollouts" and called.f_code.co_name == "step":
            return frame.f_locals.get("actions")
    return None


def describe(
    model: Any, error: BaseException, actions: Iterable[tuple[int, Any]] = ()
) -> events.Crash:
    """`actions` are the latest that the env was given, each with the counter after its step."""
    found, workers = phase(error), _dead_workers(error)
    weights = harmless(state.weights)(model)  # a GPU that has failed gives none
    env = None
    if found == "env":
        env = workers[0].index if workers else env_index(error)
    actions = list(actions)
    if found == "env" and (fatal := fatal_action(error)) is not None:
        actions.append((model.num_timesteps + model.n_envs, fatal))
    crash = replace(
        crashes.describe(error),
        phase=found,
        weights_finite=weights.finite if weights else None,
        updates=int(model._n_updates),
        counter=model.num_timesteps,
        env_index=env,
        workers=workers,
        actions=[events.TakenAction(step, crashes.listed(action, env)) for step, action in actions],
    )
    if isinstance(error, NonFiniteError):
        crash.type, crash.place = "FloatingPointError", f"the {found} check of rlvitals.learn"
    return crash
