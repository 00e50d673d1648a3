"""See the outermost `step` and `reset` of every env, and where in the script each is called."""

import functools
import inspect
import operator
import sys
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any, Protocol

from rlvitals.guest import report_fault
from rlvitals.integrations.patching import hide_our_frames, this_thread
from rlvitals.integrations.torch_loop.places import Place, place_of

Method = Callable[..., Any]

OF_TEAMS = "pettingzoo.utils.env"
# By module, the classes that envs derive from.
BASES = {
    "gymnasium.core": "Env",
    "gymnasium.vector.vector_env": "VectorEnv",
    "gym.core": "Env",
    OF_TEAMS: "ParallelEnv",
    "tianshou.env.venvs": "BaseVectorEnv",
    "stable_baselines3.common.vec_env.base_vec_env": "VecEnv",
}


@dataclass(slots=True)
class Call:
    env: Any
    place: Place
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    started: float


class Listener(Protocol):
    def on_step(self, call: Call, result: Any) -> object: ...

    def on_reset(self, call: Call, result: Any) -> object: ...

    def on_env_error(self, call: Call, error: Exception) -> object: ...


# Replaced where there is PyTorch, which would otherwise compile the probes along with a step.
is_traced: Callable[[], bool] = bool
_listener: Listener | None = None
_hooked: set[type] = set()
# The classes of the envs that the script itself has reset, with their bases.
_outermost: "weakref.WeakSet[type]" = weakref.WeakSet()


def listen(listener: Listener | None) -> None:
    """Call it again when another library of envs has been imported."""
    global _listener
    _listener = listener
    hide_our_frames()
    for base in library_bases():
        if base not in _hooked:
            add_base(base)
            _hook_new_subclasses(base)


def library_bases() -> list[type]:
    found = (getattr(sys.modules.get(module), name, None) for module, name in BASES.items())
    return [base for base in found if base]


def add_base(base: type) -> None:
    _hooked.add(base)
    _hook(base)


def is_env(kind: type) -> bool:
    return issubclass(kind, tuple(_hooked))


def rest_within(env: Any, layers: list[Any]) -> None:
    """Spare each wrapper its hook. An env that is to be stepped by itself is reset first."""
    _note_outermost(type(env))
    for kind in {base for layer in layers for base in type(layer).__mro__}.difference(_outermost):
        if isinstance(hook := vars(kind).get("step"), _Hooked):
            kind.step = hook.__wrapped__  # type: ignore[attr-defined]


def _note_outermost(kind: type) -> None:
    _outermost.update(kind.__mro__)
    _hook_method(kind, "step")  # it may be resting, or the script may have replaced it


def _hook_method(kind: type, name: str) -> None:
    """Where it is defined. A copy in a subclass would hide the classes that come between."""
    owner = next((base for base in kind.__mro__ if name in vars(base)), None)
    method = vars(owner)[name] if owner else None
    if owner and type(method) is FunctionType and not inspect.iscoroutinefunction(method):
        set_hook(owner, name, watching(method, is_step=name == "step"), not is_env(owner))


def set_hook(owner: type, name: str, ours: Method, is_mixin: bool = False) -> object:
    hook = _Hooked(ours)
    functools.update_wrapper(hook, vars(owner)[name], updated=())  # its attributes may change
    hook.is_mixin = is_mixin
    setattr(owner, name, hook)
    return hook


def _hook(kind: type) -> None:
    for name in ("step", "reset"):
        _hook_method(kind, name)
    subclass: type
    for subclass in type.__subclasses__(kind):
        _hook(subclass)


def _hook_new_subclasses(base: Any) -> None:
    own = vars(base).get("__init_subclass__")

    def begin(kind: type, /, **kwargs: Any) -> None:
        (own.__get__(None, kind) if own else super(base, kind).__init_subclass__)(**kwargs)
        _hook(kind)

    base.__init_subclass__ = classmethod(begin)


class _Hooked(functools.partial[Any]):
    """A class of the script's is pickled whole, and must take only its own method along."""

    __wrapped__: Method
    is_mixin: bool

    def __get__(self, env: Any, _: type | None = None) -> Method:
        if env is None:
            return self
        # A wrapper's call to the env within is none of ours, nor is a game that is no env.
        if this_thread.is_in_env or (self.is_mixin and not isinstance(env, tuple(_hooked))):
            return MethodType(self.__wrapped__, env)
        return MethodType(self, env)

    def __getattr__(self, name: str) -> Any:
        """Scripts look at its code to see whether `reset` takes a seed."""
        if name == "__closure__" and _autoreload_asks():
            raise AttributeError(name)
        return getattr(vars(self).get("__wrapped__"), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _Hooked if _autoreload_asks() else FunctionType

    def __reduce__(self) -> Any:
        if self.__module__ != "__main__" and "<locals>" not in self.__qualname__:
            return self.__qualname__
        return operator.getitem, ([self.__wrapped__], 0)


def _autoreload_asks() -> bool:
    """IPython rewrites a function in place, even its memory, but replaces anything else whole."""
    asker = str(sys._getframe(2).f_globals.get("__name__"))
    return asker.startswith("IPython.extensions.") and "reload" in asker


def watching(method: Method, is_step: bool) -> Method:
    def watched(env: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced() or (listener := _listener) is None or this_thread.is_in_env:
            return method(env, *args, **kwargs)
        call = Call(env, place_of(sys._getframe(1)), args, kwargs, time.perf_counter())
        if kwargs and type(options := kwargs.get("options")) is dict:
            call.kwargs = {**kwargs, "options": {**options}}  # a vector env takes its mask out
        this_thread.is_in_env = True
        try:
            result = method(env, *args, **kwargs)
        except Exception as error:
            listener.on_env_error(call, error)
            raise
        finally:
            this_thread.is_in_env = False
        if listener is _listener:
            try:  # not `harmless`, whose own call costs as much as a probe
                if is_step:
                    listener.on_step(call, result)
                else:
                    _note_outermost(type(env))
                    listener.on_reset(call, result)
            except Exception as error:
                report_fault("the env's hook", error)
        return result

    return watched
