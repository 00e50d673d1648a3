"""Turn changes of alerts into rows of the outbox, in the transaction that made them."""

from sqlalchemy.orm import Session

from rlvitals_server.alerts.store import Change
from rlvitals_server.db.tables import Run
from rlvitals_server.services import Services


def enqueue(
    session: Session, services: Services, run: Run, changes: list[Change], happened: float
) -> None:
    """`happened` is when the data was produced, which for a spool sent late is long ago."""
