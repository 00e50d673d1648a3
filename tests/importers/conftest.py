import sys
from dataclasses import dataclass

import pytest

from rlvitals_server import cli


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `rlvitals` in this process, which is much quicker than in a new one."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rlvitals", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return Outcome(exit_info.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def rlvitals(command, server, monkeypatch):
    """The same, with a server."""
    monkeypatch.setenv("RLVITALS_URL", server.url)
    return command
