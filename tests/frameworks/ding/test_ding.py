"""DI-engine's own configs, through its serial pipelines and its task middleware."""

import json

import pytest

from rlvitals.protocol import signals
from support.trainings import alarms, alert, series, values

EVERYWHERE = {signals.OBS_ABS_MAX, signals.REWARD_MAX, signals.EPISODE_RETURN, signals.REWARD_MEAN}
JOB = ["--name", "job"]
SHORT_WARM_UP = json.dumps({"policy.random_collect_size": 800})


@pytest.mark.parametrize(
    ("config", "steps", "style", "expected"),
    [
        ("cartpole_ppo", 6000, "serial", signals.LOGIT_GAP),
        ("cartpole_ppo", 6000, "task", signals.LOGIT_GAP),
        ("pendulum_ppo", 10_000, "serial", signals.STD_MAX),
        ("cartpole_dqn", 3000, "serial", signals.VALUE_MAX),
        ("cartpole_dqn", 3000, "task", signals.VALUE_MAX),
        ("cartpole_impala", 3000, "serial", signals.VALUE_MAX),
        ("pendulum_bdq", 3000, "serial", signals.VALUE_MAX),
        ("pendulum_sac", 1600, "serial", signals.STD_MAX),
    ],
)
def test_a_sound_training_is_measured_and_unchanged(
    trainer, server, config, steps, style, expected
):
    command, saved = ("python", "train.py", config, steps, style), trainer.folder / "whole_model.pt"
    changes = SHORT_WARM_UP if "sac" in config else "{}"
    alone = trainer.alone(*command, CHANGES=changes)
    done = trainer.run(*command, flags=JOB, CHANGES=changes)

    assert done.stdout.splitlines()[-1] == alone.stdout.splitlines()[-1]
    assert b"rlvitals" not in saved.read_bytes()
    run = server.run("job")
    assert (run["status"], run["restarts"]) == ("finished", 0) and run["step"] >= steps
    assert not alarms(server, "job") and not server.of("job", "checks")["notes"]
    assert series(server, "job") >= {*EVERYWHERE, expected, signals.GRAD_NORM}
    assert 0.5 * run["step"] < sum(values(server, "job", signals.EPISODE_LENGTH)) <= run["step"]
    assert set(values(server, "job", signals.EPISODE_ENV)) == {0, 1, 2, 3}


def test_envs_in_other_processes(trainer, server):
    trainer.run("python", "train.py", "cartpole_ppo", 1000, flags=JOB, MANAGER="subprocess")

    assert len(server.get("runs")["items"]) == 1
    assert series(server, "job") >= EVERYWHERE and not alarms(server, "job")


# As in 0.3 and 0.4, where one continuous action lost its axis.
OLD_COLLATE = """
from ding.policy import ppo
prepare = ppo.default_preprocess_learn
def squeezing(*args, **kwargs):
    data = prepare(*args, **kwargs)
    return {**data, "action": data["action"].squeeze(-1)}
ppo.default_preprocess_learn = squeezing
"""


def test_an_action_that_broadcasts_is_named_at_the_first_update(trainer, server):
    changes = json.dumps({"policy.collect.n_sample": 512, "policy.learn.batch_size": 64})
    command = ("python", "train.py", "pendulum_ppo", 1500)
    trainer.run(*command, flags=JOB, PRELUDE=OLD_COLLATE, CHANGES=changes)

    found = alert(server, "job", "rollout_mismatch")
    assert found["step"] == server.points("job", signals.GRAD_NORM)[0][0]
    assert "(64,)" in found["summary"] and "(64, 1)" in found["summary"]
    assert server.of("job", "diagnosis")["cause"] == "rollout_mismatch"


SPOILING = """
from dizoo.classic_control.cartpole.envs import CartPoleEnv
spoil(CartPoleEnv, 600, lambda timestep: {})
"""


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("timestep._replace(reward=timestep.reward * float('nan'))", "nonfinite_reward"),
        ("1 / 0", "env_exception"),
    ],
)
def test_a_fault_in_the_env_is_the_cause_of_the_crash(trainer, server, change, cause):
    command = ("python", "train.py", "cartpole_ppo", 2000)
    trainer.run(*command, flags=JOB, PRELUDE=SPOILING.format(change), code=1)

    assert server.run("job")["status"] == "crashed"
    assert server.of("job", "diagnosis")["cause"] == cause


def test_the_error_of_an_env_in_another_process_is_its_own(trainer, server):
    spoiling = SPOILING.format("1 / 0").replace("600", "100")
    command = ("python", "train.py", "cartpole_ppo", 2000)
    trainer.run(*command, flags=JOB, PRELUDE=spoiling, MANAGER="subprocess", code=1)

    summary = alert(server, "job", "exception")["summary"]
    assert "division by zero" in summary and "<string>:3" in summary


@pytest.mark.parametrize(
    ("config", "setting", "rate", "cause"),
    [
        ("pendulum_td3", "learn.learning_rate_actor", 0.0, "frozen_weights"),
        ("cartpole_qrdqn", "learn.learning_rate", 10.0, "update_size"),
    ],
)
def test_the_advice_names_the_rate_that_is_wrong(trainer, server, config, setting, rate, cause):
    changes = json.dumps({f"policy.{setting}": rate})
    trainer.run("python", "train.py", config, 6000, flags=JOB, CHANGES=changes)

    diagnosis = server.of("job", "diagnosis")
    assert diagnosis["cause"] == cause and setting in diagnosis["advice"]


def test_another_release_is_measured_and_said_to_be_unknown(trainer, server):
    script = "import ding, runpy, sys; ding.__version__ = 'v0.9.0'; del sys.argv[0]; "
    script += "runpy.run_path(sys.argv[0], run_name='__main__')"
    done = trainer.run("python", "-c", script, "train.py", "cartpole_ppo", 600, flags=JOB)

    (note,) = server.of("job", "checks")["notes"]
    assert "0.9.0" in note and done.stderr.count(note) == 1
    assert signals.LOGIT_GAP in series(server, "job")


def test_a_resume_loses_the_replay_buffer_and_starts_exploring_again(trainer, server):
    command = ("python", "train.py", "cartpole_dqn")
    quick = {"policy.other.eps.decay": 1000}
    trainer.run(*command, 2000, flags=JOB, CHANGES=json.dumps(quick))
    last = max(trainer.folder.rglob("iteration_*"), key=lambda path: path.stat().st_mtime)
    resumed = {**quick, "policy.learn.learner.hook.load_ckpt_before_run": str(last)}
    trainer.run(*command, 300, flags=JOB, CHANGES=json.dumps(resumed))

    lost = [each for each in server.items("job", "alerts") if each["rule"] == "state_lost"]
    assert {each["details"]["field"] for each in lost} == {"replay_buffer", "exploration_rate"}
