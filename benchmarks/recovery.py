"""Does `rlvitals.learn` train a faulty env as well as `model.learn` trains a clean one?

    python benchmarks/recovery.py [--seeds 3] [--algorithm PPO]

Each model is scored on 20 episodes of the clean env. The data goes to a throwaway server.
"""

import argparse
import contextlib
import io
import os
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import rlvitals
from rlvitals.transport import courier

FAULTS = ("clean", "raises", "nan")
# The env, how many of it, the steps to train, and the mean steps between two faults.
TASKS = {"PPO": ("CartPole-v1", 4, 60_000, 3000), "SAC": ("Pendulum-v1", 1, 8000, 2000)}


class Unreliable(gym.Wrapper):
    """Fails at random, so no schedule of rollouts can be in step with it."""

    def __init__(self, env, fault, mean_gap, rng, log):
        super().__init__(env)
        self.fault, self.mean_gap, self.rng, self.log = fault, mean_gap, rng, log

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        if self.fault != "clean" and self.rng.random() < 1 / self.mean_gap:
            self.log.append(self.fault)
            if self.fault == "raises":
                raise RuntimeError("the simulator lost its connection")
            if len(self.log) % 2:
                observation = observation * np.nan
            else:
                reward = np.nan
        return observation, reward, *rest


def build(algorithm, env, seed):
    common = {"seed": seed, "device": "cpu"}
    if algorithm == "PPO":
        return PPO("MlpPolicy", env, 1e-3, n_steps=128, batch_size=128, n_epochs=4, **common)
    small = {"net_arch": [64, 64]}
    return SAC("MlpPolicy", env, 2e-3, batch_size=64, policy_kwargs=small, **common)


def train(algorithm, fault, seed, url, steps=None):
    """The score, the number of faults, and the step at which training ended."""
    env_id, n_envs, full_length, mean_gap = TASKS[algorithm]
    rng, log = np.random.default_rng(seed), []
    env = make_vec_env(
        lambda: Unreliable(gym.make(env_id), fault, mean_gap, rng, log), n_envs, seed=seed
    )
    model, steps = build(algorithm, env, seed), steps or full_length
    if fault == "clean":
        model.learn(steps)
    else:
        with contextlib.redirect_stderr(io.StringIO()):
            rlvitals.learn(model, steps, rlvitals.VitalsCallback(url=url))
    score, _ = evaluate_policy(model, make_vec_env(env_id, 20, seed=10_000), 20)
    return score, len(log), model.num_timesteps


def main():
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.servers import LiveServer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--algorithm", choices=TASKS, default="PPO")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, LiveServer(Path(folder, "server")) as server:
        os.environ["RLVITALS_HOME"] = folder
        print(f"{'env':8}{'mean score':>12}  by seed: score (faults, last step)")
        for fault in FAULTS:
            runs = [train(options.algorithm, fault, s, server.url) for s in range(options.seeds)]
            each = "  ".join(f"{score:.0f} ({count}, {step:,})" for score, count, step in runs)
            print(f"{fault:8}{np.mean([run[0] for run in runs]):12.0f}  {each}", flush=True)
        courier.close_all()


if __name__ == "__main__":
    main()
