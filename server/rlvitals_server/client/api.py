"""How commands talk to a server. Whatever goes wrong is one `UserError`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlvitals_server.errors import UserError

if TYPE_CHECKING:
    import ssl

    import httpx

Url = Annotated[
    str | None,
    typer.Option(help="The server. By default RLVITALS_URL, or else the one on this machine."),
]
Project = Annotated[str | None, typer.Option(help="Look for the run in this project only.")]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's name or id.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]

TIMEOUT_SECONDS = 120
# How long a command keeps trying a server that says it is busy.
BUSY_SECONDS = 600.0


def _trusted(url: str) -> "ssl.SSLContext":
    """The system's authorities and SSL_CERT_FILE, as for trainers, and those that httpx brings."""
    import ssl

    import certifi

    if not url.lower().startswith("https"):  # loading them takes longer than most commands do
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


class ApiError(UserError):
    """`reply_status` is the HTTP status, or None if there was no reply."""

    def __init__(
        self, message: str, reply_status: int | None = None, retry_after: str | None = None
    ) -> None:
        super().__init__(message)
        self.reply_status, self.retry_after = reply_status, retry_after


class ApiClient:
    """Paths are relative to `/api/v1`. Query parameters that are None are left out."""

    def __init__(self, url: str | None = None) -> None:
        import httpx

        from rlvitals import settings
        from rlvitals.transport.client import is_loopback

        try:
            chosen = settings.configured_url(url)
            self.url = chosen or settings.local_url()
            token = settings.token()
            self._http = httpx.Client(
                base_url=f"{self.url}/api/v1/",
                headers={"Authorization": f"Bearer {token}"} if token else {},
                # Cluster nodes set http_proxy, and the proxy cannot reach this machine's loopback.
                trust_env=not is_loopback(self.url),
                verify=_trusted(self.url),
                timeout=httpx.Timeout(TIMEOUT_SECONDS, connect=10),
            )
        except UnicodeError:
            raise UserError("RLVITALS_TOKEN has characters that no token has") from None
        except (ValueError, httpx.InvalidURL) as error:
            raise UserError(str(error)) from None
        self.is_default = chosen is None

    def __enter__(self) -> "ApiClient":
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def start_local_server(self) -> None:
        """Start one as a trainer does, unless the user chose a server or forbade it."""
        from rlvitals import settings
        from rlvitals.transport import local_server
        from rlvitals.transport.client import Client

        if not (self.is_default and settings.autostart()):
            return
        if reason := local_server.ensure(Client(self.url, settings.token()), settings.home()):
            raise ApiError(f"no server answers at {self.url}, and {reason}")

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator["httpx.Response"]:
        """A successful reply whose body is yet to be read. `options` are those of httpx."""
        import httpx

        query = {k: v for k, v in options.pop("params", {}).items() if v is not None}
        try:
            with self._http.stream(method, path, params=query, **options) as reply:
                if not reply.is_success:
                    reply.read()
                    raise self._refusal(reply)
                yield reply
        except httpx.ConnectError as error:
            hint = "Start one with `rlvitals serve`" if self.is_default else "Check the URL"
            raise ApiError(f"no server answers at {self.url} ({error}). {hint}.") from None
        except httpx.HTTPError as error:
            reason = str(error) or type(error).__name__
            raise ApiError(f"the request to {self.url} failed: {reason}") from None
        except UnicodeError:
            raise UserError("an argument has bytes that are not valid text") from None

    def _refusal(self, reply: "httpx.Response") -> ApiError:
        try:
            detail = str(reply.json()["detail"])
        except (ValueError, KeyError, TypeError):
            detail = f"{self.url} answered {reply.status_code} {reply.reason_phrase}"
        if detail == "Not Found":  # no route of ours says so little
            detail = (
                f"{self.url} has no {reply.url.path}. Give the server's URL, with no page in it"
            )
        if reply.status_code == 401 and "RLVITALS_TOKEN" not in detail:
            detail += " (set RLVITALS_TOKEN)"
        return ApiError(detail, reply.status_code, reply.headers.get("Retry-After"))

    def request(self, method: str, path: str, **options: Any) -> Any:
        """The reply's JSON, or None if it has no body. It waits for a server that is busy."""
        began, tries = time.monotonic(), 0
        while True:
            try:
                return self._request(method, path, **options)
            except ApiError as error:
                from rlvitals.transport.client import busy_pause

                tries += 1
                pause = busy_pause(error.reply_status, error.retry_after, tries)
                if pause is None or time.monotonic() - began > BUSY_SECONDS:
                    raise
                time.sleep(pause)

    def _request(self, method: str, path: str, **options: Any) -> Any:
        with self.stream(method, path, **options) as reply:
            try:
                return reply.json() if reply.read() else None
            except ValueError:
                raise ApiError(f"what answers at {self.url} is not an rlvitals server") from None

    def get(self, path: str, /, **query: Any) -> Any:
        return self.request("GET", path, params=query)

    def post(self, path: str, body: Any = None) -> Any:
        return self.request("POST", path, json=body)

    def patch(self, path: str, body: Any) -> Any:
        return self.request("PATCH", path, json=body)

    def delete(self, path: str) -> None:
        self.request("DELETE", path)

    def items(self, path: str, /, **query: Any) -> Iterator[dict[str, Any]]:
        """The items of every page of a list."""
        cursor = None
        while True:
            page = self.get(path, **query, cursor=cursor)
            if not isinstance(page, dict) or "items" not in page:
                raise ApiError(f"what answers at {self.url} is not an rlvitals server")
            yield from page["items"]
            if (cursor := page.get("next")) is None:
                return

    def find_run(self, name_or_id: str, project: str | None = None) -> dict[str, Any]:
        """A name comes first, so that a run called `42` can be found."""
        named = list(self.items("runs", name=name_or_id, project=project))
        if len(named) > 1:
            choices = ", ".join(f"{run['project']!r} (id {run['id']})" for run in named)
            raise UserError(f"{name_or_id!r} is in several projects: {choices}. Give --project.")
        if named:
            return named[0]
        if name_or_id.isascii() and name_or_id.isdecimal() and len(name_or_id) < 18:
            run: dict[str, Any] = self.get(f"runs/{name_or_id}")
            if project in (None, run["project"]):
                return run
        place = "" if project is None else f" in the project {project!r}"
        raise UserError(f"there is no run {name_or_id!r}{place}; `rlvitals runs` lists them")

    def run_url(self, run_id: int) -> str:
        return f"{self.url}/#/runs/{run_id}"
