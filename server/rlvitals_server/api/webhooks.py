"""Webhooks. No reply holds a webhook's URL, which is often its only secret."""

from datetime import datetime
from difflib import get_close_matches
from typing import Literal
from urllib.parse import urlsplit

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from rlvitals.protocol import webhook_setting, wire
from rlvitals.protocol.webhook_setting import Format
from rlvitals_server.api.common import Cursor, Id, Limit, Page, Problem, Server, Text
from rlvitals_server.delivery import dispatcher, webhooks
from rlvitals_server.delivery.guard import Guard
from rlvitals_server.errors import Conflict, NotFound
from rlvitals_server.shapes import moment
from rlvitals_server.store import runs
from rlvitals_server.store import webhooks as stored
from rlvitals_server.store.database import Session, lock_name
from rlvitals_server.store.delivery_tables import Delivery, Webhook

router = APIRouter(tags=["webhooks"])

MOST_WEBHOOKS = 200
Threshold = Literal["warning", "critical"]


class WebhookIn(BaseModel):
    # A misspelt filter would otherwise send everything.
    model_config = ConfigDict(extra="forbid")

    url: Text = Field(max_length=4096)
    name: Text | None = Field(None, min_length=1, max_length=wire.MAX_NAME_LENGTH)
    format: Format = "generic"
    severity: Threshold = Field("warning", description="Tell it of this severity and worse")
    project: Text | None = Field(
        None, min_length=1, max_length=wire.MAX_NAME_LENGTH, description="Tell it of no other"
    )
    on_finish: bool = Field(False, description="Also tell it when a run has finished")
    secret: Text | None = Field(
        None,
        max_length=1024,
        description="generic: the signing key, made for you if absent. ntfy: an access token",
    )


class DeliveryOut(BaseModel):
    id: int
    message_id: str = Field(description="The `webhook-id` header, the same on each attempt")
    type: str
    run_id: int | None
    run_name: str | None
    title: str | None = Field(description="Of its first cause, or else of its first alert")
    alert_ids: list[int]
    state: Literal["pending", "delivered", "failed", "skipped"]
    created: datetime
    attempts: int
    last_attempt: datetime | None
    next_attempt: datetime | None
    status: int | None = Field(description="The HTTP status of the last attempt")
    error: str | None


class WebhookOut(BaseModel):
    id: int
    name: str | None
    host: str = Field(description="All that is ever shown of the URL")
    fingerprint: str = Field(description="Four characters of the URL's hash, to tell two apart")
    format: Format
    severity: Threshold
    project: str | None
    on_finish: bool
    warning: str | None = Field(description="Set while no run is in its project")
    created: datetime
    from_setting: bool = Field(description="Set by RLVITALS_WEBHOOK, and removed only there")
    enabled: bool
    disabled_reason: str | None = Field(description="A test that succeeds enables it again")
    pending: int = Field(description="Messages that wait in its outbox")
    last_delivery: DeliveryOut | None = Field(description="The message that was tried last")


class NewWebhook(WebhookOut):
    secret: str | None = Field(description="A signing key that was made for you; shown only here")


def _delivery_out(session: Session, delivery: Delivery) -> DeliveryOut:
    copied = ("id", "message_id", "type", "run_id", "state", "attempts", "status", "error")
    alerts = stored.carried(session, delivery)
    own = (alert for alert in alerts if alert.run_id == delivery.run_id)  # it may tell of several
    leading = min(own, key=lambda alert: alert.symptom_of is not None, default=None)
    run = runs.get_run(session, delivery.run_id) if delivery.run_id else None
    return DeliveryOut(
        **{name: getattr(delivery, name) for name in copied},
        run_name=run.name if run else None,
        title=leading.title if leading else None,
        alert_ids=[alert.id for alert in alerts],
        created=moment(delivery.created),
        last_attempt=moment(delivery.attempted) if delivery.attempted else None,
        next_attempt=moment(delivery.due) if delivery.state == "pending" else None,
    )


def _project_warning(session: Session, project: str | None) -> str | None:
    """It is not refused, since a webhook may be added before its project's first run."""
    if project is None or project in (known := runs.projects(session)):
        return None
    by_folded = {each.casefold(): each for each in known}
    alike = get_close_matches(project.casefold(), by_folded, n=1)
    guess = f" Did you mean {by_folded[alike[0]]!r}?" if alike else ""
    return f"No run is in the project {project!r}, so it has nothing to send.{guess}"


def _webhook_out(session: Session, webhook: Webhook) -> WebhookOut:
    last = stored.last_tried(session, webhook.id)
    copied = ("id", "name", "format", "severity", "project", "from_setting", "disabled_reason")
    return WebhookOut(
        **{name: getattr(webhook, name) for name in copied},
        on_finish=webhook.on_finish,
        host=urlsplit(webhook.url).hostname or "",
        fingerprint=webhook_setting.fingerprint(webhook.url),
        warning=_project_warning(session, webhook.project),
        created=moment(webhook.created),
        enabled=webhook.disabled_reason is None,
        pending=stored.pending_count(session, webhook.id),
        last_delivery=_delivery_out(session, last) if last else None,
    )


def _find(session: Session, webhook_id: int) -> Webhook:
    if webhook := session.get(Webhook, webhook_id):
        return webhook
    raise NotFound(f"there is no webhook {webhook_id}")


@router.post(
    "/webhooks",
    status_code=201,
    responses={409: {"model": Problem, "description": "Too many, or it is there already"}},
)
def add_webhook(given: WebhookIn, services: Server) -> NewWebhook:
    """Add a webhook. It hears of alerts from now on."""
    url = given.url.strip()
    webhooks.check(url, given.format, given.secret, Guard.of(services.settings))
    made = webhooks.new_secret() if given.format == "generic" and not given.secret else None
    webhook = Webhook(
        **given.model_dump(exclude={"url", "secret"}),
        url=url,
        secret=given.secret or made,
        created=services.clock(),
    )
    with services.database.write() as session:
        lock_name(session, "webhook setting")
        others = stored.all_webhooks(session)
        for other in others:
            if (other.url, other.format, other.project) == (url, given.format, given.project):
                raise Conflict(f"url: webhook {other.id} already sends these messages there")
        if len(others) >= MOST_WEBHOOKS:
            raise Conflict(f"a server can have {MOST_WEBHOOKS} webhooks; remove one first")
        session.add(webhook)
        session.flush()
        return NewWebhook(**dict(_webhook_out(session, webhook)), secret=made)


@router.get("/webhooks")
def list_webhooks(services: Server) -> Page[WebhookOut]:
    """List the webhooks, each with the fate of its latest message."""
    with services.database.read() as session:
        found = stored.all_webhooks(session)
        return Page(items=[_webhook_out(session, webhook) for webhook in found], next=None)


@router.get("/webhooks/{webhook_id}")
def get_webhook(webhook_id: Id, services: Server) -> WebhookOut:
    """Get one webhook."""
    with services.database.read() as session:
        return _webhook_out(session, _find(session, webhook_id))


@router.delete(
    "/webhooks/{webhook_id}",
    status_code=204,
    responses={409: {"model": Problem, "description": "It comes from the server's settings"}},
)
def remove_webhook(webhook_id: Id, services: Server) -> None:
    """Remove a webhook, and the messages that wait for it."""
    with services.database.write() as session:
        webhook = _find(session, webhook_id)
        if webhook.from_setting:
            raise Conflict("this webhook comes from RLVITALS_WEBHOOK; unset that and restart")
        session.delete(webhook)
    webhooks.erase_removed(services)


@router.post("/webhooks/{webhook_id}/test")
def test_webhook(webhook_id: Id, services: Server) -> DeliveryOut:
    """Send a test message and wait for the receiver. `state` says whether it was accepted."""
    delivery = dispatcher.send_test(services, webhook_id)
    with services.database.read() as session:
        return _delivery_out(session, delivery)


@router.get("/webhooks/{webhook_id}/deliveries")
def list_deliveries(
    webhook_id: Id, services: Server, limit: Limit = 100, cursor: Cursor = None
) -> Page[DeliveryOut]:
    """List a webhook's messages of the last 30 days, newest first."""
    with services.database.read() as session:
        _find(session, webhook_id)
        found = stored.deliveries(session, webhook_id, int(cursor) if cursor else None, limit + 1)
        items = [_delivery_out(session, delivery) for delivery in found[:limit]]
        return Page(items=items, next=str(found[limit].id) if len(found) > limit else None)
