"""Find a script's own envs, whose classes derive from no library's.

Any class of the script's with `reset` and `step(action)` may be one, and its first step tells. One
that holds a network may be a model of the env, and so may any in a script that has a library's.
"""

import inspect
import sys
import time
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from rlvitals.guest import harmless
from rlvitals.integrations.torch_loop import env_hooks, script, steps, teams
from rlvitals.integrations.torch_loop.env_hooks import Call, Method
from rlvitals.integrations.torch_loop.places import place_of
from rlvitals.recording.crashes import is_library

# A script may make an optimiser for every update, and a search takes some milliseconds.
SEARCH_SECONDS = 1.0


class OwnEnvs:
    def __init__(self, listener: env_hooks.Listener, is_needed: Callable[[], bool]) -> None:
        self._listener, self._is_needed = listener, is_needed
        self._on_trial: dict[type, Any] = {}  # with the hook on its `step`
        self._next_search = 0.0

    def search(self) -> None:
        if time.monotonic() >= self._next_search and self._is_needed():
            for kind in filter(_may_be_an_env, _all_classes()):
                self._put_on_trial(kind, vars(kind)["step"])
            self._next_search = time.monotonic() + SEARCH_SECONDS

    def _put_on_trial(self, kind: type, method: Method) -> None:
        watched = env_hooks.watching(method, is_step=True)

        def tried(env: Any, /, *args: Any, **kwargs: Any) -> Any:
            if env_hooks.is_traced():
                return method(env, *args, **kwargs)
            # A subclass is calling, or the script has kept the bound method since the trial.
            if getattr(type(env), "step", None) is not hook:
                return (watched if env_hooks.is_env(kind) else method)(env, *args, **kwargs)
            call = Call(env, place_of(sys._getframe(1)), args, kwargs, time.perf_counter())
            result = method(env, *args, **kwargs)
            self._decide(kind, call, result)
            return result

        hook = self._on_trial[kind] = env_hooks.set_hook(kind, "step", tried)

    @harmless
    def _decide(self, kind: type, call: Call, result: Any) -> None:
        envs = steps.width(call.env) or 1
        plain = steps.without_privileged(result) if envs > 1 else teams.as_one(result)[0]
        is_env = self._is_needed() and _is_a_step(plain, envs)
        is_env = is_env and not _may_be_a_model(call.env)
        for each in list(self._on_trial):
            if each is kind or (is_env and kind in each.__mro__):
                hook = self._on_trial.pop(each)
                if vars(each).get("step") is hook:  # or the script has replaced it since
                    each.step = vars(hook)["__wrapped__"]  # type: ignore[attr-defined]
        if is_env:
            env_hooks.add_base(kind)
            self._listener.on_step(call, result)


def _all_classes() -> Iterator[type]:
    found: list[type] = [object]
    while found:
        yield (kind := found.pop())
        children: list[type] = type.__subclasses__(kind)
        found += [each for each in children if each.__bases__[0] is kind]  # so each comes once


def _may_be_an_env(kind: type) -> bool:
    step = vars(kind).get("step")
    if type(step) is not FunctionType or is_library(step.__code__.co_filename):
        return False
    return (
        step.__code__.co_argcount - len(step.__defaults__ or ()) == 2
        and not (inspect.iscoroutinefunction(step) or inspect.isgeneratorfunction(step))
        and inspect.getattr_static(kind, "reset", None) is not None
        and bool(kind.__dictoffset__ and kind.__weakrefoffset__)
        and sys.modules["torch"].nn.Module not in kind.__mro__
        and not env_hooks.is_env(kind)
    )


def _may_be_a_model(env: Any) -> bool:
    held = script.variables(sys.modules["torch"].nn.Module, scope={"env": env}).values()
    has_weights = any(list(module.parameters()) for _, module in held)
    bases = env_hooks.library_bases()
    of_one_agent = (base for base in bases if base.__module__ != env_hooks.OF_TEAMS)
    return has_weights or bool(script.variables(*of_one_agent))


def _is_a_step(result: Any, envs: int) -> bool:
    """An observation, a reward and whether it is over, which cannot be in any other order."""
    if type(result) is not tuple or len(result) not in (3, 4, 5):
        return False
    observation, reward, *ends = result[: max(3, len(result) - 1)]
    has_parts = isinstance(observation, list | tuple | dict) or getattr(observation, "ndim", 0) > 0
    is_reward = _is_flag(reward) is False and steps.size_of(reward) == envs
    # As Isaac Gym has them. Anywhere else, integers may be a cost or a player.
    is_batch = envs > 1 and "float" in steps.dtype_of(reward) and isinstance(result[-1], dict)
    are_integers = all("int" in steps.dtype_of(x) and steps.size_of(x) == envs for x in ends)
    return has_parts and is_reward and (all(map(_is_flag, ends)) or (is_batch and are_integers))


def _is_flag(value: Any) -> bool | None:
    """None for what is no number at all."""
    if isinstance(value, int | float | np.generic) or hasattr(value, "dtype"):
        return "bool" in steps.dtype_of(value)
    return None
