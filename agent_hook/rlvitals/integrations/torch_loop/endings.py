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
    "ray.exceptions": ("RayTaskError", "__init__"),
    "ray.air._internal.util": ("RunnerThread", "_propagate_exception"),
}


def listen(end: Callable[[BaseException | None], object], trains_here: Callable[[], bool]) -> None:
    """`trains_here` says whether the calling thread is the training's."""
    earlier, earlier_in_threads = sys.excepthook, threading.excepthook

    def in_script(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        end(error)
        earlier(kind, error, trace)

    def in_thread(failure: threading.ExceptHookArgs) -> None:
        if trains_here():
            end(failure.exc_value)
        earlier_in_threads(failure)

    def in_pool(carry: Method, /, *args: Any, **kwargs: Any) -> Any:
        # A carrier that has come from another process is made too, as it is unpickled.
        error = sys.exc_info()[1]
        if error and any(error is each for each in (*args, *kwargs.values())) and trains_here():
            end(error)
        return carry(*args, **kwargs)

    def in_sweep(keep: Method, job: object, name: str, value: object, /) -> None:
        """Hydra goes on after a job's exception, and raises it once the last job is over."""
        if name == "return_value":
            end(value if isinstance(value, BaseException) else None)
        keep(job, name, value)

    sys.excepthook, threading.excepthook = in_script, in_thread
    if job := getattr(sys.modules.get("hydra.core.utils"), "JobReturn", None):
        patch(job, "__setattr__", in_sweep)
    for module, (name, method) in _CARRIERS.items():
        carrier = getattr(sys.modules.get(module), name, None)
        if carrier and hasattr(carrier, method):
            patch(carrier, method, in_pool)
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
        shell.events.register("post_run_cell", lambda cell: end(cell.error_in_exec))
