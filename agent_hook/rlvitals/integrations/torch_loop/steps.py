"""What an env returned, in one form for every API: single or vectorised, old or new."""

import contextlib
import functools
import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from rlvitals.integrations.torch_loop import teams
from rlvitals.integrations.torch_loop.env_hooks import Call
from rlvitals.probes.arrays import NUMERIC, Array, Observation, as_array, leaves, on_host
from rlvitals.probes.transit import is_on_gpu
from rlvitals.recording.buffer import PLAIN_NUMBERS

_PLAIN = PLAIN_NUMBERS | {np.bool_}
_ENVS_ARGUMENT = re.compile(r"(^|_)(ids?|idx|idxs|ind\w*|envs?|mask|dones?)$")
_ENVS_KEYWORDS = ("env_id", "env_ids", "env_idx", "envs_idx")
_TELLS_OF_ENDS = {
    *(mask + key for key in ("episode", "final_info", "r", "l") for mask in ("", "_")),
    *("TimeLimit.truncated", "time_outs", "truncation", "env_id"),
}


class Unreadable(Exception):
    """Its text says what it is about the env that cannot be measured."""


@dataclass(slots=True)
class Step:
    """Each array has the envs on its first axis."""

    # Which of a vectorised env's envs took it. None is all.
    envs: Sequence[int] | None
    observation: Observation
    rewards: Array
    action: Any
    # For each row whose episode ended, whether it was cut short.
    ended: dict[int, bool]
    # By row, the return and length that a wrapper reported, from before rewards were normalised.
    episodes: dict[int, tuple[float, int]]
    # By row, an episode's last observation, where the next one's first has replaced it.
    replaced: dict[int, Observation]
    # Each agent's part of the reward, where one env has several.
    shares: Array | None = None


def width(env: Any) -> int | None:
    """The number of its envs, if it is vectorised."""
    for layer in (found := layers(env)):
        for name in ("num_envs", "env_num"):
            # Not `getattr`, at which a wrapper may warn, or ask a worker.
            if isinstance(count := vars(layer).get(name), int):
                return count
    # A simulator that is batched within one env may have it in its class, or as a property.
    if inspect.getattr_static(found[-1], "num_envs", None) is not None:
        with contextlib.suppress(Exception):
            return count if (count := int(found[-1].num_envs)) > 1 else None
    return None


def layers(env: Any) -> list[Any]:
    """Outermost first, and on into a vectorised one's first env, if that is in this process."""
    found = [env]
    while True:
        held = getattr(found[-1], "__dict__", {})
        lists = (held.get("envs"), held.get("workers"))
        first = next((each[0] for each in lists if isinstance(each, list) and each), None)
        inner = next((x for x in (held.get("env"), held.get("venv"), first) if x is not None), None)
        if not hasattr(inner, "__dict__") or any(inner is layer for layer in found):
            return found
        found.append(inner)


def metadata(layer: Any, key: str) -> Any:
    """An entry of a wrapper's or env's own table, or None. It calls no property."""
    table = inspect.getattr_static(layer, "metadata", None)
    return table.get(key) if isinstance(table, dict) else None


def read_uneventful(call: Call, result: Any, envs: int | None) -> tuple[Array, Array] | None:
    """The observations and rewards, if they are plain, of all the envs, and end no episode."""
    if type(result) is not tuple or len(result) not in (4, 5):
        return None
    observation, rewards, terminated, truncated = result[0], result[1], result[2], result[-2]
    if type(observation) is not ndarray or observation.dtype.kind not in NUMERIC:
        return None
    if envs is None:
        is_plain = _PLAIN.issuperset(map(type, (rewards, terminated, truncated)))
        if not is_plain or terminated or truncated:
            return None
        return observation[None], np.array([rewards])
    if not (type(rewards) is type(terminated) is type(truncated) is ndarray):
        return None
    if not terminated.tobytes() == truncated.tobytes() == bytes(envs) or rewards.shape != (envs,):
        return None
    info = result[-1]
    names_no_env = type(info) is list or (type(info) is dict and "env_id" not in info)
    if len(call.args) != 1 or call.kwargs or not names_no_env:
        chosen = _envs_of(call, 1, info)
        if chosen is not None and chosen != [*range(envs)]:
            return None
    return observation, rewards


def without_privileged(result: Any) -> Any:
    """legged_gym returns its critic's observations, or None, before the rewards."""
    if type(result) is not tuple or len(result) != 5:
        return result
    second = result[1]
    is_no_reward = second is None or (getattr(second, "ndim", 0) > 1 and second.shape[1] > 1)
    return result[:1] + result[2:] if is_no_reward and "float" in dtype_of(result[2]) else result


def dtype_of(value: Any) -> str:
    return str(getattr(value, "dtype", type(value)))


def is_step_on_gpu(result: Any) -> bool:
    is_step = isinstance(result, tuple | list) and len(result) in (3, 4, 5)
    return is_step and (is_on_gpu(result[1]) or is_on_gpu(result[0]))


def without_bulk(info: Any) -> Any:
    """What is read of an info, other than observations, of which it may hold a second copy."""
    if isinstance(info, Mapping):
        return {key: without_bulk(part) for key, part in info.items() if key in _TELLS_OF_ENDS}
    return [*map(without_bulk, info)] if isinstance(info, list | tuple) else info


def read_step(call: Call, result: Any, is_batch: bool) -> Step:
    if not isinstance(result, tuple | list) or len(result) not in (3, 4, 5):
        raise Unreadable("its step does not return 3 to 5 values")
    result, shares = teams.as_one((*result, {}) if len(result) == 3 else result)
    rewards = _array(result[1])
    if rewards.dtype.kind not in NUMERIC or (rewards.size != 1 and not is_batch):
        raise Unreadable("its reward is not one number")
    if is_batch and rewards.size != len(np.atleast_1d(rewards)):
        raise Unreadable("its reward is not one number for each env")
    rewards, info = rewards.reshape(-1), result[-1]
    step = Step(
        _envs_of(call, 1, info) if is_batch else None,
        read_observation(result[0], is_batch),
        rewards,
        action_of(call),
        {},
        {},
        {},
        shares,
    )
    terminated, truncated = result[2], result[3] if len(result) == 5 else False
    if not is_batch:
        rows = [0] if terminated or truncated else []
    else:
        terminated = _array(terminated).reshape(-1)
        rows = np.logical_or(terminated, _array(truncated).reshape(-1)).nonzero()[0].tolist()
    told = info if is_batch and isinstance(info, Mapping) else {}
    timed_out = told.get("time_outs", told.get("truncation"))  # as rsl-rl and Brax have it
    if is_batch and len(result) == 5 and type(info) is dict and not info:  # there may be many
        step.ended = dict(zip(rows, np.logical_not(terminated[rows]).tolist(), strict=True))
        return step
    for row in rows:
        own = _info_of(info, row) if is_batch else info if isinstance(info, Mapping) else {}
        if len(result) == 4:
            step.ended[row] = bool(
                own.get("TimeLimit.truncated") if timed_out is None else timed_out[row]
            )
        else:
            step.ended[row] = not (terminated[row] if is_batch else terminated)
        final = own.get("final_info")
        episode = own.get("episode", final.get("episode") if isinstance(final, Mapping) else None)
        if isinstance(episode, Mapping) and {"r", "l"} <= episode.keys():
            step.episodes[row] = float(np.sum(episode["r"])), int(np.max(episode["l"]))
        for key in ("terminal_observation", "final_observation", "final_obs"):
            if own.get(key) is not None:
                step.replaced[row] = dict(leaves(own[key], _array))
    return step


def read_reset(call: Call, result: Any, is_batch: bool) -> tuple[Sequence[int] | None, Any]:
    """Which envs, and their observation as it came."""
    has_info = isinstance(result, tuple) and len(result) == 2 and _is_info(result[1])
    return _envs_of(call, 0, None) if is_batch else None, result[0] if has_info else result


def _is_info(value: Any) -> bool:
    first = value[0] if isinstance(value, list | np.ndarray) and np.ndim(value) == 1 else value
    return isinstance(first, Mapping)


def read_observation(observation: Any, is_batch: bool) -> Observation:
    if type(observation) is np.ndarray and observation.dtype.kind in NUMERIC and observation.size:
        return {"": observation if is_batch else observation[None]}
    if is_batch and isinstance(observation, np.ndarray) and observation.dtype == object:
        rows = [dict(leaves(row, _array)) for row in observation]
        alike = [k for k in rows[0] if len({np.shape(row.get(k, ())) for row in rows}) == 1]
        return {key: np.stack([row[key] for row in rows]) for key in alike}
    return {key: part if is_batch else part[None] for key, part in leaves(observation, _array)}


def action_of(call: Call) -> Any:
    return call.args[0] if call.args else next(iter(call.kwargs.values()), None)


def size_of(action: Any) -> int:
    if type(action) is np.ndarray:
        return action.size
    if isinstance(action, Mapping | tuple):
        return sum(map(size_of, action.values() if isinstance(action, Mapping) else action))
    if isinstance(action, list):
        return sum(map(size_of, action))
    return int(action.numel() if hasattr(action, "numel") else getattr(action, "size", 1))


def _array(value: Any) -> Array:
    if not hasattr(value, "is_cpu"):
        try:
            return np.asarray(value)
        except TypeError as error:  # such as CuPy's
            raise Unreadable(f"NumPy cannot read a {type(value).__module__} array") from error
    if not (value.is_cpu or value.is_cuda):
        raise Unreadable("its tensors are on a device that every step would have to wait for")
    return as_array(value)


def _envs_of(call: Call, position: int, info: Any) -> Sequence[int] | None:
    """Some vectorised envs step or reset only those that they are told to, or that are ready."""
    if isinstance(info, np.ndarray) and len(info) and "env_id" in info[0]:
        return [int(each["env_id"]) for each in info]
    if isinstance(info, Mapping) and isinstance(info.get("env_id"), np.ndarray):
        return list(info["env_id"].tolist())
    options = call.kwargs.get("options")
    named = {**call.kwargs, **(options if isinstance(options, Mapping) else {})}
    given = next((named[key] for key in _ENVS_KEYWORDS if key in named), None)
    kind: Any = type(call.env)
    if len(call.args) > position and _names_envs(kind, position):
        given = call.args[position]
    if "reset_mask" in named:
        given = np.asarray(on_host(named["reset_mask"]), bool)
    if given is None:
        return None
    chosen = np.atleast_1d(on_host(given))
    if chosen.size and chosen.dtype.kind not in "biu":  # such as the name of a level
        return None
    return list((np.flatnonzero(chosen) if chosen.dtype == bool else chosen).tolist())


@functools.lru_cache(64)
def _names_envs(kind: Any, position: int) -> bool:
    """Whether that argument of its `reset` (0) or `step` (1) does, and is no seed or flag."""
    code = getattr(inspect.unwrap(kind.step if position else kind.reset), "__code__", None)
    names = code.co_varnames[1 : code.co_argcount] if code else ()
    return position >= len(names) or bool(_ENVS_ARGUMENT.search(names[position]))


def _info_of(info: Any, row: int) -> Mapping[str, Any]:
    """Of one env, from a list of dicts or from a dict of columns and their masks."""
    if not isinstance(info, Mapping):
        return info[row] if isinstance(info[row], Mapping) else {}
    return {
        key: _info_of(value, row) if isinstance(value, Mapping) else value[row]
        for key, value in info.items()
        if (isinstance(value, Mapping) or (isinstance(value, np.ndarray) and value.ndim))
        and (isinstance(value, Mapping) or row < len(value))
        and (f"_{key}" not in info or info[f"_{key}"][row])
    }
