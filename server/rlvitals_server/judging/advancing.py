"""Judge what a run's record has gained, and store and announce what the rules find."""

import time
from bisect import bisect_left
from functools import partial
from itertools import groupby

from rlvitals.protocol import events
from rlvitals.protocol.surprises import Surprises
from rlvitals_server.analysis.rules.config import RuleBook
from rlvitals_server.delivery import finishing, outbox
from rlvitals_server.judging.docket import Docket, Ruling
from rlvitals_server.services import Services
from rlvitals_server.store import alerts, record, runs
from rlvitals_server.store.database import Session
from rlvitals_server.store.record import Cursor, Growth, RecordReader, Slice
from rlvitals_server.store.series.reading import by_name
from rlvitals_server.store.tables import Run

# The longest that a busy server puts off judging what holds no surprise, or storing a judgement
# which found nothing.
PUT_OFF_SECONDS = 4.0
# The same for one that can hardly store all that comes, and with it the next surprise.
PRESSED_SECONDS = 20.0
# A judgement that has waited this long is stored along with other runs'.
STORED_TOGETHER_SECONDS, MOST_STORED_TOGETHER = 2.5, 64
# A judge that is further behind reads the points from the database.
MOST_HELD_POINTS = 500_000


def advance(services: Services, run_id: int, book: RuleBook) -> Run | None:
    """Through all that is there now, unless the cursor has been reset. Returns the run as it is."""
    return Judge(services, run_id).advance(book)


def store_together(services: Services, judges: list["Judge"]) -> None:
    """Judgements that found nothing, in one transaction. A run that is locked can wait."""
    due = {judge.run_id: judge for judge in judges if judge.owes_storing}
    if run_ids := [*due][:MOST_STORED_TOGETHER]:
        try:
            with services.database.write() as session:
                for run in runs.lock_if_free(session, run_ids):
                    due[run.id].save(run)
        except BaseException:
            for judge in due.values():
                judge.forget()
            raise


class Judge:
    """Follows one run, and keeps the rules' state in memory from one batch to the next.

    That is only a short cut. Whatever it has not stored, any judge can work out again.
    """

    def __init__(self, services: Services, run_id: int) -> None:
        self._services, self.run_id = services, run_id
        self._docket: Docket | None = None
        self._version = (0, 0)  # of the stored state that the docket goes on from
        # In the run's count of appends: how far the docket is, and how far ingest says the run is.
        self._judged = self._announced = 0
        self._held: dict[int, tuple[Growth, int]] = {}  # with its number of points
        self._unstored_since: float | None = None
        self._surprises, self.is_surprised = Surprises(), False
        self.used_at = time.monotonic()

    def hear(self, appended: int, growth: Growth | None) -> None:
        """The only method that another thread may call."""
        if growth and (points := sum(block.points for block in growth.blocks)) <= MOST_HELD_POINTS:
            if points + sum(size for _, size in [*self._held.values()]) <= MOST_HELD_POINTS:
                self._held[appended] = growth, points
            self.is_surprised |= self._surprises.are_in(growth.blocks)
        self._announced = max(self._announced, appended)
        self.used_at = time.monotonic()
        self._unstored_since = self._unstored_since or self.used_at

    def may_rest(self, is_pressed: bool) -> bool:
        """Whether all that is new is more of the same points, and has not waited long."""
        docket, patience = self._docket, PRESSED_SECONDS if is_pressed else PUT_OFF_SECONDS
        if self.is_surprised or not (docket and self._is_within(patience)):
            return False
        return self._judged >= self._announced or bool(self._held_since(docket, self._announced))

    @property
    def owes_storing(self) -> bool:
        is_old = self._unstored_since is not None and not self._is_within(STORED_TOGETHER_SECONDS)
        return is_old and self._docket is not None and self._judged >= self._announced

    def save(self, run: Run) -> None:
        """The caller holds the run's lock, and calls `forget` if its transaction fails."""
        if self._docket and _version(run) == self._version:
            self._unstored_since = None
            self._docket.save(run)
            run.judged, self._version = self._judged, _version(run)

    def forget(self) -> None:
        self._docket = None

    def advance(self, book: RuleBook, may_put_off: bool = False) -> Run | None:
        """As the function. Also returns None where it has put off storing."""
        self.used_at, self.is_surprised, announced = time.monotonic(), False, self._announced
        if self._docket and self._docket.book is not book:
            self._docket = None
        try:
            if (docket := self._docket) and (piece := self._held_slice(docket, announced)):
                ruling = docket.judge(piece)
                self._judged, self._unstored_since = announced, self._unstored_since or self.used_at
                if not ruling.findings and may_put_off and self._can_wait(announced):
                    return None
                run = self._commit(docket, piece, ruling, announced)
                if run and (may_put_off or run.judged == run.appended):
                    return run
            elif may_put_off and self._can_wait(announced):
                return None
            return self._read_on(book)
        except BaseException:
            self._docket = None  # it may be past findings that were never stored
            raise
        finally:
            for number in [*self._held]:
                if number <= announced:
                    del self._held[number]

    def _can_wait(self, announced: int) -> bool:
        return bool(self._docket) and self._judged >= announced and self._is_within(PUT_OFF_SECONDS)

    def _is_within(self, seconds: float) -> bool:
        since = self._unstored_since
        return since is not None and time.monotonic() - since < seconds

    def _held_since(self, docket: Docket, announced: int) -> list[Growth]:
        """All from the docket's cursor on, if ingest has handed over all of that."""
        numbers = range(self._judged + 1, announced + 1)
        if not numbers or not all(number in self._held for number in numbers):
            return []
        growths, here = [self._held[number][0] for number in numbers], docket.cursor
        last = growths[-1]
        place = last.rearrangements, last.after.attempt, last.after.events
        return growths if place == (self._version[1], here.attempt, here.events) else []

    def _held_slice(self, docket: Docket, announced: int) -> Slice | None:
        if not (growths := self._held_since(docket, announced)):
            return None
        series, last = by_name(block for growth in growths for block in growth.blocks), growths[-1]
        step = max(last.after.step, docket.cursor.step)
        return Slice(last.attempt, series, [], step, None, last.after)

    def _read_on(self, book: RuleBook) -> Run | None:
        until: Cursor | None = None
        while not self._services.stopping.is_set():
            with self._services.database.read() as session:
                run, last = record.run_to_judge(session, self.run_id), None
                if run is None or run.cursor is None or run.judged == run.appended:
                    if run is None or _version(run) != self._version:
                        self._docket = None
                    return run
                if self._docket is None or _version(run) != self._version:
                    self._docket, until = Docket.resumed(book, run), None
                    self._version = _version(run)
                docket = self._docket
                if until is None:
                    last = runs.last_attempt(session, run)
                    assert last is not None
                    until, appended = record.end_of(run, last), run.appended
                at_hand = last if last and last.number == docket.cursor.attempt else None
                piece = docket.reader.next_slice(session, run, docket.cursor, until, at_hand)
            is_first, is_last = docket.cursor == Cursor(), piece.after == until
            ruling = docket.judge(piece)
            run = self._commit(docket, piece, ruling, appended if is_last else None, is_first)
            if run and is_last:
                self._judged, docket.reader = appended, RecordReader()  # which holds no points
                return run
        return None

    def _commit(
        self, docket: Docket, piece: Slice, ruling: Ruling, judged: int | None, first: bool = False
    ) -> Run | None:
        """None if another judge was quicker, or the record has moved."""
        services, self._unstored_since = self._services, None
        with services.database.write() as session:
            run = runs.lock_run(session, self.run_id)
            if run is None or _version(run) != self._version:
                self._docket = None
                return None
            docket.save(run)
            run.judged_by = docket.book.fingerprint if first else run.judged_by
            run.judged = run.judged if judged is None else judged
            _store(session, services, run, piece, ruling)
            if any(isinstance(event.data, events.End) for event in piece.events):
                finishing.enqueue(session, services, run, piece.attempt)
        self._version = _version(run)
        return run


def _version(run: Run) -> tuple[int, int]:
    return run.judgements, run.rearrangements


def _store(session: Session, services: Services, run: Run, piece: Slice, ruling: Ruling) -> None:
    if not (ruling.findings or ruling.fresh_weights):
        return
    run.generation += ruling.fresh_weights
    attempt = piece.attempt
    steps, times = attempt.arrivals.get("steps", []), attempt.arrivals.get("times", [])

    def when(step: int) -> float:
        """For a spool that was sent late, this is long ago."""
        if attempt.is_history:  # one batch may hold days
            return piece.time_of(step)
        return float(times[bisect_left(steps[:-1], step)] if times else attempt.last_seen)

    current, admit = alerts.current_alerts(session, run), partial(alerts.insert, session)
    changes = alerts.apply(run, current, ruling.findings, attempt.id, when, admit)
    announce(session, services, run, changes, aloud=not attempt.is_history)


def announce(
    session: Session, services: Services, run: Run, changes: list[alerts.Change], aloud: bool
) -> None:
    """To the trainer, and if `aloud` to the webhooks."""
    if any(change.kind != "resolved" and change.alert.severity != "info" for change in changes):
        run.alarmed = services.clock()
    session.flush()
    for happened, together in groupby(changes if aloud else (), lambda change: change.happened):
        outbox.enqueue(session, services, run, list(together), happened)
