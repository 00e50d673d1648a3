"""Record SIGTERM as a stop, and then die of it exactly as the process would have."""

import _signal  # type: ignore[import-not-found]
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


class _Handler(int):
    """`signal` reports it as the `SIG_DFL` that it equals, and only `_signal` tells them apart.

    A script may set its handler only where there is none, or leave the exit to an earlier one.
    """

    def __call__(self, _number: int, _frame: FrameType | None) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        stop = _begin_stop()
        if position := stop.wait_until_blocked():
            # The trainer goes on just until it has let go of that lock, whichever it is.
            _signal.signal(signal.SIGTERM, self)
            threading.Thread(target=stop.signal_when_past, args=(position,), daemon=True).start()
        else:
            _die()


_handler = _Handler(signal.SIG_DFL)


def _is_ours() -> bool:
    return _signal.getsignal(_signal.SIGTERM) is _handler


def _replace(old: int, new: int) -> None:
    if _signal.getsignal(_signal.SIGTERM) is old:
        with contextlib.suppress(ValueError):  # only the main thread may set handlers
            _signal.signal(signal.SIGTERM, new)
            if new is _handler:
                sigterm_backstop.arm(_is_ours, lambda: _begin_stop().wait())


def watch() -> None:
    global _watchers
    _watchers += 1
    # Only now: a script that later puts the default back may be on its way to a last checkpoint.
    if _stop is None:
        _replace(_signal.SIG_DFL, _handler)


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
        _replace(_handler, _signal.SIG_DFL)


def _restore_in_child() -> None:
    global _watchers, _stop
    _watchers, _stop = 0, None
    sigterm_backstop.forget_parents()
    _replace(_handler, _signal.SIG_DFL)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_restore_in_child)
