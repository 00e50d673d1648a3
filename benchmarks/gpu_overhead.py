"""The extra wall time and device memory of a training on CUDA, with every default probe.

    TEST_DEVICE=cuda python benchmarks/gpu_overhead.py [--pairs 5] [CASE ...]

The two trainings of a pair have one seed and run in turn, each as the first in a process of its
own. The time runs until the last send, and includes the loading of our kernels. It needs Linux.
"""

import argparse
import gc
import multiprocessing
import statistics
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import torch

import rlvitals
import trainer_overhead
from corpus.harness import Server
from rlvitals import VitalsCallback
from rlvitals.transport import courier

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import gpu_loop
from support.models import DEVICE


def learning(case: str, steps: int):
    def prepare():
        make = trainer_overhead.CASES[case][0]
        make(seed=0, device=DEVICE).learn(128)
        model = make(seed=0, device=DEVICE)
        return lambda url: model.learn(steps, callback=url and VitalsCallback(url=url, verbose=0))

    return prepare


def looping(**settings):
    def prepare():
        args = gpu_loop.Settings(**settings)
        gpu_loop.train(replace(args, updates=1))
        return lambda url: (url and rlvitals.attach(url=url, verbose=0), gpu_loop.train(args))

    return prepare


# Each warms up, and returns the training.
CASES = {
    "ppo": learning("ppo", 4096),
    "sac": learning("sac", 1024),
    "images": learning("images", 32_768),
    "loop": looping(updates=200, ways="checked"),
    "simulator": looping(env_id="simulator", num_envs=4096, width=512, updates=100, minibatches=4),
    "large": looping(width=8192, updates=100, learning_rate=1e-6, ways="checked"),
}


def synchronize() -> None:
    getattr(torch, DEVICE).synchronize()


def run(case: str, url: str | None, results) -> None:
    warnings.simplefilter("ignore", UserWarning)
    train = CASES[case]()
    gc.collect(), synchronize()
    started = time.perf_counter()
    train(url), courier.close_all(), synchronize()
    results.send((time.perf_counter() - started, torch.cuda.max_memory_allocated() / 2**20))


def cost(case: str, url: str | None) -> tuple[float, float]:
    context = multiprocessing.get_context("fork")  # so that all have one layout and hash seed
    ours, theirs = context.Pipe()
    process = context.Process(target=run, args=(case, url, theirs))
    process.start(), theirs.close()
    figures = ours.recv()
    process.join()
    return figures


def measure(case: str, count: int, url: str | None) -> None:
    orders = [1 if pair % 2 else -1 for pair in range(count)]
    pairs = [[cost(case, each) for each in [None, url][::order]][::order] for order in orders]
    extra = [watched[0] / plain[0] - 1 for plain, watched in pairs]
    (_, plain_megabytes), (_, megabytes) = pairs[0]
    print(
        f"{case}: {statistics.median(extra):+.1%} ({min(extra):+.1%} to {max(extra):+.1%}) on "
        f"{statistics.median(plain[0] for plain, _ in pairs):.1f} s; "
        f"{megabytes - plain_megabytes:+.0f} MB on {plain_megabytes:.0f} MB",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--control", action="store_true", help="no probes on either side")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as home, Server(Path(home)) as server:
        for case in args.cases:
            measure(case, args.pairs, None if args.control else server.url)


if __name__ == "__main__":
    main()
