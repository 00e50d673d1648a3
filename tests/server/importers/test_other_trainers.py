"""Logs as other frameworks and home-made trainers write them."""

import json

import pytest

from rlvitals.protocol.aliases.guesses import guess
from rlvitals.protocol.aliases.tags import role
from rlvitals_server.errors import UserError
from rlvitals_server.importers.discovery import Finder
from rlvitals_server.importers.entries import LogError
from rlvitals_server.importers.meanings import corrections_from
from support.logs import attempts_of, open_log, read, write_events

REWARD, RETURN, EVAL = "rollout/ep_rew_mean", "vitals/episode_return", "eval/mean_reward"
ENTROPY, KL, STD = "train/entropy_loss", "train/approx_kl", "train/std"
VALUE, CRITIC, RATE = "train/value_loss", "train/critic_loss", "train/learning_rate"

# Each tag, in the order of writing, with the signal that it is or None.
LOGS = {
    "skrl": {
        "Reward / Instantaneous reward (mean)": None,
        "Reward / Total reward (max)": None,
        "Reward / Total reward (mean)": REWARD,
        "Loss / Entropy loss": None,
        "Loss / Value loss": VALUE,
        "Policy / Standard deviation (drone_0)": STD,
        "Learning / Learning rate": RATE,
    },
    "rl_games": {
        "losses/a_loss": None,
        "losses/c_loss": VALUE,
        "losses/entropy": ENTROPY,
        "info/kl": KL,
        "shaped_rewards/step": None,
        "rewards/step": REWARD,
        "rewards/iter": None,
    },
    "Tianshou": {
        "test/returns_stat/mean": EVAL,
        "training/returns_stat/std": None,
        "training/returns_stat/mean": REWARD,
        "update/vf_loss/mean": VALUE,
        "update/ent_loss/mean": ENTROPY,
    },
    "Sample Factory": {
        "perf/_fps": None,
        "reward/reward_max": None,
        "reward/reward": REWARD,
        "train/kl_loss": None,
        "train/kl_divergence": KL,
        "train/entropy": ENTROPY,
    },
    "TF-Agents": {"Losses/critic_loss": CRITIC, "Metrics/AverageReturn": REWARD},
    "RLlib": {
        "ray/tune/episode_reward_mean": REWARD,
        "ray/tune/evaluation/episode_reward_mean": EVAL,
        "ray/tune/info/learner/ue/kl": KL,
        "ray/tune/info/learner/ue/entropy_coeff": None,
        "ray/tune/info/learner/ue/entropy": ENTROPY,
    },
    "DI-engine": {
        "basic/eval_episode_return_mean": EVAL,
        "basic/train_entropy_loss": ENTROPY,
        "basic/train_cur_lr": RATE,
    },
    "Stable Baselines": {
        "input_info/learning_rate": RATE,
        "loss/entropy_loss": ENTROPY,
        "episode_reward": RETURN,
    },
    "Stable-Baselines3": {"time/fps": None, "custom/std": None, "test/avg_return": EVAL},
    "": {
        "Reward/std": None,
        "Reward/train": REWARD,
        "Reward/test": EVAL,
        "Loss/critic": CRITIC,
        "Policy/entropy": ENTROPY,
        "critic_lr": None,
        "actor_lr": RATE,
    },
}


@pytest.mark.parametrize("framework", LOGS)
def test_tags_are_taken_for_the_right_signals(tmp_path, framework):
    values = {tag: index + 1 for index, tag in enumerate(LOGS[framework])}
    log = open_log(write_events(tmp_path, [(7, values)]))
    (attempt,) = attempts_of(log, log.read(final=True))
    assert log.meanings.framework.name == framework
    assert {name: points for name, points in attempt.items() if name not in values} == {
        signal: [(7, -values[tag] if signal == ENTROPY else values[tag])]
        for tag, signal in LOGS[framework].items()
        if signal
    }


def test_one_tag_can_have_either_sign(tmp_path):
    (attempt,) = read(write_events(tmp_path, [(1, {"stat/ep_return": 1, "loss/entropy_loss": -2})]))
    assert attempt[ENTROPY] == [(1, -2)]


@pytest.mark.parametrize("tag", ["train/reward", "episode_reward", "KL", "loss/entropy_loss"])
def test_a_common_tag_is_no_exact_alias(tag):
    assert role(tag).signal is None


@pytest.mark.parametrize(
    ("signal", "tags"),
    [
        (RETURN, "episode_reward train/episode_return EpisodeReturn episode/score Total_Reward"),
        (REWARD, "avg_return CartPole/mean_reward_100 reward/mean score exploration/Returns_Mean"),
        (EVAL, "eval/avg_reward test_return Evaluation/AverageReturn eval_episode_reward"),
        (ENTROPY, "entropy train/dist_entropy loss/entropy"),
        (KL, "approx_kl train/kl_div"),
        (STD, "action_std policy/sigma"),
        (RATE, "lr LearningRate"),
        (None, "reward_ctrl reward/std best_reward loss/reward intrinsic/reward Episode_Reward/x"),
        (None, "entropy_loss ent_coef kl_coef log_std advantage/std q/std loss value model/kl"),
    ],
)
def test_the_usual_spellings_are_recognised(signal, tags):
    assert {tag: guess(tag).signal for tag in tags.split()} == dict.fromkeys(tags.split(), signal)


@pytest.mark.parametrize(("steps", "signal"), [((10, 25, 31), RETURN), ((10, 20, 30), REWARD)])
def test_a_return_at_even_intervals_is_taken_for_a_mean(tmp_path, steps, signal):
    (attempt,) = read(write_events(tmp_path, [(step, {"EpRet": 1}) for step in steps]))
    assert attempt.keys() == {"EpRet", signal}


def test_the_kl_of_a_world_model_is_not_the_policys(tmp_path):
    assert KL not in read(write_events(tmp_path, [(1, {"kl": 9, "prior_ent": 1})]))[0]


def test_the_evaluation_folder_of_tf_agents_holds_evaluations(tmp_path):
    (attempt,) = read(write_events(tmp_path / "eval", [(5, {"Metrics/AverageReturn": 1})]))
    assert attempt.keys() == {"Metrics/AverageReturn", EVAL}


def rllib_result(iteration):
    return {
        "env_runners": {"episode_return_mean": 1.5 * iteration, "hist_stats": {"x": [1, 2]}},
        "num_env_steps_sampled_lifetime": 4000 * iteration,
        "training_iteration": iteration,
        "trial_id": "11e50_00000",
        "timestamp": 1_700_000_000 + iteration,
        "config": {"lr": 0.1},
    }


TEXTS = {
    "result.json": "".join(json.dumps(rllib_result(n)) + "\n" for n in (1, 2)),
    "progress.csv": "episode_reward_mean,timesteps_total,done,trial_id,td_error,node_ip\n"
    '1.5,4000,False,11e50_00000,"[0.1 0.2\n 0.3]",10.1.1.1\n'
    '3.0,8000,True,11e50_00000,"[0.1 0.2\n 0.3]",10.1.1.1',
    "progress.txt": "Epoch\tAverageEpRet\tTotalEnvInteracts\n0\t1.5\t4000\n1\t3.0\t8000\n",
    "baselines.csv": "eprewmean,fps,misc/total_timesteps\n1.5,9,4000\n3.0,9,8000\n",
    "log.txt": "".join(
        f"{'-' * 30}\n|      AverageEpRet | {n * 1.5} |\n| TotalEnvInteracts | {4 * n}e+03 |\n"
        f"{'-' * 30}\n"
        for n in (1, 2)
    ),
    "own.csv": "episode,global_step,avg reward\n1,4000,1.5\n2,8000,3.0\n",
    "two.csv": "Rewards Mean,Returns Mean,num steps total\n0.1,1.5,4000\n0.2,3.0,8000\n",
    "own.jsonl": '{"step": 4000, "avg_return": 1.5}\n{"step": 8000, "avg_return": 3.0}\n',
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_logs_are_found_and_read_on_their_env_steps(tmp_path, name):
    (tmp_path / name).write_text(TEXTS[name])
    (attempt,) = read(tmp_path)
    assert attempt[REWARD] == [(4000, 1.5), (8000, 3.0)]
    assert not attempt.keys() & {"trial_id", "config/lr", "timestamp"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("total_timesteps,mean_reward\n500,1\n500,2\n500,3\n", "total_timesteps does not count up"),
        ("step,loss\n1,2\n2,3\n", "line 1: no column is known as a reward"),
        ('name,step,value\n"loss",1,2\n"reward",1,3\n', "line 1: this has a row for each point"),
        (
            '{"name":"rollout/ep_rew_mean","step":1,"value":2}\n',
            "line 1: this has a row for each point",
        ),
        ("t,reward\n1,2\n2,3\n", "line 1: no column is known as the step"),
        ("step,reward\n1,2-\n2,3-\n", "line 2: '2-' under reward is not a number"),
        ('step,reward\n1,2\n2,3\n3,"4\n4,5\n5,6\n', "line 4: a quotation mark is not closed"),
        (TEXTS["own.jsonl"].replace("3.0", "3.0,") * 2, "line 2: this is not valid JSON"),
    ],
)
def test_a_table_that_is_no_log_is_refused(tmp_path, text, message):
    (tmp_path / "file.csv").write_text(text)
    with pytest.raises(LogError, match=message):
        read(tmp_path / "file.csv")


def test_settings_and_summaries_are_named_and_not_read(tmp_path):
    files = {
        "params.json": json.dumps({"steps": 1000, "reward": "dense"}, indent=1),
        "state.json": json.dumps({"trials": [rllib_result(1)]}),
        "sweep.csv": "total_timesteps,mean_reward\n500,1\n500,2\n",
        "notes.txt": "step, reward\nare what we log\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    write_events(tmp_path / ".summary/0", [(1, {"a": 1})])
    write_events(tmp_path / ".git", [(1, {"a": 1})])
    finder = Finder(tmp_path)
    assert [source.label for source in finder.sources()] == [".summary/0"]
    assert {path.name for path in finder.skipped} == {*files, ".git"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["reward"], "write it as TAG=SIGNAL"),
        (["a=rewrd"], "no signal 'rewrd'"),
        (["a=reward", f"b={REWARD}"], "the same signal"),
    ],
)
def test_a_wrong_map_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        corrections_from(options)
