"""The weights to go back to, from real trainings."""

import zipfile

import pytest
import torch
from sb3_contrib import ARS
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecNormalize

import rlvitals
from rlvitals import VitalsCallback
from rlvitals.integrations.sb3 import good_state
from support.faults import At, faulty_envs, ruin_weights
from support.models import BOX, IMAGE, noise_envs, tiny
from support.spooled import NO_SERVER, Spooled


class Inflate(BaseCallback):
    """From step 600, σ grows sevenfold with each rollout, until it overflows once."""

    def _on_training_start(self):
        self.is_over = self.num_timesteps > 0

    def _on_rollout_start(self):
        if self.num_timesteps > 600 and not self.is_over:
            self.model.policy.log_std.data += 2

    def _on_step(self):
        return True


def exploding():
    return tiny("PPO", VecNormalize(noise_envs(BOX)), n_epochs=1, batch_size=32)


def test_the_line_in_the_alert_loads_weights_from_before_sigma_grew(server, capsys):
    model, vitals = exploding(), VitalsCallback("run", server.url)
    with pytest.raises(ValueError, match="nan"):
        model.learn(8000, [vitals, Inflate()])
    assert vitals.flush()
    good, best = server.items("run", "checkpoints")
    first = server.of("run", "diagnosis")["chain"][0]
    assert (first["cause"], good["kind"], best["kind"]) == ("std_explosion", "last_good", "best")
    assert 200 < good["step"] < first["since_step"]
    alert = next(each for each in server.items("run", "alerts") if each["checkpoint"])
    assert good["path"] in alert["advice"]
    assert capsys.readouterr().err.count(good["load"].splitlines()[-1]) == 1
    names = {"PPO": PPO, "VecNormalize": VecNormalize, "venv": noise_envs(BOX)}
    exec(alert["checkpoint"]["load"], names)
    assert names["model"].policy.log_std.exp().max() < 2
    assert names["model"].num_timesteps == good["step"]
    assert names["env"].obs_rms.count == pytest.approx(good["step"], abs=3)
    assert best["step"] <= good["step"]  # the rewards are noise
    with zipfile.ZipFile(best["path"]) as archive:
        assert not [name for name in archive.namelist() if b"rlvitals" in archive.read(name)]
    child = VitalsCallback("child", server.url)
    names["model"].learn(32, child)
    assert child.flush()
    assert server.run("child")["parent"]["step"] == good["step"]


def test_learn_goes_back_to_before_the_drift(server, capsys):
    model = exploding()
    vitals = VitalsCallback("run", server.url)
    rlvitals.learn(model, 1600, [vitals, Inflate(), At(1100, lambda _: vitals.flush())])
    assert model.num_timesteps >= 1600
    assert model.policy.log_std.exp().max() < 2
    assert capsys.readouterr().err.count("rolled back") == 1


def test_a_loop_of_short_calls_saves_no_more_than_one_long_call(home):
    model = tiny("SAC", faulty_envs(env_id="Pendulum-v1"), train_freq=16)
    for _ in range(20):
        model.learn(16, VitalsCallback("run", NO_SERVER), reset_num_timesteps=False)
    told = Spooled().heard("checkpoints")[-1]["data"]
    assert 2 <= len(list(home.glob("checkpoints/*/*.zip"))) <= 3
    for file in told["files"]:
        assert SAC.load(told["folder"] + file["name"]).num_timesteps == file["counter"]


def test_saving_goes_on_where_each_call_resets_the_counter(home):
    model = tiny("PPO", noise_envs(), n_epochs=1)
    for _ in range(30):
        model.learn(64, VitalsCallback("run", NO_SERVER))
    newest = max(home.glob("checkpoints/*/*.zip"))
    assert PPO.load(newest)._n_updates >= model._n_updates / 2


def test_weights_that_are_not_finite_are_never_saved(home):
    model = tiny("DQN", faulty_envs(), train_freq=16)
    model.learn(1200, [VitalsCallback("run", NO_SERVER), At(200, ruin_weights)])
    assert (
        max(file["counter"] for file in Spooled().heard("checkpoints")[-1]["data"]["files"]) < 200
    )


def test_weights_that_no_optimiser_ruined_are_not_called_finite(server):
    model, vitals = ARS("LinearPolicy", "CartPole-v1", n_delta=1), VitalsCallback("run", server.url)
    model.learn(100, [vitals, At(40, lambda _: model.weights.fill_(torch.nan))])
    assert vitals.flush()
    found = server.of("run", "diagnosis")
    assert (found["cause"], found["weights_finite"]) == ("nonfinite_weights", False)


def test_weights_that_cannot_be_measured_are_never_called_good(home):
    class Foreign(torch.nn.Module):
        """As SBX's policy is, whose weights are JAX arrays."""

        def __init__(self, policy):
            super().__init__()
            vars(self)["inner"] = policy

        def __getattr__(self, name):
            return getattr(self.inner, name)

    model = tiny("DQN", faulty_envs("raise", {40}))
    model.policy = Foreign(model.policy)
    rlvitals.learn(model, 64, VitalsCallback("run", NO_SERVER))
    assert model.num_timesteps == 64
    assert good_state.keeper_of(model).state is None
    assert not list(home.rglob("*.zip"))


def test_a_shared_extractor_is_copied_once_and_a_buffer_counts_towards_the_size():
    model = tiny("PPO", noise_envs(BOX, IMAGE))
    weights = good_state.GoodState.of(model).parameters["policy"]
    assert (
        weights["features_extractor.cnn.0.weight"] is weights["vf_features_extractor.cnn.0.weight"]
    )
    size = good_state.checkpoint_bytes(model)
    model.policy.register_buffer("table", torch.zeros(1000))
    assert good_state.checkpoint_bytes(model) == size + 4000
