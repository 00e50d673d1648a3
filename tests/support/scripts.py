"""Run a script that reports to a server, in a process of its own."""

import os
import subprocess
from pathlib import Path

SUPPORT = Path(__file__).parent


def call(server, folder, *command):
    variables = {
        "RLVITALS_URL": server.url,
        "PYTHONPATH": os.pathsep.join(map(str, [SUPPORT.parent, SUPPORT / "quick_start"])),
    }
    done = subprocess.run(
        [*map(str, command)],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        encoding="utf-8",
        timeout=200,
    )
    assert "a fault of our own" not in done.stderr
    return done
