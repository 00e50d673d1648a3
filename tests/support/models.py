"""Tiny models of every algorithm, on envs with every kind of space."""

import copy
import os

import gymnasium as gym
import numpy as np
import sb3_contrib as contrib
import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

# TEST_DEVICE=cuda runs the probes' tests on a GPU.
DEVICE = os.environ.get("TEST_DEVICE", "cpu")
VECTOR = spaces.Box(-np.inf, np.inf, (3,), np.float32)
IMAGE = spaces.Box(0, 255, (1, 36, 36), np.uint8)
MIXED = spaces.Dict({"pos": VECTOR, "camera": IMAGE, "room": spaces.Discrete(50)})
BOX, DISCRETE = spaces.Box(-2, 2, (2,), np.float32), spaces.Discrete(5)
BRANCHES, SWITCHES = spaces.MultiDiscrete([3, 2, 4]), spaces.MultiBinary(3)


class Noise(gym.Env):
    """Random observations, rewards and masks. `edit` may change what a step returns."""

    def __init__(self, action_space=DISCRETE, observation_space=VECTOR, edit=None):
        self.action_space, self.observation_space, self.edit = action_space, observation_space, edit
        self.total = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self._source = copy.deepcopy(self.observation_space)
            self._source.seed(seed)
            self.index = seed  # the envs are seeded 0, 1, ...
        return self._source.sample(), {}

    def step(self, action):
        self.total += 1
        observation, reward = self._source.sample(), float(self.np_random.normal())
        if self.edit:
            observation, reward = self.edit(self, observation, reward)
        return observation, reward, False, self.total % 7 == 0, {}

    def action_masks(self):
        space = self.action_space
        if isinstance(space, spaces.MultiBinary):
            sizes = [2] * space.n
        else:
            sizes = space.nvec if isinstance(space, spaces.MultiDiscrete) else [space.n]
        draws = [self.np_random.random(size) for size in sizes]
        return np.concatenate([(draw > 0.5) | (draw == draw.max()) for draw in draws])


def noise_envs(*spaces_and_edit, n_envs=2, **options):
    return make_vec_env(lambda: Noise(*spaces_and_edit), n_envs=n_envs, seed=0, **options)


_ROLLOUT = {"n_steps": 16}
_EPOCHS = {**_ROLLOUT, "batch_size": 16, "n_epochs": 2}
_REPLAY = {"learning_starts": 16, "batch_size": 32, "buffer_size": 200, "train_freq": 2}
_SMALL = {
    "PPO": _EPOCHS,
    "MaskablePPO": _EPOCHS,
    "RecurrentPPO": _EPOCHS,
    "A2C": _ROLLOUT,
    "TRPO": {**_ROLLOUT, "batch_size": 32, "n_critic_updates": 2, "cg_max_steps": 3},
}


def tiny(algorithm, env, policy_kwargs=None, **options):
    cls = getattr(sb3, algorithm, None) or getattr(contrib, algorithm)
    space, policy_kwargs = env.observation_space, {"net_arch": [16], **(policy_kwargs or {})}
    kind = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if space.shape[1:] else "Mlp"
    if algorithm == "RecurrentPPO":
        kind, policy_kwargs["lstm_hidden_size"] = f"{kind}Lstm", 8
    options = {"seed": 0, "device": DEVICE, **_SMALL.get(algorithm, _REPLAY), **options}
    return cls(f"{kind}Policy", env, policy_kwargs=policy_kwargs, **options)
