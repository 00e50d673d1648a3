"""Which servers run on this machine, so that `rlvitals stop` ends no other process."""

import contextlib
import json
from pathlib import Path
from typing import Any

import psutil

from rlvitals.settings import home


def _path(port: int | str) -> Path:
    return home() / f"server-{port}.json"


def write(port: int, database: str) -> None:
    process = psutil.Process()
    with contextlib.suppress(OSError):  # a read-only home only costs `rlvitals stop`
        home().mkdir(parents=True, exist_ok=True)
        record = {"pid": process.pid, "created": process.create_time(), "database": database}
        _path(port).write_text(json.dumps(record), encoding="utf-8")


def find(port: int) -> psutil.Process | None:
    return _running(_path(port))[0]


def is_served(database: str) -> bool:
    return any(_running(path)[1] == database for path in home().glob(_path("*").name))


def _running(path: Path) -> tuple[psutil.Process | None, Any]:
    """With its database. A record outlives its server, whose process id may be given out again."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, psutil.Error):
        record = json.loads(path.read_bytes())
        process = psutil.Process(record["pid"])
        same = abs(process.create_time() - record["created"]) < 2
        if same and process.status() != psutil.STATUS_ZOMBIE:
            return process, record.get("database")
    return None, None
