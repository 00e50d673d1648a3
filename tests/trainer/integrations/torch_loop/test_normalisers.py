"""The normalising wrappers of a plain loop's env."""

import sys

import pytest

from rlvitals.protocol import signals
from support.scripts import call
from support.trainings import alarms, alert

SCRIPT = """
import sys, gymnasium as gym, rlvitals, torch
from gymnasium import wrappers
from support.models import Noise
rlvitals.attach("job")
def glitch(env, seen, reward):
    seen[1] = 1e5 if (env.index, env.total) == (2, 1200) else seen[1]
    return seen, -1e6 if (env.index, env.total) == (1, 1400) else reward
def make(kit):
    wrap = lambda env: kit.NormalizeObservation(kit.NormalizeReward(env))
    each = wrap if kit is wrappers else lambda env: env
    envs = gym.vector.SyncVectorEnv([lambda: each(Noise(edit=glitch))] * 3)
    return (envs, envs.envs) if kit is wrappers else (envs := wrap(envs), [envs])
def train(envs, updates):
    for _ in range(updates):
        for _ in range(50):
            envs.step(envs.action_space.sample())
        optimizer.zero_grad(), weight.sum().backward(), optimizer.step()
envs, holders = make(wrappers if sys.argv[1] == "each" else wrappers.vector)
weight = torch.ones(1, requires_grad=True)
optimizer = torch.optim.Adam([weight])
envs.reset(seed=0)
if sys.argv[2:]:
    weight.data, state, statistics = torch.load("saved", weights_only=False)
    optimizer.load_state_dict(state)
    for holder, saved in zip(holders, statistics * (sys.argv[2] == "all")):
        holder.obs_rms = saved
train(envs, 2 if sys.argv[2:] else 34)
torch.save((weight.data, optimizer.state_dict(), [each.obs_rms for each in holders]), "saved")
"""


@pytest.mark.parametrize("way", ["each", "all"])
def test_their_leaps_are_measured_and_their_loss_at_a_restart_is_told(server, tmp_path, way):
    def run(*restored):
        done = call(server, tmp_path, sys.executable, "-c", SCRIPT, way, *restored)
        assert done.returncode == 0, done.stderr

    def leaps(name):
        return [step for step, x in zip(*server.points("job", name), strict=True) if x > 30]

    run()
    assert leaps(signals.OBS_STD_GROWTH) == [3 * 1400]  # every eighth step is a reset
    assert leaps(signals.RETURN_STD_GROWTH) == [3 * 1600]
    assert "obs[1]" in alert(server, "job", "normaliser_leap")["title"]

    run("all")
    assert "state_lost" not in alarms(server, "job")
    run("weights")
    assert alert(server, "job", "state_lost")["details"]["field"] == "vec_normalize"
