"""A command that runs as if we were not there, while we listen to its standard error."""

import contextlib
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from types import FrameType

from rlvitals.guest import harmless
from rlvitals_server.analysis.errors.tracebacks import ExceptionScanner, Raised
from rlvitals_server.importers.bystanders import Witness, relay_after_us
from rlvitals_server.importers.lines import LineSplitter

_FORWARDED = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGBREAK")
# An alert's further lines are indented, as is the first of some tracebacks.
_GOES_ON = re.compile(r'  (?!\+ Exception Group|File ")')
# After the command has ended, its own children may keep its output open for ever.
DRAIN_SECONDS = 1.0
# A worker's traceback comes no longer than this before the trainer's.
CASCADE_SECONDS = 15.0


def _shares_one_file() -> bool:
    try:
        return os.path.sameopenfile(1, 2) and os.fstat(1).st_ino != 0
    except OSError:
        return False


def _copy_window_size(descriptor: int) -> None:
    if sys.platform != "win32":
        import fcntl
        import termios

        with contextlib.suppress(OSError):
            size = fcntl.ioctl(2, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(descriptor, termios.TIOCSWINSZ, size)


def _channel() -> tuple[int, int]:
    """A terminal if ours is one, so that colours and progress bars stay as they are."""
    if sys.platform == "win32" or not os.isatty(2):
        return os.pipe()
    import tty

    ours, theirs = os.openpty()
    tty.setraw(theirs)
    _copy_window_size(ours)
    signal.signal(signal.SIGWINCH, lambda *_: _copy_window_size(ours))
    return ours, theirs


def _resolved(command: list[str]) -> list[str]:
    """As a shell finds it. Windows looks beside our own program first, which in a virtual
    environment is the base Python, and it finds no `.bat`.
    """
    return [shutil.which(command[0]) or command[0], *command[1:]]


class Child:
    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        """Raises `OSError` if it cannot be started."""
        # Each that we were sent, and its `time.monotonic()`.
        self.signals: dict[signal.Signals, float] = {}
        # Since the last exception.
        self.last_lines: deque[str] = deque(maxlen=40)
        self._raised: deque[tuple[float, Raised]] = deque(maxlen=8)
        self._splitter, self._scanner = LineSplitter(), ExceptionScanner()
        self._lock, self._writing, self._is_in_alert = threading.Lock(), False, False
        self._heard = time.monotonic()
        self._unforwarded: queue.SimpleQueue[tuple[int, float]] = queue.SimpleQueue()
        numbers = {getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)}
        # As under nohup or a script's `&`. The command inherits that, but may set a handler.
        self._ignored = {each for each in numbers if signal.getsignal(each) is signal.SIG_IGN}
        for number in numbers - self._ignored:
            signal.signal(number, self._note_signal)
        ours, theirs = _channel()
        try:
            # On a terminal and with `2>&1`, one channel for both keeps their order.
            output = theirs if _shares_one_file() else None
            self._process = subprocess.Popen(
                _resolved(command), stdout=output, stderr=theirs, close_fds=False, env=environment
            )
        finally:
            os.close(theirs)
        for number in self._ignored:
            signal.signal(number, self._note_signal)
        witness = Witness(command)
        self.pid, self._started = self._process.pid, time.monotonic()
        threading.Thread(target=self._forward, args=(witness,), daemon=True).start()
        self._relay = harmless(relay_after_us)(ours)
        self._copier = threading.Thread(target=self._copy, args=(ours,), daemon=True)
        self._copier.start()
        # With a timeout, `Popen.wait` would wake twenty times a second.
        self._waiter = threading.Thread(target=self._process.wait, daemon=True)
        self._waiter.start()

    def _note_signal(self, number: int, _frame: FrameType | None) -> None:
        self._unforwarded.put((number, now := time.monotonic()))
        if number not in self._ignored:
            self.signals[signal.Signals(number)] = now

    def _forward(self, witness: Witness) -> None:
        while True:
            try:
                number, when = self._unforwarded.get(timeout=1)
            except queue.Empty:
                witness.revive()
                continue
            if not witness.has_reached(self.pid, number, when) or when < self._started:
                self._process.send_signal(number)

    def _copy(self, channel: int) -> None:
        with contextlib.suppress(OSError):  # how a terminal says that it has closed
            while data := os.read(channel, 65_536):
                self._writing, left = True, memoryview(data)
                while left:
                    try:
                        left = left[os.write(2, left) :]
                    except BlockingIOError:
                        time.sleep(0.01)
                    except OSError:
                        break  # nobody reads us any more, which is no reason to stop training
                self._listen(data)
                self._writing = False

    @harmless
    def _listen(self, data: bytes, final: bool = False) -> None:
        with self._lock:
            lines = self._splitter.feed(data, final)
            if final:
                lines += [line for line in [self._splitter.rest()] if line[1]]
            for number, text in lines:
                # A trainer's own alerts quote exceptions that it has already reported.
                self._is_in_alert = text.startswith("rlvitals: ") or (
                    self._is_in_alert and not self._scanner.is_inside and bool(_GOES_ON.match(text))
                )
                if self._is_in_alert:
                    continue
                # An exception is known to be complete only at the next line, which may come late.
                self._raised += [(self._heard, each) for each in self._scanner.feed(number, text)]
                self._heard = time.monotonic()
                if self._scanner.is_inside:
                    self.last_lines.clear()
                else:
                    self.last_lines.append(text[:1000])

    def take_exceptions(self, since: float) -> list[Raised]:
        """The last that was printed since that `time.monotonic()`, and those that led up to it."""
        with self._lock:
            self._raised += [(self._heard, each) for each in self._scanner.flush()]
            printed = list(self._raised)
            self._raised.clear()
        if not printed or printed[-1][0] < since:
            return []
        together = [raised for when, raised in printed if when > printed[-1][0] - CASCADE_SECONDS]
        # Ray prints a worker's exception twice, and then one of its own that says nothing more.
        kinds = {raised.kind: raised for raised in together}
        return [raised for raised in kinds.values() if raised.type != "TuneError"] or together

    def wait(self, seconds: float) -> int | None:
        """Its exit code, which is negative for a signal, or None if it still runs."""
        self._waiter.join(seconds)
        if (code := self._process.returncode) is None:
            return None
        self._copier.join(DRAIN_SECONDS)
        while self._writing:
            self._copier.join(0.05)
        self._listen(b"", final=True)
        if self._relay and not self._copier.is_alive():
            with self._relay:
                self._relay.kill()
        return code
