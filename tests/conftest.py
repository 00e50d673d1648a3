import contextlib
import gc
import logging
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest
from hypothesis import settings as hypothesis_settings

from rlvitals import guest
from rlvitals.recording import identity
from rlvitals.transport import courier
from rlvitals_server import cli
from rlvitals_server.store.database import Database
from support import postgres
from support.servers import LiveServer, LocalApi

hypothesis_settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("quick")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# `python run.py frameworks` runs the first, and the second needs a GPU.
collect_ignore = ["frameworks"] + ["cuda"] * (os.environ.get("TEST_DEVICE") != "cuda")


def pytest_collection_finish():
    """Each full collection would otherwise walk all of PyTorch again."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI", "").lower() == "true":
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty data folder. No test sees the user's settings or starts a server by accident."""
    for name in [name for name in os.environ if name.startswith("RLVITALS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RLVITALS_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("RLVITALS_AUTOSTART", "0")
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def no_hidden_faults(home, caplog):
    """What the product swallows in order to carry on, a test must not."""
    yield
    courier.close_all()
    faults = list(guest.faults.values())
    guest.faults.clear()
    guest._said.clear()
    identity._idle.clear()  # or a later test that uses a name inherits its key
    if faults:
        raise faults[0]
    errors = [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR]
    assert not [r.getMessage() for r in errors if r.name.startswith("rlvitals")]


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    file = tmp_path_factory.mktemp("tls") / "both.pem"
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=a"
    names = "subjectAltName=DNS:public.example,DNS:unknown.example,IP:127.0.0.1"
    command = [*making.split(), "-addext", names, "-keyout", file, "-out", file]
    subprocess.run(command, check=True, capture_output=True)
    return file


@pytest.fixture(scope="session")
def postgres_cluster():
    if postgres.binaries() is None:
        pytest.skip("PostgreSQL is not installed (Debian: apt-get install postgresql)")
    with postgres.Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    path = tmp_path_factory.mktemp("migrated") / "vitals.db"
    Database.open(f"sqlite:///{path}").close()
    return path


@pytest.fixture(scope="session")
def migrated_postgres(postgres_cluster):
    Database.open(url := postgres_cluster.new_database()).close()
    return url.rpartition("/")[2]


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """An empty database of each kind. For `api`, a copy of one that has its tables."""
    given, has_tables = request.getfixturevalue, "api" in request.fixturenames
    if request.param == "postgres":
        template = given("migrated_postgres") if has_tables else "template1"
        return given("postgres_cluster").new_database(template)
    if has_tables:
        shutil.copy(given("migrated_sqlite"), tmp_path)
    return f"sqlite:///{tmp_path / 'vitals.db'}"


@pytest.fixture
def api(database_url):
    """The application in this process, on each database, with a clock that the test moves."""
    with LocalApi(database_url) as local:
        yield local


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with LiveServer(tmp_path_factory.mktemp("server")) as live:
        yield live


@pytest.fixture
def server(shared_server):
    """A real `rlvitals serve` on SQLite, with no runs.

    It remembers the lineage of a deleted run, so no two tests may spell out the same one.
    """
    yield shared_server
    courier.close_all()
    for run in shared_server.get("runs", limit=1000)["items"]:
        shared_server.http.delete(f"/api/v1/runs/{run['id']}")
    assert "Traceback" not in shared_server.new_log()


@pytest.fixture
def make_api(tmp_path):
    """The application on SQLite, with the settings given. Each call opens the same database."""
    with contextlib.ExitStack() as stack:
        url = f"sqlite:///{tmp_path / 'vitals.db'}"
        yield lambda **settings: stack.enter_context(LocalApi(url, **settings))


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
