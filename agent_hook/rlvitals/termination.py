"""Record SIGTERM as a stop, and then die of it exactly as the process would have."""

import contextlib
import os
import signal
import sys
import threading
from types import FrameType

from rlvitals.transport import courier

_watchers = 0


def _on_sigterm(number: int, _frame: FrameType | None) -> None:
    if signal.getsignal(number) is not _on_sigterm:
        return  # the user's later handler is calling its predecessor, and has its own plans
    signal.signal(number, signal.SIG_DFL)
    # On another thread, since this one may have been interrupted while it held one of our locks.
    closing = threading.Thread(target=courier.close_all, args=("SIGTERM",), daemon=True)
    closing.start()
    closing.join(courier.EXIT_SECONDS)
    os.kill(os.getpid(), number)


def _replace(old: object, new: "signal._HANDLER") -> None:
    with contextlib.suppress(ValueError):  # only the main thread may set handlers
        if signal.getsignal(signal.SIGTERM) is old:
            signal.signal(signal.SIGTERM, new)


def watch() -> None:
    """A handler that the user has set is left alone."""
    global _watchers
    _watchers += 1
    _replace(signal.SIG_DFL, _on_sigterm)


def unwatch() -> None:
    global _watchers
    _watchers -= 1
    if _watchers <= 0:
        _replace(_on_sigterm, signal.SIG_DFL)


def _restore_in_child() -> None:
    global _watchers
    _watchers = 0
    _replace(_on_sigterm, signal.SIG_DFL)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_restore_in_child)
