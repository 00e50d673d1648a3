"""Apply the rules' findings to a run's alerts. The caller holds the run's lock."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from operator import attrgetter
from typing import Literal

from sqlalchemy import bindparam, func, or_, select
from sqlalchemy.orm import Session

from rlvitals_server.analysis import checkpoints, diagnosis
from rlvitals_server.analysis.rules.base import RANK, Finding
from rlvitals_server.store.delivery_tables import Notice
from rlvitals_server.store.tables import Alert, Attempt, Run
from rlvitals_server.text import storable, storable_json

# The diagnosis looks at every open alert and at this many of the newest.
RECENT_ALERTS = 100

_OF_RUN = select(Alert).where(Alert.run_id == bindparam("run"))
_RECENT = _OF_RUN.order_by(Alert.id.desc()).limit(RECENT_ALERTS)
_AGE = func.row_number().over(partition_by=Alert.attempt_id, order_by=Alert.id.desc())
_AGES = (
    select(Alert.id, _AGE.label("age"))
    .where(Alert.run_id.in_(bindparam("runs", expanding=True)), Alert.severity != "info")
    .where(Alert.attempt_id.in_(bindparam("attempts", expanding=True)))
    .subquery()
)
_ALARMS = select(Alert).join(_AGES, _AGES.c.id == Alert.id).where(_AGES.c.age <= RECENT_ALERTS)
_CURRENT = _OF_RUN.where(
    or_(Alert.resolved.is_(None), Alert.id.in_(_RECENT.with_only_columns(Alert.id)))
).order_by(Alert.id)


@dataclass(frozen=True)
class Change:
    """Becoming a warning counts as `fired`, also for an alert that was open as `info`."""

    kind: Literal["fired", "escalated", "resolved"]
    alert: Alert
    happened: float


def current_alerts(session: Session, run: Run) -> list[Alert]:
    return list(session.scalars(_CURRENT, {"run": run.id}))


def all_alerts(session: Session, run: Run) -> Sequence[Alert]:
    return session.scalars(select(Alert).where(Alert.run_id == run.id).order_by(Alert.id)).all()


def alarms_of(session: Session, attempts: list[Attempt]) -> list[Alert]:
    """The newest warnings and worse of each, oldest first."""
    wanted = {
        "runs": [each.run_id for each in attempts],
        "attempts": [each.id for each in attempts],
    }
    return sorted(session.scalars(_ALARMS, wanted), key=attrgetter("id"))


def unresolved(session: Session, run: Run) -> Sequence[Alert]:
    still_open = select(Alert).where(Alert.run_id == run.id, Alert.resolved.is_(None))
    return session.scalars(still_open.order_by(Alert.id).limit(RECENT_ALERTS)).all()


def was_announced(session: Session, alert: Alert) -> bool:
    return session.scalar(select(Notice.alert_id).filter_by(alert_id=alert.id).limit(1)) is not None


def insert(session: Session, alert: Alert) -> None:
    session.add(alert)
    session.flush()


def apply(
    run: Run,
    alerts: list[Alert],
    findings: list[Finding],
    attempt_id: str,
    when: Callable[[int], float],
    admit: Callable[[Alert], object],
) -> list[Change]:
    """To `alerts`, which are the current ones. `admit` gives each new one its id.

    `when` is the time at which the trainer was at a step.
    """
    open_alerts = {(a.rule, a.key): a for a in alerts if a.resolved is None}
    changes = []
    for finding in findings:
        key, now = (finding.rule, finding.key), when(finding.step)
        alert = open_alerts.get(key)
        if finding.severity is None:
            if alert:
                alert.resolved_step, alert.resolved = max(finding.step, alert.step), now
                alert.evidence = {**alert.evidence, **storable_json(finding.details)}
                changes.append(Change("resolved", open_alerts.pop(key), now))
        elif alert is None:
            alert = open_alerts[key] = _new_alert(run, finding, now)
            alert.muted = bool(run.muted_rules.get(finding.rule))
            alerts.append(alert)
            admit(alert)
            changes.append(Change("fired", alert, now))
        elif RANK[finding.severity] > RANK[alert.severity]:
            was_info = alert.severity == "info"
            if was_info:
                alert.step, alert.fired = finding.step, now
            else:
                alert.escalated = now
            alert.severity, alert.acknowledged = finding.severity, False
            _describe(alert, finding)
            changes.append(Change("fired" if was_info else "escalated", alert, now))
        else:
            alert.generation = run.generation
            _describe(alert, finding)
        if alert and finding.severity:
            alert.attempt_id = attempt_id
    update_health(run, alerts)
    return changes


def update_health(run: Run, alerts: list[Alert]) -> None:
    found = diagnosis.diagnose([a for a in alerts if a.generation == run.generation])
    for alert in alerts:
        if alert.id in found.first_causes:
            first_cause = found.first_causes[alert.id]
            alert.symptom_of = None if first_cause == alert.id else first_cause
    if run.overview is not None:  # a replay's stand-in has none
        spoilt = [[*span] for span in checkpoints.spans(alerts, found)]
        run.overview = {**run.overview, "spoilt": spoilt}
    still_open = [alert for alert in alerts if alert.resolved is None]
    worst = max(still_open, key=lambda alert: RANK[alert.severity], default=None)
    run.health = RANK[worst.severity] if worst else 0
    leading = found.chain[0] if found.active else worst
    run.verdict = leading.title if leading and leading.severity != "info" else ""
    run.revision += 1


def _new_alert(run: Run, finding: Finding, now: float) -> Alert:
    alert = Alert(
        run_id=run.id,
        generation=run.generation,
        rule=finding.rule,
        key=finding.key,
        severity=finding.severity,
        step=finding.step,
        since_step=finding.step if finding.since is None else min(finding.since, finding.step),
        fired=now,
        acknowledged=False,
        muted=False,
    )
    _describe(alert, finding)
    return alert


def _describe(alert: Alert, finding: Finding) -> None:
    alert.cause, alert.title = finding.cause, storable(finding.title)
    alert.summary, alert.advice = storable(finding.summary), storable(finding.advice)
    abnormal_from = alert.since_step if finding.abnormal_from is None else finding.abnormal_from
    alert.evidence = storable_json(
        {
            "abnormal_for": max(0, alert.step - abnormal_from),
            "series": finding.series,
            "limit": finding.limit,
            "forecast": finding.forecast and asdict(finding.forecast),
            "details": finding.details,
        }
    )
