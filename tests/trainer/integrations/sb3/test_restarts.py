"""Real trainings against a real server."""

import gc
import multiprocessing
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import pytest
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from rlvitals import VitalsCallback
from rlvitals.integrations.sb3 import retries
from rlvitals.protocol.events import Crash
from support.faults import At, Faulty, faulty_envs, is_finite, retry, ruin_weights
from support.models import tiny
from support.servers import eventually


@pytest.fixture
def vitals(server):
    return VitalsCallback("run", url=server.url, verbose=0)


def train(model, steps, vitals, **options):
    model.learn(steps, callback=vitals, **options)
    assert vitals.flush()
    return model


def changes(server):
    rows = server.items("run", "restarts")[-1]["changes"]
    return {row["field"]: (row["before"], row["after"]) for row in rows}


def lost_state(server):
    alerts = [a for a in server.items("run", "alerts") if a["rule"] == "state_lost"]
    return {alert["details"]["field"]: alert for alert in alerts}


def test_the_typical_retry_loop_gets_everything(server, vitals):
    env = faulty_envs("raise", at={50, 130}, n_envs=2)
    assert len(retry(tiny("PPO", env), 192, vitals, times=5)) == 2
    assert vitals.flush()
    run = server.run("run")
    assert (run["status"], run["restarts"], run["step"]) == ("finished", 2, 98 + 158 + 192)
    assert [(r["step"], r["previous_end"]) for r in server.items("run", "restarts")] == [
        (98, "crashed"),
        (256, "crashed"),
    ]
    assert changes(server).keys() == {"step", "envs", "episode_window"}
    assert changes(server)["step"] == (158, 0)
    (crash,) = server.items("run", "exceptions")
    assert (crash["type"], crash["phase"], crash["count"]) == ("RuntimeError", "env", 2)
    assert (crash["steps"], crash["env_index"], crash["weights_finite"]) == ([98, 256], 1, True)
    assert "KeyError: 'pet 50'" in crash["traceback"]
    assert "in retry" in crash["traceback"]
    taken = env.envs[1].get_wrapper_attr("actions")
    assert [a["action"] for a in crash["actions"][-5:]] == taken[45:50]
    assert crash["actions"][-1]["step"] == 100
    (alert,) = [a for a in server.items("run", "alerts") if a["severity"] != "info"]
    assert (alert["cause"], alert["state"]) == ("env_exception", "resolved")
    checkpoint = alert["details"]["recording"]["the last good checkpoint"]
    assert checkpoint in alert["summary"]
    assert PPO.load(checkpoint).num_timesteps == 98
    reported = server.of("run", "reward")["reported"]
    assert len(reported) == 3
    assert all(all(segment["refilling"]) for segment in reported)
    report = server.http.get(f"/api/v1/runs/{run['id']}/report").text
    for part in ("no pet in slot 50", "Observations", "Box(", "Monitor", "n_steps", "torch"):
        assert part in report


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "SAC"])
def test_a_clean_loop_raises_nothing_and_draws_nothing(server, vitals, algorithm):
    env = VecNormalize(faulty_envs(env_id="Pendulum-v1" if algorithm == "SAC" else "CartPole-v1"))
    model = tiny(algorithm, env, learning_rate=LinearSchedule(1e-3, 1e-5, 1))
    for _ in range(3):
        train(model, 32, vitals, reset_num_timesteps=False)
    assert [r["verdict"] for r in server.items("run", "restarts")] == ["continuous"] * 2
    assert server.of("run", "restarts", continuous=False)["items"] == []
    assert (server.run("run")["restarts"], lost_state(server)) == (0, {})
    assert type(model).__name__ == algorithm
    assert type(model) is model.__class__


def test_loading_dqn_loses_its_buffer_and_its_exploration(server, vitals, tmp_path):
    train(tiny("DQN", faulty_envs()), 150, vitals).save(tmp_path / "dqn")
    train(DQN.load(tmp_path / "dqn", faulty_envs()), 150, vitals)
    changed = changes(server)
    assert "weights" not in changed
    assert changed["replay_buffer"] == (150, 0)
    assert changed["envs"][1] == "rebuilt"
    assert changed["exploration_rate"][0] == 0.05
    assert changed["exploration_rate"][1] > 0.8
    fixes = {field: alert["advice"] for field, alert in lost_state(server).items()}
    assert fixes.keys() == {"replay_buffer", "exploration_rate"}
    assert "load_replay_buffer" in fixes["replay_buffer"]
    assert "reset_num_timesteps=False" in fixes["exploration_rate"]


def test_resuming_with_everything_loses_nothing(server, vitals, tmp_path):
    model = train(tiny("DQN", VecNormalize(faulty_envs())), 150, vitals)
    model.save(tmp_path / "dqn")
    model.save_replay_buffer(tmp_path / "buffer")
    model.env.save(tmp_path / "normaliser")
    model = DQN.load(tmp_path / "dqn", VecNormalize.load(tmp_path / "normaliser", faulty_envs()))
    model.load_replay_buffer(tmp_path / "buffer")
    train(model, 50, vitals, reset_num_timesteps=False)
    assert (changes(server).keys(), lost_state(server)) == ({"envs"}, {})


def test_a_rewind_shows_what_changed_and_a_lost_normaliser_is_an_alert(server, vitals, tmp_path):
    model = tiny("PPO", VecNormalize(faulty_envs()))
    model.learn(96, callback=[vitals, At(40, lambda model: model.save(tmp_path / "early"))])
    model = PPO.load(tmp_path / "early", VecNormalize(faulty_envs()), gamma=0.9)
    train(model, 16, vitals, reset_num_timesteps=False)
    changed = changes(server)
    assert changed["step"] == (96, 40)
    assert changed["weights"] == ("12 updates", "earlier (4 updates)")
    assert (changed["optimizer"], changed["vec_normalize"]) == ((12, 4), (97, 1))
    assert changed["hyperparameters.gamma"] == (0.99, 0.9)
    assert lost_state(server).keys() == {"vec_normalize"}


def test_a_schedule_that_starts_over_is_an_alert(server, vitals):
    model = tiny("PPO", faulty_envs("raise", at={120}), learning_rate=LinearSchedule(1e-3, 0, 1))
    retry(model, 160, vitals, times=2)
    assert vitals.flush()
    assert changes(server)["learning_rate"] == pytest.approx((3e-4, 9e-4))
    assert lost_state(server)["learning_rate"]["severity"] == "warning"


def test_weights_alone_are_not_fresh_but_lose_the_optimiser_and_temperature(server, vitals):
    def build():
        return tiny("SAC", faulty_envs(env_id="Pendulum-v1"), learning_rate=0.1)

    old, new = train(build(), 60, vitals), build()
    new.policy.load_state_dict(old.policy.state_dict())
    new.replay_buffer = old.replay_buffer
    train(new, 4, vitals)
    assert "weights" not in changes(server)
    assert lost_state(server).keys() == {"optimizer", "ent_coef"}


@pytest.mark.parametrize(("at", "severity"), [({40}, "warning"), ((), "info")])
def test_fresh_weights_are_a_warning_only_after_a_crash(server, vitals, at, severity):
    retry(tiny("PPO", faulty_envs("raise", at)), 48, vitals, times=1)
    train(tiny("PPO", faulty_envs(), seed=1), 16, vitals)
    assert changes(server)["weights"][1].startswith("fresh")
    assert {k: a["severity"] for k, a in lost_state(server).items()} == {"weights": severity}


def test_a_retry_loop_on_nan_weights_is_a_crash_loop_and_is_counted_in_full(
    server, vitals, monkeypatch
):
    monkeypatch.setattr(retries, "RECORDED_IN_FULL", 4)
    monkeypatch.setattr(retries, "SUMMARY_SECONDS", 600)
    model = tiny("PPO", faulty_envs())
    assert len(retry(model, 160, [vitals, At(40, ruin_weights)], times=200)) == 200
    assert vitals.flush()
    (crash,) = server.items("run", "exceptions")
    assert (crash["count"], crash["phase"], crash["weights_finite"]) == (200, "rollout", False)
    assert "weights" in crash["explanation"]
    assert len(server.items("run", "attempts")) == 5
    (loop,) = [a for a in server.items("run", "alerts") if a["cause"] == "crash_loop"]
    assert loop["details"]["count"] == 200
    assert server.run("run")["status"] == "crashed"

    good = PPO.load(crash["recording"]["the last good checkpoint"])
    assert is_finite(good)
    model.set_parameters(good.get_parameters())
    train(model, 32, vitals)
    assert server.run("run")["status"] == "finished" and type(model) is PPO


def dying_env(at):
    return Faulty(gym.make("CartPole-v1"), "die", at)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_dead_worker_is_named_also_when_the_retry_fails_before_any_callback(server, vitals):
    env = SubprocVecEnv([partial(dying_env, {20}), partial(dying_env, ())], start_method="fork")
    try:
        assert len(retry(tiny("PPO", env), 160, vitals, times=4)) == 4
    finally:
        env.processes[1].kill()
    assert vitals.flush()
    crashes = server.items("run", "exceptions")
    assert [crash["count"] for crash in crashes] == [1, 3]
    for crash in crashes:
        assert crash["workers"] == [{"index": 0, "exit_code": -9, "signal": "SIGKILL"}]
    diagnosis = server.of("run", "diagnosis")
    assert diagnosis["cause"] == "worker_died"
    assert "Worker 0 died with exit code -9" in diagnosis["summary"]
    assert "crash_loop" in [alert["cause"] for alert in server.items("run", "alerts")]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_dead_worker_that_only_hangs_the_trainer_is_named(server, vitals, monkeypatch):
    monkeypatch.setenv("RLVITALS_STALL_SECONDS", "0.5")
    env = SubprocVecEnv([partial(dying_env, ()), partial(dying_env, {20})], start_method="fork")

    def died():
        runs = server.get("runs", name="run")["items"]
        return runs and [a for a in server.items("run", "alerts") if a["cause"] == "worker_died"]

    def release_the_trainer_once_told():
        try:
            return eventually(died)
        finally:
            env.processes[0].kill()

    with ThreadPoolExecutor() as pool:
        alerts = pool.submit(release_the_trainer_once_told)
        retry(tiny("PPO", env), 160, vitals, times=1)
    assert "Worker 1 died" in alerts.result()[0]["summary"]
    assert "step_wait" in alerts.result()[0]["details"]["stack"]


def raising_in(method):
    def fail(self):
        raise OSError("disk full")

    return type("Saver", (BaseCallback,), {"_on_step": lambda self: True, method: fail})()


@pytest.mark.parametrize(
    "method", ["_on_training_start", "_on_step", "_on_rollout_end", "_on_training_end"]
)
def test_an_exception_in_another_callback_is_seen(server, vitals, method):
    other = raising_in(method)
    assert retry(tiny("PPO", faulty_envs()), 16, [vitals, other], times=1)
    assert vitals.flush()
    assert [(e["type"], e["phase"]) for e in server.items("run", "exceptions")] == [
        ("OSError", "callback")
    ]
    assert server.run("run")["status"] == "crashed" and type(other) is other.__class__


def test_an_attempt_whose_learn_has_gone_is_closed(server, vitals):
    class Custom(PPO):
        def _update_current_progress_remaining(self, *_):
            raise OSError

    assert retry(Custom("MlpPolicy", faulty_envs(), n_steps=8, batch_size=8), 16, vitals, times=1)
    assert vitals.flush()
    eventually(lambda: server.run("run")["status"] == "crashed")


def interrupt(_):
    raise KeyboardInterrupt


def test_ctrl_c_and_a_callback_that_ends_training_are_stops(server, vitals):
    model = tiny("PPO", faulty_envs())
    with pytest.raises(KeyboardInterrupt):
        model.learn(64, callback=[vitals, At(20, interrupt)])
    model.learn(64, callback=[vitals, At(20, lambda _: False)])
    assert vitals.flush()
    assert [a["status"] for a in server.items("run", "attempts")] == ["stopped", "stopped"]
    assert server.items("run", "restarts")[0]["previous_reason"] == "Ctrl-C"
    assert server.items("run", "exceptions") == [] and type(model) is PPO


def test_a_critical_alert_stops_training_when_asked(server):
    vitals = VitalsCallback("run", url=server.url, stop_on_critical=True)

    def tell_of_a_fault(_):
        vitals._attempt.event(Crash("Earlier"))  # no reason to stop this attempt
        vitals.flush()

    def overflow(_):
        vitals._attempt.buffer.add_row(40, {"vitals/nonfinite_weights": 3})
        vitals.flush()

    model = tiny("PPO", faulty_envs())
    model.learn(160, callback=[At(20, tell_of_a_fault), At(40, overflow), vitals])
    assert vitals.flush()
    assert (model.num_timesteps, server.run("run")["status"]) == (40, "stopped")


@pytest.mark.parametrize("at", [(), {20}])
def test_the_model_is_let_go(server, at):
    model = tiny("PPO", faulty_envs("raise", at))
    retry(model, 32, VitalsCallback("run", url=server.url, stop_on_critical=True), times=1)
    alive = weakref.ref(model)
    del model
    for _ in range(3):
        gc.collect()
    assert alive() is None
