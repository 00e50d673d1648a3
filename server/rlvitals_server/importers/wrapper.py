"""`rlvitals run`: monitor a command from outside.

A training that is attached reports for itself. Otherwise the command and its logs are the run.
Data goes through the trainer's spool, so a server that is down loses nothing and delays nothing.
"""

import contextlib
import functools
import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path

from rlvitals import launch, settings
from rlvitals.guest import harmless, say
from rlvitals.protocol.events import Config
from rlvitals.recording import identity, provenance
from rlvitals.recording.writer import Destination
from rlvitals.transport import courier, local_server
from rlvitals.transport.client import Client
from rlvitals_server.errors import UserError
from rlvitals_server.importers import naming
from rlvitals_server.importers.child import Child
from rlvitals_server.importers.discovery import default_name
from rlvitals_server.importers.outcome import outcome
from rlvitals_server.importers.own_runs import RECENT_SECONDS, OwnRuns
from rlvitals_server.importers.trainings import Trainings
from rlvitals_server.importers.watching import POLL_SECONDS, Watcher

# How long a command has to begin a training that reports for itself, before it is a run as it is:
# until it imports a framework, and from then on.
IMPORT_SECONDS, SET_UP_SECONDS = 10.0, 300.0
# Between looks at trainings that report for themselves, when there is no log to follow.
IDLE_SECONDS = 2.0


class _Monitor:
    """`trainings` is None if nothing is attached."""

    def __init__(
        self,
        watcher: Watcher | None,
        child: Child,
        trainings: Trainings | None,
        open_own: Callable[[], OwnRuns],
        run_was_asked_for: bool,
    ) -> None:
        self._watcher, self._child, self._trainings = watcher, child, trainings
        self._open_own, self._run_was_asked_for = open_own, run_was_asked_for
        self._own = open_own() if trainings is None else None
        self._began = time.monotonic()

    @harmless
    def poll(self, last: bool = False) -> None:
        grown = list(self._watcher.poll(last)) if self._watcher else []
        if (trainings := self._trainings) is not None:
            trainings.poll()
        if trainings:
            if self._own:
                self._own.give_way()
                self._own = None
            for log, entries in grown:
                for piece in log.timeline.take(entries):
                    trainings.add(piece)
            return
        has_points = any(entries.points for _, entries in grown)
        if self._own is None and (has_points or self._is_a_run_by_itself(last)):
            self._own = self._open_own()
        if self._own:
            self._own.take(grown)

    def _is_a_run_by_itself(self, has_ended: bool) -> bool:
        assert self._trainings is not None
        if self._trainings.has_mark(launch.PYTHON) and not self._run_was_asked_for:
            return False
        patience = SET_UP_SECONDS if self._trainings.has_mark(launch.FRAMEWORK) else IMPORT_SECONDS
        return has_ended or time.monotonic() - self._began > patience

    @harmless
    def finish(self, code: int) -> None:
        self.poll(last=True)
        child = self._child
        recent = child.take_exceptions(time.monotonic() - RECENT_SECONDS)
        status, reason, exceptions = outcome(code, recent, child.signals, child.last_lines)
        if self._trainings:
            self._trainings.poll(last=True)
            self._trainings.finish(child.pid, status, reason, exceptions)
        elif self._own or status == "crashed":
            (self._own or self._open_own()).finish(status, reason, exceptions, recent)
        else:
            say("the command trained nothing that could be attached to, so there is no run")


def _watch(logdir: Path) -> Watcher:
    """What is in the logs already belongs to earlier runs."""
    watcher = Watcher(logdir)
    with contextlib.suppress(OSError):
        watcher.search()
    for log in watcher.logs:
        with contextlib.suppress(UserError):
            log.read(final=False)
    return watcher


def _start_local_server() -> None:
    """The command's own environment may lack what a server needs."""
    local_server.ensure(Client(settings.local_url(), settings.token()), settings.home())


def wrap(
    command: list[str],
    logdir: Path | None,
    name: str | None,
    project: str,
    group: str | None,
    url: str | None,
    attach: bool,
) -> int:
    """Returns the exit code to pass on."""
    naming.check_names(name=name, project=project, group=group)
    try:
        group = identity.checked_group(group)
        destination = Destination(url)
    except ValueError as error:
        raise UserError(str(error)) from None
    script = Path(next((word for word in command if word.endswith(".py")), command[0]))
    has_module = script.stem.startswith("python") and "-m" in command[1:-1]
    stem = command[command.index("-m") + 1].rpartition(".")[2] if has_module else script.stem
    made_up = default_name(logdir) if logdir else stem or "run"
    program = Config(
        command=script.name,
        command_line=provenance.command_line(command),
        git_commit=provenance.git_commit(str(script)),
        seed=provenance.seed_on(command),
    )
    if name is None:
        run = identity.unnamed(naming.fitted(made_up), project, group, program.seed)
    else:
        run = identity.Identity(naming.fitted(name), project, group=group)
    if group:
        os.environ[identity.GROUP_VARIABLE] = group
    watcher = _watch(logdir) if logdir else None
    with contextlib.ExitStack() as stack:
        trainings = stack.enter_context(contextlib.closing(Trainings())) if attach else None
        variables = {} if trainings is None else trainings.environment(name, project, url)
        try:
            child = Child(command, os.environ | variables)
        except OSError as error:
            say(f"cannot run {command[0]}: {error.strerror}")
            return 127 if isinstance(error, FileNotFoundError) else 126
        if attach and settings.configured_url(url) is None and settings.autostart():
            threading.Thread(target=_start_local_server, daemon=True).start()
        open_own = functools.partial(OwnRuns, watcher, run, destination, child, program)
        monitor = harmless(_Monitor)(watcher, child, trainings, open_own, bool(name or logdir))
        pause = POLL_SECONDS
        while (code := child.wait(pause)) is None:
            if monitor:
                monitor.poll()
            if trainings and not watcher:
                pause = IDLE_SECONDS
        if monitor:
            monitor.finish(code)
    courier.close_all()
    if code == -signal.SIGINT:  # only this makes a shell leave its loop
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
    if code >= 2**31:  # a status of Windows, which `sys.exit` takes only with a sign
        return code - 2**32
    return 128 - code if code < 0 else code
