"""Small envs, by name."""

import os
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from ray.rllib.env.multi_agent_env import MultiAgentEnv


class Faulty(gym.Wrapper):
    """CartPole, where one env of one runner has a `fault` at its step `at`."""

    def __init__(self, config):
        super().__init__(gym.make("CartPole-v1"))
        self.fault, self.at, self.steps = config["fault"], config["at"], 0
        if config.worker_index != config.get("runner", 0):
            self.at = None

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps == self.at:
            if self.fault == "raise":
                raise ConnectionError("the simulator has gone")
            if self.fault == "exit":
                os._exit(1)
            if self.fault == "hang":
                time.sleep(20)
            if self.fault == "reward":
                reward = float("nan")
            if self.fault == "far":
                observation[0] = 4
            if self.fault == "observation":
                observation[2] = np.nan
        return observation, reward, *rest


class Parts(gym.Env):
    """Pick the lit door. The dial matters a little, and its values are clipped to 0 to 1."""

    def __init__(self, config):
        self.is_dict = config.get("dict", False)
        door, dial = spaces.Discrete(3), spaces.Box(0, 1, (2,))
        self.action_space = spaces.Tuple((door, dial))
        self.observation_space = spaces.Box(0, 1, (3,))
        if self.is_dict:
            self.action_space = spaces.Dict(door=door, dial=dial)
            self.observation_space = spaces.Dict(lit=door, noise=spaces.Box(-9, 9, (2,)))
        self.nan_at, self.steps = config.get("nan_at"), 0

    def look(self):
        self.lit = int(self.np_random.integers(3))
        if not self.is_dict:
            return np.eye(3, dtype=np.float32)[self.lit]
        noise = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        if self.steps == self.nan_at:
            noise[1] = np.nan
        return {"lit": self.lit, "noise": noise}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.look(), {}

    def step(self, action):
        door, dial = (action["door"], action["dial"]) if self.is_dict else action
        reward = float(door == self.lit) - 0.1 * float(np.abs(dial - 0.3).sum())
        self.age, self.steps = self.age + 1, self.steps + 1
        return self.look(), reward, False, self.age >= 20, {}


class Pair(MultiAgentEnv):
    """A cart and a pendulum, whose episodes end together."""

    def __init__(self, config):
        super().__init__()
        self.envs = {"cart": gym.make("CartPole-v1"), "pendulum": gym.make("Pendulum-v1")}
        self.agents = self.possible_agents = list(self.envs)
        self.observation_spaces = {key: env.observation_space for key, env in self.envs.items()}
        self.action_spaces = {key: env.action_space for key, env in self.envs.items()}

    def reset(self, *, seed=None, options=None):
        return {key: env.reset(seed=seed)[0] for key, env in self.envs.items()}, {}

    def step(self, actions):
        steps = {key: env.step(actions[key]) for key, env in self.envs.items()}
        has_ended = any(step[2] or step[3] for step in steps.values())
        observations = {key: step[0] for key, step in steps.items()}
        rewards = {"cart": steps["cart"][1], "pendulum": steps["pendulum"][1] / 10}
        return observations, rewards, {"__all__": has_ended}, {"__all__": False}, {}


class Duel(MultiAgentEnv):
    """At each of ten steps the hero wins 1, which costs the rival its `loss`."""

    def __init__(self, config):
        super().__init__()
        self.agents = self.possible_agents = ["hero", "rival"]
        self.observation_spaces = dict.fromkeys(self.agents, spaces.Box(0, 10, (1,)))
        self.action_spaces = dict.fromkeys(self.agents, spaces.Discrete(2))
        self.rewards = {"hero": 1.0, "rival": -config["loss"]}

    def look(self):
        return {agent: np.float32([self.age]) for agent in self.agents}

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return self.look(), {}

    def step(self, actions):
        self.age += 1
        return self.look(), dict(self.rewards), {"__all__": self.age >= 10}, {}, {}


ENVS = {"faulty": Faulty, "parts": Parts, "pair": Pair, "duel": Duel}
