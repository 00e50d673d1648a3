"""Queries on webhooks, and on the log of their messages."""

from collections.abc import Sequence

from sqlalchemy import bindparam, func, or_, select
from sqlalchemy.orm import Session

from rlvitals_server.store.delivery_tables import Delivery, Notice, Webhook
from rlvitals_server.store.tables import Alert

# Built once, for each alert needs them. The weakest lock only keeps a webhook from being deleted.
_LISTENING = (
    select(Webhook)
    .where(Webhook.disabled_reason.is_(None))
    .where(or_(Webhook.project.is_(None), Webhook.project == bindparam("project")))
    .with_for_update(read=True, key_share=True)
)
_ONE = select(Webhook).where(Webhook.id == bindparam("webhook"))
# Not a full lock, which would hold up whoever is adding a delivery.
_LOCKED = _ONE.with_for_update(key_share=True).execution_options(populate_existing=True)
_IF_FREE = _ONE.where(Webhook.busy_until <= bindparam("now"))
_IF_FREE = _IF_FREE.with_for_update(key_share=True, skip_locked=True)


def all_webhooks(session: Session) -> Sequence[Webhook]:
    return session.scalars(select(Webhook).order_by(Webhook.id)).all()


def listening_to(session: Session, project: str) -> Sequence[Webhook]:
    return session.scalars(_LISTENING, {"project": project}).all()


def lock_webhook(session: Session, webhook_id: int) -> Webhook | None:
    return session.scalar(_LOCKED, {"webhook": webhook_id})


def lock_if_free(session: Session, webhook_id: int, now: float) -> Webhook | None:
    return session.scalar(_IF_FREE, {"webhook": webhook_id, "now": now})


def deliveries(
    session: Session, webhook_id: int, newest_id: int | None, limit: int
) -> Sequence[Delivery]:
    """Newest first."""
    query = select(Delivery).where(Delivery.webhook_id == webhook_id).order_by(Delivery.id.desc())
    if newest_id is not None:
        query = query.where(Delivery.id <= newest_id)
    return session.scalars(query.limit(limit)).all()


def last_tried(session: Session, webhook_id: int) -> Delivery | None:
    tried = select(Delivery).where(Delivery.webhook_id == webhook_id, Delivery.attempts > 0)
    return session.scalar(tried.order_by(Delivery.attempted.desc(), Delivery.id.desc()).limit(1))


def pending_count(session: Session, webhook_id: int) -> int:
    pending = (Delivery.webhook_id == webhook_id, Delivery.state == "pending")
    return session.scalar(select(func.count()).where(*pending)) or 0


def carried(session: Session, delivery: Delivery) -> Sequence[Alert]:
    of_delivery = select(Alert).join(Notice).where(Notice.delivery_id == delivery.id)
    return session.scalars(of_delivery.order_by(Alert.id)).all()
