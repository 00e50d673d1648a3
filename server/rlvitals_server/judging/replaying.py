"""Judge a run again from its beginning, while the live judging goes on."""

from dataclasses import dataclass

from pydantic_core import from_json

from rlvitals_server.analysis.rules.config import RuleBook
from rlvitals_server.judging.advancing import announce
from rlvitals_server.judging.docket import Docket
from rlvitals_server.judging.reconciling import Outcome, Reconciliation
from rlvitals_server.services import Services
from rlvitals_server.store import alerts, record, runs
from rlvitals_server.store.database import Session
from rlvitals_server.store.record import Cursor, Slice
from rlvitals_server.store.series.following import aged_series
from rlvitals_server.store.tables import Alert, Run

# The replay takes the run's lock when it is within this many points of the live judging.
LOCKED_POINTS = 50_000


def replay(services: Services, run_id: int, book: RuleBook, aloud: bool) -> Outcome | None:
    """None if the run is gone. If `aloud`, webhooks hear of what is now open, or no longer is."""
    work: _Replay | None = None
    while not services.stopping.is_set():
        with services.database.read() as session:
            if (run := record.run_to_judge(session, run_id)) is None:
                return None
            if work is None or not work.still_holds(run):
                work = _Replay.begin(session, run, book)
            until = _target(session, run)
            piece = None if work.is_near(until) else work.next_slice(session, run, until)
        if piece:
            work.judge(piece)
            continue
        with services.database.write() as session:
            run = runs.lock_run(session, run_id) and record.run_to_judge(session, run_id)
            if run and work.still_holds(run):
                return work.finish(session, services, run, aloud)
    return None


def _target(session: Session, run: Run) -> Cursor:
    """No further than the live judging, which announces what is new."""
    last = runs.last_attempt(session, run)
    assert last is not None
    return record.end_of(run, last) if run.cursor is None else Cursor(**run.cursor)


@dataclass
class _Replay:
    docket: Docket
    aged: set[str]
    rearrangements: int
    # Neither it nor its alerts are stored.
    stand_in: Run
    found: list[Alert]
    current: list[Alert]

    @classmethod
    def begin(cls, session: Session, run: Run, book: RuleBook) -> "_Replay":
        aged = aged_series(session, run)
        stand_in = Run(id=run.id, generation=0, revision=0, muted_rules={})
        return cls(Docket(book, aged), aged, run.rearrangements, stand_in, [], [])

    def still_holds(self, run: Run) -> bool:
        return run.rearrangements == self.rearrangements

    def is_near(self, until: Cursor) -> bool:
        here = self.docket.cursor
        left = sum(count - here.points.get(name, 0) for name, count in until.points.items())
        return here == until or (here.attempt == until.attempt and left <= LOCKED_POINTS)

    def next_slice(self, session: Session, run: Run, until: Cursor) -> Slice:
        return self.docket.reader.next_slice(session, run, self.docket.cursor, until)

    def judge(self, piece: Slice) -> None:
        ruling = self.docket.judge(piece)
        if ruling.findings or ruling.fresh_weights:
            self.stand_in.generation += ruling.fresh_weights
            recent = len(self.found) - alerts.RECENT_ALERTS
            self.current = [a for a in self.current if a.resolved is None or a.id > recent]
            run, attempt_id = self.stand_in, piece.attempt.id
            alerts.apply(run, self.current, ruling.findings, attempt_id, piece.time_of, self._admit)

    def _admit(self, alert: Alert) -> None:
        self.found.append(alert)
        alert.id = len(self.found)

    def finish(self, session: Session, services: Services, run: Run, aloud: bool) -> Outcome:
        docket, until = self.docket, _target(session, run)
        while docket.cursor != until:
            self.judge(self.next_slice(session, run, until))
        if run.cursor is None:  # it has been through what was never judged, which may be news
            run.judged, aloud = run.appended, True
        run.generation = self.stand_in.generation
        reconciliation = Reconciliation(session, run, docket.book, self.aged, aloud)
        outcome = reconciliation.take(self.found)
        reconciliation.mend(docket.state, from_json(run.rule_state))
        docket.save(run)
        run.judged_by, run.is_unsettled = docket.book.fingerprint, False
        last = runs.last_attempt(session, run)
        if aloud and last:
            announce(session, services, run, reconciliation.changes, aloud=not last.is_history)
        return outcome
