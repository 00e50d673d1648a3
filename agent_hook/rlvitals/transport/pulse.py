"""A sign of life that carries no data, and so waits behind none.

Native code that holds the GIL stops every thread of a trainer. So this file is also run as a small
process beside it, which gives the sign when the trainer cannot. It imports nothing of the package,
and until then little else.
"""

import _thread  # `threading` would double the time that the process takes to start
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import urllib.request

# Names the process that is alive, in an ingest request with no body.
HEADER = "X-Rlvitals-Alive"
SECONDS = 1.0
TIMEOUT_SECONDS = 5.0
# A trainer that is silent for longer than this is stuck for good, and its user should hear.
LONGEST_STAND_IN_SECONDS = 300.0


def opener(
    use_proxies: bool, kind: "type[urllib.request.HTTPHandler] | None" = None
) -> "urllib.request.OpenerDirector":
    """It follows no redirect, which would turn a POST into a GET and carry the token elsewhere."""
    import http.client
    from urllib import request

    class Handler(kind or request.HTTPHandler):  # type: ignore[misc]
        """From Python 3.12 on, urllib's own loads every certificate, whether or not it is used."""

        https_request = request.HTTPHandler.http_request

        def https_open(self, asked: request.Request) -> object:
            return self.do_open(http.client.HTTPSConnection, asked)

    director = request.OpenerDirector()
    director.add_handler(request.ProxyHandler(None if use_proxies else {}))
    errors = request.UnknownHandler, request.HTTPErrorProcessor, request.HTTPDefaultErrorHandler
    for make in (Handler, *errors):
        director.add_handler(make())
    return director


def send(url: str, headers: dict[str, str], use_proxies: bool) -> None:
    import contextlib
    import http.client
    import urllib.request

    request = urllib.request.Request(url, b"", headers)
    with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
        opener(use_proxies).open(request, timeout=TIMEOUT_SECONDS).close()


def _is_running(pid: int) -> bool:
    """False if it is suspended or dead, as far as this system tells."""
    from pathlib import Path

    try:
        state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
    except OSError:
        state = b"R"
    # A worker that native code forked keeps the pipe open. Windows has a launcher between us.
    return state not in b"TtZ" and (sys.platform == "win32" or os.getppid() == pid)


def _stand_in(pid: int) -> None:
    """Its input is a line of `send`'s arguments, then a byte whenever the trainer's threads run."""
    arguments, ticked = sys.stdin.buffer.readline(), time.monotonic()

    def listen() -> None:
        nonlocal ticked
        while os.read(0, 4096):
            ticked = time.monotonic()
        os._exit(0)

    _thread.start_new_thread(listen, ())
    while sys.platform == "win32" or os.getppid() == pid:
        silence = time.monotonic() - ticked
        if sys.platform == "win32" and silence > LONGEST_STAND_IN_SECONDS:
            return  # another process may hold the pipe open, and nothing else tells of a death
        if SECONDS <= silence < LONGEST_STAND_IN_SECONDS and _is_running(pid):
            import json

            send(*json.loads(arguments))
        time.sleep(SECONDS - silence if silence < SECONDS else SECONDS)


if __name__ == "__main__":
    import _signal  # type: ignore[import-not-found]

    _signal.signal(_signal.SIGINT, _signal.SIG_IGN)  # Ctrl-C is for the trainer, which may go on
    _stand_in(int(sys.argv[1]))
