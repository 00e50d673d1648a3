"""A loop never says that it has ended. These are the ways by which its exception may leave."""

import sys
import threading
from collections.abc import Callable
from types import TracebackType
from typing import Any

from rlvitals.integrations.patching import Method, patch

# By module, what a pool's worker wraps a job's exception in, to send it back.
_CARRIERS = {
    "multiprocessing.pool": "ExceptionWithTraceback",
    "concurrent.futures.process": "_ExceptionWithTraceback",
    "joblib.externals.loky.process_executor": "_ExceptionWithTraceback",
    "ray.exceptions": "RayTaskError",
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

    def in_pool(make: Method, /, *args: Any, **kwargs: Any) -> None:
        # A carrier that has come from another process is made too, as it is unpickled.
        error = sys.exc_info()[1]
        if error and any(error is each for each in (*args, *kwargs.values())) and trains_here():
            end(error)
        make(*args, **kwargs)

    sys.excepthook, threading.excepthook = in_script, in_thread
    for module, name in _CARRIERS.items():
        if carrier := getattr(sys.modules.get(module), name, None):
            patch(carrier, "__init__", in_pool)
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
        shell.events.register("post_run_cell", lambda cell: end(cell.error_in_exec))
