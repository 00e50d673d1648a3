"""Real servers and trainers, which are started, stopped and killed."""

import socket
import subprocess
import sys

import httpx
import pytest
from typer.testing import CliRunner

import faults
from rlvitals import Run
from rlvitals.transport import courier, local_server
from rlvitals_server import cli, process_record
from rlvitals_server.errors import UserError
from support.receivers import Receiver
from support.servers import RLVITALS, LiveServer, LocalApi, eventually, free_port
from support.trainers import FakeTrainer

CRASH = [("exception", 1, {"type": "ValueError"}), ("end", 1, {"status": "crashed"})]


def command(*arguments):
    return CliRunner().invoke(cli.build(), [*map(str, arguments)], catch_exceptions=False).output


def python(script, *arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", script, *arguments], text=True, **pipes)


@pytest.fixture
def port(monkeypatch):
    """Where a trainer with no URL looks, and may start a server."""
    chosen = free_port()
    monkeypatch.setenv("RLVITALS_PORT", str(chosen))
    monkeypatch.delenv("RLVITALS_AUTOSTART")
    for name in local_server.settings._SCHEDULER_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    yield chosen
    if process := process_record.find(chosen):
        process.kill()


def test_two_trainers_start_one_server_that_outlives_them_until_it_is_stopped(port):
    script = (
        "import sys, rlvitals; run = rlvitals.Run(sys.argv[1]); run.log({'x': 1}); "
        "assert run.flush(60)"
    )
    trainers = [python(script, name) for name in "ab"]
    said = "".join(trainer.communicate()[1] for trainer in trainers)
    assert [trainer.returncode for trainer in trainers] == [0, 0], said
    assert said.count("started a server") == said.count(f"`rlvitals stop --port {port}`") == 1
    assert said.count(f"http://127.0.0.1:{port}/#/runs/") == 2
    runs = httpx.get(f"http://127.0.0.1:{port}/api/v1/runs", trust_env=False).json()["items"]
    assert sorted((run["name"], run["status"]) for run in runs) == [(n, "finished") for n in "ab"]
    assert "Stopped" in command("stop")
    assert "No server" in command("stop")


def test_a_started_server_exits_when_it_is_idle(port, monkeypatch, home):
    monkeypatch.setattr(local_server, "IDLE_EXIT_SECONDS", 2)
    with Run("run") as run:
        assert run.flush(60)
    assert local_server._started[-1].wait(30) == 0
    assert "Traceback" not in (home / "server.log").read_text()
    with Run("much later") as run:
        assert run.flush(60)


@pytest.mark.parametrize("obstacle", ["option", "variable", "scheduler", "dependencies"])
def test_where_no_server_may_be_started_the_trainer_spools_and_says_so_once(
    port, obstacle, monkeypatch, home, capsys
):
    if obstacle == "dependencies":
        monkeypatch.setitem(sys.modules, "uvicorn", None)
    elif obstacle != "option":
        monkeypatch.setenv("SLURM_JOB_ID" if obstacle == "scheduler" else "RLVITALS_AUTOSTART", "0")
    with Run("run", start_server=obstacle != "option") as run:
        run.log({"x": 1})
        assert not run.flush(0.3)
    courier.close_all()
    (said,) = capsys.readouterr().err.splitlines()
    reason = {"scheduler": "job scheduler", "dependencies": "without uvicorn"}.get(obstacle, "")
    assert "alerts are off until a server gets it" in said and reason in said
    assert list(home.glob("spool/*/*.rlv")) and not (home / "server.log").exists()


def test_a_server_that_cannot_start_says_why_in_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        nobody = f"postgresql://me:s3cr3t@127.0.0.1:{free_port()}/db?password=s3cr3t"
        for words, arguments in {
            "is taken": ["--port", str(taken.getsockname()[1])],
            "2 workers need PostgreSQL": ["--workers", "2"],
            "cannot open the database": ["--port", str(free_port()), "--db", nobody],
        }.items():
            done = subprocess.run([*RLVITALS, "serve", *arguments], capture_output=True, text=True)
            (line,) = (done.stdout + done.stderr).splitlines()
            assert (done.returncode, words in line, "s3cr3t" in line) == (1, True, False)


KILLED_OFFLINE = """
import os, sys, time, rlvitals
run = rlvitals.Run(sys.argv[1], url=sys.argv[2])
for step in range(1, 101):
    run.log({"x": step}, step=step)
run.flush(0)
if not hasattr(os, "fork"):
    print(flush=True)
elif os.fork() == 0:  # an env worker that logs by mistake, and outlives its trainer
    run.log({"x": -1}, step=101)
    print(flush=True)  # not the trainer: until a worker first runs, it shares the spool's lock
    sys.stdin.read()
    sys.exit()
time.sleep(60)
"""


@pytest.mark.parametrize("sender", ["sync", "next trainer"])
def test_what_a_killed_trainer_had_spooled_is_sent(server, home, sender, monkeypatch):
    down = f"http://127.0.0.1:{free_port()}"
    with python(KILLED_OFFLINE, "run", down) as trainer:
        trainer.stdout.readline()
        trainer.kill()
        trainer.wait()
        if sender == "sync":
            with pytest.raises(UserError, match="did not take the data"):
                command("sync")
            assert f"Sent run: {server.url}/#/runs/" in command("sync", home, "--url", server.url)
            assert "Nothing to send" in command("sync")
        else:
            (target,) = home.glob("spool/*/target.json")
            target.write_text(target.read_text().replace(down, server.url))
            with Run("another", url=server.url) as run:
                assert run.flush()
    assert server.points("run", "x") == (list(range(1, 101)),) * 2


def test_a_server_that_hangs_holds_up_neither_logging_nor_the_exit(home, monkeypatch, capsys):
    monkeypatch.setattr(courier, "EXIT_SECONDS", 0.7)
    with Receiver() as hanging:
        hanging.gate.clear()
        with Run("run", url=hanging.url) as run:
            eventually(lambda: hanging.posts)
            run.log({"late": 1})
        courier.close_all()
        assert b"late" in b"".join(file.read_bytes() for file in home.glob("spool/*/*.rlv"))
        assert "rlvitals sync" in capsys.readouterr().err


def test_a_second_server_leaves_the_webhook_of_one_that_is_running(tmp_path):
    webhook = f"http://127.0.0.1:{free_port()}/hook"
    with LiveServer(tmp_path, webhook=webhook) as first, LiveServer(tmp_path):
        assert len(first.get("webhooks")["items"]) == 1
    with LiveServer(tmp_path) as later:
        assert later.get("webhooks")["items"] == []


def test_a_message_survives_a_kill_and_a_dead_webhook_delays_no_other(tmp_path, monkeypatch):
    live = LiveServer(tmp_path / "server", allowed_hosts="a.example", webhook_allow="127.0.0.1")
    with Receiver() as dead, Receiver() as sound, live:
        token = live.new_log().partition("RLVITALS_TOKEN=")[2].strip()
        monkeypatch.setenv("RLVITALS_URL", live.url)
        with pytest.raises(UserError, match="needs a token"):
            command("webhook", "list")
        monkeypatch.setenv("RLVITALS_TOKEN", token)
        live.http.headers["Authorization"] = (
            f"Bearer {command('token', 'add', 'cluster', '--scope', 'ingest').strip()}"
        )
        dead.gate.clear()
        for receiver in (dead, sound):
            assert "whsec_" in command("webhook", "add", receiver.url)
        for name in "ab":
            FakeTrainer(live, name).send(events=CRASH)
        eventually(lambda: len(sound.posts) == 2 and dead.posts, seconds=12)
        assert len(dead.posts) == 1
        live.kill()
        dead.gate.set()
        live.start()
        eventually(lambda: len(dead.posts) == 3)
        first, again, other = ((post.headers["webhook-id"], post.body) for post in dead.posts)
        assert first == again != other
        assert "accepted" in command("webhook", "test", 1)
        assert "webhook.test" in command("webhook", "deliveries", 1)
        command("webhook", "remove", 2)
        assert command("webhook", "list").count("127.0.0.1") == 1
        command("token", "remove", 2)
        assert "cluster" not in command("token", "list")
        assert live.send(FakeTrainer(live).record()).status_code == 401
        assert token not in live.new_log()


def test_a_database_outage_is_a_503_and_then_nothing_is_missing(postgres_cluster):
    with LocalApi(postgres_cluster.new_database()) as api:
        trainer = FakeTrainer(api)
        trainer.send([1], {"x": [1]})
        record = trainer.record([2], {"x": [2]})
        postgres_cluster.stop()
        try:
            assert [api.send(record).status_code, api.http.get("/healthz").status_code] == [503] * 2
        finally:
            postgres_cluster.start()
        assert api.send(record).status_code == 200
        assert api.points("run", "x") == ([1, 2], [1, 2])


def test_random_kills_lose_nothing_and_double_nothing(database_url, tmp_path):
    figures, found = faults.measure(database_url, tmp_path, kills=3, trainers=2, seed=2)
    assert found == []
    assert all(
        figures[name] for name in ("servers killed", "trainers killed", "alerts", "messages")
    )
