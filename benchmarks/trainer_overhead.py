"""The trainer's extra CPU time with every default probe, as a ratio to the same training without.

    python benchmarks/trainer_overhead.py [--pairs 9] [--steps 4096] [--device cuda] [CASE ...]

The two trainings of a pair have one seed, and so do the same arithmetic. They alternate in order.
The time is the whole process's, so it includes set-up, snapshots, and the threads that write and
send. It is given as measured, and corrected for the machine's speed at the time (`yardstick.py`).
On CUDA the calls that wait for the device are counted too.
"""

import argparse
import contextlib
import gc
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env

from corpus.cases import Shop
from corpus.harness import Server
from rlvitals import VitalsCallback
from yardstick import Yardstick


class Screen(gym.Env):
    """Atari's observations with none of its cost."""

    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gym.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frame, self.t = self.np_random.integers(256, size=(4, 84, 84), dtype=np.uint8), 0
        return self.frame, {}

    def step(self, action):
        self.t += 1
        return self.frame, float(action == 0), False, self.t == 100, {}


CASES = {
    "ppo": lambda **common: PPO("MlpPolicy", "CartPole-v1", **common),
    "maskable": lambda **common: MaskablePPO("MlpPolicy", make_vec_env(Shop, seed=0), **common),
    "sac": lambda **common: SAC("MlpPolicy", "Pendulum-v1", **common),
    "images": lambda **common: PPO(
        "CnnPolicy",
        make_vec_env(Screen, 16, seed=0),
        n_steps=128,
        batch_size=256,
        n_epochs=4,
        **common,
    ),
}


def train(case: str, steps: int, device: str, url: str | None) -> float:
    model = CASES[case](seed=0, device=device)
    gc.collect()
    started = time.process_time()
    vitals = url and VitalsCallback(url=url, verbose=0)
    model.learn(steps, callback=vitals or None)
    if vitals:
        vitals.flush(timeout=30 if device == "cpu" else 0)
    return time.process_time() - started


def device_waits(case: str, steps: int, url: str | None) -> int:
    torch.cuda.set_sync_debug_mode("warn")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        train(case, steps, "cuda", url)
    torch.cuda.set_sync_debug_mode("default")
    return sum("synchronizing" in str(warning.message) for warning in caught)


def spread(ratios: list[float]) -> str:
    return (
        f"{statistics.median(ratios) - 1:+.1%} ({min(ratios) - 1:+.1%} to {max(ratios) - 1:+.1%})"
    )


def measure(case: str, args: argparse.Namespace, url: str, yardstick: Yardstick) -> None:
    train(case, 256, args.device, url)  # imports and kernels load on first use
    ratios, corrected, plain = [], [], []
    for pair in range(args.pairs):
        seconds, unit = {}, {}
        for target in (None, url) if pair % 2 else (url, None):
            yardstick.read()
            seconds[target] = train(case, args.steps, args.device, target)
            unit[target] = yardstick.read()
        ratios.append(seconds[url] / seconds[None])
        corrected.append(ratios[-1] * unit[None] / unit[url])
        plain.append(seconds[None])
    line = (
        f"{case}: {spread(corrected)} corrected, {spread(ratios)} as measured; "
        f"{args.pairs} pairs, {min(plain):.1f} s without"
    )
    if args.device == "cuda":
        waits = [device_waits(case, args.steps, target) for target in (None, url)]
        line += f"; waits for the device {waits[0]:,} without and {waits[1]:,} with"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--pairs", type=int, default=9)
    parser.add_argument("--steps", type=int, default=4096)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--spool-only", action="store_true", help="start no server")
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", UserWarning)
    with tempfile.TemporaryDirectory() as home:
        server = Server(Path(home))
        with contextlib.nullcontext() if args.spool_only else server:
            yardstick = Yardstick()  # only now, or the server would share the core
            for case in args.cases:
                measure(case, args, server.url, yardstick)


if __name__ == "__main__":
    main()
