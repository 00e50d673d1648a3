"""Send a server three times what it can store, for `faults.py --overload`.

First two trainers with a backlog show its peak rate. Then many log at three times that, and wait
until all has arrived. They log whole arrays, so that making the load takes little of the machine.
"""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

SERIES, ROWS = 10, 2000
PEAK_POINTS = 60_000_000
LOAD_SECONDS = 15


def train(url: str, prefix: str, trainers: int, batches: int, seconds: float) -> None:
    from rlvitals import Run

    # A token of its own gives each a sender and a spool of its own, as a process has.
    runs = [Run(f"{prefix}-{n}", url, token=str(n), verbose=0) for n in range(trainers)]
    noise = np.random.default_rng(0).normal(size=(SERIES, ROWS)).astype(np.float32)
    columns = {f"load/{k}": values for k, values in enumerate(noise)}
    for run in runs:
        run.flush(60)
    print("ready", flush=True)
    sys.stdin.readline()
    began = time.monotonic()
    for batch in range(batches):
        time.sleep(max(0.0, began + seconds * batch / batches - time.monotonic()))
        for run in runs:
            run._buffer.add_columns(np.arange(1, ROWS + 1) + batch * ROWS, columns)
    for run in runs:
        run.finish()
    for run in runs:
        run.flush(300)


def _counter(server, name: str) -> float:
    lines = server.http.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"rlvitals_{name}"))


def _stage(server, home: Path, name: str, trainers: int, points: float, seconds: float):
    batches = round(points / (trainers * ROWS * SERIES))
    arguments = map(str, (server.url, name, trainers, batches, seconds))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = {**os.environ, "RLVITALS_HOME": str(home / "trainers")}
    with contextlib.ExitStack() as stack:
        command = [sys.executable, __file__, *arguments]
        load = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
        stack.callback(load.kill)
        load.stdout.readline()
        parsed, process = _counter(server, "ingest_points"), psutil.Process(server.process.pid)
        began, cpu, waits, lost = time.monotonic(), sum(process.cpu_times()[:2]), [], set()
        load.stdin.close()
        while load.poll() is None:
            asked = time.monotonic()
            runs = server.get("runs", limit=1000)["items"]
            waits.append(time.monotonic() - asked)
            lost |= {run["id"] for run in runs if run["status"] == "lost"}
            with contextlib.suppress(subprocess.TimeoutExpired):
                load.wait(1)
        took, cpu = time.monotonic() - began, sum(process.cpu_times()[:2]) - cpu
    names = [f"{name}-{k}" for k in range(trainers)]
    stored = sum(
        sum(server.of(each, "series", name=f"load/{k}", max_points=10)["count"])
        for each in names
        for k in range(SERIES)
    )
    return {
        "points sent": len(names) * batches * ROWS * SERIES,
        "points stored": stored,
        "points parsed": round(_counter(server, "ingest_points") - parsed),
        "seconds": round(took, 1),
        "points a second": round(stored / took),
        "points a CPU second": round(stored / cpu),
        "list of runs, median s": round(float(np.median(waits)), 2),
        "list of runs, worst s": round(max(waits), 2),
        "runs called lost": len(lost),
    }


def measure(database: str, home: Path, trainers: int) -> tuple[dict, list[str]]:
    """The figures, and what is wrong with them."""
    from support.servers import LiveServer

    with LiveServer(home / "server", db=database) as server:
        peak = _stage(server, home, "peak", 2, PEAK_POINTS, 0)
        points = 3 * peak["points a second"] * LOAD_SECONDS
        over = _stage(server, home, "over", trainers, points, LOAD_SECONDS)
        over["requests turned away"] = _counter(server, 'refused_requests_total{status="503"}')
        log = server.new_log()
    for rate in ("points a second", "points a CPU second"):
        over[f"share of peak {rate}"] = round(over[rate] / peak[rate], 2)
    wrong = {
        "points are missing or doubled": over["points stored"] != over["points sent"],
        "a live run was called lost": over["runs called lost"],
        "the rate fell below 90% of its peak": over["share of peak points a second"] < 0.9,
        log: "Traceback" in log,
    }
    return {"peak": peak, "overloaded": over}, [fault for fault, found in wrong.items() if found]


if __name__ == "__main__":
    train(*sys.argv[1:3], int(sys.argv[3]), int(sys.argv[4]), float(sys.argv[5]))
