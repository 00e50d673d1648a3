"""Start a server in the background when the user has not set one up."""

import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from rlvitals import settings
from rlvitals.guest import say
from rlvitals.transport.client import Client
from rlvitals.transport.locks import FileLock

IDLE_EXIT_SECONDS = 24 * 3600
START_SECONDS = 60
_SERVER_MODULES = ("rlvitals_server", "fastapi", "uvicorn", "sqlalchemy", "alembic", "typer")
# Dropping a Popen whose process still runs raises a ResourceWarning.
_started: list["subprocess.Popen[bytes]"] = []


def ensure(client: Client, home: Path) -> str | None:
    """See that a local server answers. If none will, return the reason."""
    if client.answers():
        return None
    if settings.under_job_scheduler():
        return "none is started under a job scheduler"
    if missing := [name for name in _SERVER_MODULES if not importlib.util.find_spec(name)]:
        return f"none can be started without {missing[0]}"
    lock = FileLock(home / "server-start.lock")
    deadline = time.monotonic() + START_SECONDS
    try:
        home.mkdir(parents=True, exist_ok=True)
        while not lock.acquire() and time.monotonic() < deadline:
            time.sleep(0.1)  # another trainer is starting it
        return None if client.answers() else _start(client, home, deadline)
    except OSError as error:
        return f"starting one failed: {error}"
    finally:
        lock.release()


def _start(client: Client, home: Path, deadline: float) -> str | None:
    # Detached, so that Ctrl-C and a closed terminal end the trainer alone.
    detached: dict[str, Any] = {"start_new_session": True}
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        detached = {"creationflags": flags}
    options = ["--host", "127.0.0.1", "--port", str(settings.local_port())]
    options += ["--idle-exit", str(IDLE_EXIT_SECONDS)]
    log_path = home / "server.log"
    with log_path.open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "rlvitals_server", "serve", *options],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=home,
            env={**os.environ, "RLVITALS_HOME": str(home)},
            **detached,
        )
    _started.append(process)
    while time.monotonic() < deadline:
        exited = process.poll() is not None
        if client.answers():
            if not exited:
                say(
                    f"started a server at {client.url}. It outlives this training and exits "
                    "after a day without use; `rlvitals stop` stops it sooner."
                )
            return None
        if exited:
            break
        time.sleep(0.1)
    return f"the one that was started did not come up; see {log_path}"
