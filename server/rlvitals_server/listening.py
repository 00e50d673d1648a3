"""The sockets that a server takes its connections from."""

import errno
import socket
import sys
from typing import Any

from rlvitals_server import workers
from rlvitals_server.errors import UserError
from rlvitals_server.settings import Settings

# There `select` takes 512 sockets, and one more would end the event loop.
MOST_CONNECTIONS_ON_WINDOWS = 500


class Listener(socket.socket):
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


class Channel(Listener):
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


def bound_socket(settings: Settings) -> Listener:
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
    return Listener(listener)
