"""Quiet faults and healthy runs that were written after the rules.

Two of the healthy ones, the bandit and the large inputs, have since had a rule mended for them.
The labels are model-labelled, from what each case does by construction.
"""

import time

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import QRDQN, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecFrameStack
from torch import nn

from cases import QUICK, Edit, Reach, Shop, case, edited, envs, net
from parts import Does, extractor, off_policy, on_policy
from quiet import Bandit, Rescaled, ppo


@case(6_000, "quiet", "frozen_weights", by=2000)
def held_gradient_is_clipped_to_nothing(seed):
    return on_policy(A2C, "CartPole-v1", seed, max_grad_norm=0)


def swaps_the_actor(seed):
    def swap(model):
        if model.num_timesteps == 600:
            for layer in model.actor.modules():
                if isinstance(layer, nn.Linear):
                    layer.weight = nn.Parameter(layer.weight.detach().clone())
                    layer.bias = nn.Parameter(layer.bias.detach().clone())

    return [Does(swap)]


@case(2_000, "quiet", "frozen_weights", onset=600, by=1300, callbacks=swaps_the_actor)
def held_weights_are_replaced_behind_the_optimiser(seed):
    return off_policy(SAC, Reach, seed, train_freq=8)


@case(4_000, "quiet", "rollout_mismatch", by=1500)
def held_batch_norm_in_a_masked_policy(seed):
    layers = extractor(lambda: nn.BatchNorm1d(8))
    return MaskablePPO("MlpPolicy", envs(Shop, seed), seed=seed, policy_kwargs=layers, **QUICK)


class ClipsStoredActions(ActorCriticPolicy):
    def forward(self, obs, deterministic=False):
        actions, values, log_prob = super().forward(obs, deterministic)
        return actions.clamp(-1, 1), values, log_prob


@case(3_000, "quiet", "rollout_mismatch", by=1000)
def held_actions_are_clipped_before_they_are_stored(seed):
    return A2C(ClipsStoredActions, envs(Reach, seed), seed=seed, device="cpu")


@case(6_000, "quiet", "constant_observation", by=3000)
def held_observation_is_cast_to_zero(seed):
    make = lambda: Edit(Reach(), obs=lambda obs, t: np.trunc(obs / 100))  # noqa: E731
    return on_policy(TRPO, VecFrameStack(envs(make, seed), 2), seed, n_steps=64)


class Stops(gym.Wrapper):
    total = 0

    def step(self, action):
        self.total += 1
        if self.total < 800:
            self.last = self.env.step(action)
        return self.last if self.total < 800 else (*self.last[:2], False, False, {})


@case(3_000, "quiet", "endless_episode", "constant_observation", onset=800, by=2200)
def held_simulator_repeats_its_last_answer(seed):
    return off_policy(TD3, lambda: Stops(gym.make("Pendulum-v1")), seed, train_freq=8)


class OwnGenerator(Reach):
    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng(0)

    def reset(self, **options):
        super().reset(**options)
        self.point = self.generator.uniform(-1, 1, 2)
        return self.point.astype(np.float32), {}


@case(3_000, "quiet", "identical_envs", by=2000)
def held_envs_have_one_fixed_generator(seed):
    return on_policy(A2C, OwnGenerator, seed)


@case(10_000, "quiet", "observation_scale", by=6000)
def held_one_feature_is_a_timestamp(seed):
    make = edited("CartPole-v1", obs=lambda obs, t: np.append(1.7e9 + t, obs[1:]))
    return ppo(make, seed, learning_rate=3e-4)


@case(6_000, "quiet", "reward_scale", by=3600)
def held_rewards_in_the_billions_off_policy(seed):
    make = edited("CartPole-v1", reward=lambda reward, t: reward * 1e9)
    return off_policy(QRDQN, make, seed, policy_kwargs=net(32, 32) | {"n_quantiles": 5})


@case(3_000, "quiet", "action_saturation", by=2000)
def held_actor_starts_on_a_bound(seed):
    model = off_policy(TD3, Reach, seed, train_freq=8)
    nn.init.constant_(model.actor.mu[-2].bias, 15)
    return model


@case(8_000, "quiet", "action_bounds", by=4000)
def held_torque_in_the_hundreds(seed):
    return on_policy(TRPO, lambda: Rescaled(gym.make("Pendulum-v1"), 400), seed, n_steps=128)


class SlowsAtReset(gym.Wrapper):
    total = 0

    def step(self, action):
        self.total += 1
        return self.env.step(action)

    def reset(self, **options):
        time.sleep(0.5 * (self.total > 2000))
        return self.env.reset(**options)


@case(4_000, "quiet", "slowdown", onset=2000, by=3800)
def held_resets_become_slow(seed):
    return off_policy(DQN, lambda: SlowsAtReset(gym.make("CartPole-v1")), seed)


class Autocast(ActorCriticPolicy):
    def evaluate_actions(self, obs, actions):
        with torch.autocast("cpu", torch.bfloat16):
            return tuple(part.float() for part in super().evaluate_actions(obs, actions))


@case(10_000, "healthy")
def held_updates_in_mixed_precision(seed):
    return PPO(Autocast, envs(Reach, seed), seed=seed, learning_rate=2e-3, **QUICK)


@case(3_000, "healthy")
def held_values_of_a_bandit(seed):
    return off_policy(DQN, Bandit, seed)


@case(10_000, "healthy")
def held_one_step_for_each_rollout(seed):
    return ppo("CartPole-v1", seed, n_steps=16, batch_size=64, n_epochs=1)


@case(2_500, "healthy")
def held_batch_renormalisation_copes_with_large_inputs(seed):
    return off_policy(CrossQ, lambda: Edit(Reach(), obs=lambda obs, t: obs * 500), seed)


@case(10_000, "healthy")
def held_grid_with_a_fixed_start(seed):
    return ppo(lambda: gym.make("FrozenLake-v1", is_slippery=False), seed)


@case(3_000, "healthy")
def held_recurrent_policy_on_uneven_episodes(seed):
    small = {"lstm_hidden_size": 16, "net_arch": [32]}
    env = envs("CartPole-v1", seed)
    return RecurrentPPO("MlpLstmPolicy", env, seed=seed, policy_kwargs=small, **QUICK)
