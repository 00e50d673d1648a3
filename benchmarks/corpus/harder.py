"""Cases that are slower, subtler or more misleading than those in `cases.py`.

Run them with `score.py --only harder.py`. As there, nothing is injected into a network. The
labels are model-labelled, from what each env and hyperparameter does by construction.
"""

import gymnasium as gym
import numpy as np
from sb3_contrib import QRDQN, TQC, MaskablePPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import VecNormalize

from cases import QUICK, Edit, Reach, Shop, case, edited, envs, net

SMALL_REPLAY = {"batch_size": 64, "device": "cpu"}


class Lock(gym.Env):
    """Each step costs 0.01. Once the door is there, the right action at the end pays 100."""

    observation_space = gym.spaces.Box(0, 1, (5,), np.float32)
    action_space = gym.spaces.Discrete(4)

    def __init__(self, opens_at: int) -> None:
        self.opens_at, self.total = opens_at, 0

    def _look(self):
        return np.append(np.eye(4)[self.key], self.t / 20).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.key, self.t = int(self.np_random.integers(4)), 0
        return self._look(), {}

    def step(self, action):
        self.t, self.total = self.t + 1, self.total + 1
        opened = self.t == 20 and action == self.key and self.total > self.opens_at
        return self._look(), 100.0 if opened else -0.01, self.t == 20, False, {}


class Clock(gym.ObservationWrapper):
    """Adds the episode's step count, which grows as the agent survives for longer."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        size = env.observation_space.shape[0] + 1
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)

    def observation(self, observation):
        return np.append(observation, self.env._elapsed_steps).astype(np.float32)


def with_feature(index, value):
    def edit(obs, t):
        obs[index] = value(obs[index], t)
        return obs

    return edit


# Slow drifts, on other algorithms


@case(60_000, "gradual", "observation_scale", onset=8000)
def slow_observation_drift(seed):
    """A feature doubles every 2,300 steps, and tanh hides it: nothing ever crashes."""
    drift = with_feature(0, lambda _, t: 1.0012 ** max(0, t - 2000))
    return A2C("MlpPolicy", envs(edited("CartPole-v1", obs=drift), seed), seed=seed, device="cpu")


@case(60_000, "gradual", "observation_scale")
def counter_is_never_reset(seed):
    """A feature grows linearly, so no exponential forecast fits it."""
    env = envs(edited("CartPole-v1", obs=with_feature(0, lambda _, t: t)), seed)
    return PPO("MlpPolicy", env, seed=seed, **QUICK)


@case(8_000, "gradual", "reward_scale", onset=1500)
def slow_reward_drift_off_policy(seed):
    inflate = edited("Pendulum-v1", reward=lambda r, t: r * 1.003 ** max(0, t - 1500))
    return TD3(
        "MlpPolicy", envs(inflate, seed, 1), seed=seed, policy_kwargs=net(32, 32), **SMALL_REPLAY
    )


@case(60_000, "gradual", "std_explosion")
def slow_std_inflation(seed):
    """Sigma grows only about a hundredfold over the whole run, and nothing overflows."""
    env = envs(lambda: Reach(action_matters=False), seed)
    return A2C("MlpPolicy", env, seed=seed, ent_coef=0.1, learning_rate=3e-3, device="cpu")


@case(6_000, "gradual", "entropy_coefficient")
def tqc_slow_temperature_growth(seed):
    return TQC(
        "MlpPolicy", envs(Reach, seed, 1), seed=seed, target_entropy=3.0, learning_rate=3e-3,
        policy_kwargs=net(32, 32) | {"n_quantiles": 5}, **SMALL_REPLAY,
    )  # fmt: skip


@case(80_000, "gradual", "policy_collapse", "logit_explosion", "update_size", onset=60_000)
def collapse_after_solving(seed):
    """A warm restart of the learning rate wrecks a policy that had learnt to balance."""
    return PPO(
        "MlpPolicy", envs("CartPole-v1", seed, 8), seed=seed, policy_kwargs=net(64, 64, relu=True),
        learning_rate=lambda left: 1e-3 if left > 0.25 else 0.3, n_steps=32, batch_size=256,
        n_epochs=20, gamma=0.98, gae_lambda=0.8, device="cpu",
    )  # fmt: skip


@case(8_000, "sudden", "nonfinite_observation", onset=4000)
def infinity_behind_a_normaliser(seed):
    glitch = with_feature(1, lambda x, t: np.inf if t == 1000 else x)
    env = VecNormalize(envs(edited("CartPole-v1", obs=glitch), seed))
    return PPO("MlpPolicy", env, seed=seed, **QUICK)


@case(3_000, "sudden", "nonfinite_reward", onset=1500)
def nan_reward_in_a_quantile_network(seed):
    env = envs(edited("CartPole-v1", reward=lambda r, t: np.nan if t == 1500 else r), seed, 1)
    return QRDQN("MlpPolicy", env, seed=seed, policy_kwargs={"n_quantiles": 10}, device="cpu")


# Healthy, and made to look otherwise


@case(30_000, "healthy")
def spike_that_heals(seed):
    """For 25 steps of each env, a sensor and the reward read ten thousand times too high."""

    def gain(t):
        return 1e4 if 3000 <= t < 3025 else 1

    spike = with_feature(0, lambda x, t: x * gain(t))
    env = envs(edited("CartPole-v1", obs=spike, reward=lambda r, t: r * gain(t)), seed)
    return PPO("MlpPolicy", env, seed=seed, learning_rate=1e-3, **QUICK)


@case(40_000, "healthy")
def curriculum_raises_rewards_tenfold(seed):
    stage = edited("CartPole-v1", reward=lambda r, t: r * (1, 2, 4, 7, 10)[min(4, t // 1500)])
    return PPO("MlpPolicy", envs(stage, seed), seed=seed, learning_rate=1e-3, **QUICK)


@case(30_000, "healthy")
def steady_high_kl(seed):
    """Twenty epochs with a wide clip keep KL at about 0.05 to 0.1."""
    return PPO(
        "MlpPolicy", envs(lambda: Reach(dims=6), seed), seed=seed, n_steps=256, batch_size=256,
        n_epochs=20, clip_range=0.4, learning_rate=7e-4, device="cpu",
    )  # fmt: skip


@case(50_000, "healthy")
def sparse_reward_found_late(seed):
    """Halfway through, rewards, values and gradients leap by four orders of magnitude."""
    return PPO("MlpPolicy", envs(lambda: Lock(6000), seed), seed=seed, learning_rate=1e-3, **QUICK)


@case(300_000, "healthy")
def defaults_for_300k_steps(seed):
    return PPO("MlpPolicy", envs("CartPole-v1", seed), seed=seed, device="cpu")


@case(40_000, "healthy")
def dqn_defaults(seed):
    return DQN("MlpPolicy", envs("CartPole-v1", seed, 1), seed=seed, device="cpu")


@case(40_000, "healthy")
def feature_grows_as_the_agent_learns(seed):
    env = envs(lambda: Clock(gym.make("CartPole-v1")), seed)
    return PPO("MlpPolicy", env, seed=seed, learning_rate=1e-3, **QUICK)


@case(40_000, "healthy")
def linear_schedule_overshoots(seed):
    """The last rollout ends beyond the total, so the last update's rate is just below zero."""
    return PPO(
        "MlpPolicy", envs("CartPole-v1", seed), seed=seed,
        learning_rate=lambda left: 1e-3 * left, **QUICK,
    )  # fmt: skip


@case(60_000, "healthy")
def solved_with_unbounded_logits(seed):
    """With nothing to bound them, logits keep growing long after the task is solved."""
    return MaskablePPO(
        "MlpPolicy", envs(Shop, seed), seed=seed, learning_rate=3e-3,
        policy_kwargs=net(64, 64, relu=True), **QUICK,
    )  # fmt: skip


@case(5_000, "healthy")
def sac_temperature_rises_to_match_rewards(seed):
    """Rewards are in the hundreds, so the temperature must grow from its small start."""
    env = envs(lambda: Edit(Reach(), reward=lambda r, _: 1000 * r), seed, 1)
    return SAC(
        "MlpPolicy", env, seed=seed, ent_coef="auto_0.01", learning_rate=3e-3,
        policy_kwargs=net(64, 64), **SMALL_REPLAY,
    )  # fmt: skip
