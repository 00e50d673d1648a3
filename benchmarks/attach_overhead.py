"""The extra CPU time of a command under `rlvitals run`, the launcher's own included.

    python benchmarks/attach_overhead.py [--pairs 1] [--core N] [CASE ...]

The command runs with and without the launcher, side by side on one core, so that both meet the same
swings in the machine's speed. Each then takes twice as long by the clock, so its timers are slowed
to match. A short training and a long one tell the fixed cost from that of a step.
It needs Linux, and builds the environments of `python run.py frameworks`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import frameworks
from support.servers import RLVITALS, LiveServer

RLLIB = """
import sys
from ray.rllib.algorithms.ppo import PPOConfig
config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0).debugging(seed=1)
algorithm = config.training(train_batch_size_per_learner=1000, num_epochs=10).build_algo()
for _ in range(int(sys.argv[1]) // 1000):
    algorithm.train()
algorithm.stop()
"""


def cleanrl(script: str, env: str, *flags: str):
    command = ["-m", f"cleanrl.{script}", "--env-id", env, *flags]
    return lambda steps, _: [*command, "--total-timesteps", steps]


def beside_tests(name: str, *arguments: str):
    return lambda steps, _: [frameworks.FRAMEWORKS / name / "train.py", *arguments, steps]


def mlagents(steps: int, folder: Path) -> list:
    tuned = {"batch_size": 64, "buffer_size": 2048}
    settings = {"trainer_type": "ppo", "max_steps": steps, "hyperparameters": tuned}
    (folder / "walk.yaml").write_text(json.dumps({"default_settings": settings}))
    return [frameworks.FRAMEWORKS / "mlagents" / "learn.py", "walk.yaml", "--seed", 1]


# The environment, Python's arguments, and the steps of the short and the long training.
CASES = {
    "cleanrl_ppo": ("cleanrl_gym", cleanrl("ppo", "CartPole-v1"), (1024, 61_440)),
    "cleanrl_continuous": (
        "cleanrl",
        cleanrl("ppo_continuous_action", "Pendulum-v1"),
        (2048, 30_720),
    ),
    "cleanrl_dqn": (
        "cleanrl",
        cleanrl("dqn", "CartPole-v1", "--learning-starts", "500"),
        (1000, 40_000),
    ),
    "cleanrl_sac": (
        "cleanrl_gym",
        cleanrl("sac_continuous_action", "Pendulum-v1", "--learning-starts", "300"),
        (350, 1300),
    ),
    "tianshou": ("tianshou", beside_tests("tianshou", "ppo", "--steps"), (800, 80_000)),
    "rllib": ("rllib", lambda steps, _: ["-c", RLLIB, steps], (1000, 9000)),
    "mlagents": ("mlagents", mlagents, (2100, 25_000)),
    "ding": ("ding", beside_tests("ding", "cartpole_ppo"), (300, 25_000)),
}


def cpu_seconds(case: str, steps: int, url: str, core: int) -> list[float]:
    """Alone, and launched."""
    name, arguments, _ = CASES[case]
    variables = {**os.environ, **frameworks.NO_USAGE_STATISTICS, "OMP_NUM_THREADS": "1"}
    variables["PYTHONPATH"] = str(Path(__file__).resolve().parent / "half_speed")
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # or compiling would be timed too
    with tempfile.TemporaryDirectory() as scratch:
        running = []
        for launcher in ([], [*RLVITALS, "run", "--url", url, "--"]):
            folder = Path(tempfile.mkdtemp(dir=scratch))
            command = [*launcher, frameworks.program(name), *arguments(steps, folder)]
            with (folder / "output").open("wb") as output:
                process = subprocess.Popen(
                    ["taskset", "-c", str(core), *map(str, command)],
                    cwd=folder,
                    env={**variables, "RLVITALS_HOME": str(folder)},
                    stdout=output,
                    stderr=output,
                )
            running.append((process, folder / "output"))
        seconds = []
        for process, output in running:
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0, output.read_text()[-3000:]
            seconds.append(usage.ru_utime + usage.ru_stime)
    return seconds


def measure(case: str, args: argparse.Namespace, server: LiveServer) -> None:
    name, _, (few, many) = CASES[case]
    if not frameworks.is_built(name):
        frameworks.build(name)
    cpu_seconds(case, few, server.url, args.core)  # so that the modules are compiled
    fixed, shares, lengths = [], [], []
    for _ in range(args.pairs):
        short, long = (cpu_seconds(case, steps, server.url, args.core) for steps in (few, many))
        alone, launched = (more - less for more, less in zip(long, short, strict=True))
        shares.append(launched / alone - 1)
        fixed.append(short[1] - short[0])
        lengths.append(alone)
    assert server.get("runs", limit=1)["items"]
    print(
        f"{case}: {statistics.median(shares):+.1%} ({min(shares):+.1%} to {max(shares):+.1%}) "
        f"on {statistics.median(lengths):.0f} s, and {statistics.median(fixed):.1f} s once",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--pairs", type=int, default=1)
    parser.add_argument("--core", type=int, default=max(os.sched_getaffinity(0)))
    args = parser.parse_args()
    for case in args.cases:
        with tempfile.TemporaryDirectory() as home, LiveServer(Path(home)) as server:
            measure(case, args, server)


if __name__ == "__main__":
    main()
