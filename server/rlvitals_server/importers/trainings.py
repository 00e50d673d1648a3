"""The trainings below `rlvitals run` that report for themselves."""

import os
import shutil
import tempfile
import time
from collections import deque
from dataclasses import replace
from pathlib import Path

import psutil

import rlvitals
from rlvitals import launch
from rlvitals.protocol.events import Crash, Status
from rlvitals.recording import check_in
from rlvitals.recording.writer import Contributor, Writer
from rlvitals.transport import courier
from rlvitals_server.importers.child import CASCADE_SECONDS
from rlvitals_server.importers.timeline import Piece

STARTUP_FOLDER = Path(rlvitals.__file__).parent / "integrations" / "startup"
# A log's numbers wait this long, by when a training has said whether it sends them itself.
LOG_DELAY_SECONDS = 2.0
_BROKEN_PIPES = ("EOFError", "BrokenPipeError", "ConnectionResetError")
VANISHED = "its process ended abruptly, though the command around it exited with 0"


class Trainings:
    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="rlvitals-"))
        self._latest: dict[str, check_in.CheckIn] = {}
        self._last_alive: dict[str, float] = {}
        self._sent: set[str] = set()
        self._pieces: deque[tuple[float, Piece]] = deque()
        self._writers: dict[str, Contributor] = {}

    def environment(self, name: str | None, project: str, url: str | None) -> dict[str, str]:
        """What the command needs beyond our own."""
        paths = filter(None, (str(STARTUP_FOLDER), os.environ.get("PYTHONPATH")))
        variables = {
            "PYTHONPATH": os.pathsep.join(paths),
            "RLVITALS_URL": url,
            launch.FOLDER_VARIABLE: str(self._folder),
            launch.NAME_VARIABLE: name,
            launch.PROJECT_VARIABLE: project,
        }
        return {variable: value for variable, value in variables.items() if value}

    def has_mark(self, mark: str) -> bool:
        return (self._folder / mark).exists()

    def __bool__(self) -> bool:
        return bool(self._latest)

    def poll(self, last: bool = False) -> None:
        now = time.monotonic()
        self._latest |= check_in.read_all(self._folder)
        for run, latest in self._latest.items():
            self._sent.update(latest.series)
            if run not in self._last_alive or _is_alive(latest.pid):
                self._last_alive[run] = now
        while self._pieces and (last or now - self._pieces[0][0] > LOG_DELAY_SECONDS):
            self._contribute(self._pieces.popleft()[1])

    def add(self, piece: Piece) -> None:
        """What a followed log has beyond a training's own series goes to that training."""
        self._pieces.append((time.monotonic(), piece))

    def _contribute(self, piece: Piece) -> None:
        running = [each for each in self._latest.values() if each.status == "running"]
        if len(running) > 1:  # nothing says whose log it is
            return
        invitation = (running[0] if running else self._newest()).invitation
        for block in piece.blocks:
            if columns := {n: v for n, v in block.columns.items() if n not in self._sent}:
                if (attempt := invitation.attempt["id"]) not in self._writers:
                    self._writers[attempt] = Contributor(invitation)
                self._writers[attempt].buffer.add_columns(block.steps, columns)

    def _newest(self) -> check_in.CheckIn:
        return max(self._latest.values(), key=lambda each: each.invitation.attempt["started"])

    def finish(self, pid: int, status: Status, reason: str, exceptions: list[Crash]) -> None:
        """Record the end of the command with that `pid` wherever the trainings could not."""
        since = time.monotonic() - CASCADE_SECONDS
        unended = ("running", check_in.EXITED) if status == "crashed" else ("running",)
        died = [
            latest
            for run, latest in self._latest.items()
            if latest.status in unended
            and self._last_alive[run] > since
            and not _is_alive(latest.pid)
        ]
        courier.close_all()  # since a new one begins with what the dead have left in their spools
        writers: list[tuple[Writer, int]] = [(check_in.Heir(each), each.pid) for each in died]
        # To stop a training on purpose may make the command around it fail.
        has_gone_well = {x.status for x in self._latest.values()} <= {"finished", check_in.EXITED}
        if exceptions and has_gone_well and not died:
            writers = [(Contributor(self._newest().invitation), pid)]  # it failed after training
        crashed = [each for each in self._latest.values() if each.status == "crashed"]
        if exceptions and exceptions[-1].type in _BROKEN_PIPES and len(crashed) == 1 and not died:
            # The trainer has reported the pipe, and only we have heard what its worker died of.
            writers = [(Contributor(crashed[0].invitation), pid)]
            # Any before the last were survived, and a line with no frames was merely printed.
            raised = [e for e in exceptions if e.type not in _BROKEN_PIPES and e.place]
            exceptions = [replace(e, phase="env") for e in raised[-1:]]
        for writer, own_pid in writers:
            for exception in exceptions:
                writer.event(exception)
            # Such as behind `| tee`, whose exit code says nothing of a trainer that was killed.
            is_vague = status == "finished" and own_pid != pid
            writer.end("stopped" if is_vague else status, VANISHED if is_vague else reason)

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
