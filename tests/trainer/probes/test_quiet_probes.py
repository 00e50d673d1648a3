"""What the probes for quiet faults make of real trainings, with the fault and without."""

import time

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from cases import Reach
from parts import Does, extractor
from quiet import OneSeed
from rlvitals import VitalsCallback
from rlvitals.integrations.sb3 import state
from rlvitals.probes import hub
from rlvitals.probes.envs import EnvProbe, Transitions
from rlvitals.recording.buffer import Buffer
from support.models import BOX, DISCRETE, VECTOR, Noise, noise_envs, tiny
from support.spooled import NO_SERVER, Spooled
from variants import EchoesTheAction, ReusesItsArray


@pytest.fixture(autouse=True)
def measure_often(monkeypatch):
    monkeypatch.setattr(hub, "SCHEDULE_STEPS", 16)


def learn(model, steps=64, *callbacks):
    model.learn(steps, callback=[VitalsCallback(url=NO_SERVER), *callbacks])
    return Spooled()


def facts(recorded):
    return recorded.heard("config")[0]["data"]["facts"]


def test_the_change_is_of_the_actor_alone():
    model, seen = tiny("PPO", noise_envs(BOX)), {}
    parts = (model.policy.mlp_extractor.policy_net, model.policy.action_net)

    def look(_=None):
        values = torch.cat([p.detach().ravel() for part in parts for p in part.parameters()])
        seen[model._n_updates] = values.cpu().numpy()

    recorded = learn(model, 64, Does(look))
    look()
    weights = np.array(list(seen.values()))
    expected = np.linalg.norm(np.diff(weights, axis=0), axis=1) / np.linalg.norm(
        weights[:-1], axis=1
    )
    np.testing.assert_allclose(recorded["policy_change"], expected, rtol=1e-3)
    assert recorded["policy_optimised"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("algorithm", "space", "options"),
    [
        ("TRPO", BOX, {"line_search_max_iter": 0}),
        ("RecurrentPPO", DISCRETE, {"learning_rate": 0}),
        ("DQN", DISCRETE, {"gradient_steps": 0}),
        ("TD3", BOX, {"policy_delay": 1000}),
    ],
)
def test_a_still_policy_is_seen_even_if_its_critic_moves(algorithm, space, options):
    changes = learn(tiny(algorithm, noise_envs(space), **options))["policy_change"]
    assert changes.tolist() == [0, 0]


def test_an_optimiser_that_holds_other_tensors_is_seen():
    model = tiny("SAC", noise_envs(BOX))
    model.actor.optimizer = torch.optim.Adam(model.critic_target.parameters())
    recorded = learn(model)
    assert (recorded["policy_trainable"][0], recorded["policy_optimised"][0]) == (1, 0)


@pytest.mark.parametrize("algorithm", ["PPO", "A2C", "TRPO", "MaskablePPO", "RecurrentPPO"])
@pytest.mark.parametrize("dropout", [0, 0.5])
def test_the_first_log_ratio_is_zero_unless_the_update_differs(algorithm, dropout):
    options = extractor(lambda: nn.Dropout(dropout)) | {"ortho_init": False}
    recorded = learn(tiny(algorithm, noise_envs(), options))
    assert (recorded["first_log_ratio"] > 1e-4).tolist() == [bool(dropout)] * 2
    assert ("layer_that_differs_in_training" in facts(recorded)) == bool(dropout)


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
@pytest.mark.parametrize("reuses", [False, True])
def test_an_observation_that_is_overwritten(algorithm, reuses):
    env = ReusesItsArray(noise_envs()) if reuses else noise_envs()
    assert len(learn(tiny(algorithm, env), 32).heard("overwritten_observation")) == reuses


def test_a_constant_observation_is_seen_behind_a_normaliser_and_is_no_dead_layer():
    class Blind(Noise):
        def reset(self, **options):
            return 0 * super().reset(**options)[0], {}  # zeros of either sign

    env = DummyVecEnv([lambda: Blind(edit=lambda _, obs, reward: (0 * obs, reward))] * 2)
    recorded = learn(tiny("A2C", VecNormalize(env)), 128)
    assert recorded["obs_changes"].tolist() == recorded["start_changes"].tolist() == [0]
    assert recorded["truncated_share"].tolist() == [1]
    assert len(recorded["hidden_abs_max"])
    assert not len(recorded["hidden_inactive"])


@pytest.mark.parametrize("copies", [0, 3])
def test_envs_that_share_a_seed_are_counted(copies):
    env = DummyVecEnv([lambda: OneSeed(Noise())] * copies + [Noise] * (4 - copies))
    recorded = learn(tiny("DQN", env, learning_starts=1000), 256)
    assert recorded["copied_envs"].tolist() == [copies]


def probed(observations, ended, cuts=()):
    """From steps by envs."""
    probe, out = EnvProbe(ended.shape[1]), Buffer()
    for rows in np.split(np.arange(len(ended)), cuts):
        seen, ends = observations[rows], ended[rows]
        probe.take(Transitions(rows + 1, [seen[..., None]], seen, None, ends, ends), out)
    found = {}
    for item in out.items:
        for name, values in item.block.columns.items():
            found.setdefault(name.removeprefix("vitals/"), []).extend(values.tolist())
    return found


@pytest.mark.parametrize(("envs", "starts"), [(2, 1), (2, 2), (8, 2), (256, 2), (64, 5)])
def test_envs_with_few_starts_are_no_copies(envs, starts):
    for seed in range(5):
        observations = np.random.default_rng(seed).integers(starts, size=(64, envs))
        assert probed(observations, np.ones((64, envs), bool))["copied_envs"] == [0]


def test_the_env_that_stands_still_is_named_however_the_steps_are_cut():
    observations = np.random.default_rng(0).random((192, 3))
    ended = np.repeat(np.arange(1, 193)[:, None] % 10 == 0, 3, axis=1)
    observations[99:, 1], ended[90:, 1] = 0.5, False
    found = probed(observations, ended)
    assert (found["still_steps"], found["still_env"][1:]) == ([0, 28, 92], [1, 1])
    assert (found["episode_age"], found["oldest_env"][1:]) == ([4, 38, 102], [1, 1])
    assert probed(observations, ended, [1, 63, 64, 100, 101]) == found


@pytest.mark.parametrize(
    ("lengths", "instant"),
    [([50, 3, 30, 1], 2), ([90, 1], 1), ([50, 4, 50], 0), ([1, 1, 1], 0), ([9, 1, 9], 0)],
)
def test_envs_whose_episodes_end_at_once_are_counted_beside_long_ones(lengths, instant):
    ended = np.arange(1, 129)[:, None] % lengths == 0
    found = probed(np.random.default_rng(0).random(ended.shape), ended)
    assert found["instant_envs"] == [instant] * 2
    assert found["instant_env"] == [np.argmin(lengths)] * 2


def test_the_feature_that_is_the_last_action_is_found():
    recorded = learn(tiny("PPO", DummyVecEnv([lambda: EchoesTheAction(Reach())])), 80)
    assert recorded["obs_echo_feature"].tolist() in ([2], [3])


@pytest.mark.parametrize("algorithm", ["PPO", "SAC", "TD3"])
def test_mean_actions_on_the_bounds(algorithm):
    model = tiny(algorithm, noise_envs(BOX), learning_rate=0)
    network = model.policy.action_net if algorithm == "PPO" else model.actor.mu
    head = [layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1]
    head.weight.data[:], head.bias.data[0], head.bias.data[1] = 0, -50, 0
    recorded = learn(model)
    assert set(recorded["action_saturation"]) == set(recorded["action_one_sided"]) == {0.5}


def test_features_are_measured_after_the_policy_has_scaled_them():
    env = noise_envs(DISCRETE, spaces.Box(1000, 2000, (3,)))
    recorded = learn(tiny("PPO", env, extractor(nn.Tanh)))
    assert (set(recorded["feature_abs_max"]), set(recorded["feature_spread"])) == ({1}, {0})


def test_time_is_put_down_to_the_part_that_takes_it(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def spend(seconds, result=None):
        clock[0] += seconds
        return result

    model = tiny("PPO", noise_envs(DISCRETE, VECTOR, lambda _, *step: spend(3, step)))
    model.policy.optimizer.register_step_post_hook(lambda *_: spend(16))
    recorded = learn(model, 64, Does(lambda _: spend(2)))
    parts = [
        recorded[f"{part}_seconds"].tolist() for part in ("env", "update", "callback", "other")
    ]
    assert parts == [[3, 3], [2, 2], [1, 1], [0, 0]]


def test_the_facts_give_the_box_and_the_full_replay_buffer():
    model = tiny("TD3", noise_envs(BOX))
    model.learn(8, callback=VitalsCallback(url=NO_SERVER), reset_num_timesteps=False)
    declared = facts(Spooled())
    assert declared["action_box"] == [[-2, 2], [-2, 2]]
    # Two observations of 3, an action of 2, a reward and two flags, in float32.
    assert (declared["replay_steps"], declared["replay_bytes"]) == (200, 200 * 11 * 4)
    assert declared["trains_in_parts"]


def test_weights_that_are_not_pytorchs_are_not_called_finite():
    model = tiny("PPO", noise_envs())
    assert state.weights(model).finite
    model.policy = nn.Module()  # as SBX's is, whose weights are JAX arrays
    assert state.weights(model).finite is None


@pytest.mark.parametrize("width", [16, 15])
def test_one_pixel_that_changes_is_seen_in_an_array_that_the_env_reuses(width):
    probe, picture, seen = EnvProbe(2), np.zeros((1, 2, width), np.uint8), []
    never = np.zeros((1, 2), bool)
    for step, value in enumerate([0, 0, 7, 7, 0, 0.0, 0.5]):
        picture = picture.astype(float) if isinstance(value, float) else picture
        picture[0, 1, -1] = value
        new = Transitions(np.array([step]), [picture], np.zeros((1, 2)), None, never, never)
        probe.take(new, Buffer())
        seen.append(probe.has_varied)

    assert seen == [False, False, True, False, True, False, True]
