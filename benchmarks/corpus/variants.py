"""The faults of `quiet.py` by other mechanisms and on other algorithms, with more healthy twins.

The labels are model-labelled, from what each case does by construction.
"""

import time

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import TQC, TRPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecNormalize
from torch import nn

from cases import QUICK, Edit, Reach, case, edited, envs, net
from parts import Does, extractor, off_policy, on_policy
from quiet import Bandit, Jams, OneSeed, Rescaled, Throttle, ppo

# Frozen weights


@case(6_000, "quiet", "frozen_weights", by=2000)
def quiet_line_search_always_fails(seed):
    return on_policy(TRPO, Reach, seed, n_steps=64, line_search_max_iter=0)


class DetachesTheMean(ActorCriticPolicy):
    def _get_action_dist_from_latent(self, latent_pi):
        mean = self.action_net(latent_pi).detach()
        return self.action_dist.proba_distribution(mean, self.log_std)


@case(6_000, "quiet", "frozen_weights", by=2000)
def quiet_only_sigma_gets_a_gradient(seed):
    return A2C(DetachesTheMean, envs(Reach, seed), seed=seed, device="cpu")


@case(2_000, "quiet", "frozen_weights", by=1000)
def quiet_actor_optimiser_holds_the_target(seed):
    model = off_policy(TD3, Reach, seed)
    model.actor.optimizer = torch.optim.Adam(model.actor_target.parameters())
    return model


@case(4_000, "quiet", "frozen_weights", by=1500)
def quiet_no_gradient_steps(seed):
    return off_policy(DQN, "CartPole-v1", seed, gradient_steps=0)


@case(8_000, "quiet", "frozen_weights", by=5000)
def quiet_rate_is_a_typo(seed):
    return ppo("CartPole-v1", seed, learning_rate=3e-10)


@case(12_000, "healthy")
def twin_rate_starts_at_zero(seed):
    return ppo(Reach, seed, learning_rate=lambda left: 2e-3 * min(1, max(0, (0.9 - left) * 10)))


def thaws(seed):
    return [Does(lambda model: model.num_timesteps == 1200 and model.policy.requires_grad_(True))]


@case(12_000, "healthy", callbacks=thaws)
def twin_critic_warms_up_first(seed):
    model = ppo(Reach, seed)
    for part in (model.policy.mlp_extractor.policy_net, model.policy.action_net):
        part.requires_grad_(False)
    return model


@case(12_000, "healthy")
def twin_trust_region_solves_a_bandit(seed):
    return on_policy(TRPO, Bandit, seed, n_steps=64, target_kl=0.05)


# Rollout mismatch


@case(6_000, "quiet", "rollout_mismatch", by=2000)
def quiet_dropout_in_the_extractor(seed):
    return ppo("CartPole-v1", seed, policy_kwargs=extractor(lambda: nn.Dropout(0.2)))


class Jitter(nn.Module):
    def forward(self, observations):
        return observations + 0.3 * self.training * torch.randn_like(observations)


@case(8_000, "quiet", "rollout_mismatch", by=4000)
def quiet_noise_is_added_only_in_updates(seed):
    return on_policy(A2C, Reach, seed, policy_kwargs=extractor(Jitter))


class ReusesItsArray(VecEnvWrapper):
    def reset(self):
        self.array = self.venv.reset()
        return self.array

    def step_wait(self):
        self.array[:], *rest = self.venv.step_wait()
        return self.array, *rest


@case(4_000, "quiet", "rollout_mismatch", by=1000)
def quiet_observation_array_is_reused(seed):
    return on_policy(TRPO, ReusesItsArray(envs("CartPole-v1", seed)), seed, n_steps=64)


class KeepsADimension(ActorCriticPolicy):
    def evaluate_actions(self, obs, actions):
        values, log_prob, entropy = super().evaluate_actions(obs, actions)
        return values, log_prob[:, None], entropy


@case(4_000, "quiet", "rollout_mismatch", by=768)
def quiet_log_probabilities_broadcast(seed):
    return PPO(KeepsADimension, envs(Reach, seed), seed=seed, **QUICK)


class HalfPrecision(nn.Module):
    """Rounds in the update alone, and hands on float32, so nothing tells of it."""

    def forward(self, observations):
        return observations.bfloat16().float() if self.training else observations


@case(16_000, "healthy")
def twin_update_rounds_to_half_precision(seed):
    return ppo(Reach, seed, policy_kwargs=extractor(HalfPrecision))


@case(4_000, "healthy")
def twin_recurrent_policy(seed):
    small = {"lstm_hidden_size": 16, "net_arch": [32]}
    return RecurrentPPO(
        "MlpLstmPolicy", envs(Reach, seed), seed=seed, learning_rate=3e-3, policy_kwargs=small,
        **QUICK,
    )  # fmt: skip


@case(12_000, "healthy")
def twin_squashed_state_dependent_noise(seed):
    return ppo(Reach, seed, use_sde=True, policy_kwargs={"squash_output": True, "log_std_init": -1})


# The env


@case(4_000, "quiet", "constant_observation", by=2000)
def quiet_observation_is_a_stale_constant(seed):
    make = edited("Pendulum-v1", obs=lambda obs, t: 0 * obs + 0.5)
    return off_policy(SAC, VecNormalize(envs(make, seed, 1)), seed, train_freq=8)


@case(16_000, "quiet", "constant_observation", onset=8000, by=12_000)
def quiet_sensor_dies(seed):
    return ppo(lambda: Edit(Reach(), obs=lambda obs, t: obs * (t < 2000)), seed)


class Pulls(Bandit):
    """Twenty pulls make an episode."""

    pulls = 0

    def step(self, action):
        self.pulls += 1
        return *super().step(action)[:2], False, self.pulls % 20 == 0, {}


@case(12_000, "healthy")
def twin_bandit_in_episodes(seed):
    return on_policy(A2C, Pulls, seed, gamma=0.5)


@case(12_000, "quiet", "endless_episode", onset=6000, by=10_000)
def quiet_one_env_of_four_jams(seed):
    makers = [lambda i=i: Monitor(Jams(Reach()) if i == 2 else Reach()) for i in range(4)]
    return on_policy(A2C, VecNormalize(DummyVecEnv(makers)), seed)


class ForgetsTheEnd(gym.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:2], False, False, {}


@case(6_000, "quiet", "endless_episode", by=3000)
def quiet_falls_into_a_hole_for_ever(seed):
    return off_policy(DQN, lambda: ForgetsTheEnd(gym.make("FrozenLake-v1")), seed)


@case(30_000, "healthy")
def twin_balances_for_ever(seed):
    return ppo(lambda: gym.make("CartPole-v1").unwrapped, seed)


@case(6_000, "quiet", "identical_envs", by=3000)
def quiet_two_envs_share_a_seed(seed):
    return off_policy(DQN, envs(lambda: OneSeed(gym.make("CartPole-v1")), seed, 2), seed)


class TwoStarts(Reach):
    def reset(self, **options):
        super().reset(**options)
        self.point = np.full(2, np.sign(self.point[0]))
        return self.point.astype(np.float32), {}


@case(12_000, "healthy")
def twin_starts_are_few(seed):
    return ppo(envs(TwoStarts, seed, 16), seed, n_steps=16)


# Scales


@case(16_000, "quiet", "observation_scale", by=8000)
def quiet_position_has_a_huge_offset(seed):
    return on_policy(A2C, edited("CartPole-v1", obs=lambda obs, t: obs + 5000), seed)


@case(12_000, "quiet", "observation_scale", by=6000)
def quiet_inputs_in_the_wrong_unit(seed):
    make = edited("CartPole-v1", obs=lambda obs, t: obs * 1e-5)
    return off_policy(DQN, make, seed, target_update_interval=250)


@case(16_000, "quiet", "reward_scale", by=8000)
def quiet_rewards_in_millionths(seed):
    return on_policy(A2C, edited("CartPole-v1", reward=lambda reward, t: reward * 1e-6), seed)


@case(4_000, "quiet", "reward_scale", by=2500)
def quiet_rewards_vanish_beside_the_entropy_bonus(seed):
    make = lambda: Edit(Reach(), reward=lambda reward, t: reward * 1e-5)  # noqa: E731
    return off_policy(SAC, make, seed, ent_coef=0.1, train_freq=8)


class Shrinks(nn.Module):
    def forward(self, observations):
        return observations / 1e4


@case(12_000, "healthy")
def twin_policy_scales_its_own_inputs(seed):
    make = lambda: Edit(Reach(), obs=lambda obs, t: obs * 1e4)  # noqa: E731
    return ppo(make, seed, learning_rate=3e-4, policy_kwargs=extractor(Shrinks))


@case(12_000, "quiet", "reward_scale", by=6000)
def quiet_rewards_drown_in_the_critics_noise(seed):
    return ppo(lambda: Edit(Reach(), reward=lambda reward, t: reward * 3e-4), seed)


class EchoesTheAction(gym.Wrapper):
    """Shows the policy its last action, in a box that is meant as no limit."""

    def __init__(self, env: gym.Env, gain: float = 1) -> None:
        super().__init__(env)
        self.gain = gain
        self.action_space = gym.spaces.Box(-1e30, 1e30, (2,), np.float32)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)

    def reset(self, **options):
        obs, info = self.env.reset(**options)
        return np.append(obs, np.zeros(2, np.float32)), info

    def step(self, action):
        obs, *rest = self.env.step(action.clip(-1, 1))
        return np.append(obs, self.gain * action), *rest


@case(6_000, "quiet", "observation_scale", "action_bounds", by=6000)
def quiet_action_feeds_back_into_the_observation(seed):
    make = lambda: EchoesTheAction(Reach(), gain=200)  # noqa: E731
    return ppo(make, seed, learning_rate=1e-3, policy_kwargs=net(64, 64, relu=True))


@case(12_000, "healthy")
def twin_last_action_is_observed(seed):
    return ppo(lambda: EchoesTheAction(Reach()), seed)


# Actions


@case(4_000, "quiet", "action_saturation", by=2500)
def quiet_first_updates_throw_the_actor_to_a_bound(seed):
    return off_policy(DDPG, Reach, seed, learning_rate=0.1, policy_kwargs=net(64, 64))


@case(10_000, "quiet", "action_bounds", "action_saturation", by=5000)
def quiet_box_lies_far_from_zero(seed):
    def make():
        space = gym.spaces.Box(50, 52, (2,), np.float32)
        return gym.wrappers.TransformAction(Reach(), lambda action: action - 51, space)

    return on_policy(A2C, make, seed)


@case(12_000, "quiet", "action_bounds", by=5000)
def quiet_noise_is_too_small_for_the_box(seed):
    return on_policy(A2C, lambda: Rescaled(Reach(), 300), seed)


@case(12_000, "healthy")
def twin_wide_box_stands_for_no_limit(seed):
    def make():
        space = gym.spaces.Box(-100, 100, (2,), np.float32)
        return gym.wrappers.TransformAction(Reach(), lambda action: action.clip(-1, 1), space)

    return ppo(make, seed, learning_rate=1e-3)


@case(3_000, "healthy")
def twin_deterministic_actor_at_full_throttle(seed):
    return off_policy(TD3, Throttle, seed, gamma=0.5, learning_rate=1e-2)


@case(8_000, "healthy")
def twin_actor_leans_on_the_bounds_before_it_learns(seed):
    noise = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    options = {"action_noise": noise, "policy_kwargs": net(64, 64), "gamma": 0.98, "train_freq": 1}
    return off_policy(TD3, "Pendulum-v1", seed, **options)


# Time and memory


class SlowsDown(TQC):
    def train(self, *args, **kwargs):
        time.sleep(0.2 * (self.num_timesteps > 1200))
        super().train(*args, **kwargs)


@case(2_400, "quiet", "slowdown", onset=1200, by=2300)
def quiet_updates_become_slow(seed):
    return off_policy(SlowsDown, Reach, seed, train_freq=8)


class Stutters(gym.Wrapper):
    total = 0

    def step(self, action):
        self.total += 1
        time.sleep(0.005 * (2000 < self.total < 2400))
        return self.env.step(action)


@case(14_000, "healthy")
def twin_env_is_slow_for_a_while(seed):
    return ppo(lambda: Stutters(Reach()), seed)


def evaluates_often(seed):
    return [EvalCallback(envs("CartPole-v1", seed + 100, 1), eval_freq=200, verbose=0)]


@case(12_000, "healthy", callbacks=evaluates_often)
def twin_evaluations_lengthen_as_it_learns(seed):
    return ppo("CartPole-v1", seed)


@case(3_000, "healthy")
def twin_updates_begin_after_a_long_warm_up(seed):
    return off_policy(SAC, Reach, seed, learning_starts=2000, train_freq=2)
