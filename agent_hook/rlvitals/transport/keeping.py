"""Let urllib use a connection again. A busy server's worker then goes on hearing the same runs."""

import http.client
import io
import time
import urllib.request
import urllib.response
import weakref
from typing import Any

# Servers close an idle connection after 5 s or more.
IDLE_SECONDS = 4.0
# So that a worker which was started again gets its share.
MOST_USES = 50


class KeepingHandler(urllib.request.HTTPHandler):
    """For one server and one thread, and for requests that may be sent twice."""

    def __init__(self) -> None:
        super().__init__()
        self._kept: list[http.client.HTTPConnection] = []
        self._uses, self._used_at = 0, 0.0
        weakref.finalize(self, _close, self._kept)

    def do_open(self, http_class: Any, req: urllib.request.Request, **options: Any) -> Any:
        if req.host != req.full_url.split("/")[2]:  # a proxy's
            return super().do_open(http_class, req, **options)
        if (
            self._kept
            and self._uses < MOST_USES
            and time.monotonic() - self._used_at < IDLE_SECONDS
        ):
            try:
                return self._exchange(req)
            except TimeoutError:
                raise
            except OSError:
                pass  # the server has closed it meanwhile
        _close(self._kept)
        self._kept.append(http_class(req.host, timeout=req.timeout, **options))
        self._uses = 0
        return self._exchange(req)

    def _exchange(self, request: urllib.request.Request) -> urllib.response.addinfourl:
        (connection,) = self._kept
        try:
            connection.timeout = request.timeout
            if connection.sock:
                connection.sock.settimeout(request.timeout)
            headers = dict(request.header_items())
            connection.request(request.get_method(), request.selector, request.data, headers)
            with connection.getresponse() as reply:
                body = io.BytesIO(reply.read())
        except BaseException:
            _close(self._kept)
            raise
        self._uses, self._used_at = self._uses + 1, time.monotonic()
        whole = urllib.response.addinfourl(body, reply.headers, request.full_url, reply.status)
        whole.msg = reply.reason  # type: ignore[attr-defined]
        return whole


def _close(connections: list[http.client.HTTPConnection]) -> None:
    while connections:
        connections.pop().close()
