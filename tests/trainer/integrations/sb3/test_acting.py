"""The flight recorder, the stop option and `rlvitals.learn`, all with no server."""

import multiprocessing
import zipfile
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

import recovery
import rlvitals
from rlvitals import VitalsCallback
from rlvitals.recording import snapshots
from rlvitals.recording.identity import Identity
from support.faults import At, Faulty, faulty_envs, is_finite, retry, ruin_weights
from support.models import tiny
from support.spooled import NO_SERVER, Spooled


def vitals(**options):
    return VitalsCallback("run", url=NO_SERVER, **options)


def envs_for(algorithm, *fault, **options):
    continuous = algorithm in ("SAC", "TD3")
    return faulty_envs(*fault, env_id="Pendulum-v1" if continuous else "CartPole-v1", **options)


def weights(model):
    return torch.cat([parameter.detach().cpu().ravel() for parameter in model.policy.parameters()])


def ends():
    return [event["data"]["status"] for event in Spooled().heard("end")]


def spoil_a_gradient(model, at_call):
    """Gives a list that gets the weights as they were just before it."""
    calls, before = iter(range(1, 10**6)), []

    def spoil(gradient):
        if next(calls) != at_call:
            return gradient
        before.append(weights(model))
        return gradient * np.nan

    owner = getattr(model.policy, "critic", None) or getattr(model.policy, "q_net", model.policy)
    next(owner.parameters()).register_hook(spoil)
    return before


# The flight recorder


def test_a_nan_observation_leaves_a_good_checkpoint_its_normaliser_and_the_step():
    model = tiny("PPO", VecNormalize(faulty_envs("observation", {70}, n_envs=2)))
    assert retry(model, 320, vitals(), times=1)
    spooled = Spooled()
    saved = spooled.heard("nonfinite")[0]["data"]["recording"]
    assert spooled.heard("exception")[0]["data"]["recording"] == saved
    env = VecNormalize.load(saved["its normaliser"], faulty_envs(n_envs=2))
    assert np.isfinite(env.obs_rms.mean).all()
    assert env.obs_rms.count > 50
    good = PPO.load(saved["the last good checkpoint"], env)
    assert torch.equal(weights(good), weights(model))
    assert good.policy.optimizer.state
    assert is_finite(good.learn(64, reset_num_timesteps=False))
    assert np.argwhere(np.isnan(np.load(saved["the offending step"])["observation"])).tolist() == [
        [1, 1]
    ]
    with zipfile.ZipFile(saved["the last good checkpoint"]) as archive:
        assert not [name for name in archive.namelist() if b"rlvitals" in archive.read(name)]


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "SAC"])
def test_a_nan_gradient_leaves_the_weights_from_just_before_and_the_batch(algorithm):
    model = tiny(algorithm, envs_for(algorithm), device="cpu")
    before = spoil_a_gradient(model, at_call=5)
    retry(model, 64, vitals(), times=1)
    assert not is_finite(model)
    saved = Spooled().heard("nonfinite")[0]["data"]["recording"]
    assert torch.equal(weights(model.__class__.load(saved["the last good checkpoint"])), before[0])
    assert len(np.load(saved["the offending batch"])["observations"]) == model.batch_size


def test_many_crashes_of_one_kind_are_recorded_once(home):
    model = tiny("PPO", faulty_envs("raise", range(20, 200, 20)))
    assert len(retry(model, 64, vitals(), times=5)) == 5
    assert len(list(home.glob("snapshots/*/*"))) == 1


def test_the_recorder_can_be_turned_off(home, monkeypatch):
    monkeypatch.setenv("RLVITALS_SNAPSHOTS_MB", "0")
    assert retry(tiny("PPO", faulty_envs("raise", {20})), 64, vitals(), times=1)
    assert not (home / "snapshots").exists()
    monkeypatch.setenv("RLVITALS_SNAPSHOTS_MB", "lots")
    with pytest.raises(ValueError, match="RLVITALS_SNAPSHOTS_MB"):
        vitals()


def test_a_disk_that_refuses_costs_one_message(home, capsys):
    home.mkdir()
    (home / "snapshots").write_text("in the way")
    (error,) = retry(tiny("PPO", faulty_envs("raise", {20})), 64, vitals(), times=1)
    assert isinstance(error, RuntimeError)
    assert "could not save" in capsys.readouterr().err


def test_old_recordings_go_but_not_for_those_without_a_checkpoint(home, monkeypatch):
    def write(run, name, size=10):
        files = {"it": (name, lambda path: path.write_bytes(bytes(size)))}
        return snapshots.write(Identity(run), files)

    write("../a", snapshots.CHECKPOINT)
    for _ in range(8):
        write("../a", "batch.npz")
    kept = [path.name for path in home.glob("snapshots/*/*/*")]
    assert sorted(kept) == ["batch.npz"] * 4 + [snapshots.CHECKPOINT]
    monkeypatch.setenv("RLVITALS_SNAPSHOTS_MB", "1")
    for run in "bcde":
        write(run, snapshots.CHECKPOINT, 400_000)
    assert write("f", snapshots.CHECKPOINT, 2**21) == {}
    assert 400_000 <= sum(path.stat().st_size for path in home.glob("snapshots/*/*/*")) <= 2**20


# The stop option


@pytest.mark.parametrize("algorithm", ["PPO", "A2C", "DQN", "SAC", "TD3"])
def test_a_nan_gradient_never_reaches_the_weights(algorithm):
    model = tiny(algorithm, envs_for(algorithm))
    before = spoil_a_gradient(model, at_call=5)
    model.learn(320, callback=vitals(stop_on_critical=True))
    assert torch.equal(weights(model), before[0])
    assert model.num_timesteps <= 80
    spooled = Spooled()
    assert [event["data"]["status"] for event in spooled.heard("end")] == ["stopped"]
    assert spooled["nonfinite_grad"][-1] > 0
    assert not spooled["nonfinite_weights"].any()
    assert is_finite(model.learn(32, reset_num_timesteps=False))


@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_a_bad_step_stops_training_before_sb3_raises(fault):
    model = tiny("PPO", faulty_envs(fault, {40}))
    model.learn(320, callback=vitals(stop_on_critical=True))
    assert (model.num_timesteps, is_finite(model), ends()) == (40, True, ["stopped"])


# rlvitals.learn


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_without_a_fault_it_is_learn_bit_for_bit(algorithm):
    plain = tiny(algorithm, VecNormalize(envs_for(algorithm))).learn(70)
    model = tiny(algorithm, VecNormalize(envs_for(algorithm)))
    assert rlvitals.learn(model, 70, vitals(stop_on_critical=True)) is model
    assert torch.equal(weights(model), weights(plain))
    assert model.num_timesteps == plain.num_timesteps and type(model) is type(plain)


@pytest.mark.parametrize("fault", ["raise", "observation", "reward"])
@pytest.mark.parametrize("algorithm", ["PPO", "RecurrentPPO", "TD3"])
def test_it_trains_through_faults_to_the_original_total(algorithm, fault):
    env = VecNormalize(envs_for(algorithm, fault, {25, 70}))
    progress = []
    model = tiny(algorithm, env, learning_rate=lambda left: progress.append(left) or 1e-3)
    rlvitals.learn(model, 96, vitals())
    assert (model.num_timesteps, is_finite(model)) == (96, True)
    assert np.isfinite([*env.obs_rms.mean, env.ret_rms.var]).all()
    assert progress == sorted(progress, reverse=True)
    assert 0 <= progress[-1] < 0.2
    assert ends() == ["crashed", "crashed", "finished"]


def test_it_keeps_the_episode_window_and_counts_on_from_a_loaded_counter():
    model = tiny("PPO", faulty_envs("raise", {150}), learning_rate=LinearSchedule(1e-3, 0, 1))
    model.learn(128)
    earlier = list(model.ep_info_buffer)
    rlvitals.learn(model, 64, [vitals()], reset_num_timesteps=False)
    assert model.num_timesteps == 192
    assert earlier
    assert list(model.ep_info_buffer)[: len(earlier)] == earlier


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "SAC", "TD3"])
def test_it_rolls_back_bad_weights(algorithm, capsys):
    model = tiny(algorithm, envs_for(algorithm))
    rlvitals.learn(model, 128, [vitals(), At(90, ruin_weights)])
    assert (model.num_timesteps, is_finite(model)) == (128, True)
    assert "rolled back" in capsys.readouterr().err
    assert ends()[-1] == "finished"


def test_it_trains_through_an_error_that_cannot_be_printed():
    class UnprintableError(Exception):
        def __str__(self):
            return self.missing

    class Failing(gym.Wrapper):
        steps = iter(range(10**6))

        def step(self, action):
            if next(self.steps) == 40:
                raise UnprintableError
            return self.env.step(action)

    rlvitals.learn(tiny("PPO", Failing(gym.make("CartPole-v1"))), 96, vitals())
    assert ends() == ["crashed", "finished"]


def test_it_drops_nonfinite_transitions():
    def poison(model):
        model.replay_buffer.rewards[3:30] = np.nan
        model.replay_buffer.next_observations[31, 0, 1] = np.inf

    model = tiny("TD3", envs_for("TD3"))
    rlvitals.learn(model, 160, [vitals(), At(40, poison)])
    buffer = model.replay_buffer
    assert is_finite(model)
    assert np.isfinite(buffer.rewards).all()
    assert np.isfinite(buffer.next_observations).all()


@pytest.mark.parametrize(("every", "crashes"), [(1, 5), (9, 25)])
def test_it_gives_up_on_a_crash_loop_with_the_original_error(every, crashes):
    model = tiny("PPO", faulty_envs("raise", range(every, 10_000, every)))
    with pytest.raises(RuntimeError, match=f"no pet in slot {every}$"):
        rlvitals.learn(model, 10_000, vitals())
    outlook = [event["data"]["recovering"] for event in Spooled().heard("exception")]
    assert outlook == [True] * (crashes - 1) + [False]


def test_envs_that_all_fail_at_one_age_are_no_crash_loop():
    env = make_vec_env(lambda: Faulty(gym.make("CartPole-v1"), "raise", {20}), n_envs=8)
    assert rlvitals.learn(tiny("PPO", env), 384, vitals()).num_timesteps == 384


def test_a_real_training_gets_through_an_unreliable_env():
    """A short sample of benchmarks/recovery.py. Acting at random scores about 22."""
    score, faults, step = recovery.train("PPO", "nan", 0, NO_SERVER, steps=6144)
    assert (score > 60, faults > 0, step) == (True, True, 6144)


def test_it_does_not_return_as_if_trained_when_every_rollout_broke():
    with pytest.raises(RuntimeError, match="no pet"):
        rlvitals.learn(tiny("PPO", faulty_envs("raise", range(9, 999, 9))), 32, vitals())


def test_it_passes_on_ctrl_c_and_wrong_arguments():
    def interrupt(_):
        raise KeyboardInterrupt

    model = tiny("PPO", faulty_envs())
    with pytest.raises(KeyboardInterrupt):
        rlvitals.learn(model, 64, [vitals(), At(20, interrupt)])
    with pytest.raises(TypeError, match="log_intervall"):
        rlvitals.learn(model, 64, vitals(), log_intervall=1)
    assert ends() == ["stopped"]


def test_the_class_in_place_of_a_callback_is_named_as_the_mistake():
    with pytest.raises(TypeError, match=r"write callback=VitalsCallback\(\)"):
        tiny("PPO", faulty_envs()).learn(64, VitalsCallback)


def worker(at):
    return Faulty(gym.make("CartPole-v1"), "die", at)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_it_replaces_dead_workers_inside_the_users_wrappers():
    def make_env():
        return SubprocVecEnv([partial(worker, {40}), partial(worker, ())], start_method="fork")

    env = VecNormalize(make_env())
    first_workers, model = env.venv.processes, tiny("PPO", env)
    rlvitals.learn(model, 192, vitals(), make_env=make_env)
    env.close()
    assert (model.num_timesteps, model.env) == (192, env)
    assert env.obs_rms.count > 192
    assert not any(process.is_alive() for process in first_workers)
    starts = [e["data"] for e in Spooled().heard("state") if e["data"]["at"] == "start"]
    assert [start["state"]["envs"] for start in starts] == ["rebuilt"] * 3
