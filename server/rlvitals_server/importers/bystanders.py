"""Two small processes beside a command, so that it does not suffer from our standing in between."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from typing import Any

# A scheduler signals a job's processes one after the other.
SPREAD_SECONDS = 0.05
ANSWER_SECONDS = 2.0

# Its input ends when we do. Its second descriptor is the command's output, to be read.
_RELAY = """
import os
os.read(0, 1)
while True:
    try: data = os.read(1, 65536)
    except OSError: break
    if not data: break
    try:
        while data: data = data[os.write(2, data):]
    except OSError: pass
"""


def relay_after_us(channel: int) -> "subprocess.Popen[bytes]":
    """What outlives us, as a job in the background does, would die of a pipe that nobody reads."""
    apart: dict[str, Any] = {"start_new_session": True}
    if sys.platform == "win32":
        apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    command = [sys.executable, "-I", "-S", "-c", _RELAY]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=channel, **apart)


class Witness:
    """Dies of any signal that is sent to our whole group or job, and so has reached the command.

    A second Ctrl-C would abort a checkpoint. It has the command's words, for `pkill -f` to find.
    """

    def __init__(self, command: list[str]) -> None:
        self._command = ["sh", "-c", "ulimit -c 0; while read x; do echo; done", *command]
        self._process: subprocess.Popen[bytes] | None = None
        self._last_death = (0, 0.0)  # the signal, and until when it may have come to us
        if sys.platform != "win32":
            self._start()

    def _start(self) -> None:
        self._process, pipe = None, subprocess.PIPE
        with contextlib.suppress(OSError):
            self._process = subprocess.Popen(self._command, 0, None, pipe, pipe, subprocess.DEVNULL)

    def revive(self, spread: float = SPREAD_SECONDS) -> None:
        """Call now and then, so that a death of its own is not put down to a later signal."""
        if (process := self._process) and not _answers(process):
            self._start()
            with process:
                process.kill()
            self._last_death = -process.returncode, time.monotonic() + spread

    def has_reached(self, pid: int, number: int, when: float) -> bool:
        """Whether that process has had the signal which we got at that `time.monotonic()`."""
        if sys.platform == "win32":  # whose console signals all of its processes
            return number != signal.SIGTERM
        time.sleep(max(0.0, when + SPREAD_SECONDS - time.monotonic()))
        self.revive(spread=0)
        with contextlib.suppress(OSError):
            is_for_all = number == self._last_death[0] and when <= self._last_death[1]
            return is_for_all and os.getpgid(pid) == os.getpgrp()
        return False


def _answers(echo: "subprocess.Popen[bytes]") -> bool:
    """However busy the machine is, it cannot do so with a signal pending."""
    assert echo.stdin and echo.stdout
    with contextlib.suppress(OSError):
        echo.stdin.write(b"\n")
    return bool(select.select([echo.stdout], [], [], ANSWER_SECONDS)[0] and echo.stdout.read(1))
