"""Store one request. Ingest only checks and appends; judging follows by itself."""

import time
from dataclasses import dataclass
from functools import cached_property

from rlvitals.protocol import events
from rlvitals_server.analysis.restarts.boundary import Certainty
from rlvitals_server.errors import UserError
from rlvitals_server.ingest.header import CheckedBatch, parse
from rlvitals_server.ingest.intake import SKEW_SECONDS, Intake
from rlvitals_server.ingest.placement import Placement
from rlvitals_server.judging import scheduling
from rlvitals_server.services import Services
from rlvitals_server.shapes import SummaryOut, summary_out
from rlvitals_server.store import alerts, attempts, runs
from rlvitals_server.store.database import Session
from rlvitals_server.store.record import Growth
from rlvitals_server.store.series import writing
from rlvitals_server.store.tables import Alert, Attempt, Run

# An alert that is over goes on being listed for so long, in case the trainer missed a reply.
RETELL_SECONDS = 60.0
# The longest that a request may have waited for this server to start.
START_SECONDS = 50.0


@dataclass
class Receipt:
    writer: str
    attempt: Attempt
    run: Run
    alerts: list[Alert]
    # Whether the request ended the attempt, so that its sender will not call again.
    is_last: bool
    # The runs that now need judging. After a split there are two.
    grown: list[int]
    refused_series: list[str]
    new_training: Certainty | None
    summary: SummaryOut | None
    points: int
    growth: Growth | None


def clock_skew(services: Services, sender_clock: float | None, began: float) -> float:
    """`began` is when the request's first bytes came.

    A delay that is taken for skew makes a dead trainer seem to outlive its successor.
    """
    skew = 0.0 if sender_clock is None else began - sender_clock
    has_waited = began - services.ready_at < SKEW_SECONDS
    return 0.0 if -SKEW_SECONDS <= skew <= (START_SECONDS if has_waited else SKEW_SECONDS) else skew


@dataclass
class Request:
    body: bytes
    skew: float = 0.0

    @cached_property
    def by_writer(self) -> dict[str, list[CheckedBatch]]:
        found: dict[str, list[CheckedBatch]] = {}
        for batch in parse(self.body):
            found.setdefault(batch.header.attempt.id, []).append(batch)
        return found


def ingest(services: Services, body: bytes, skew: float = 0.0) -> list[Receipt]:
    return ingest_alone(services, Request(body, skew))


def ingest_alone(services: Services, request: Request) -> list[Receipt]:
    now, began, receipts = services.clock(), time.perf_counter(), []
    for batches in request.by_writer.values():
        with services.database.write() as session, session.no_autoflush:
            receipts.append(_store(services, session, batches, request.skew, now))
            _add_alarms(session, receipts[-1:], now)
        _publish(services, receipts[-1])
    services.tally.add("ingest requests")
    services.tally.add("ingest seconds", time.perf_counter() - began)
    return receipts


def ingest_together(services: Services, requests: list[Request]) -> list[Receipt | None]:
    """Store in one transaction those that merely go on with a run. None for each of the others.

    It waits for no run's lock. If it raises, nothing is stored.
    """
    now, began = services.clock(), time.perf_counter()
    wanted = [_attempt_continued(request) for request in requests]
    receipts: list[Receipt | None] = [None] * len(requests)
    if not any(wanted):
        return receipts
    with services.database.write() as session, session.no_autoflush, writing.gathering(session):
        places = attempts.lock_current(session, [each for each in wanted if each])
        for index, request in enumerate(requests):
            if place := places.pop(wanted[index], None):
                (batches,) = request.by_writer.values()
                del request.by_writer  # storing changes the batches, and may have to be repeated
                found = Placement(*place)
                receipts[index] = _store(services, session, batches, request.skew, now, found)
        _add_alarms(session, [*filter(None, receipts)], now)
    for receipt in filter(None, receipts):
        _publish(services, receipt)
        services.tally.add("ingest requests")
        if writing.is_full(receipt.run):
            scheduling.request_compaction(services, receipt.run.id)
    services.tally.add("ingest seconds", time.perf_counter() - began)
    return receipts


def _attempt_continued(request: Request) -> str:
    try:
        batches, *others = request.by_writer.values()
    except UserError:
        return ""
    header = batches[0].header
    return "" if others or header.again else (header.joins or header.attempt).id


def _store(
    services: Services,
    session: Session,
    batches: list[CheckedBatch],
    skew: float,
    now: float,
    found: Placement | None = None,
) -> Receipt:
    writer = batches[0].header.attempt
    kinds = [event.kind for batch in batches for event in batch.header.events]
    points = sum(block.points for batch in batches for block in batch.blocks)
    intake = Intake(session, services.settings, batches, skew, now, found)
    intake.store()
    run, attempt = intake.run, intake.attempt
    grown = [each.id for each in (run, *intake.split_off) if each.judged < each.appended]
    if not attempt.is_history:
        services.crowd.note(writer.process)
    return Receipt(
        writer=writer.id,
        attempt=attempt,
        run=run,
        alerts=[],
        # An import ends its attempt with every batch, and says for itself when it will wait.
        is_last=events.End.kind in kinds and not attempt.is_history,
        grown=grown,
        refused_series=intake.refused,
        new_training=intake.new_training,
        summary=None if grown else _summary(session, run),
        points=points,
        growth=intake.growth,
    )


def _publish(services: Services, receipt: Receipt) -> None:
    """Once it is committed."""
    services.tally.add("ingest points", receipt.points)
    if receipt.grown:
        scheduling.announce(services, receipt.run.id, receipt.run.appended, receipt.growth)


def bring_up_to_date(services: Services, receipts: list[Receipt]) -> None:
    """After their runs have been judged."""
    with services.database.read() as session:
        for receipt in receipts:
            if run := runs.get_run(session, receipt.run.id):
                receipt.grown = receipt.grown if run.judged < receipt.run.appended else []
                receipt.summary = None if receipt.grown else _summary(session, run)
                receipt.run = run
        _add_alarms(session, receipts, services.clock())


def _summary(session: Session, run: Run) -> SummaryOut | None:
    return None if run.status == "running" else summary_out(run, alerts.unresolved(session, run))


def _add_alarms(session: Session, receipts: list[Receipt], now: float) -> None:
    alarmed = [
        r.attempt for r in receipts if r.run.health > 1 or now - r.run.alarmed <= RETELL_SECONDS
    ]
    found = alerts.alarms_of(session, alarmed) if alarmed else []
    for receipt in receipts:
        receipt.alerts = [alert for alert in found if alert.attempt_id == receipt.attempt.id]
