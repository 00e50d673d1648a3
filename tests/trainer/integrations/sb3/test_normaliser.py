"""Leaps in VecNormalize's scales."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from rlvitals import VitalsCallback
from rlvitals.integrations.sb3.description import describe
from support.models import DISCRETE, noise_envs, tiny
from support.spooled import NO_SERVER, Spooled

PARTS = spaces.Dict({"b": spaces.Box(-1, 1, (3,)), "a": spaces.Box(-1, 1, (2,))})


def glitch(env, observation, reward):
    """Of `b`, the first feature is a contact force, and the second is an ordinary one."""
    observation["b"][0] = {100: 0.01, 400: 1e4}.get(env.total, 0) * (env.index == 0)
    if (env.index, env.total) == (1, 300):
        observation["b"][1] = 1e4
    return observation, -1e6 if (env.index, env.total) == (2, 200) else reward


@pytest.mark.parametrize(("is_stacked", "calls"), [(False, 1), (True, 1), (False, 13)])
def test_an_outlier_shows_at_its_rollout_unless_its_feature_is_mostly_at_rest(is_stacked, calls):
    env = VecNormalize(noise_envs(DISCRETE, PARTS, glitch, n_envs=8))
    model = tiny("A2C", VecFrameStack(env, 2) if is_stacked else env)
    for _ in range(calls):
        callback = VitalsCallback("run", url=NO_SERVER)
        model.learn(3328 // calls, callback, reset_num_timesteps=False)

    recorded = Spooled()
    steps, growth = np.array(recorded.steps["vitals/obs_std_growth"]), recorded["obs_std_growth"]
    assert steps[growth > 2].tolist() == [2432]
    assert growth.max() == pytest.approx(1e4 / np.sqrt(2432 / 3), rel=0.05)
    assert recorded["obs_std_growth_feature"][growth.argmax()] == (-1 if is_stacked else 3)
    assert steps[recorded["return_std_growth"] > 2].tolist() == [1664]
    assert describe(model, None).facts.reshapers_after_normaliser == ["VecFrameStack"] * is_stacked
