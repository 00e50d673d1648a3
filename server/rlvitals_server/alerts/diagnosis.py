"""What went wrong first, and what followed from it. Pure: alerts in, a chain out."""

from dataclasses import dataclass

from rlvitals_server.alerts import causes
from rlvitals_server.db.tables import Alert
from rlvitals_server.rules.base import RANK


@dataclass(frozen=True)
class Diagnosis:
    # The first cause and then its symptoms. Empty if nothing went wrong.
    chain: list[Alert]
    # For each alert, also those of other chains, the id of the alert that heads its chain.
    first_causes: dict[int, int]

    @property
    def active(self) -> bool:
        return any(alert.resolved is None for alert in self.chain)


def diagnose(alerts: list[Alert]) -> Diagnosis:
    """Of several unrelated faults, the gravest that is still open; failing that, the latest."""
    # A trainer that was only out of reach, or only slow, had nothing wrong with it.
    alarms = [a for a in alerts if a.severity != "info" and not a.evidence.get("unfounded")]
    chains: list[list[Alert]] = []
    for alert in sorted(alarms, key=lambda alert: _position(alert, alarms)):
        chain = next((c for c in chains if any(_explains(link, alert) for link in c)), None)
        if chain is None:
            chains.append([alert])
        else:
            chain.append(alert)
    first_causes = {alert.id: chain[0].id for chain in chains for alert in chain}
    if any(map(_gravity, chains)):
        return Diagnosis(max(chains, key=_gravity), first_causes)
    return Diagnosis(chains[-1] if chains else [], first_causes)


def _gravity(chain: list[Alert]) -> int:
    return max((RANK[alert.severity] for alert in chain if alert.resolved is None), default=0)


def _abnormal_from(alert: Alert) -> int:
    return alert.step - int(alert.evidence.get("abnormal_for", 0))


def _position(alert: Alert, alarms: list[Alert]) -> tuple[int, int, int, str]:
    """A cause that became abnormal first comes first, even if a symptom's rule was quicker."""
    stage = causes.stage(alert.cause)
    overtaken_by = [
        other.step
        for other in alarms
        if _abnormal_from(alert) < _abnormal_from(other)
        and causes.stage(other.cause) > stage
        and causes.can_lead_to(alert.cause, other.cause)
    ]
    return min([alert.step, *overtaken_by]), stage, _abnormal_from(alert), alert.rule


def _explains(earlier: Alert, later: Alert) -> bool:
    # One bad transition can wait in a replay buffer for a long time before it is sampled.
    dormant = earlier.cause in causes.INPUTS and later.cause in causes.NONFINITE
    still_there = earlier.resolved_step is None or earlier.resolved_step > later.step
    return (still_there or dormant) and causes.can_lead_to(earlier.cause, later.cause)
