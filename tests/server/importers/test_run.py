"""`rlvitals run`, around real processes."""

import os
import signal
import subprocess
import sys
from itertools import takewhile
from types import SimpleNamespace

import pytest

from rlvitals_server.importers.watching import Silence
from support.logs import as_csv, sb3_rows, start, write_events
from support.servers import eventually, free_port

REWARD = "rollout/ep_rew_mean"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


def run(server, logdir, script, *flags, **options):
    arguments = ["--name", "job", "--logdir", logdir, "--", sys.executable, "-u", "-c", script]
    return start(server, "run", *flags, *arguments, stdin=subprocess.PIPE, **options)


def reached(server, step):
    eventually(lambda: [run["step"] for run in server.get("runs", name="job")["items"]] == [step])


def test_a_trainer_is_followed_through_a_retry_to_its_crash(server, tmp_path):
    logs = tmp_path / "logs"
    write_events(logs / "PPO_1", [(999, {REWARD: -1})])  # from an earlier day
    script = """
import sys, traceback
print(input()); sys.stderr.buffer.write(b"\\xff raw\\r")
try: 1 / 0
except ZeroDivisionError: traceback.print_exc()
print("retrying"); input()
try: {}["pole"]
except KeyError: raise RuntimeError("gave up")
"""
    wrapper = run(server, logs, script, "--no-attach", text=False)
    reached(server, 0)
    write_events(logs / "PPO_2", [(100, {REWARD: 1}), (200, {REWARD: 2})])
    reached(server, 200)
    assert server.run("job")["status"] == "running"
    wrapper.stdin.write(b"hello\n")
    wrapper.stdin.flush()
    assert [wrapper.stdout.readline().strip() for _ in range(2)] == [b"hello", b"retrying"]
    early = b"".join(takewhile(lambda line: b"division by zero" not in line, wrapper.stderr))
    write_events(logs / "PPO_3", [(100, {REWARD: 3})])
    reached(server, 300)
    errors = wrapper.communicate(b"\n")[1]

    assert wrapper.returncode == 1
    assert b"\xff raw\r" in early
    assert b"RuntimeError: gave up" in errors
    assert server.points("job", REWARD) == ([100, 200, 300], [1, 2, 3])
    (restart,) = server.items("job", "restarts")
    assert (restart["step"], restart["previous_end"]) == (200, "crashed")
    exceptions = {each["type"]: each for each in server.items("job", "exceptions")}
    assert exceptions.keys() == {"ZeroDivisionError", "RuntimeError"}
    assert "KeyError: 'pole'" in exceptions["RuntimeError"]["traceback"]
    assert server.run("job")["status"] == "crashed"


def test_a_log_that_is_written_at_the_last_moment_is_complete(server, tmp_path):
    path = tmp_path / "progress.csv"
    path.write_text(as_csv(sb3_rows(2048, 4096, 6144)))
    script = f"open({str(path)!r}, 'w').write({as_csv(sb3_rows(2048, 4096))!r})"
    wrapper = run(server, tmp_path, script)
    wrapper.communicate()
    assert (wrapper.returncode, server.run("job")["status"]) == (0, "finished")
    assert server.points("job", REWARD)[0] == [2048, 4096]


@posix
def test_a_fatal_signal_is_recorded(server, tmp_path):
    wrapper = run(server, tmp_path, "import os; os.kill(os.getpid(), 9)")
    wrapper.communicate()
    (exception,) = server.items("job", "exceptions")
    assert (wrapper.returncode, exception["type"]) == (137, "SIGKILL")
    assert server.run("job")["status"] == "crashed"


@posix
def test_signals_reach_the_command_and_a_stop_is_no_crash(server, tmp_path):
    script = """
import signal, sys, time
signal.signal(signal.SIGUSR1, lambda *_: print("checkpoint"))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
print("ready")
while True: time.sleep(0.05)  # a signal just before a blocking read would never be handled
"""
    wrapper = run(server, tmp_path, script)
    assert wrapper.stdout.readline() == "ready\n"
    wrapper.send_signal(signal.SIGUSR1)
    assert wrapper.stdout.readline() == "checkpoint\n"
    wrapper.terminate()
    assert wrapper.wait() == 7
    wrapper.communicate()
    assert (server.run("job")["status"], server.items("job", "exceptions")) == ("stopped", [])


def inheriting(number, handling):
    return {"start_new_session": True, "preexec_fn": lambda: signal.signal(number, handling)}


@posix
@pytest.mark.parametrize("inherited", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_signal_to_the_whole_group_reaches_the_command_once(server, tmp_path, inherited):
    script = """
import signal, time
signal.signal(signal.SIGINT, lambda *_: print("once"))
signal.signal(signal.SIGUSR1, lambda *_: print("and no more"))
print("ready")
while True: time.sleep(0.05)
"""
    wrapper = run(server, tmp_path, script, **inheriting(signal.SIGINT, inherited))
    assert wrapper.stdout.readline() == "ready\n"
    for send in (os.killpg, os.killpg, os.kill):
        send(wrapper.pid, signal.SIGINT)
        assert wrapper.stdout.readline() == "once\n"
        wrapper.send_signal(signal.SIGUSR1)
        assert wrapper.stdout.readline() == "and no more\n"
    wrapper.terminate()
    assert wrapper.communicate()[0] == ""


@posix
def test_a_hang_up_under_nohup_ends_nothing_and_excuses_no_crash(server, tmp_path):
    script = "input('ready\\n'); exit(3)"
    wrapper = run(server, tmp_path, script, **inheriting(signal.SIGHUP, signal.SIG_IGN))
    assert wrapper.stdout.readline() == "ready\n"
    os.killpg(wrapper.pid, signal.SIGHUP)
    wrapper.communicate("\n")
    assert (wrapper.returncode, server.run("job")["status"]) == (3, "crashed")


@pytest.mark.parametrize("is_killed", [False, pytest.param(True, marks=posix)])
def test_what_outlives_the_launcher_can_still_write(server, tmp_path, is_killed):
    job = "import sys; input('ready\\n'); print('late', file=sys.stderr); print(1)"
    script = f"import subprocess, sys; job = subprocess.Popen([sys.executable, '-c', {job!r}])"
    wrapper = run(server, tmp_path, f"{script}; {is_killed} and job.wait()")
    assert wrapper.stdout.readline() == "ready\n"
    if is_killed:
        wrapper.kill()
    wrapper.wait()
    output, errors = wrapper.communicate("\n")
    assert output == "1\n" and errors.endswith("late\n")


@posix
def test_a_terminal_stays_a_terminal_and_no_server_is_needed(tmp_path, home):
    ours, theirs = os.openpty()
    nobody = SimpleNamespace(url=f"http://127.0.0.1:{free_port()}")
    wrapper = run(
        nobody, tmp_path, "import sys; print(sys.stderr.isatty()); exit(3)", stderr=theirs
    )
    assert (wrapper.communicate()[0], wrapper.returncode) == ("True\n", 3)
    assert any(path.is_file() for path in (home / "spool").rglob("*"))
    os.close(ours)
    os.close(theirs)


def test_silence_is_a_stall_only_against_the_logs_own_pace():
    silence, growths = Silence(stall_seconds=30), {700, 820, 940, 2000}
    events = {now: silence.observe(now in growths, now) for now in range(5000)}
    assert {now: event.kind for now, event in events.items() if event} == {
        940 + 4 * 120 + 1: "stall",
        2000: "unstall",
    }


def test_a_command_is_named_by_its_group_and_seed(server):
    script = "import os; print(os.environ['RLVITALS_GROUP'])"
    command = [sys.executable, "-c", script, "--seed", "3", "--api-key", "not for the server"]
    wrapper = start(server, "run", "--no-attach", "--group", "g", "--", *command)
    assert wrapper.communicate()[0].strip() == "g"
    run = server.get(f"runs/{server.run('g/seed3')['id']}")
    assert (run["group"], run["seed"]) == ("g", 3)
    assert "--seed 3" in run["config"]["command_line"]
    assert "not for" not in run["config"]["command_line"]


def test_a_module_that_python_runs_names_the_run(server):
    command = [sys.executable, "-m", "json.tool", "--help"]
    start(server, "run", "--no-attach", "--", *command).communicate()
    assert [run["name"] for run in server.get("runs")["items"]] == ["tool"]
