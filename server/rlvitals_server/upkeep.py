"""What the server does between requests: notice silent trainers, and tidy up after idle runs."""

import logging
import threading
import time

from rlvitals.protocol import events
from rlvitals_server.judging import scheduling
from rlvitals_server.judging.advancing import PUT_OFF_SECONDS, advance
from rlvitals_server.services import Services
from rlvitals_server.store import chores, record, retention, runs
from rlvitals_server.store.database import OUTAGES
from rlvitals_server.store.series import writing
from rlvitals_server.store.space import SpaceKeeper
from rlvitals_server.store.tables import Run

log = logging.getLogger(__name__)

ROUND_SECONDS = 1.0
# A longer gap between rounds means that this server was asleep or cut off from its database.
DEAF_SECONDS = 5.0
# While batches wait longer than this or are turned away, a silence may be this server's doing.
# Only a far longer one then counts, so that lasting overload cannot hide a death for ever.
STRAINED_SECONDS, STRAINED_PATIENCE_SECONDS = 2.0, 600.0
# A trainer that called another server may still be calling it. That one may be slow, or have a
# clock that is wrong, so it has this much longer to say whether the trainer is lost.
ADOPTION_SECONDS = 600.0
# A run is judged by the process that hears it. Others step in if that gets nowhere for so long.
STUCK_SECONDS = PUT_OFF_SECONDS + 2 * ROUND_SECONDS
IDLE_SECONDS = 5.0
RETENTION_SECONDS = 3600.0
# What one round may spend on retention.
AGEING_SECONDS = 0.1


class Upkeep:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._listening_since = self._last_round = services.clock()
        self._swept_at, self._space = 0.0, SpaceKeeper(services.database)
        self._ageing: list[int] = []
        # For the runs that others hear: since when each has been behind at one place.
        self._behind_since: dict[tuple[int, int], float] = {}

    def run_until(self, stop: threading.Event) -> None:
        while not stop.wait(ROUND_SECONDS):
            try:
                self.round()
            except OUTAGES as error:
                self._services.note_outage(error)
            except Exception:
                log.exception("upkeep failed")

    def round(self) -> None:
        now, patience = self._services.clock(), self._services.settings.lost_after
        self._note_signs_of_life(now)
        with self._services.database.read() as session:
            newest, silent = chores.last_heard(session), chores.silent(session, now - patience)
            uncompacted = chores.uncompacted(session, now - IDLE_SECONDS)
            self._judge(chores.behind(session, self._services.rules.current().fingerprint), now)
            for run_id in chores.unsettled(session, now - IDLE_SECONDS):
                scheduling.request_replay(self._services, run_id)
        self._note_own_troubles(now)
        # Silence only counts while this server could have heard, whichever worker was called.
        if now - max(self._services.tally.column("listening since")) >= patience:
            for run_id in silent:
                self._mark_lost(run_id, now)
        self._compact(uncompacted[:10])
        self._apply_retention(now)
        self._space.round(newest < now - IDLE_SECONDS, crowded=bool(self._services.crowd.pace))
        self._last_round = self._services.clock()

    def _judge(self, behind: list[tuple[int, str, int]], now: float) -> None:
        before, self._behind_since = self._behind_since, {}
        is_crowded = bool(self._services.crowd.pace)
        scheduling.dismiss_idle_judges(self._services)
        for run_id, heard_by, judged in behind:
            since = self._behind_since[run_id, judged] = before.get((run_id, judged), now)
            if (
                heard_by in (self._services.settings.server_name, "")
                or now - since >= STUCK_SECONDS
            ):
                scheduling.request(self._services, run_id, may_put_off=is_crowded)
        scheduling.request_storing(self._services)

    def _note_own_troubles(self, now: float) -> None:
        services, patience = self._services, self._services.settings.lost_after
        if now - self._last_round > DEAF_SECONDS:
            self._listening_since = now
        if now - min([now, *services.arrivals]) > min(STRAINED_SECONDS, patience / 2):
            services.strained_at = now
        services.tally.set("listening since", max(self._listening_since, services.failed_at))
        services.tally.set("strained at", services.strained_at)
        services.tally.set("last round", now)

    def _note_signs_of_life(self, now: float) -> None:
        """Early, since another server on the database may be the one that is counting."""
        services = self._services
        alive, services.alive = services.alive, set()
        with services.database.read() as session:
            quiet = chores.silent_processes(session, now - services.settings.lost_after / 4)
        if run_ids := [run_id for run_id, process in quiet.items() if process in alive]:
            with services.database.write() as session:
                chores.note_heard(session, run_ids, now, services.settings.server_name)

    def _is_lost(self, run: Run, now: float) -> bool:
        settings, board = self._services.settings, self._services.tally
        is_ours = not run.heard_by or settings.is_this_server(run.heard_by)
        patience = settings.lost_after + (0 if is_ours else ADOPTION_SECONDS)
        # One that was turned away stays away for a while. One that called a frozen worker waits.
        is_strained = now - max(board.column("strained at")) < settings.lost_after + 10
        if is_strained or now - min(board.column("last round")) > DEAF_SECONDS:
            patience += STRAINED_PATIENCE_SECONDS
        return run.status == "running" and run.last_heard < now - patience

    def _mark_lost(self, run_id: int, now: float) -> None:
        services = self._services
        with services.database.write() as session:
            run = runs.lock_run(session, run_id)
            if not (run and self._is_lost(run, now)):
                return
            attempt = runs.last_attempt(session, run)
            assert attempt is not None
            run.status = attempt.status = "lost"
            attempt.end_reason = "it fell silent"
            happened = min(now, run.last_seen + services.settings.lost_after)
            record.add_own_event(session, attempt, events.Lost(now - run.last_seen), happened)
            record.note_growth(run, attempt, {run.step: happened})
        advance(services, run_id, services.rules.current())

    def _compact(self, run_ids: list[int]) -> None:
        for run_id in run_ids:
            with self._services.database.write() as session:
                if run := runs.lock_run(session, run_id):
                    writing.compact_some(session, run)

    def _apply_retention(self, now: float) -> None:
        database, days = self._services.database, self._services.settings.retention_days
        cutoff = now - days * retention.DAY if days else 0.0
        period = min(RETENTION_SECONDS, (days or 1.0) * retention.DAY / 10)
        if not self._ageing and now - self._swept_at > period:
            retention.forget_old_deliveries(database, now)
            retention.forget_old_orphans(database, now)
            self._ageing = retention.runs_begun_before(database, cutoff) if days else []
            self._swept_at = now
        deadline = time.monotonic() + AGEING_SECONDS
        while self._ageing and time.monotonic() < deadline:
            leaves = retention.age(database, self._ageing[-1], cutoff)
            if leaves < retention.LEAVES_AT_ONCE:
                self._ageing.pop()
