"""Answer HTTP from the first moment, though the application takes a second to load.

Until it has, a browser on this machine gets the dashboard's files, and all other requests wait.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import anyio
import uvicorn
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from rlvitals_server.listening import Listener
from rlvitals_server.pages import web_files

LOOK_SECONDS = 0.1
_OWN_HOSTS = (b"127.0.0.1", b"localhost")


class Doorway:
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self._application: ASGIApp | None = None
        config = uvicorn.Config(
            self,
            lifespan="off",
            workers=1,
            log_config=None,
            access_log=False,
            ws="none",
            timeout_graceful_shutdown=5,
        )
        self._files, self._server = web_files(), uvicorn.Server(config)
        # Windows' default loop closes the listening socket after one failed accept.
        loop = {"loop_factory": asyncio.SelectorEventLoop}
        answer = partial(anyio.run, partial(self._server.serve, [listener]), backend_options=loop)
        self._thread = threading.Thread(target=answer, name="http", daemon=True)

    def open(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def lead_to(self, application: ASGIApp, is_over: Callable[[], bool]) -> None:
        """Until `is_over` or an interrupt. It is closed then."""
        self._application = application
        try:
            self.open()
            while self._thread.is_alive() and not is_over():
                time.sleep(LOOK_SECONDS)
        finally:
            self.close()

    def close(self) -> None:
        """Waits for the requests that are under way."""
        self._server.should_exit = True
        while self._thread.is_alive():
            time.sleep(LOOK_SECONDS / 10)  # not `join`, which Ctrl-C cannot end on Windows

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._application is None:
            if dict(scope["headers"]).get(b"host", b"").partition(b":")[0] in _OWN_HOSTS:
                with suppress(HTTPException):
                    return await self._files(scope, receive, send)
            while not (self._application or self._server.should_exit):
                await asyncio.sleep(LOOK_SECONDS / 10)
        answer = self._application or JSONResponse({"detail": "the server did not start"}, 503)
        return await answer(scope, receive, send)
