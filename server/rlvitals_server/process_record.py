"""How `rlvitals stop` finds the server on a port, and no other process."""

import contextlib
import json
from pathlib import Path

import psutil

from rlvitals.settings import home


def _path(port: int) -> Path:
    return home() / f"server-{port}.json"


def write(port: int) -> None:
    process = psutil.Process()
    with contextlib.suppress(OSError):  # a read-only home only costs `rlvitals stop`
        home().mkdir(parents=True, exist_ok=True)
        record = {"pid": process.pid, "created": process.create_time()}
        _path(port).write_text(json.dumps(record), encoding="utf-8")


def find(port: int) -> psutil.Process | None:
    """The record outlives its server, and its process id may have been given out again."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, psutil.Error):
        record = json.loads(_path(port).read_bytes())
        process = psutil.Process(record["pid"])
        same = abs(process.create_time() - record["created"]) < 2
        if same and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None
