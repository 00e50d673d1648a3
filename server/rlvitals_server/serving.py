"""Run the application as a process or as several: its port and its idle exit."""

import asyncio
import errno
import gc
import logging
import math
import multiprocessing
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import anyio
import uvicorn
from starlette.types import Receive, Scope, Send

from rlvitals_server import process_record, workers
from rlvitals_server.access import tokens
from rlvitals_server.app import create_app
from rlvitals_server.board import Board
from rlvitals_server.delivery import webhooks
from rlvitals_server.errors import UserError
from rlvitals_server.services import Services
from rlvitals_server.settings import Settings
from rlvitals_server.store.database import checked_url

# There `select` takes 512 sockets, and one more would end the event loop.
MOST_CONNECTIONS_ON_WINDOWS = 500


class _Listener(socket.socket):
    """Drops a connection in the one way that asyncio takes in its stride."""

    def __init__(self, bound: socket.socket) -> None:
        super().__init__(bound.family, bound.type, bound.proto, bound.detach())
        self._accepted: list[socket.socket] = []

    def accept(self) -> tuple[socket.socket, Any]:
        try:
            connection, address = self._take()
        except OSError as error:
            if error.errno in (errno.ECONNRESET, errno.ENOTCONN):  # its client has gone already
                raise ConnectionAbortedError from None
            raise
        if sys.platform == "win32":
            self._accepted = [each for each in self._accepted if each.fileno() != -1]
            if len(self._accepted) >= MOST_CONNECTIONS_ON_WINDOWS:
                connection.close()
                raise ConnectionAbortedError
            self._accepted.append(connection)
        return connection, address

    def _take(self) -> tuple[socket.socket, Any]:
        return super().accept()


class _Channel(_Listener):
    """A worker's channel from its parent, which asyncio takes for a listening socket."""

    is_orphaned = False

    def listen(self, backlog: int = 0) -> None:
        workers.say_ready(self)

    def _take(self) -> tuple[socket.socket, Any]:
        try:
            return workers.take(self), None
        except EOFError:
            self.is_orphaned = True
            raise BlockingIOError from None


def serve(settings: Settings) -> None:
    _prepare_process()
    if settings.workers > 1 and checked_url(settings.db).get_backend_name() == "sqlite":
        raise UserError(
            f"{settings.workers} workers need PostgreSQL, since SQLite has one writer. "
            "Give --db postgresql://USER@HOST/NAME, or use one worker."
        )
    with closing(_bound_socket(settings)) as listener, suppress(KeyboardInterrupt):
        with closing(Services.open(settings)) as services:
            with services.database.explaining_failure("write to"):
                webhooks.apply_setting(services)
                _greet(services, tokens.make_first(services))
            process_record.write(settings.port)
            if settings.workers == 1:
                _answer(listener, services, _idle_test(settings, services.tally))
                return
        cells = multiprocessing.RawArray("d", settings.workers * Board.ROW)
        work, is_idle = partial(_work, settings, cells), _idle_test(settings, Board(cells))
        workers.supervise(listener, work, settings.workers, is_idle)


def _prepare_process() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    # Batches make many small objects and few cycles, so looking for those often is a waste.
    gc.set_threshold(20_000)
    # Uvicorn raises the signal again when it has stopped, which would skip the closing.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _work(settings: Settings, cells: Any, number: int, from_parent: socket.socket) -> None:
    _prepare_process()
    gc.freeze()
    with closing(_Channel(from_parent)) as channel, suppress(KeyboardInterrupt):
        try:
            services = Services.open(settings.of_worker(number))
        except UserError as error:
            sys.exit(f"rlvitals: worker {number}: {error}")
        services.tally = Board(cells, number)
        with closing(services):
            _answer(channel, services, lambda: channel.is_orphaned)


def _idle_test(settings: Settings, board: Board) -> Callable[[], bool]:
    began, longest = time.monotonic(), settings.idle_exit or math.inf
    return lambda: time.monotonic() - max(began, *board.column("last request")) > longest


def _answer(listener: _Listener, services: Services, is_over: Callable[[], bool]) -> None:
    application = create_app(services)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        services.tally.set("last request", time.monotonic())
        await application(scope, receive, send)

    class Server(uvicorn.Server):
        async def on_tick(self, counter: int) -> bool:
            return await super().on_tick(counter) or is_over()

    config = uvicorn.Config(
        app, workers=1, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=5
    )
    # Windows' default loop closes the listening socket after one failed accept.
    loop = {"loop_factory": asyncio.SelectorEventLoop}
    anyio.run(partial(Server(config).serve, [listener]), backend_options=loop)


def _greet(services: Services, first_token: str | None) -> None:
    settings = services.settings
    lines = [f"rlvitals is at {settings.base_url}, on {services.database.label}"]
    if services.database.ownership:
        lines.append("SQLite runs as on a network disk: safe, but slower than on a local one.")
    if first_token:
        lines += [
            "Other machines can reach this server, so it needs a token. This one may do "
            "everything, and is not shown again:",
            f"    RLVITALS_TOKEN={first_token}",
        ]
    elif settings.token:
        lines.append("It needs the token in RLVITALS_TOKEN, or one made with that.")
    elif settings.exposed:
        lines.append("It needs a token. If yours is lost, start it with RLVITALS_TOKEN set.")
    print("\n".join(lines), flush=True)


def _bound_socket(settings: Settings) -> _Listener:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except (OSError, TypeError) as error:  # the second for a name that cannot be encoded
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise UserError(
                f"port {settings.port} is taken. If rlvitals is already running there, use it or "
                "`rlvitals stop` it; otherwise choose another with --port."
            ) from None
        raise UserError(f"cannot listen on {settings.host}:{settings.port}: {error}") from None
    # Connections inherit this. Without it, each reply on a reused connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return _Listener(listener)
