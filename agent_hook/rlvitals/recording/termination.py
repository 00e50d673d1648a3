"""Record SIGTERM as a stop, and then die of it exactly as the process would have."""

import atexit
import contextlib
import os
import signal
import sys
import threading
import time
from types import FrameType

from rlvitals.recording import sigterm_backstop
from rlvitals.transport import courier

# A recording that has not moved for this long waits for a lock that the trainer holds.
BLOCKED_SECONDS = 0.02

_watchers = 0
_stop: "_Stop | None" = None


class _Stop:
    """Records on another thread, since the signal may have come in the middle of our own code."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + courier.EXIT_SECONDS
        self._thread = threading.Thread(target=courier.close_all, args=("SIGTERM",), daemon=True)
        self._thread.start()

    @property
    def is_over(self) -> bool:
        return not self._thread.is_alive() or time.monotonic() >= self._deadline

    def wait(self) -> None:
        self._thread.join(max(0.0, self._deadline - time.monotonic()))

    def _position(self) -> tuple[FrameType, int] | None:
        """None while it waits for the server, which it does with a time limit."""
        frame = sys._current_frames().get(self._thread.ident or 0)
        if frame is None or frame.f_code is threading.Condition.wait.__code__:
            return None
        return frame, frame.f_lasti

    def wait_until_blocked(self) -> object:
        """Where it is blocked, or None if it is over."""
        while not self.is_over:
            position = self._position()
            self._thread.join(BLOCKED_SECONDS)
            if position and position == self._position():
                return position
        return None

    def signal_when_past(self, position: object) -> None:
        while not self.is_over and self._position() == position:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGTERM)


def _begin_stop() -> _Stop:
    global _stop
    if _stop is None:
        _stop = _Stop()
        atexit.register(_die)  # the script may reach its end while it is let go on
    return _stop


def _die() -> None:
    if _stop:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _stop.wait()
        os.kill(os.getpid(), signal.SIGTERM)


def _on_sigterm(number: int, _frame: FrameType | None) -> None:
    if not _is_ours():
        return  # the user's later handler is calling its predecessor, and has its own plans
    signal.signal(number, signal.SIG_DFL)
    stop = _begin_stop()
    if position := stop.wait_until_blocked():
        # The trainer goes on just until it has let go of that lock, whichever it is.
        signal.signal(number, _on_sigterm)
        threading.Thread(target=stop.signal_when_past, args=(position,), daemon=True).start()
    else:
        _die()


def _is_ours() -> bool:
    return signal.getsignal(signal.SIGTERM) is _on_sigterm


def _replace(old: object, new: "signal._HANDLER") -> None:
    with contextlib.suppress(ValueError):  # only the main thread may set handlers
        if signal.getsignal(signal.SIGTERM) is old:
            signal.signal(signal.SIGTERM, new)


def watch() -> None:
    """A handler that the user has set is left alone."""
    global _watchers
    _watchers += 1
    _replace(signal.SIG_DFL, _on_sigterm)
    if _is_ours():
        sigterm_backstop.arm(_is_ours, lambda: _begin_stop().wait())


def is_worker() -> bool:
    """Whether `multiprocessing` started this process."""
    processes = sys.modules.get("multiprocessing.process")
    return bool(processes and processes.parent_process())


def is_watching() -> bool:
    """Whether this process is writing to an attempt."""
    return _watchers > 0


def unwatch() -> None:
    global _watchers
    _watchers -= 1
    if _watchers <= 0 and _stop is None and not courier.is_closing():
        sigterm_backstop.disarm()
        _replace(_on_sigterm, signal.SIG_DFL)


def _restore_in_child() -> None:
    global _watchers, _stop
    _watchers, _stop = 0, None
    sigterm_backstop.forget_parents()
    _replace(_on_sigterm, signal.SIG_DFL)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_restore_in_child)
