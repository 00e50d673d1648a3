"""The FastAPI application."""

import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from rlvitals import __version__
from rlvitals_server import api
from rlvitals_server.api.common import Problem
from rlvitals_server.delivery import webhooks
from rlvitals_server.delivery.dispatcher import Dispatcher
from rlvitals_server.errors import UserError
from rlvitals_server.pages import add_pages
from rlvitals_server.services import Services
from rlvitals_server.text import storable
from rlvitals_server.upkeep import Upkeep

log = logging.getLogger(__name__)

_PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": description}
    for status, description in {
        400: "The body cannot be read",
        404: "No such thing",
        422: "Bad input; nothing was stored",
        503: "The database does not answer; try again",
    }.items()
}


def create_app(services: Services) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        jobs = (Upkeep(services).run_until, Dispatcher(services).run_until)
        workers = [threading.Thread(target=job, args=(stop,), daemon=True) for job in jobs]
        for worker in workers:
            worker.start()
        yield
        stop.set()
        services.outbox_changed.set()
        for worker in workers:
            worker.join(timeout=5)

    webhooks.apply_setting(services)
    app = FastAPI(
        title="rlvitals",
        version=__version__,
        summary="A live training-health monitor for reinforcement learning",
        lifespan=lifespan,
        # FastAPI's own reference pages load scripts from another host.
        docs_url=None,
        redoc_url=None,
    )
    app.state.services = services
    for router in api.routers():
        app.include_router(router, prefix="/api/v1", responses=_PROBLEMS)

    @app.get("/healthz", tags=["server"], responses={503: _PROBLEMS[503]})
    def health() -> dict[str, str]:
        """Answer 200 when the server and its database are ready."""
        with services.database.read() as session:
            session.execute(select(1))
        return {"status": "ok", "version": __version__}

    for kind in (UserError, RequestValidationError, OperationalError, PoolTimeout):
        app.add_exception_handler(kind, _problem)
    add_pages(app)
    return app


async def _problem(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, UserError):
        status, detail = error.status, str(error)
    elif isinstance(error, RequestValidationError):
        # Without the input, which may hold a NaN that JSON cannot carry, or a secret.
        fields = [(".".join(map(str, e["loc"][1:] or e["loc"])), e["msg"]) for e in error.errors()]
        status, detail = 422, "; ".join(f"{field}: {message}" for field, message in fields)
    else:
        log.warning("the database failed: %s", getattr(error, "orig", error))
        status, detail = 503, "the database is unavailable or full"
    return JSONResponse({"detail": storable(detail)}, status)
