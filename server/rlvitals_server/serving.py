"""Run the application as a process or as several, until it is stopped or long unused."""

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
from typing import TYPE_CHECKING, Any

from starlette.types import Receive, Scope, Send

from rlvitals_server import workers
from rlvitals_server.board import Board
from rlvitals_server.doorway import Doorway
from rlvitals_server.errors import UserError
from rlvitals_server.listening import Channel, bound_socket
from rlvitals_server.settings import Settings

if TYPE_CHECKING:  # what is slow to import is left until the doorway is open
    from rlvitals_server.services import Services

# The new objects after which garbage is looked for. Imports and batches make many, and few cycles.
STARTING_OBJECTS, SERVING_OBJECTS = 1_000_000, 20_000


def serve(settings: Settings) -> None:
    _prepare_process()
    with (
        suppress(KeyboardInterrupt),
        closing(bound_socket(settings)) as listener,
        closing(Doorway(listener)) as doorway,
    ):
        if settings.workers == 1:
            doorway.open()
        with closing(_open_services(settings)) as services:
            _prepare_database(services)
            if settings.workers == 1:
                _answer(doorway, services, _idle_test(settings, services.tally))
                return
        cells = multiprocessing.RawArray("d", settings.workers * Board.ROW)
        work, is_idle = partial(_work, settings, cells), _idle_test(settings, Board(cells))
        workers.supervise(listener, work, settings.workers, is_idle)


def _prepare_process() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    gc.set_threshold(STARTING_OBJECTS)
    for name in ("SIGTERM", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)


def _open_services(settings: Settings) -> "Services":
    from rlvitals_server.services import Services
    from rlvitals_server.store.database import checked_url

    if settings.workers > 1 and checked_url(settings.db).get_backend_name() == "sqlite":
        raise UserError(
            f"{settings.workers} workers need PostgreSQL, since SQLite has one writer. "
            "Give --db postgresql://USER@HOST/NAME, or use one worker."
        )
    return Services.open(settings)


def _prepare_database(services: "Services") -> None:
    from rlvitals_server import process_record
    from rlvitals_server.access import tokens
    from rlvitals_server.delivery import webhooks

    settings, database = services.settings, services.database
    place = str(database.file.resolve()) if database.is_sqlite else database.label
    with database.explaining_failure("write to"):
        # A second server, as from another shell, must not take the first one's webhook away.
        if settings.webhook or not process_record.is_served(place):
            webhooks.apply_setting(services)
        _greet(services, tokens.make_first(services))
    process_record.write(settings.port, place)


def _work(settings: Settings, cells: Any, number: int, from_parent: socket.socket) -> None:
    _prepare_process()
    with closing(Channel(from_parent)) as channel, suppress(KeyboardInterrupt):
        try:
            services = _open_services(settings.of_worker(number))
        except UserError as error:
            sys.exit(f"rlvitals: worker {number}: {error}")
        services.tally = Board(cells, number)
        with closing(services):
            _answer(Doorway(channel), services, lambda: channel.is_orphaned)


def _idle_test(settings: Settings, board: Board) -> Callable[[], bool]:
    began, longest = time.monotonic(), settings.idle_exit or math.inf
    return lambda: time.monotonic() - max(began, *board.column("last request")) > longest


def _answer(doorway: Doorway, services: "Services", is_over: Callable[[], bool]) -> None:
    from rlvitals_server.app import create_app, working

    application = create_app(services)
    gc.freeze()
    gc.set_threshold(SERVING_OBJECTS)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        services.tally.set("last request", time.monotonic())
        await application(scope, receive, send)

    with working(services):
        doorway.lead_to(app, is_over)


def _greet(services: "Services", first_token: str | None) -> None:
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
