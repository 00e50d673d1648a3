"""The trainer's extra CPU time and memory with every default probe.

    python benchmarks/trainer_overhead.py [--pairs 5] [--in-turn] [CASE ...]

The two trainings of a pair have one seed, and so do the same arithmetic. Each is the first in a
process of its own, and its time is that of all its threads and child processes, from making the
callback to the end of its last send. The import of rlvitals is given apart.

A shared machine's speed swings by more than is looked for. So the two run side by side on one core,
where they take turns every few milliseconds and meet the same swings. Each then takes longer by the
clock, so its timers are slowed to match, and fire as often for each step as they would alone.
`--in-turn` runs one after the other with the clock left alone, as a user would. It needs Linux.
"""

import argparse
import contextlib
import gc
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from corpus.cases import Shop
from corpus.harness import Server
from half_speed.slow_timers import slow_the_timers


class Screen(gym.Env):
    """A dot that moves over a still picture: a game's observations with none of its cost."""

    action_space = gym.spaces.Discrete(6)

    def __init__(self, shape, dtype=np.uint8):
        self.observation_space = gym.spaces.Box(0, 255, shape, dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        space, self.t = self.observation_space, 0
        if seed is not None:
            self.picture = self.np_random.integers(16, 236, space.shape).astype(space.dtype)
        return self.picture.copy(), {}

    def step(self, action):
        self.t += 1
        frame = self.picture.copy()
        frame.flat[self.np_random.integers(frame.size)] = 240
        return frame, float(action == 0), False, self.t == 100, {}


class Thumbnail(BaseFeaturesExtractor):
    """So small a network that the cost of looking at each picture cannot hide behind it."""

    def __init__(self, space):
        channels, height, width = space.shape
        super().__init__(space, channels * (height // 40) * (width // 40))

    def forward(self, pictures):
        return torch.nn.functional.avg_pool2d(pictures, 40).flatten(1)


def cameras(shape, dtype=np.uint8, envs=4):
    return lambda **common: PPO(
        "CnnPolicy",
        make_vec_env(lambda: Screen(shape, dtype), envs, seed=0),
        n_steps=32,
        batch_size=64,
        n_epochs=1,
        policy_kwargs={"features_extractor_class": Thumbnail},
        **common,
    )


# How to make each model, and its steps.
CASES = {
    "ppo": (lambda **common: PPO("MlpPolicy", "CartPole-v1", **common), 4096),
    "maskable": (
        lambda **common: MaskablePPO("MlpPolicy", make_vec_env(Shop, seed=0), **common),
        4096,
    ),
    "sac": (lambda **common: SAC("MlpPolicy", "Pendulum-v1", **common), 1024),
    "images": (
        lambda **common: PPO(
            "CnnPolicy",
            make_vec_env(lambda: Screen((4, 84, 84)), 16, seed=0),
            n_steps=128,
            batch_size=256,
            n_epochs=4,
            **common,
        ),
        4096,
    ),
    "frames": (cameras((4, 84, 84), envs=16), 32_768),
    "cameras": (cameras((3, 480, 640)), 1024),
    "cameras_channels_last": (cameras((480, 640, 3)), 1024),
    "cameras_float": (cameras((3, 480, 640), np.float32), 1024),
}


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # at the peak
    import_seconds: float


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def warm_up() -> float:
    """Kernels load on first use. Gives the seconds by the clock that a second of CPU time took."""
    clock, cpu = time.monotonic(), time.process_time()
    PPO("MlpPolicy", "CartPole-v1", n_steps=256, device="cpu").learn(256)
    return (time.monotonic() - clock) / (time.process_time() - cpu)


def train(case: str, args: argparse.Namespace, url: str | None, together, results) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", UserWarning)
    started = time.process_time()
    from rlvitals import VitalsCallback
    from rlvitals.transport import courier

    import_seconds = time.process_time() - started
    make, steps = CASES[case]
    model = make(seed=0, device="cpu")
    together.wait()
    slowness = warm_up()
    if not args.in_turn:
        slow_the_timers(slowness)
    gc.collect()
    together.wait()
    started = cpu_seconds()
    model.learn(args.steps or steps, callback=url and VitalsCallback(url=url, verbose=0))
    courier.close_all()  # as the end of the process does
    seconds = cpu_seconds() - started
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    results.send(Cost(seconds, megabytes, import_seconds))


def run_at_once(case: str, args: argparse.Namespace, urls: list) -> list[Cost]:
    # Forked, so that the two have one memory layout and one hash seed.
    context = multiprocessing.get_context("fork")
    together, running = context.Barrier(len(urls)), []
    for url in urls:
        ours, theirs = context.Pipe()
        process = context.Process(target=train, args=(case, args, url, together, theirs))
        process.start()
        theirs.close()
        running.append((process, ours))
    costs = [pipe.recv() for _, pipe in running]
    for process, _ in running:
        process.join()
    return costs


def run_pair(case: str, args: argparse.Namespace, urls: list) -> list[Cost]:
    groups = [[url] for url in urls] if args.in_turn else [urls]
    return [cost for group in groups for cost in run_at_once(case, args, group)]


def measure(case: str, args: argparse.Namespace, url: str | None) -> None:
    orders = [1 if pair % 2 else -1 for pair in range(args.pairs)]
    pairs = [run_pair(case, args, [None, url][::order])[::order] for order in orders]
    extra = [watched.seconds / plain.seconds - 1 for plain, watched in pairs]
    seconds = statistics.median(plain.seconds for plain, _ in pairs)
    megabytes = max(watched.megabytes - plain.megabytes for plain, watched in pairs)
    print(
        f"{case}: {statistics.median(extra):+.1%} ({min(extra):+.1%} to {max(extra):+.1%}), "
        f"{statistics.median(extra) * seconds * 1000:.0f} ms on {seconds:.1f} s; "
        f"at most {megabytes:+.0f} MB; "
        f"import {statistics.median(cost.import_seconds for cost, _ in pairs) * 1000:.0f} ms",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--steps", type=int, help="for every case, in place of its own")
    parser.add_argument("--in-turn", action="store_true", help="not side by side")
    parser.add_argument("--control", action="store_true", help="no callback on either side")
    args = parser.parse_args()
    torch.set_num_threads(1)
    warm_up()
    with tempfile.TemporaryDirectory() as home:
        server = Server(Path(home))
        with contextlib.nullcontext() if args.control else server:
            if not args.in_turn:  # only now, or the server would share the core
                os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
            for case in args.cases:
                measure(case, args, None if args.control else server.url)


if __name__ == "__main__":
    main()
