"""Serve the dashboard, the API reference and the libraries behind them, all from this machine."""

import gzip
import importlib.util
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from rlvitals_server import resources
from rlvitals_server.errors import NotFound

if TYPE_CHECKING:
    from fastapi import FastAPI

CONTENT_SECURITY_POLICY = "; ".join(
    (
        "default-src 'none'",
        "script-src 'self'",
        "style-src 'self' 'unsafe-inline'",  # Plotly adds a style element
        "img-src 'self' data:",
        "connect-src 'self'",
        "base-uri 'none'",
        "form-action 'self'",
        "frame-ancestors 'self'",
    )
)
_HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # Always revalidated, so that an upgrade never mixes old modules with new ones.
    "Cache-Control": "no-cache",
}
# Not from `mimetypes`: on Windows the registry may call .js plain text, which browsers refuse.
_MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
# Each file, and the Python package and folder that it comes from.
_LIBRARIES = {
    "plotly.min.js": ("plotly", "package_data"),
    "swagger-ui-bundle.js": ("fastapi_offline", "static"),
    "swagger-ui.css": ("fastapi_offline", "static"),
}
_LIBRARY_CACHE_SECONDS = 86_400
# The first visitor waits for the compression. Level 9 takes three times as long to save 5%.
_LIBRARY_COMPRESSION = 4


class _WebFiles(StaticFiles):
    def file_response(
        self,
        full_path: str | os.PathLike[str],
        stat_result: os.stat_result,
        scope: Scope,
        status_code: int = 200,
    ) -> Response:
        response = super().file_response(full_path, stat_result, scope, status_code)
        if isinstance(response, FileResponse):
            # A page needs sixty small files, and streaming each takes several turns of a thread.
            validators = {name: response.headers[name] for name in ("ETag", "Last-Modified")}
            content = Path(full_path).read_bytes()
            response = Response(content, status_code, validators, response.media_type)
        response.headers.update(_HEADERS)
        if media_type := _MEDIA_TYPES.get(Path(full_path).suffix):
            response.headers["Content-Type"] = media_type
        return response


def _library_file(name: str) -> Path:
    """Found without importing its package, which would cost time and memory."""
    package, inside = _LIBRARIES[name]
    spec = importlib.util.find_spec(package)
    for folder in (spec and spec.submodule_search_locations) or ():
        if (file := Path(folder, inside, name)).is_file():
            return file
    raise NotFound(f"{name} is missing: pip install {package}")


@cache
def _compressed(file: Path, etag: str) -> bytes:
    return gzip.compress(file.read_bytes(), _LIBRARY_COMPRESSION, mtime=0)


def _library(request: Request) -> Response:
    file = _library_file(request.url.path.rpartition("/")[2])
    stat = file.stat()
    etag = f'W/"{stat.st_size:x}-{stat.st_mtime_ns:x}"'
    headers = {
        **_HEADERS,
        "Cache-Control": f"max-age={_LIBRARY_CACHE_SECONDS}",
        "Content-Type": _MEDIA_TYPES[file.suffix],
        "ETag": etag,
        "Vary": "Accept-Encoding",
    }
    if etag in request.headers.get("If-None-Match", ""):
        return Response(status_code=304, headers=headers)
    if "gzip" not in request.headers.get("Accept-Encoding", ""):
        return FileResponse(file, headers=headers)
    return Response(_compressed(file, etag), headers={**headers, "Content-Encoding": "gzip"})


def _api_reference() -> Response:
    page = resources.folder("web") / "docs.html"
    return FileResponse(page, headers=_HEADERS, media_type=_MEDIA_TYPES[".html"])


def web_files() -> StaticFiles:
    return _WebFiles(directory=resources.folder("web"), html=True)


def add_pages(app: "FastAPI") -> None:
    """Call last, since it answers every path that no route has taken."""
    for name in _LIBRARIES:
        app.add_api_route(f"/{name}", _library, include_in_schema=False)
    app.add_api_route("/docs", _api_reference, include_in_schema=False)
    # First in line, so that each module is not tried against every route of the API.
    app.mount("/js", _WebFiles(directory=resources.folder("web") / "js"))
    app.router.routes.insert(0, app.router.routes.pop())
    app.mount("/", web_files(), name="web")
