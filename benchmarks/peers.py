"""rlvitals, Trackio and TensorBoard on the same work, in one run, on loopback.

    python -m venv PEERS && PEERS/bin/pip install trackio tensorboard
    python benchmarks/peers.py PEERS/bin/python [--steps 50000] [--repeats 3]

Each tool logs 20 series a step as fast as it can, with its server already running. A plot is
fetched the way each tool's own dashboard does it, with its default settings.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil

from peer_loggers import NAMES, OF_EACH, SPIKE

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.servers import eventually, free_port

LOGGERS = Path(__file__).with_name("peer_loggers.py")
NO_TELEMETRY = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


class Rlvitals:
    name, ready = "rlvitals", "/healthz"
    script = "import rlvitals, time; rlvitals.Run('bench').log({{'x': 1}}, 1); time.sleep(60)"

    def serve(self, folder, port):
        return ["-m", "rlvitals_server", "serve", "--port", str(port)]

    def has_all(self, http, steps):
        return any(run["step"] == steps for run in http.get("/api/v1/runs").json()["items"])

    def plot(self, http):
        plot = http.get("/api/v1/runs/1/series", params={"name": "spiky"}).json()
        return plot["max"].count(SPIKE), sum(plot["nonfinite"])


class Trackio:
    name, ready = "trackio", "/version"
    script = (
        "import trackio; trackio.init('bench', 'bench', embed=False, auto_log_gpu=False, "
        "auto_log_cpu=False).log({{'x': 1}}); trackio.show(host='127.0.0.1', server_port={port}, "
        "open_browser=False, block_thread=True, share=False)"
    )

    def serve(self, folder, port):
        options = f"host='127.0.0.1', server_port={port}, open_browser=False, block_thread=True"
        return ["-c", f"import trackio; trackio.show({options}, share=False)"]

    def _call(self, http, name):
        return http.post(f"/api/{name}", json={"project": "bench", "run": "bench"}).json()

    def has_all(self, http, steps):
        return self._call(http, "get_run_summary").get("data", {}).get("num_logs", 0) >= steps

    def plot(self, http):
        values = [row.get("spiky") for row in self._call(http, "get_logs")["data"]]
        return values.count(SPIKE), sum(value in ("NaN", None) for value in values)


class TensorBoard:
    name, ready, script = "tensorboard", "/data/runs", None

    def serve(self, folder, port):
        options = ["--logdir", folder, "--port", str(port), "--host", "127.0.0.1"]
        return ["-m", "tensorboard.main", *options, "--reload_interval", "1"]

    def _points(self, http):
        reply = http.get("/data/plugin/scalars/scalars", params={"run": "bench", "tag": "spiky"})
        return reply.json() if reply.is_success else []

    def has_all(self, http, steps):
        return any(step == steps for _, step, _ in self._points(http))

    def plot(self, http):
        values = [value for *_, value in self._points(http)]
        return values.count(SPIKE), values.count("NaN")


def family(process):
    return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]


def answers(http, path):
    with contextlib.suppress(httpx.TransportError):
        return http.get(path).is_success


def options_for(folder: str, port: int) -> dict:
    homes = dict.fromkeys(("RLVITALS_HOME", "TRACKIO_DIR", "HF_HOME"), folder)
    variables = os.environ | NO_TELEMETRY | homes | {"RLVITALS_PORT": str(port)}
    return {"env": variables, "cwd": folder, "stderr": subprocess.DEVNULL}


def first_page(tool, python: str, folder: str) -> dict[str, float]:
    """A script that logs one value, with no server running and nothing stored."""
    port, figures = free_port(), {}
    http = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120)
    command, started = [python, "-c", tool.script.format(port=port)], time.perf_counter()
    script = subprocess.Popen(command, stdout=subprocess.DEVNULL, **options_for(folder, port))
    try:
        eventually(lambda: answers(http, "/"), 120)
        figures["From a script's first line to a page, s"] = time.perf_counter() - started
        eventually(lambda: tool.has_all(http, 1), 120)
        figures["And to its value in the API, s"] = time.perf_counter() - started
    finally:
        for process in family(script):
            process.kill()
        script.wait()
    return figures


def measure(tool, python: str, steps: int, folder: str) -> dict[str, float]:
    port, figures = free_port(), {}
    url, options = f"http://127.0.0.1:{port}", options_for(folder, port)
    http = httpx.Client(base_url=url, trust_env=False, timeout=120)
    started = time.perf_counter()
    server = subprocess.Popen(
        [python, *tool.serve(folder, port)], stdout=subprocess.DEVNULL, **options
    )
    try:
        eventually(lambda: answers(http, tool.ready), 120)
        figures["Start, s"] = time.perf_counter() - started
        time.sleep(2)
        figures["Idle memory, MB"] = sum(p.memory_info().rss for p in family(server)) / 1e6

        command = [python, LOGGERS, tool.name, folder, url, str(steps)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as logger:
            logged = json.loads(next(line for line in logger.stdout if line.startswith("{")))
            eventually(lambda: tool.has_all(http, steps), 600)
            seconds = time.time() - logged["started"]
            logger.stdout.read()
        figures["One log call of 20 values, µs"] = logged["call_seconds"] * 1e6
        figures["Logged to queryable, thousand points/s"] = steps * len(NAMES) / seconds / 1000

        times = []
        for _ in range(5):
            started = time.perf_counter()
            spikes, nans = tool.plot(http)
            times.append(time.perf_counter() - started)
        figures["One series for a plot, ms"] = statistics.median(times) * 1000
        figures[f"Spikes in the plot, of {OF_EACH}"] = spikes
        figures[f"NaNs in the plot, of {OF_EACH}"] = nans
        time.sleep(8)  # for each to tidy up
        stored = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
        figures["Disk, bytes a point"] = stored / steps / len(NAMES)
    finally:
        for process in family(server):
            process.kill()
        server.wait()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers_python", nargs="?", help="without it, only rlvitals is measured")
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    tools = {Rlvitals(): sys.executable}
    if args.peers_python:
        tools |= dict.fromkeys((Trackio(), TensorBoard()), str(Path(args.peers_python).absolute()))
    trials = {tool.name: [] for tool in tools}
    for _ in range(args.repeats):
        for tool, python in tools.items():
            with tempfile.TemporaryDirectory() as folder:
                trials[tool.name].append(measure(tool, python, args.steps, folder))
            with tempfile.TemporaryDirectory() as folder:
                trials[tool.name][-1] |= first_page(tool, python, folder) if tool.script else {}
    print(f"| Median of {args.repeats} | {' | '.join(trials)} |\n|---{'|---' * len(trials)}|")
    for row in trials["rlvitals"][0]:
        measured = [each for each in trials.values() if row in each[0]]
        cells = [statistics.median(trial[row] for trial in each) for each in measured]
        shown = [f"{cell:.0f}" if cell >= 100 else f"{cell:.3g}" for cell in cells]
        print(f"| {row} | {' | '.join(shown)} |")


if __name__ == "__main__":
    main()
