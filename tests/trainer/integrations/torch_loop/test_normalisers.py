"""The normalisers of a plain loop: wrappers of its env, and layers."""

import sys

import gymnasium as gym
import numpy as np
import pytest
import torch

from rlvitals.integrations.torch_loop.envs import EnvTaps
from rlvitals.integrations.torch_loop.normalisers import Normalisers
from rlvitals.probes.hub import Hub
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer
from support.gpu_loop import Normaliser
from support.scripts import call
from support.trainings import alarms, alert, events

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


def test_statistics_that_were_loaded_late_or_without_their_count_are_not_called_fresh():
    env, hub = gym.wrappers.NormalizeObservation(gym.make("CartPole-v1")), Hub(Buffer(), int)
    normalisers = Normalisers(hub)
    normalisers.search(env, [], EnvTaps(hub, env, print))
    assert normalisers.opening(1).count == 0
    env.obs_rms.mean = np.ones(4)
    assert normalisers.opening(1) is None
    env.obs_rms.count = 5000  # loaded after a first step, which checked the shapes
    assert normalisers.opening(100).count == 5000


def test_layers_with_no_values_or_a_count_that_has_overflowed_are_passed_over():
    env, hub, layer = gym.make("CartPole-v1"), Hub(Buffer(), int), Normaliser(4)
    layer.count = torch.tensor(torch.inf)
    normalisers = Normalisers(hub)
    normalisers.search(env, [Normaliser(4).to("meta"), layer], EnvTaps(hub, env, print))
    assert normalisers.has_layers and normalisers.state() is None


def test_a_layer_that_learns_in_the_update_has_its_leap_in_the_rollout_before(server, tmp_path):
    flags = "--env-id simulator --num-envs 64 --ways normalised --fault outlier"
    script = f"""
import rlvitals
from support import gpu_loop
rlvitals.attach("job")
gpu_loop.train(gpu_loop.settings({flags.split()}))
"""
    assert call(server, tmp_path, sys.executable, "-c", script).returncode == 0

    found = alert(server, "job", "normaliser_leap")
    assert "obs[30]" in found["title"]
    assert (found["since_step"], found["step"]) == (64 * 192, 64 * 224)
    assert events(server, "job", "state")[0]["state"]["vec_normalize"]["count"] == 0
