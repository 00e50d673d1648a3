"""The FastAPI application."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel

from rlvitals import __version__
from rlvitals_server import api
from rlvitals_server.access.gate import Gate, cookie_name, scope_needed
from rlvitals_server.access.tokens import Keyring
from rlvitals_server.delivery.dispatcher import Dispatcher
from rlvitals_server.errors import UserError, reason_of
from rlvitals_server.ingest.queueing import IngestQueue
from rlvitals_server.ingest.spools import SpoolCollector
from rlvitals_server.pages import add_pages
from rlvitals_server.services import Services
from rlvitals_server.store import totals
from rlvitals_server.store.database import OUTAGES
from rlvitals_server.text import storable
from rlvitals_server.upkeep import Upkeep

# Their body is described in `openapi`: with a model for each, building the routes takes far longer.
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"description": description}
    for status, description in {
        400: "The body cannot be read",
        401: "A token is needed, or this one is not valid",
        403: "A foreign Host, a cross-site write, or a token of another scope",
        404: "No such thing",
        413: "The body is too large",
        415: "The body's encoding is not understood",
        422: "Bad input; nothing was stored",
        429: "Too many wrong tokens from this address; see `Retry-After`",
        503: "The database does not answer, or the server is busy; try again",
    }.items()
}
_BODY_PROBLEMS = ("400", "413", "415")
_CONVENTIONS = (
    'A list has "items" and "next", the cursor of its next page. Numbers that are not finite are '
    'the strings "NaN", "Infinity" and "-Infinity".'
)


class Readiness(BaseModel):
    status: str
    version: str


@contextmanager
def working(services: Services) -> Iterator[None]:
    """The threads that work between requests."""
    stop, services.ready_at = services.stopping, services.clock()
    workers = [
        threading.Thread(target=kind(services).run_until, args=(stop,), daemon=True)
        for kind in (Upkeep, Dispatcher, SpoolCollector)
    ]
    for worker in workers:
        worker.start()
    try:
        yield
    finally:
        stop.set()
        services.outbox_changed.set()
        for worker in workers:
            worker.join(timeout=3)


def create_app(services: Services) -> FastAPI:
    app = _Application(
        title="rlvitals",
        version=__version__,
        summary="A live training-health monitor for reinforcement learning",
        description=_CONVENTIONS,
        generate_unique_id_function=lambda route: route.name,
        # FastAPI's own reference pages load scripts from another host.
        docs_url=None,
        redoc_url=None,
    )
    app.state.services, app.state.keyring = services, Keyring(services)
    app.state.ingest_queue = IngestQueue(services)
    app.add_middleware(Gate, services=services, keyring=app.state.keyring)
    for router in api.routers():
        app.include_router(router, prefix="/api/v1", responses=_PROBLEMS)
    _add_probes(app, services)
    for kind in (UserError, RequestValidationError, *OUTAGES):
        app.add_exception_handler(kind, _problem)
    add_pages(app)
    return app


def _add_probes(app: FastAPI, services: Services) -> None:
    def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
        return {status: _PROBLEMS[status] for status in statuses}

    @app.head("/healthz", include_in_schema=False)  # as uptime monitors ask
    @app.get("/healthz", tags=["server"], responses=problems(403, 503))
    def get_health() -> Readiness:
        """Answer 200 when the server and its database are ready."""
        with services.database.read() as session:
            totals.ping(session)
        return Readiness(status="ok", version=__version__)

    @app.get(
        "/metrics",
        tags=["server"],
        response_class=PlainTextResponse,
        responses=problems(401, 403, 503),
    )
    def get_metrics() -> PlainTextResponse:
        """Get the state of the server and its live runs, for Prometheus."""
        from rlvitals_server.metrics import exposition

        return PlainTextResponse(exposition(services), media_type="text/plain; version=0.0.4")


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add what the gate does, which no route declares."""
        if self.openapi_schema:
            return self.openapi_schema
        schema, settings = super().openapi(), self.state.services.settings
        if settings.public_url:
            schema["servers"] = [{"url": settings.base_url}]
        schema["components"]["securitySchemes"] = {
            "token": {"type": "http", "scheme": "bearer"},
            "session": {"type": "apiKey", "in": "cookie", "name": cookie_name(settings)},
        }
        problem = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
        for path, operations in schema["paths"].items():
            for method, operation in operations.items():
                if scope := scope_needed(method.upper(), path):
                    anyone: list[Any] = [] if self.state.keyring.required else [{}]
                    operation["security"] = [{"token": [scope]}, {"session": [scope]}, *anyone]
                for status, reply in list(operation["responses"].items()):
                    if method == "get" and status in _BODY_PROBLEMS:
                        del operation["responses"][status]
                    elif status >= "400":  # JSON also where success is text or CSV
                        reply["content"] = problem
        return schema


async def _problem(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, UserError):
        status, detail = error.status, str(error)
    elif isinstance(error, RequestValidationError):
        # Without the input, which may hold a NaN that JSON cannot carry, or a secret.
        fields = [
            (".".join(map(str, e["loc"][1:] or e["loc"])), reason_of(e)) for e in error.errors()
        ]
        status, detail = 422, "; ".join(f"{field}: {message}" for field, message in fields[:20])
        if isinstance(error.body, bytes):  # as from `curl -d`
            detail = "body: send it with the header Content-Type: application/json"
    else:
        status, detail = 503, request.app.state.services.note_outage(error)
    return JSONResponse({"detail": storable(detail)}, status)
