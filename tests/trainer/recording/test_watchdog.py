import secrets
import signal
import subprocess
import sys
import threading

import pytest

from rlvitals import Run
from rlvitals.recording.watchdog import Watchdog
from support.servers import eventually


class Trainer:
    """A watchdog on this thread, with a clock that the test moves."""

    def __init__(self, run_key=None):
        self.time, self.counter, self.events = 0, 0, []
        self.run_key = run_key or secrets.token_hex()
        self.watchdog = Watchdog(self.run_key, 30, self.report, lambda: self.time)

    def report(self, data):
        self.events.append((data.kind, round(data.seconds)))

    def tick(self, seconds=1, points=0):
        self.time, self.counter = self.time + seconds, self.counter + points
        self.watchdog.observe(self.counter, points)

    def step(self, seconds):
        """Has the name of an env's method, and is on the stack all the while."""
        for _ in range(seconds):
            self.tick()

    def evaluate(self, seconds):
        for _ in range(seconds):
            self.step(1)


def test_a_hung_env_step_is_a_stall_and_then_sets_the_pace():
    trainer = Trainer()
    trainer.tick(points=100)
    trainer.step(40)
    trainer.tick(points=100)
    assert trainer.events == [("stall", 31), ("unstall", 41)]
    successor = Trainer(trainer.run_key)
    successor.step(200)
    assert successor.events == [("stall", 164)]


def test_a_long_evaluation_is_no_stall_but_an_endless_one_is():
    trainer = Trainer()
    trainer.tick(points=100)
    trainer.evaluate(299)
    assert trainer.events == []
    trainer.evaluate(2)
    assert trainer.events == [("stall", 300)]


def test_a_slow_loop_and_a_suspended_process_are_no_stalls():
    trainer = Trainer()
    for _ in range(4):
        trainer.step(500)
        trainer.tick(points=1)
    trainer.tick(seconds=86_400)
    assert trainer.events == []


def test_a_stall_of_any_framework_is_an_alert_with_the_stack(server, monkeypatch):
    monkeypatch.setenv("RLVITALS_STALL_SECONDS", "0.3")
    released = threading.Event()

    def wait_for_the_simulator():
        with Run("run", server.url, verbose=0) as run:
            for step in range(100):
                run.log({"loss": 1}, step)
            released.wait()
            run.log({"loss": 1}, 100)
        run.flush()

    trainer = threading.Thread(target=wait_for_the_simulator)
    trainer.start()
    try:
        eventually(lambda: server.get("runs")["items"])
        (alert,) = eventually(lambda: server.items("run", "alerts"))
    finally:
        released.set()
        trainer.join()
    assert (alert["cause"], alert["step"]) == ("stalled", 99)
    assert "in wait_for_the_simulator" in alert["summary"]
    assert "released.wait()" in alert["details"]["stack"]
    assert server.of("run", "diagnosis")["cause"] is None


SIGNALLED = """
import os, signal, sys, threading, time
from rlvitals import Run
if sys.argv[2] == "own":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
with Run("run", sys.argv[1]) as run:
    run.log({"loss": 1}, 5)
    if sys.argv[2] == "chained":
        earlier = signal.signal(
            signal.SIGTERM, lambda *given: earlier(*given) if callable(earlier) else sys.exit(7)
        )
    if sys.argv[2] == "only where there is none":
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    if sys.argv[2] == "graceful":
        signal.signal(signal.SIGTERM, lambda *_: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
        for _ in range(6): run.log({"loss": 1}, 5), time.sleep(0.5)
        sys.exit(7)
    if sys.argv[2] == "deadlocked":
        import ctypes
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGTERM)).start()
        libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(256)
        libc.pthread_mutex_init(mutex, None)
        libc.pthread_mutex_lock(mutex), libc.pthread_mutex_lock(mutex)
    if sys.argv[2] == "inside a lock":
        with run._attempt._courier._write_lock:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.7)
    else:
        os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(60)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot catch SIGTERM")
@pytest.mark.parametrize(
    ("handler", "exit_code"),
    [
        ("default", -signal.SIGTERM),
        ("inside a lock", -signal.SIGTERM),
        ("own", 7),
        ("chained", 7),
        ("only where there is none", 7),
        ("graceful", 7),
        ("deadlocked", 143),
    ],
)
def test_sigterm_is_a_stop_and_does_what_it_would_have(server, handler, exit_code):
    command = [sys.executable, "-c", SIGNALLED, server.url, handler]
    assert subprocess.run(command, timeout=60).returncode == exit_code
    run = server.run("run")
    assert (run["status"], run["step"]) == ("stopped", 5)
