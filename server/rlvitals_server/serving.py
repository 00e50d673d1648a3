"""Run the application as a process: its port and its idle exit."""

import asyncio
import errno
import logging
import socket
import time
from contextlib import closing, suppress

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from rlvitals_server import process_record
from rlvitals_server.app import create_app
from rlvitals_server.errors import UserError
from rlvitals_server.services import Services
from rlvitals_server.settings import Settings


class _Activity:
    def __init__(self, app: ASGIApp) -> None:
        self._app, self.last_request = app, time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.last_request = time.monotonic()
        await self._app(scope, receive, send)


def serve(settings: Settings) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    with closing(_bound_socket(settings)) as listener:
        services = Services.open(settings)
        app = _Activity(create_app(services))
        server = uvicorn.Server(
            uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5)
        )
        print(f"rlvitals is at {settings.base_url}, on {services.database.url}", flush=True)
        process_record.write(settings.port)
        with closing(services.database), suppress(KeyboardInterrupt):
            asyncio.run(_run(server, listener, app, settings))


async def _run(
    server: uvicorn.Server, listener: socket.socket, activity: _Activity, settings: Settings
) -> None:
    async def exit_when_idle(seconds: float) -> None:
        while (left := activity.last_request + seconds - time.monotonic()) > 0:
            await asyncio.sleep(left)
        server.should_exit = True

    timer = settings.idle_exit and asyncio.create_task(exit_when_idle(settings.idle_exit))
    await server.serve([listener])
    if timer:
        timer.cancel()


def _bound_socket(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(
                f"port {settings.port} is taken. If rlvitals is already running there, use it or "
                "`rlvitals stop` it; otherwise choose another with --port."
            ) from None
        raise UserError(f"cannot listen on {settings.host}:{settings.port}: {error}") from None
