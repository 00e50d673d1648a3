"""Put a model and its envs back in order after a crash."""

import contextlib
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rlvitals.integrations.sb3 import good_state
from rlvitals.integrations.sb3.description import vec_layers
from rlvitals.integrations.sb3.finite import NonFiniteError
from rlvitals.recording import crashes

_NAMES_NONFINITE = re.compile(r"\b(nan|inf)\b", re.IGNORECASE)
_TRANSITION = ("observations", "next_observations", "actions", "rewards")
SCANNED_ROWS = 4096
WORKER_EXIT_SECONDS = 2.0


def weights_are_bad(model: Any, error: BaseException, phase: str) -> bool:
    """Weights can be finite and still so large that the network's output is not."""
    if phase in ("rollout", "update") and _NAMES_NONFINITE.search(crashes.message_of(error)):
        return True
    return good_state.is_measurable(model) and good_state.GoodState.of(model) is None


def workers_are_broken(model: Any, error: BaseException, phase: str) -> bool:
    """After an exception in mid-step, even the living ones have replies that nobody has read."""
    processes = vars(vec_layers(model.env)[-1]).get("processes", ())
    in_step = phase == "env" and not isinstance(error, NonFiniteError)
    return any(
        (in_step and isinstance(error, EOFError | OSError)) or not p.is_alive() for p in processes
    )


def rebuild_envs(model: Any, make_env: Callable[[], Any]) -> None:
    """Inside the old wrappers, so that their state and the user's references stay good."""
    *wrappers, old = vec_layers(model.env)
    _close(old)
    new = vec_layers(model._wrap_env(make_env(), verbose=0))[-1]
    for name in ("num_envs", "observation_space", "action_space"):
        if getattr(new, name) != getattr(old, name):
            _close(new)
            raise ValueError(f"make_env gave {name} {getattr(new, name)}, not {getattr(old, name)}")
    if new.__class__ is old.__class__:
        vars(old).update(vars(new))
    elif wrappers:
        wrappers[-1].venv = new
    else:
        model.set_env(new)
        if hasattr(getattr(model, "replay_buffer", None), "set_env"):  # HER asks it for rewards
            model.replay_buffer.env = model.env


def _close(env: Any) -> None:
    processes = vars(env).get("processes")
    if processes is None:
        with contextlib.suppress(Exception):  # it is broken, which is why it is being replaced
            env.close()
        return
    # Its own `close` would wait for ever on the dead one's reply.
    for remote in env.remotes:
        with contextlib.suppress(OSError):
            remote.send(("close", None))
    for process, remote in zip(processes, env.remotes, strict=True):
        process.join(WORKER_EXIT_SECONDS)
        process.kill()
        remote.close()


def break_off_episodes(model: Any) -> None:
    """The next `learn()` then resets the envs, and an on-policy one starts a new rollout."""
    model._last_obs = None
    for states in getattr(model, "_last_lstm_states", None) or ():
        for part in states:
            torch.nan_to_num_(part, 0.0, 0.0, 0.0)  # a new episode multiplies them by 0
    buffer = getattr(model, "replay_buffer", None)
    if hasattr(buffer, "truncate_last_trajectory"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model.replay_buffer.truncate_last_trajectory()
    elif buffer is not None and buffer.size():
        _end_episodes(buffer, (buffer.pos - 1, slice(None)))


def _end_episodes(buffer: Any, where: Any) -> None:
    """As a time limit does, so that no n-step return reaches into what is stored next."""
    if buffer.handle_timeout_termination:
        buffer.timeouts[where] = np.maximum(buffer.timeouts[where], 1 - buffer.dones[where])
    if buffer.handle_timeout_termination or buffer.optimize_memory_usage:
        buffer.dones[where] = 1


def _columns(buffer: Any) -> list[NDArray[Any]]:
    stored = [getattr(buffer, name) for name in _TRANSITION if hasattr(buffer, name)]
    return [a for part in stored for a in (part.values() if isinstance(part, dict) else [part])]


def drop_nonfinite_transitions(buffer: Any) -> int:
    """A ring buffer can have no holes, so sound ones overwrite them. Gives their number."""
    size, columns = buffer.size(), _columns(buffer)
    bad = np.zeros((size, buffer.n_envs), bool)
    for column in [column[:size] for column in columns if column.dtype.kind == "f"]:
        for start in range(0, size, SCANNED_ROWS):
            rows = np.isfinite(column[start : start + SCANNED_ROWS])
            bad[start : start + SCANNED_ROWS] |= ~rows.reshape(*rows.shape[:2], -1).all(axis=2)
    if bad.all():
        buffer.reset()
    elif bad.any():
        holes, sound = np.nonzero(bad), np.nonzero(~bad)
        picks = np.linspace(0, len(sound[0]) - 1, len(holes[0])).astype(int)
        for column in (*columns, buffer.dones, buffer.timeouts):
            column[holes] = column[sound[0][picks], sound[1][picks]]
        _end_episodes(buffer, holes)
        _end_episodes(buffer, (holes[0] - 1, holes[1]))
    return int(bad.sum())
