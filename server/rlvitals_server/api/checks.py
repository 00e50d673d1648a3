"""What was checked to call a run healthy, and what could not be."""

from dataclasses import replace

from fastapi import APIRouter
from pydantic import Field
from pydantic_core import from_json

from rlvitals_server.analysis.rules.base import RANK
from rlvitals_server.analysis.rules.checks import Check
from rlvitals_server.analysis.rules.config import RuleBook
from rlvitals_server.api import common
from rlvitals_server.api.common import Id, Page, Server
from rlvitals_server.judging import overview
from rlvitals_server.store import alerts, record, runs
from rlvitals_server.store.database import Session
from rlvitals_server.store.tables import Alert, Run

router = APIRouter(tags=["alerts"])


class Checks(Page[Check]):
    notes: list[str] = Field(description="What could not be measured or checked")


def checks_of(session: Session, run: Run, book: RuleBook) -> list[Check]:
    attempt = runs.last_attempt(session, run)
    assert attempt is not None
    points = (run.cursor or {}).get("points") or record.counts(run)
    found = overview.checks_of(book, from_json(run.rule_state), points, attempt.setup())
    current = [a for a in alerts.current_alerts(session, run) if a.generation == run.generation]
    current.sort(key=lambda alert: (alert.resolved is None, RANK[alert.severity]))
    gravest = {alert.rule: alert for alert in current if not alert.evidence.get("unfounded")}
    blaming = {alert.cause: alert for alert in current if alert.resolved is None}
    return [
        _with_alert(check, gravest.get(check.rule) or blaming.get(check.rule)) for check in found
    ]


def _with_alert(check: Check, alert: Alert | None) -> Check:
    if alert is None or check.state not in ("passed", "failed"):
        return check
    said = f"{alert.title}, at step {alert.step:,}."
    if check.state == "passed":
        said = (
            f"Only a note: {said}" if alert.resolved is None else f"{said} It has since resolved."
        )
    return replace(check, reason=said)


@router.get("/runs/{run_id}/checks")
def list_checks(run_id: Id, services: Server) -> Checks:
    """List each rule with whether the run passes it, or why it cannot be judged by it."""
    with services.database.read() as session:
        run = common.find_run(session, run_id)
        items = checks_of(session, run, services.rules.current())
        return Checks(items=items, notes=runs.notes(session, run))
