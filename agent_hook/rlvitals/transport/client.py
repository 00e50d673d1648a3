"""The HTTP calls that a trainer makes."""

import http.client
import json
import random
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from rlvitals import settings
from rlvitals.protocol import wire
from rlvitals.transport import pulse
from rlvitals.transport.keeping import KeepingHandler
from rlvitals.transport.pace import Pace

TIMEOUT_SECONDS = 15
# A reply that says "not judged yet" is better than a timeout, after which all is sent again.
JUDGING_SECONDS = 8
# A request has longer by its size, or on a slow link it would be sent again for ever.
SLOWEST_BYTES_PER_SECOND = 10_000


class Unavailable(Exception):
    """The server did not take the batch, and may later."""

    def __init__(
        self, reason: str, status: int | None = None, retry_after: str | None = None
    ) -> None:
        super().__init__(reason)
        self.status, self.retry_after = status, retry_after


class Refused(Exception):
    """The server will never take this batch."""


def is_loopback(url: str) -> bool:
    return settings.is_loopback(urlsplit(url).hostname or "")


def busy_pause(status: int | None, retry_after: str | None, tries: int) -> float | None:
    """How long to stay away from a busy server; None if that is not what the reply says.

    It is random, so that those who were turned away together do not come back together.
    """
    if status != 503 or not (retry_after and retry_after.isdecimal()):
        return None
    return min(max(float(retry_after), 0.5), 60.0) * random.uniform(1, 2 if tries < 2 else 4)


class Client:
    def __init__(self, url: str, token: str | None) -> None:
        self.url = url
        self.answered_at = 0.0  # on the monotonic clock
        self.lost_after: float | None = None  # known once a server has said
        self.pace = Pace()
        # Whether a reply should wait until the rules have seen the batches.
        self.waits_for_judging: Callable[[], bool] = lambda: True
        self._headers = {"Content-Type": wire.MEDIA_TYPE}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        # Cluster nodes set http_proxy, and the proxy cannot reach this machine's loopback.
        self._opener = pulse.opener(use_proxies=not is_loopback(url))
        self._keeping_opener = pulse.opener(not is_loopback(url), KeepingHandler)

    def pulse_arguments(self, process: str) -> tuple[str, dict[str, str], bool]:
        headers = {**self._headers, pulse.HEADER: process}
        return f"{self.url}/api/v1/ingest", headers, not is_loopback(self.url)

    def answers(self) -> bool:
        try:
            self._opener.open(f"{self.url}/healthz", timeout=2).close()
        except (OSError, http.client.HTTPException):
            return False
        return True

    def webhook_fingerprints(self) -> list[str] | None:
        """None if the server will not say."""
        request = urllib.request.Request(f"{self.url}/api/v1/webhooks", headers=self._headers)
        try:
            with self._opener.open(request, timeout=2) as reply:
                return [each["fingerprint"] for each in json.load(reply)["items"]]
        except urllib.error.HTTPError as error:
            error.close()
        except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError):
            pass
        return None

    def get(self, path: str) -> Any:
        """The JSON at a route of the API. Raises `Unavailable`."""
        request = urllib.request.Request(f"{self.url}/api/v1/{path}", headers=self._headers)
        try:
            with self._opener.open(request, timeout=4 * TIMEOUT_SECONDS) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            raise Unavailable(_detail(error) or f"HTTP {error.code}", error.code) from None
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(str(getattr(error, "reason", error))) from None
        except ValueError:  # whose message could quote the token
            raise Unavailable("the token is malformed, or that is no rlvitals server") from None

    def ingest(self, records: list[bytes]) -> list[dict[str, Any]]:
        """Send records. The result has one receipt for each attempt in them."""
        if not all(value.isascii() and value.isprintable() for value in self._headers.values()):
            raise Unavailable("the token has characters that no token has", 401)
        wishes = [] if self.waits_for_judging() else [wire.NO_WAITING]
        prefer = {"Prefer": ", ".join([*wishes, f"wait={JUDGING_SECONDS}"])}
        request = urllib.request.Request(
            f"{self.url}/api/v1/ingest",
            data=b"".join(records),
            headers={**self._headers, **prefer, wire.CLOCK_HEADER: repr(time.time())},
        )
        timeout = TIMEOUT_SECONDS + sum(map(len, records)) / SLOWEST_BYTES_PER_SECOND
        opener = self._keeping_opener if self.pace.seconds else self._opener
        try:
            with opener.open(request, timeout=timeout) as reply:
                answer = json.load(reply)
            receipts = list(answer["receipts"])
            self.answered_at, self.lost_after = time.monotonic(), answer.get("lost_after")
            self.pace.seconds = float(answer.get("send_every", 0))
            return receipts
        except urllib.error.HTTPError as error:
            detail = _detail(error)
            # Without our `detail` it is a proxy speaking, whose limits may yet be raised.
            if error.code in (400, 413, 422) and detail:
                raise Refused(detail) from None
            reason, retry_after = detail or f"HTTP {error.code}", error.headers["Retry-After"]
            raise Unavailable(reason, error.code, retry_after) from None
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(str(getattr(error, "reason", error))) from None
        except (ValueError, KeyError, TypeError):
            raise Unavailable("what answers there is not an rlvitals server") from None


def _detail(error: urllib.error.HTTPError) -> str | None:
    with error:
        try:
            return str(json.load(error)["detail"])
        except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError):
            return None
