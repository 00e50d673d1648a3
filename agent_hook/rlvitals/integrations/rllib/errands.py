"""Call a function of ours on an env runner or a learner, wherever that is.

An exception in an errand, or in unpickling it, would make RLlib replace the worker.
"""

import importlib.util
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_PACKAGE = str(Path(__file__).parents[2] / "__init__.py")


@dataclass(frozen=True)
class Failed:
    reason: str


def portable(function: Callable[..., object], *arguments: object) -> Callable[[Any], bytes | str]:
    """Ray pickles this by value, so it arrives where rlvitals is not installed.

    It gives the pickled result, or else says what went wrong.
    """
    module, name, packed = function.__module__, function.__name__, pickle.dumps(arguments)

    def errand(worker: Any) -> bytes | str:
        try:
            if not importlib.util.find_spec("rlvitals") and Path(_PACKAGE).exists():
                spec: Any = importlib.util.spec_from_file_location("rlvitals", _PACKAGE)
                sys.modules["rlvitals"] = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(sys.modules["rlvitals"])
            ours = getattr(importlib.import_module(module), name)
            return pickle.dumps(ours(worker, *pickle.loads(packed)))
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    return errand


def ping(_: object) -> bool:
    return True


def is_remote(worker: object) -> bool:
    return isinstance(worker, sys.modules["ray"].actor.ActorHandle)


def ask(
    workers: Sequence[Any], seconds: float, function: Callable[..., object], *arguments: object
) -> list[Any]:
    """Each worker's answer: `Failed` if it could not do that, and None if it is dead or busy."""
    ray = sys.modules["ray"]
    if not any(map(is_remote, workers)):
        return [_ask_here(worker, function, arguments) for worker in workers]
    if not ray.is_initialized():  # a call would start Ray again
        return [None] * len(workers)
    errand = portable(function, *arguments)
    try:
        promises = [worker.apply.remote(errand) for worker in workers]
        ready = ray.wait(promises, num_returns=len(promises), timeout=seconds)[0]
    except Exception:  # workers of a Ray that has since been shut down
        return [None] * len(workers)
    _late.extend(promise for promise in promises if promise not in ready)
    return [_answer(promise) if promise in ready else None for promise in promises]


# Ray prints an error if a promise that has failed is dropped unread.
_late: list[object] = []


def _ask_here(worker: object, function: Callable[..., object], arguments: Sequence[object]) -> Any:
    try:
        return function(worker, *arguments)
    except Exception as error:
        return Failed(f"{type(error).__name__}: {error}")


def _answer(promise: object) -> Any:
    try:
        answer = sys.modules["ray"].get(promise)
    except Exception:
        return None
    return Failed(answer) if isinstance(answer, str) else pickle.loads(answer)
