"""ML-Agents, in an environment that has no rlvitals."""

import json
import re
import shutil
import zlib

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rlvitals.protocol import signals
from support.trainings import alarms, alert, events, series, values

RUN = "walk/Walker"
CONTINUOUS = {"continuous": 2, "branches": []}
TEAMS = {"behaviours": ["Walker?team=0", "Walker?team=1"]}
SMALL = {
    "ppo": {"buffer_size": 512},
    "poca": {"buffer_size": 512},
    "sac": {"buffer_size": 5000, "steps_per_update": 10, "init_entcoef": 0.1},
}
EVERYWHERE = {
    *(signals.GRAD_NORM, signals.WEIGHT_NORM, signals.POLICY_CHANGE, signals.LEARNING_RATE),
    *(signals.OBS_ABS_MAX, signals.REWARD_ABS_MAX, signals.HIDDEN_INACTIVE, signals.VALUE_LOSS),
}


@pytest.fixture
def learn(trainer):
    def learn(
        kind="ppo", steps=1200, game=None, *flags, launch=trainer.run, curriculum=(), **given
    ):
        """Keywords in capitals are variables, and the others settings or hyperparameters."""
        passed = {key: given.pop(key) for key in list(given) if key.isupper() or key == "code"}
        own = {"batch_size": 64, "learning_rate": 3e-3, **SMALL[kind], **given.pop("tuned", {})}
        settings = {"trainer_type": kind, "max_steps": steps, "hyperparameters": own}
        settings |= {"summary_freq": 500, "network_settings": {"hidden_units": 32}, **given}
        lessons = {"environment_parameters": {"level": {"curriculum": curriculum}}}
        whole = {"default_settings": settings, **(lessons if curriculum else {})}
        (trainer.folder / "walk.yaml").write_text(json.dumps(whole))
        command = ("python", "learn.py", "walk.yaml", "--run-id", "walk", "--seed", 1, *flags)
        return launch(*command, GAME=json.dumps(game or {}), **passed)

    return learn


def test_the_environment_has_the_framework_and_not_rlvitals(trainer):
    script = (
        "from importlib.util import find_spec as f; print(not f('mlagents'), not f('rlvitals'))"
    )
    assert trainer.alone("python", "-c", script).stdout.split() == ["False", "True"]


def test_ppo_with_masks_and_branches_learns_and_raises_no_alarm(learn, server, trainer):
    learn("ppo", 4000, {"branches": [3, 4], "masks": True})
    run = server.get(f"runs/{server.run(RUN)['id']}")
    assert (run["status"], run["learning"], run["notes"]) == ("finished", "improving", [])
    assert not alarms(server, RUN)
    assert series(server, RUN) >= {*EVERYWHERE, signals.APPROX_KL, signals.OBS_CHANGES}
    assert set(values(server, RUN, signals.LEGAL_ACTIONS_MIN)) == {3}
    assert values(server, RUN, signals.MASK_SPARSITY)[0] == pytest.approx(1 / 7)
    assert min(values(server, RUN, signals.LOGIT_MIN)) > -20
    assert set(values(server, RUN, signals.EPISODE_ENV)) == {0, 1, 2, 3}
    # Only acting is counted: four agents decide together.
    assert len(values(server, RUN, signals.LOGIT_MIN)) == pytest.approx(run["step"] / 4, abs=45)

    log = EventAccumulator(str(trainer.folder / "results" / RUN)).Reload()
    theirs = log.Scalars("Environment/Cumulative Reward")
    steps, ours = server.points(RUN, "Environment/Cumulative Reward")
    assert steps == [point.step for point in theirs]
    assert ours == pytest.approx([point.value for point in theirs])
    # Its first summary is of the episodes before the one that takes it past that step.
    returns = values(server, RUN, signals.EPISODE_RETURN)
    means = [sum(returns[:count]) / count for count in range(1, 50)]
    assert theirs[0].value in [pytest.approx(mean, abs=1e-4) for mean in means]


@pytest.mark.parametrize("game", [CONTINUOUS, {}], ids=["continuous", "discrete"])
def test_sac_raises_no_alarm(learn, server, game):
    learn("sac", 2500, game)
    assert not alarms(server, RUN)
    assert not events(server, RUN, "note")
    assert series(server, RUN) >= {*EVERYWHERE, signals.CRITIC_LOSS, signals.VALUE_MAX}
    assert values(server, RUN, signals.GRAD_NORM) == values(server, RUN, "vitals/grad_norm/value")
    temperatures = values(server, RUN, signals.LOGGED_TEMPERATURE)
    assert temperatures[-1] < temperatures[0]
    step = server.run(RUN)["step"]
    assert len(values(server, RUN, signals.NONFINITE_LOGITS)) == pytest.approx(step / 4, abs=45)


def test_each_behaviour_is_a_run_whichever_agents_and_workers_decide(learn, server):
    game = {"behaviours": ["Cat?team=0", "Mouse?team=0"], "continuous": 1, "turns": True}
    learn("ppo", 2000, game, "--env", "game", "--num-envs", 2)
    runs = server.get("runs")["items"]
    assert {(run["name"], run["status"]) for run in runs} == {
        ("walk/Cat", "finished"),
        ("walk/Mouse", "finished"),
    }
    for name in ("walk/Cat", "walk/Mouse"):
        assert series(server, name) >= {*EVERYWHERE, signals.STD_MAX, signals.LOGIT_GAP}
        assert not alarms(server, name)
        assert not events(server, name, "note")


def test_in_self_play_only_the_learning_team_counts_and_the_reward_is_not_judged(learn, server):
    swaps = {"save_steps": 400, "swap_steps": 200, "team_change": 600}
    learn("poca", 1500, TEAMS, self_play=swaps)
    run = server.run(RUN)
    assert (run["status"], run["learning"]) == ("finished", "unknown")
    assert len(values(server, RUN, signals.LOGIT_MIN)) == pytest.approx(run["step"] / 4, abs=60)
    assert series(server, RUN) >= {*EVERYWHERE, "Self-play/ELO", "Self-play/Cumulative Reward"}
    assert not alarms(server, RUN)


def test_a_threaded_trainer_with_a_camera_and_memory(learn, server):
    network = {"hidden_units": 32, "normalize": True}
    network["memory"] = {"sequence_length": 8, "memory_size": 16}
    learn("ppo", 1200, {"camera": True}, threaded=True, network_settings=network)
    assert series(server, RUN) >= {*EVERYWHERE, signals.APPROX_KL}
    assert not alarms(server, RUN)
    assert not events(server, RUN, "note")


def test_an_empty_branch_is_named_before_the_first_action_and_the_export_hides_nothing(
    learn, server
):
    """ML-Agents #4952."""
    done = learn("ppo", 1200, {"branches": [0]}, code=1, EXPORT=1)
    assert done.stderr.index("An action branch is empty") < done.stderr.index("cannot sample")
    assert "TorchExportError" in done.stderr
    assert server.of(RUN, "diagnosis")["cause"] == "empty_action_branch"
    (crash,) = events(server, RUN, "exception")
    assert crash["message"].startswith("cannot sample n_sample > prob_dist.size(-1)")
    assert crash["phase"] == "rollout"


def test_an_export_that_fails_by_itself_is_the_crash(learn, server):
    learn(steps=100, code=1, EXPORT=1, PRELUDE="import sys; sys.modules['onnxscript'] = None")
    (crash,) = events(server, RUN, "exception")
    assert "onnxscript" in crash["message"]
    assert crash["weights_finite"]


@pytest.mark.parametrize(
    ("game", "code", "cause"),
    [
        ({**CONTINUOUS, "fault": "nan"}, 1, "nonfinite_observation"),
        ({"fault": "raises"}, 1, "env_exception"),
        ({"fault": "no move", "masks": True}, 0, "empty_mask"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_of_the_game_is_the_cause(learn, server, game, code, cause):
    learn("ppo", 1200, {**game, "at": 200}, code=code)
    diagnosis = server.of(RUN, "diagnosis")
    assert diagnosis["cause"] == cause
    assert 600 < diagnosis["step"] <= 800
    if cause == "nonfinite_observation":
        assert "obs['sensor'][2]" in diagnosis["summary"]


SPOILT = """
sound = Game.get_steps
def get_steps(game, name):
    decisions, ended = sound(game, name)
    if game.steps > 100 and name.startswith("Mouse"): decisions.group_reward[:] = np.nan
    return decisions, ended
Game.get_steps = get_steps
"""


def test_a_groups_bad_reward_is_named_and_no_other_behaviour_is_blamed(learn, server):
    learn("poca", 1500, {"behaviours": ["Cat?team=0", "Mouse?team=0"]}, PRELUDE=SPOILT, code=1)
    assert server.of("walk/Mouse", "diagnosis")["cause"] == "nonfinite_reward"
    assert [server.run(f"walk/{n}")["status"] for n in ("Cat", "Mouse")] == ["stopped", "crashed"]
    assert not alarms(server, "walk/Cat")


def test_the_first_episodes_after_a_resume_lie_after_it(learn, server):
    learn("ppo", 500)
    before = len(values(server, RUN, signals.EPISODE_RETURN))
    learn("ppo", 1000, {}, "--resume")
    (restart,) = server.items(RUN, "restarts")
    assert server.points(RUN, signals.EPISODE_RETURN)[0][before] > restart["step"]


def test_a_worker_that_is_restarted_is_a_warning(learn, server):
    learn("ppo", 1200, {"fault": "quits", "at": 200})
    assert server.run(RUN)["status"] == "finished"
    assert alert(server, RUN, "exception")["severity"] == "warning"


KILLED = """
sound = Game.step
def step(game):
    if game.steps == 100 and not os.path.exists("killed"):
        open("killed", "w").close()
        os.kill(os.getpid(), 9)
    return sound(game)
Game.step = step
"""


def test_a_worker_that_is_killed_while_another_goes_on_is_a_warning(learn, server):
    learn("ppo", 4000, {}, "--env", "game", "--num-envs", 2, PRELUDE=KILLED)
    (warning,) = [each for each in server.items(RUN, "alerts") if each["severity"] != "info"]
    assert (warning["cause"], warning["severity"]) == ("worker_died", "warning")
    assert "SIGKILL" in warning["summary"]


def test_a_new_lesson_is_told_at_its_step(learn, server):
    criteria = {"measure": "progress", "behavior": "Walker", "threshold": 0.5}
    easy = {"name": "easy", "value": 0, "completion_criteria": criteria}
    learn(curriculum=[easy, {"name": "hard", "value": 1}])
    told = server.get(f"runs/{server.run(RUN)['id']}/events", kind="config")["items"]
    assert [each["data"]["facts"]["lesson"] for each in told] == [0, 1]
    assert 600 <= told[1]["step"] < 900
    assert "curriculum" in server.of(RUN, "checks")["notes"][0]


def test_resume_after_ctrl_c_is_a_restart_that_loses_nothing(learn, server):
    learn("ppo", 2000, {"fault": "interrupted", "at": 300})
    stopped = server.run(RUN)
    assert stopped["status"] == "stopped"
    learn("ppo", 2000, {}, "--resume")
    (restart,) = server.items(RUN, "restarts")
    assert (restart["step"], restart["fresh_weights"]) == (stopped["step"], False)
    assert {change["field"] for change in restart["changes"]} == {"envs"}
    assert not alarms(server, RUN)
    learn("ppo", 100, {}, "--force")
    assert [each["fresh_weights"] for each in server.items(RUN, "restarts")] == [False, True]


def test_a_resume_with_another_network_says_what_it_has_lost(learn, server):
    learn("ppo", 1500)
    learn("ppo", 2200, {}, "--resume", network_settings={"hidden_units": 32, "num_layers": 1})
    assert alert(server, RUN, "state_lost")["details"]["field"] == "optimizer"
    learn("ppo", 3500, {}, "--resume", network_settings={"num_layers": 1}, code=1)
    assert alert(server, RUN, "exception")["cause"] == "bad_checkpoint"


@pytest.mark.parametrize("saves", [False, True])
def test_sac_loses_its_replay_buffer_at_a_resume_unless_it_is_saved(learn, server, saves):
    learn("sac", 500, CONTINUOUS, tuned={"save_replay_buffer": saves})
    learn("sac", 700, CONTINUOUS, "--resume", tuned={"save_replay_buffer": saves})
    assert alarms(server, RUN) == (set() if saves else {"state_lost"})
    assert saves or "save_replay_buffer: true" in alert(server, RUN, "state_lost")["advice"]


def test_inference_is_no_run(learn, server, trainer):
    learn(steps=100, launch=trainer.alone)
    learn("ppo", 100, {"fault": "interrupted", "at": 20}, "--resume", "--inference")
    assert not server.get("runs")["items"]


@pytest.mark.parametrize(("kind", "exports"), [("ppo", "1"), ("sac", "")])
def test_checkpoints_and_output_are_those_of_a_training_alone(learn, trainer, kind, exports):
    made = []
    for launch in (trainer.alone, trainer.run):
        game = {"continuous": 1, "masks": True}
        done = learn(kind, 700, game, launch=launch, EXPORT=exports)
        folder = trainer.folder / "results"
        files = [folder / RUN / "checkpoint.pt", *folder.glob("walk/*.onnx")]
        assert len(files) == 1 + bool(exports)
        output = re.sub(r"Time Elapsed: \S+", "", done.stdout)
        made.append((output.splitlines(), [zlib.crc32(path.read_bytes()) for path in files]))
        shutil.rmtree(folder)
    (output, saved), (watched_output, watched_saved) = made
    assert "Mean Reward" in "".join(output)
    assert output == watched_output
    assert saved == watched_saved


def test_an_unknown_release_gets_what_can_be_measured_and_one_line(learn, server):
    release = (
        "import mlagents.trainers as t; t.__version__ = '7.0.0'\n"
        "from mlagents.trainers.torch_entities.action_model import ActionModel as M\n"
        "draw = M._sample_action; del M._sample_action\n"
        "def forward(m, inputs, masks):\n"
        "    actions = draw(m, dists := m._get_dists(inputs, masks))\n"
        "    log_probs, entropies = m._get_probs_and_entropy(actions, dists)\n"
        "    return actions, log_probs, entropies.sum(1)\n"
        "M.forward = forward"
    )
    done = learn(PRELUDE=release)
    assert done.stderr.count("ML-Agents 7.0.0") == 1
    (note,) = events(server, RUN, "note")
    assert "Not measured: the policy's outputs" in note["text"]
    assert signals.GRAD_NORM in series(server, RUN)
    states = {check["rule"]: check["state"] for check in server.items(RUN, "checks")}
    assert states["logit_explosion"] == "no_signal"
