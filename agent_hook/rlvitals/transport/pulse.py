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
    use_proxies: bool, *handlers: "urllib.request.BaseHandler"
) -> "urllib.request.OpenerDirector":
    import urllib.request

    class NoRedirects(urllib.request.HTTPRedirectHandler):
        """A redirect would turn the POST into a GET, and could carry the token elsewhere."""

        def redirect_request(self, *_: object, **__: object) -> None:
            return None

    proxies = urllib.request.ProxyHandler(None if use_proxies else {})
    return urllib.request.build_opener(proxies, NoRedirects, *handlers)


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
