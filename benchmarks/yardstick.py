"""How fast one core is from moment to moment, for a machine that others share.

Its speed can swing by more than a benchmark is looking for, within seconds. So a second process on
the same core keeps timing a small piece of a trainer's work, which the same things slow down.
"""

import multiprocessing
import os
import statistics
import time

import torch
from stable_baselines3 import PPO

PAUSE_SECONDS = 0.03


def _keep_timing(pipe) -> None:
    torch.set_num_threads(1)
    policy, times = PPO("MlpPolicy", "CartPole-v1", device="cpu").policy, []
    while True:
        started = time.thread_time()
        outputs = policy.evaluate_actions(torch.ones(8, 4), torch.ones(8))
        sum(output.sum() for output in outputs).backward()
        times.append(time.thread_time() - started)
        if pipe.poll(PAUSE_SECONDS):
            try:
                pipe.recv()
            except EOFError:
                return
            pipe.send(statistics.harmonic_mean(times))
            times.clear()


class Yardstick:
    """Keeps the calling thread, and all that it starts, on one core where the system allows."""

    def __init__(self) -> None:
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        context.Process(target=_keep_timing, args=(theirs,), daemon=True).start()

    def read(self) -> float:
        """The seconds that the piece of work has taken, on average, since the last reading."""
        self._pipe.send(None)
        return self._pipe.recv()
