"""Queries on the outbox: what a webhook has been told, and what is ready to leave."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    ColumnElement,
    ScalarResult,
    Select,
    bindparam,
    delete,
    exists,
    func,
    or_,
    select,
    tuple_,
    update,
)
from sqlalchemy.orm import Session, aliased

from rlvitals_server.analysis.rules.base import RANK
from rlvitals_server.store.delivery_tables import FIRED, RESOLVED, Delivery, Notice, Webhook
from rlvitals_server.store.tables import Alert

# A message that is so much overdue is at the head of a queue.
QUEUED_SECONDS = 0.5

# Built once, since that takes ten times as long as running them.
_TO_WEBHOOK = Delivery.webhook_id == bindparam("webhook")
_PENDING = (_TO_WEBHOOK, Delivery.state == "pending")
_OF_RUN = (*_PENDING, Delivery.run_id == bindparam("run"))
_AS_GRAVE = Notice.rank >= bindparam("rank")


@cache
def _told() -> dict[str, Select[Any]]:
    """Over a run's alerts that the webhook has heard of, or is about to.

    In a sweep, another run's message may have carried them.
    """
    told = select(Delivery).select_from(Notice).join(Delivery).join(Alert)
    told = told.where(Alert.run_id == bindparam("run"), _TO_WEBHOOK, Delivery.type == FIRED)
    told = told.where(or_(Delivery.state == "pending", Delivery.state == "delivered"))
    is_it, is_symptom = Alert.id == bindparam("alert"), Alert.symptom_of == bindparam("alert")
    fault = told.where(is_it | is_symptom, Alert.resolved.is_(None), _AS_GRAVE, ~Delivery.stale)
    alike = told.where(~is_it, Alert.rule == bindparam("rule"), Alert.cause == bindparam("cause"))
    alike = alike.where(Delivery.due > bindparam("since"), Alert.resolved.is_not(None), _AS_GRAVE)
    return {
        "messages": told.where(is_it),
        "fault": fault.with_only_columns(Alert.id).limit(1),
        "repeats": alike.with_only_columns(func.count()),
        "last attempt": told.with_only_columns(func.max(Delivery.attempted)),
    }


_STILL_OPEN = (
    select(Delivery)
    .where(*_OF_RUN, Delivery.type == bindparam("kind"), Delivery.body.is_(None))
    .with_for_update()
)
_BACKING_OFF = (Delivery.attempts > 0, Delivery.due > bindparam("by"))
_RETRY_RUN = update(Delivery).where(*_OF_RUN, *_BACKING_OFF).values(due=bindparam("by"))
_WAITING = select(Delivery.id).where(*_PENDING, *_BACKING_OFF).with_for_update(skip_locked=True)
_RETRY_ALL = update(Delivery).where(Delivery.id.in_(_WAITING)).values(due=bindparam("by"))


class Messages:
    """Those to one webhook about one run."""

    def __init__(self, session: Session, webhook_id: int, run_id: int) -> None:
        self._session, self._ours = session, {"webhook": webhook_id, "run": run_id}

    def _ask(self, query: str, **values: object) -> ScalarResult[Any]:
        return self._session.scalars(_told()[query], self._ours | values)

    def telling_of(self, alert: Alert) -> Sequence[Delivery]:
        return self._ask("messages", alert=alert.id).all()

    def told_its_fault(self, alert: Alert) -> bool:
        """Whether the alert's fault is already known to be open, and at least this grave."""
        first_cause = alert.symptom_of or alert.id
        return bool(self._ask("fault", alert=first_cause, rank=RANK[alert.severity]).all())

    def repeats(self, alert: Alert, since: float) -> int:
        """How many like it, and at least as grave, were told of and have resolved."""
        alike = {"rule": alert.rule, "cause": alert.cause, "rank": RANK[alert.severity]}
        return int(self._ask("repeats", alert=alert.id, since=since, **alike).one())

    def last_attempt(self) -> float | None:
        last: float | None = self._ask("last attempt").one()
        return last

    def lock_open(self, kind: str) -> Delivery | None:
        """The one of this type that more alerts can still join."""
        return self._session.scalar(_STILL_OPEN, self._ours | {"kind": kind})

    def retry_by(self, due: float) -> None:
        self._session.flush()
        self._session.connection().execute(_RETRY_RUN, self._ours | {"by": due})


@cache
def _readiness() -> ColumnElement[bool]:
    """Due, with no retry ahead of it on its run, nor the news of what it resolves."""
    other = aliased(Delivery)
    ours, theirs = aliased(Notice), aliased(Notice)
    same_alert = exists().where(
        ours.delivery_id == Delivery.id,
        theirs.delivery_id == other.id,
        ours.alert_id == theirs.alert_id,
    )
    ahead = exists().where(
        other.webhook_id == Delivery.webhook_id,
        other.state == "pending",
        other.id != Delivery.id,
        ((other.run_id == Delivery.run_id) & (other.attempts > 0))
        | ((Delivery.type == RESOLVED) & same_alert.correlate(Delivery, other)),
    )
    is_due = (Delivery.state == "pending") & (Delivery.due <= bindparam("now"))
    return is_due & ((Delivery.attempts > 0) | ~ahead)


@cache
def _next_ready() -> Select[Any]:
    ready = select(Delivery).where(Delivery.webhook_id == bindparam("webhook"), _readiness())
    return ready.order_by(Delivery.due, Delivery.id).limit(1).with_for_update(skip_locked=True)


@cache
def _next_news() -> Select[Any]:
    earlier = aliased(Delivery)
    has_to_follow = exists().where(
        earlier.webhook_id == Delivery.webhook_id,
        earlier.run_id == Delivery.run_id,
        earlier.state == "pending",
        tuple_(earlier.due, earlier.id) < tuple_(Delivery.due, Delivery.id),
    )
    return _next_ready().where(Delivery.type == FIRED, ~has_to_follow)


@cache
def _waiting_webhooks() -> Select[Any]:
    is_free = Webhook.busy_until <= bindparam("now")
    return select(Webhook.id).join(Delivery).where(is_free, _readiness()).distinct()


def with_nothing_ahead(session: Session, messages: list[Delivery]) -> list[Delivery]:
    """Those that could leave now, were they due."""
    free = select(Delivery).where(Delivery.id.in_([message.id for message in messages]))
    now = max(message.due for message in messages)
    return list(session.scalars(free.where(_readiness()), {"now": now}))


def waiting_webhooks(session: Session, now: float) -> list[int]:
    return list(session.scalars(_waiting_webhooks(), {"now": now}))


def lock_next(session: Session, webhook_id: int, now: float) -> Delivery | None:
    """Where messages queue, an alert passes those that tell of the end of others."""
    asked = {"webhook": webhook_id, "now": now}
    found: Delivery | None = session.scalar(_next_ready(), asked)
    if found and found.type != FIRED and now - found.due > QUEUED_SECONDS:
        return session.scalar(_next_news(), asked) or found
    return found


def retry_now(session: Session, webhook_id: int, now: float) -> None:
    """The receiver is back, so what was backing off need not wait."""
    session.flush()
    session.connection().execute(_RETRY_ALL, {"webhook": webhook_id, "by": now})


def fail_pending(session: Session, webhook_id: int, error: str) -> None:
    waiting = update(Delivery).where(Delivery.webhook_id == webhook_id, Delivery.state == "pending")
    session.execute(waiting.values(state="failed", error=error))


def carried_alerts(session: Session, delivery: Delivery) -> list[Alert]:
    """But for muted ones, and the end of any whose beginning never reached the receiver."""
    carried = select(Alert).join(Notice).where(Notice.delivery_id == delivery.id, ~Alert.muted)
    if delivery.type == RESOLVED:
        heard = select(Notice.alert_id).join(Delivery)
        heard = heard.where(Delivery.webhook_id == delivery.webhook_id, Delivery.type == FIRED)
        carried = carried.where(Alert.id.in_(heard.where(Delivery.state == "delivered")))
    return list(session.scalars(carried))


def carry_only(session: Session, delivery: Delivery, alerts: list[Alert]) -> None:
    others = Notice.alert_id.not_in([alert.id for alert in alerts])
    session.execute(delete(Notice).where(Notice.delivery_id == delivery.id, others))
