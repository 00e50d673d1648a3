"""Envs and callbacks that go wrong on cue."""

import os
import signal

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env


class Faulty(gym.Wrapper):
    """Does `fault` at those of its own steps that are in `at`."""

    def __init__(self, env, fault, at):
        super().__init__(env)
        self.fault, self.at, self.total, self.actions = fault, at, 0, []

    def step(self, action):
        self.total += 1
        self.actions.append(action)
        observation, reward, *rest = self.env.step(action)
        if self.total in self.at:
            if self.fault == "raise":
                try:
                    {}[f"pet {self.total}"]
                except KeyError as error:
                    raise RuntimeError(f"no pet in slot {self.total}") from error
            elif self.fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            elif self.fault == "observation":
                observation = observation.copy()
                observation[1] = np.nan
            else:
                reward = np.inf
        return observation, reward, *rest


def faulty_envs(fault="raise", at=(), env_id="CartPole-v1", n_envs=1, **options):
    """Only the last of the envs is faulty."""
    cues = iter([()] * (n_envs - 1) + [at])
    return make_vec_env(
        lambda: Faulty(gym.make(env_id), fault, next(cues)), n_envs, seed=0, **options
    )


class At(BaseCallback):
    """Calls `action(model)` once, at `step`, and returns False if that does."""

    def __init__(self, step, action):
        super().__init__()
        self.step, self.action = step, action

    def _on_step(self):
        if self.step is not None and self.num_timesteps >= self.step:
            self.step = None
            return self.action(self.model) is not False
        return True


def ruin_weights(model):
    for parameter in model.policy.parameters():
        parameter.data.fill_(np.nan)


def is_finite(model):
    return all(parameter.isfinite().all() for parameter in model.policy.parameters())


def retry(model, steps, callback, times, **options):
    """The typical script. Gives the exceptions that it swallowed."""
    swallowed = []
    for _ in range(times):
        try:
            model.learn(steps, callback=callback, **options)
            break
        except Exception as error:
            swallowed.append(error)
    return swallowed
