"""A loop never says that it has ended. These are the ways by which its exception may leave."""

import sys
import threading
from collections.abc import Callable
from types import TracebackType
from typing import Any

from rlvitals.integrations.patching import Method, patch

# By module, the class and method to which a worker hands a job's exception, to send it back.
_CARRIERS = {
    "multiprocessing.pool": ("ExceptionWithTraceback", "__init__"),
    "concurrent.futures.process": ("_ExceptionWithTraceback", "__init__"),
    "joblib.externals.loky.process_executor": ("_ExceptionWithTraceback", "__init__"),
    "hydra.core.utils": ("JobReturn", "__setattr__"),
    "ray.exceptions": ("RayTaskError", "__init__"),
    "ray.air._internal.util": ("RunnerThread", "_propagate_exception"),
}


def listen(end: Callable[[BaseException | None], object], trains_here: Callable[[], bool]) -> None:
    """`trains_here` says whether the calling thread is the training's."""
    earlier, earlier_in_threads = sys.excepthook, threading.excepthook
    # Their types, by id. A sweep goes on after a job's exception, and may raise it at its end.
    carried: dict[int, type] = {}

    def in_script(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        end(None if carried.get(id(error)) is kind else error)
        earlier(kind, error, trace)

    def in_thread(failure: threading.ExceptHookArgs) -> None:
        if trains_here():
            end(failure.exc_value)
        earlier_in_threads(failure)

    def in_pool(carry: Method, /, *args: Any, **kwargs: Any) -> Any:
        # A carrier that has come from another process is made too, as it is unpickled.
        error = sys.exc_info()[1]
        if error and any(error is each for each in (*args, *kwargs.values())) and trains_here():
            carried[id(error)] = type(error)
            end(error)
        return carry(*args, **kwargs)

    sys.excepthook, threading.excepthook = in_script, in_thread
    for module, (name, method) in _CARRIERS.items():
        carrier = getattr(sys.modules.get(module), name, None)
        if carrier and hasattr(carrier, method):
            patch(carrier, method, in_pool)
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
        shell.events.register("post_run_cell", lambda cell: end(cell.error_in_exec))
