"""How numbers, times, alerts and checkpoints are written in JSON, in the API and webhooks alike."""

import math
import platform
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from rlvitals_server.analysis import checkpoints
from rlvitals_server.analysis.rules import checks
from rlvitals_server.analysis.rules.base import Severity
from rlvitals_server.analysis.rules.learning import Standing
from rlvitals_server.store.tables import Alert, Run
from rlvitals_server.text import number

NonFinite = Literal["NaN", "Infinity", "-Infinity"]
Number = float | NonFinite
MOST_TITLES = 4

Status = Literal["running", "finished", "stopped", "crashed", "lost"]


def json_number(value: float) -> Number:
    return value if math.isfinite(value) else number(value)  # type: ignore[return-value]


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)


class ForecastOut(BaseModel):
    """The trend, which stood at `from_value` at `from_step`, reaches `value` at about `step`."""

    from_step: int
    from_value: Number
    step: int
    value: Number
    seconds: Number | None = Field(description="From `from_step` until then, at the run's pace")


class CheckpointOut(BaseModel):
    kind: Literal["best", "last_good"]
    step: int
    path: str = Field(description="On the trainer's disk")
    reward: float | None = Field(description="The lower of the mean returns just before and after")
    normaliser: str | None = Field(description="The path of the statistics that go with it")
    host: str | None = Field(description="The trainer's machine")
    load: str = Field(description="The lines of Python that load it")


class AlertOut(BaseModel):
    id: int
    run_id: int
    run_name: str
    project: str
    rule: str
    cause: str
    severity: Severity = Field(description="Its peak")
    title: str
    summary: str = Field(description="The numbers, and why they matter")
    advice: str = Field(description="What to change")
    step: int = Field(description="Of the newest point that was needed to make it a warning")
    since_step: int = Field(description="Where its evidence begins")
    fired: datetime
    escalated: datetime | None = Field(description="When it went from a warning to critical")
    state: Literal["open", "resolved"]
    resolved_step: int | None
    resolved: datetime | None
    acknowledged: bool
    muted: bool = Field(description="This rule sends no webhooks for this run")
    symptom_of: int | None = Field(description="The id of the alert that is its first cause")
    series: str | None = Field(description="The series that shows it")
    limit: Number | None = Field(description="The bound on that series that it concerns")
    forecast: ForecastOut | None
    checkpoint: CheckpointOut | None = Field(description="Where its advice says to go back to")
    details: dict[str, Any]


_EVIDENCE = ("series", "limit", "forecast")
_COPIED = AlertOut.model_fields.keys() & Alert.__table__.columns.keys()


def _is_gone(checkpoint: checkpoints.Checkpoint) -> bool:
    """Another training may have needed the room. Only a server on the same disk can tell."""
    path = Path(checkpoint.path)
    is_here = checkpoint.folder["host"] == platform.node() and not path.drive.startswith("\\")
    if not is_here or path.parent.parent.name != "checkpoints":
        return False
    try:
        return path.parents[2].is_dir() and not path.is_file()
    except OSError:  # another user's folder
        return False


def _saved(run: Run, look: bool = True) -> list[checkpoints.Checkpoint]:
    every = checkpoints.saved(run.overview.get("saved", []))
    return [each for each in every if not (look and _is_gone(each))]


def spoilt_spans(run: Run) -> list[checkpoints.Span]:
    return [checkpoints.Span(*span) for span in run.overview.get("spoilt", [])]


def _checkpoint_out(
    kind: Literal["best", "last_good"], it: checkpoints.Checkpoint
) -> CheckpointOut:
    copied = {name: getattr(it, name) for name in ("step", "path", "reward", "normaliser", "load")}
    return CheckpointOut(kind=kind, host=it.folder["host"], **copied)


def checkpoints_out(run: Run, look: bool = True) -> list[CheckpointOut]:
    """Unless `look`, the trainer's word is taken that the files are there."""
    saved, bad = _saved(run, look), spoilt_spans(run)
    standing = standing_of(run)
    first = standing.first if standing.measure == "reward" else None
    good, best = checkpoints.last_good(saved, bad), checkpoints.best(saved, bad, first)
    found = (good and _checkpoint_out("last_good", good), best and _checkpoint_out("best", best))
    return [each for each in found if each]


def _to_go_back_to(alert: Alert, run: Run) -> CheckpointOut | None:
    """Worked out when it is shown: files come and go, and a stored alert must not."""
    if alert.generation != run.generation or not checkpoints.SAYS_GO_BACK.search(alert.advice):
        return None
    saved, bad = _saved(run), spoilt_spans(run)
    best = (
        checkpoints.best(saved, bad) if "best_step" in alert.evidence.get("details", {}) else None
    )
    if best and best.step <= alert.since_step:
        return _checkpoint_out("best", best)
    since_then = checkpoints.Span(alert.since_step, None, False)
    good = checkpoints.last_good(saved, [*bad, since_then])
    return _checkpoint_out("last_good", good) if good else None


def where_saved(checkpoint: CheckpointOut) -> str:
    which = "best" if checkpoint.kind == "best" else "last good"
    code = "; ".join(checkpoint.load.splitlines()) or checkpoint.path
    return f"The {which} weights, of step {checkpoint.step:,}, are on the trainer's disk: `{code}`"


def when(alert: AlertOut) -> str:
    """One that has escalated tells of a later step than its first."""
    return f"{'first at' if alert.escalated else 'at'} step {alert.step:,}"


def alert_out(alert: Alert, run: Run) -> AlertOut:
    checkpoint = _to_go_back_to(alert, run)
    return AlertOut.model_validate(
        {
            **{name: getattr(alert, name) for name in _COPIED},
            **{name: alert.evidence.get(name) for name in _EVIDENCE},
            "advice": f"{alert.advice} {where_saved(checkpoint)}" if checkpoint else alert.advice,
            "checkpoint": checkpoint,
            "details": alert.evidence.get("details", {}),
            "run_name": run.name,
            "project": run.project,
            "fired": moment(alert.fired),
            "escalated": None if alert.escalated is None else moment(alert.escalated),
            "state": "open" if alert.resolved is None else "resolved",
            "resolved": None if alert.resolved is None else moment(alert.resolved),
        }
    )


def standing_of(run: Run) -> Standing:
    return Standing(**run.overview.get("standing", {}))


def headline_of(run: Run) -> str:
    figures = run.overview
    frozen: Literal["frozen"] | None = "frozen" if figures.get("weights_frozen") else None
    weights = "not finite" if figures.get("weights_finite") is False else frozen
    return checks.headline(
        standing_of(run), figures.get("checks"), run.status == "running", weights
    )


class SummaryOut(BaseModel):
    """What is said when training has ended."""

    status: str
    step: int
    learning: str
    headline: str
    verdict: str
    lines: list[str] = Field(description="What is still wrong, and what is worth knowing")
    checkpoints: list[CheckpointOut]


def summary_out(run: Run, unresolved: Sequence[Alert]) -> SummaryOut:
    def listed(label: str, alerts: list[Alert]) -> str:
        titles = list(dict.fromkeys(alert.title for alert in alerts))
        more = f"; {len(titles) - MOST_TITLES} more" if titles[MOST_TITLES:] else ""
        return f"{label}: {'; '.join(titles[:MOST_TITLES])}{more}." if titles else ""

    alarms = [alert for alert in unresolved if alert.severity != "info"]
    alarms.sort(key=lambda alert: (alert.title != run.verdict, alert.severity != "critical"))
    lines = [
        listed("Still open", alarms),
        listed("Worth knowing", [alert for alert in unresolved if alert.severity == "info"]),
    ]
    if not alarms:  # each of which has come with its own advice
        lines += [
            f"What to do: {each.advice}" for each in unresolved if each.rule == "not_learning"
        ]
    return SummaryOut(
        status=run.status,
        step=run.step,
        learning=standing_of(run).learning,
        headline=headline_of(run),
        verdict=run.verdict,
        lines=[line for line in lines if line],
        checkpoints=checkpoints_out(run),
    )
