"""One attempt at a run: one `learn()` call or one `Run` block, and its owner."""

import contextlib
import platform
import secrets
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlvitals import guest
from rlvitals.guest import harmless
from rlvitals.protocol import counter, events, wire
from rlvitals.protocol.aliases.tuners import trial_number
from rlvitals.recording import (
    check_in,
    crashes,
    identity,
    limits,
    notebook,
    provenance,
    termination,
    versions,
)
from rlvitals.recording.buffer import Contents
from rlvitals.recording.terminal import Terminal
from rlvitals.recording.watchdog import Watchdog
from rlvitals.recording.writer import Destination, Invitation, Writer

# A setting with more is data, such as a vocabulary, and would take seconds to send.
MOST_SETTING_ITEMS = 1024


class Attempt(Writer):
    owns_attempt = True

    def __init__(
        self,
        run: identity.Identity,
        destination: Destination,
        *,
        source: str,
        start_counter: int | None = None,
        verbose: bool = True,
    ) -> None:
        super().__init__(destination)
        self.identity = run
        self.run_url: str | None = None
        self.tags: list[str] | None = None
        # Each is called before the end is recorded, with its status and the exception, if any.
        self.on_end: list[Callable[[str, BaseException | None], object]] = []
        # Each is called on the sending thread with every alert that fires or escalates.
        self.on_alert: list[Callable[[dict[str, Any]], object]] = []
        # Each is called on the sending thread with every receipt, also after the end.
        self.on_receipt: list[Callable[[dict[str, Any]], object]] = []
        self._terminal, self._source = Terminal(run, verbose), source
        self._config: events.Config | None = None
        self.watchdog = Watchdog(run.run_key, limits.stall_seconds(), self._report_pause)
        self._inline = notebook.show(run, start_counter) if verbose else None
        self._series: set[str] = set()
        self._ends_with_process = self._has_noted_a_fault = False
        # An exception that the script has caught, if the training has not gone on since.
        self.caught: Callable[[], events.Crash | None] = lambda: None
        self._told: events.Crash | None = None
        self._number(start_counter)
        self._check_in("running")
        self._open()

    def _number(self, start_counter: int | None) -> None:
        self.id, self._seq = secrets.token_hex(12), 0
        self._header["attempt"] = {
            "id": self.id,
            "lineage": self.identity.run_key,
            "process": self._courier.process,
            "project": self.identity.project,
            "name": self.identity.name,
            "group": self.identity.group,
            "resume": self.identity.resume,
            "new_training": self.identity.new_training,
            "source": self._source,
            "started": time.time(),
            "start_counter": start_counter,
        }
        self.identity = replace(self.identity, new_training=False)

    def invitation(self) -> Invitation:
        return Invitation(self._header["attempt"], Destination(self._url, self._token, False))

    def _check_in(self, status: str) -> None:
        if check_in.is_expected():
            series = [*self._series]
            check_in.CheckIn(self.invitation(), self._pid, self._seq, series, status).leave()

    def _report_pause(self, data: events.EventData) -> None:
        if not self.ended:
            self.event(data)

    def describe(self, config: events.Config) -> None:
        host = events.Host(platform.node(), platform.system(), self._pid)
        with contextlib.suppress(RuntimeError):  # an account without one
            host.home = str(Path.home())
        self._config = replace(config, versions=versions.imported(), host=host, tags=self.tags)
        harmless(_abridge)(self._config)
        harmless(_add_provenance)(self._config)
        self.event(self._config)

    @harmless
    def end(self, status: events.Status = "finished", reason: str = "") -> None:
        self._end(status, reason, None)

    @harmless
    def fail(self, error: BaseException, crash: events.Crash | None = None) -> None:
        """End because `error` is passing. Ctrl-C and a clean `sys.exit` are no crash."""
        status, reason = crashes.ending(error)
        self._end(status, reason, error, crash)

    def _end(
        self,
        status: events.Status,
        reason: str,
        error: BaseException | None,
        crash: events.Crash | None = None,
    ) -> None:
        if self.ended or self.inherited:
            return
        self.ended = True
        if status == "finished" and (crash := self.caught()):
            status, reason, self._ends_with_process = "crashed", crash.type, False
        try:
            for hook in self.on_end:
                hook(status, error)
            self._note_faults()
            if status == "crashed" and error is not None:
                crash = crash or crashes.describe(error)
            if status == "crashed" and crash:
                self._tell(crash)
        finally:
            self.on_end, self.on_alert, self.caught = [], [], lambda: None
            self.watchdog.release()
            identity.release(self.identity)
            facts = self._config and self._config.facts
            self._terminal.end(bool(facts and facts.trains_in_parts))
            self._close(status, reason)
            if self._inline:
                self._inline.set_status(status)

    def _note_faults(self) -> None:
        """A check that has passed may rest on a probe that stopped."""
        if guest.faults and not self._has_noted_a_fault:
            self._has_noted_a_fault, place = True, next(iter(guest.faults))
            self.note(f"rlvitals had a fault of its own in {place}, so data may be missing.")

    def _tell(self, crash: events.Crash) -> None:
        if crash is not self._told:
            self._told = crash
            self.event(crash)

    def end_with_process(self, signal_name: str | None = None) -> None:
        if signal_name and not self.watchdog.has_left_its_loop():
            self.end("stopped", signal_name)
        elif error := getattr(sys, "last_value", None) if not hasattr(sys, "ps1") else None:
            self.fail(error)
        else:
            # The launcher blames a command's failure on these. A worker's would have been seen.
            self._ends_with_process = not termination.is_worker()
            self.end()

    # The courier's side

    def _record(self, contents: Contents) -> bytes:
        if self._inline:
            self._inline.add(contents.blocks)
        record = super()._record(contents)
        self._series.update(*(block.columns for block in contents.blocks))
        ends = [event["data"] for event in contents.events if event["kind"] == events.End.kind]
        status = ends[-1]["status"] if ends else "running"
        self._check_in(check_in.EXITED if ends and self._ends_with_process else status)
        return record

    def _took(self, points: int) -> None:
        self.watchdog.observe(self.buffer.counter, points)
        self._note_faults()
        if (
            (crash := self.caught())
            and crash is not self._told
            and self.watchdog.has_left_its_loop()
        ):
            self._tell(crash)

    def _counter_went_back(self) -> list[bytes]:
        """The rest is a new attempt with the same configuration."""
        end = events.on_wire(events.End("stopped", counter.REASON), None, time.time())
        last = self._record(Contents(events=[end]))
        self._number(None)
        if self._inline:
            self._inline.begin(None)
        config = [events.on_wire(self._config, None, time.time())] if self._config else []
        return [last, self._record(Contents(events=config))]

    def receive(self, receipt: dict[str, Any], server_url: str) -> None:
        self.run_url = f"{server_url}/#/runs/{receipt['run']['id']}"
        if self._inline:
            self._inline.receive(receipt, self.run_url)
        for hook in self.on_receipt:
            hook(receipt)
        for alert in self._terminal.receive(receipt, self.run_url):
            for hook in self.on_alert:
                hook(alert)


def _abridge(config: events.Config) -> None:
    config.hyperparameters = {
        name: wire.plain(value, most_items=MOST_SETTING_ITEMS)
        for name, value in config.hyperparameters.items()
    }


def _add_provenance(config: events.Config) -> None:
    config.seed = provenance.seed_in(config.hyperparameters)
    config.command_line, config.git_commit = provenance.own_command_line(), provenance.git_commit()
    config.trial = trial_number()
