"""The routes, `rlvitals status` and the run page, as the number of restarts grows.

    python benchmarks/many_restarts.py [--restarts 200 2000] [--home FOLDER]

Each attempt has 200 episodes, and the configuration, states and exception of a real PPO training
that crashed. Routes are timed by the server's CPU, and the page by the clock. With `--home`, the
runs are kept there and used again.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from rlvitals.protocol import signals

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import browsers
from support.servers import RLVITALS, LiveServer
from support.trainers import FakeTrainer

EPISODES, LENGTH = 200, 20
IS_THERE = "(selector) => Boolean(document.querySelector(selector))"
CRASHING = """
import sys, gymnasium as gym, rlvitals, stable_baselines3 as sb3
class Flaky(gym.Wrapper):
    steps = 0
    def step(self, action):
        self.steps += 1
        return self.env.step(action) if self.steps < 100 else {}["connection"]
model = sb3.PPO("MlpPolicy", Flaky(gym.make("CartPole-v1")), n_steps=64)
model.learn(1000, callback=rlvitals.VitalsCallback("real", sys.argv[1]))
"""


def fill(server: LiveServer, restarts: int) -> None:
    if not server.get("runs", name="real")["items"]:
        home = os.environ | {"RLVITALS_HOME": str(server.home)}
        subprocess.run([sys.executable, "-c", CRASHING, server.url], capture_output=True, env=home)
    (real,) = server.items("real", "attempts")
    (crash,) = server.of("real", "events", kind="exception")["items"]
    steps, random = LENGTH * np.arange(1, EPISODES + 1), np.random.default_rng(0)

    def state(at, step, updates):
        weights = {"digest": str(updates), "updates": updates, "finite": True}
        return (
            "state",
            step,
            {"at": at, "state": real["last_state"] | {"step": step, "weights": weights}},
        )

    records, last = [], int(steps[-1])
    for number in range(restarts + 1):
        trainer = FakeTrainer(
            server, str(restarts), start_counter=0, lineage=str(restarts), source="sb3"
        )
        returns = random.normal(100 * (number / restarts) ** 0.5, 10, EPISODES)
        opening = [("config", 0, real["config"]), state("start", 0, number)]
        episodes = {signals.EPISODE_RETURN: returns, signals.EPISODE_ENV: 0 * steps}
        records.append(trainer.record(steps, episodes, opening))
        ends = np.arange(25, EPISODES + 1, 25)
        means = {signals.REWARD_MEAN: [returns[max(0, n - 100) : n].mean() for n in ends]}
        closing = [
            state("latest", last, number + 1),
            ("exception", last, crash["data"]),
            ("end", last, {"status": "crashed", "reason": "KeyError"}),
        ]
        means[signals.EPISODE_WINDOW] = ends.clip(max=100)
        records.append(trainer.record(LENGTH * ends, means, closing))
        if number % 20 == 0 or number == restarts:
            server.send(*records).raise_for_status()
            records = []


def wait_until_idle(process: psutil.Process) -> None:
    while process.cpu_percent(interval=7) > 5:
        pass


def page_seconds(server: LiveServer, run_id: int, restarts: int) -> dict[str, float]:
    with browsers.chromium() as browser:
        page = browser.new_page(**browsers.DESKTOP)
        page.goto(f"{server.url}/#/runs/{server.run('real')['id']}")
        page.wait_for_selector("[data-chart=reward] .js-plotly-plot")
        page.goto(f"{server.url}/#/alerts")  # Plotly stays loaded
        page.wait_for_selector("[data-chart=reward]", state="detached")
        began, figures = time.perf_counter(), {}
        page.goto(f"{server.url}/#/runs/{run_id}")
        for name, selector in {
            "page: the reward chart": "[data-chart=reward] .js-plotly-plot",
            "page: the last restart's verdict": f"#timeline a[href$='restart={restarts}'] + small",
        }.items():
            # Not `wait_for_selector`, which soon looks only twice a second.
            page.wait_for_function(IS_THERE, arg=selector, polling=20, timeout=120_000)
            figures[name] = time.perf_counter() - began
    return figures


def measure(server: LiveServer, restarts: int) -> dict[str, float]:
    process, run_id = psutil.Process(server.process.pid), server.run(str(restarts))["id"]

    def cpu(work) -> float:
        took = []
        for _ in range(3):
            before = sum(process.cpu_times()[:2])
            work()
            took.append(sum(process.cpu_times()[:2]) - before)
        return float(np.median(took))

    def all_pages():
        query = {}
        while cursor := server.get(f"runs/{run_id}/restarts", **query)["next"]:
            query = {"cursor": cursor}

    def route(name):
        return lambda: server.http.get(f"/api/v1/runs/{run_id}/{name}").raise_for_status()

    status = [*RLVITALS, "status", str(restarts), "--url", server.url]
    return {
        "/restarts, the first page": cpu(route("restarts")),
        "/restarts, all pages": cpu(all_pages),
        **{f"/{name}": cpu(route(name)) for name in ("reward", "exceptions", "report")},
        "rlvitals status": cpu(lambda: subprocess.run(status, capture_output=True)),
        **page_seconds(server, run_id, restarts),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--restarts", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--home", type=Path)
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        home = args.home or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(LiveServer(home))
        for restarts in args.restarts:
            if not server.get("runs", name=str(restarts))["items"]:
                fill(server, restarts)
                wait_until_idle(psutil.Process(server.process.pid))
        columns = [measure(server, restarts) for restarts in args.restarts]
    print(f"| Restarts | {' | '.join(f'{each:,}' for each in args.restarts)} | Ratio |")
    print("|---" * (len(columns) + 2) + "|")
    for row in columns[0]:
        cells = " | ".join(f"{column[row]:.2f} s" for column in columns)
        print(f"| {row} | {cells} | {columns[-1][row] / max(columns[0][row], 0.01):.1f} |")


if __name__ == "__main__":
    main()
