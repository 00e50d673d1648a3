"""Which saved weights are offered, and where."""

import ast
import platform
import re
from pathlib import Path

import pytest

import rlvitals_server.analysis
from rlvitals.protocol import signals
from rlvitals.protocol.aliases.idioms import DIALECTS
from rlvitals_server.analysis.checkpoints import SAYS_GO_BACK
from support.alarms import Alarms, add_webhook, dispatch
from support.receivers import Receiver
from support.trainers import FakeTrainer

GO_BACK = "Go back to a checkpoint from before that step."


@pytest.fixture
def api(make_api):
    return make_api()


def tell(trainer, counters, best=None, folder="/data/checkpoints/a/", host="node17", **more):
    config = {"algorithm": "PPO", "facts": {"dialect": "sb3"}, "host": {"name": host}}
    files = [{"name": f"{at}.zip", "counter": at, "reward": at / 10, **more} for at in counters]
    shelf = {"folder": folder, "files": files, "best": f"{best}.zip"}
    return trainer.send(events=[("config", None, config), ("checkpoints", None, shelf)])


def listed(api):
    return {each["kind"]: each["step"] for each in api.items("run", "checkpoints")}


def fire_at(run, step, *alert, **texts):
    run.step = step - 1
    return run.fire(*alert, **texts)


def test_the_last_good_is_from_before_the_first_cause_for_as_long_as_that_lasts(api):
    run = Alarms(api, start_counter=0)
    assert listed(api) == {}
    tell(run.trainer, range(0, 600, 100), best=400)
    assert listed(api) == {"last_good": 500, "best": 400}
    fire_at(run, 150, "memory_growth")
    assert listed(api)["last_good"] == 500
    fire_at(run, 300, "std_explosion")
    fire_at(run, 520, "nonfinite_weights", "critical", advice=GO_BACK)
    assert listed(api) == {"last_good": 200, "best": 400}
    *_, cause, symptom = api.items("run", "alerts")
    assert cause["checkpoint"] is None
    assert symptom["advice"].endswith('`model = PPO.load("/data/checkpoints/a/200.zip", env=env)`')
    receipt = tell(run.trainer, range(0, 600, 100), best=400)
    assert (receipt["drifting"], receipt["checkpoints"][0]["step"]) == (True, 200)
    report = api.http.get(f"/api/v1/runs/{run.run_id}/report").text
    assert "| `last_good` | 200 | 20 | `/data/checkpoints/a/200.zip` |" in report

    run.step = 650
    run.resolve("std_explosion")
    run.resolve("nonfinite_weights")
    assert listed(api)["last_good"] == 200
    assert not tell(run.trainer, [0, 200, 600, 700])["drifting"]
    assert listed(api) == {"last_good": 700}
    assert api.items("run", "alerts")[-1]["checkpoint"]["step"] == 200


@pytest.mark.parametrize(("error", "best"), [(1, 400), (10, 200)])
def test_luck_does_not_make_weights_that_were_going_wrong_the_best(api, error, best):
    run = Alarms(api, start_counter=0)
    tell(run.trainer, range(0, 600, 100), best=400, error=error)
    assert listed(api)["best"] == 400
    fire_at(run, 300, "std_explosion")
    assert listed(api)["best"] == best


@pytest.mark.parametrize(("first", "best"), [(5, 100), (20, None)])
def test_weights_that_were_all_going_wrong_must_be_better_than_the_start(api, first, best):
    run = Alarms(api, start_counter=0)
    run.trainer.send(range(5), {signals.EPISODE_RETURN: [first] * 5})
    run.trainer.send([6], {"x": [0]})
    fire_at(run, 50, "std_explosion")
    tell(run.trainer, [100, 200], best=100)
    assert listed(api).get("best") == best


def test_a_fault_from_the_start_leaves_the_first_weights_and_nothing_later(api):
    run = Alarms(api, start_counter=0)
    tell(run.trainer, [0, 100])
    fire_at(run, 0, "observation_scale")
    assert listed(api) == {"last_good": 0}
    tell(run.trainer, [100, 200])
    assert listed(api) == {}


def test_steps_are_the_runs_own_and_the_best_outlives_later_processes(api):
    for process in range(7):
        trainer = FakeTrainer(api, start_counter=0)
        tell(trainer, [0, 900 if process == 1 else 500], best=900 if process == 1 else 500,
             folder=f"/data/checkpoints/{process}/")  # fmt: skip
        trainer.send([1000], {"x": [0]})
        trainer.end()
    assert listed(api) == {"last_good": 6500, "best": 1900}
    api.http.post(f"/api/v1/runs/{api.run('run')['id']}/rejudge")
    assert listed(api) == {"last_good": 6500, "best": 1900}


def test_a_file_that_is_gone_from_this_disk_is_not_listed(api, tmp_path):
    folder = tmp_path / "checkpoints" / "a"
    folder.mkdir(parents=True)
    (folder / "100.zip").touch()
    tell(FakeTrainer(api, start_counter=0), [100, 200], 200, f"{folder}/", platform.node())
    assert listed(api) == {"last_good": 100}


@pytest.mark.parametrize("folder", ["C:\\Users\\new\\", '/o\'b "x"\n/(path){0}/', "/é/"])
def test_the_line_is_python_that_names_the_path(api, folder):
    tell(FakeTrainer(api, start_counter=0), [0], folder=folder, normaliser="n.pkl")
    (item,) = api.items("run", "checkpoints")
    paths = [line.value.args[0].value for line in ast.parse(item["load"]).body]
    assert paths == [item["normaliser"], item["path"]] == [f"{folder}n.pkl", f"{folder}0.zip"]


def test_the_wrappers_outside_the_normaliser_are_put_back(api):
    trainer = FakeTrainer(api, start_counter=0)
    facts = {"dialect": "sb3", "reshapers_after_normaliser": ["VecFrameStack", "os.remove"]}
    shelf = {"folder": "/a/", "files": [{"name": "0.zip", "counter": 0, "normaliser": "n.pkl"}]}
    trainer.send(events=[("config", None, {"facts": facts}), ("checkpoints", None, shelf)])
    (item,) = api.items("run", "checkpoints")
    assert item["load"].splitlines()[1:-1] == ["env = VecFrameStack(env, ...)"]


def test_a_chat_message_has_the_line_though_it_gives_the_causes_advice(api):
    with Receiver() as receiver:
        add_webhook(api, receiver.url, format="slack")
        run = Alarms(api, start_counter=0)
        tell(run.trainer, [0, 100, 200])
        fire_at(run, 150, "std_explosion")
        fire_at(run, 250, "nonfinite_weights", "critical", advice=GO_BACK)
        dispatch(api)
    assert receiver.posts[-1].body.count(b"/data/checkpoints/a/100.zip") == 1


def test_all_advice_to_go_back_is_recognised():
    sources = Path(rlvitals_server.analysis.__file__).parent.glob("rules/**/*.py")
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in sources]
    texts = [n.value for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Constant)]
    texts += [idioms.roll_back for idioms in DIALECTS.values()]
    says_so = re.compile(r"\b(back to|from|load) (\w+ ){1,3}checkpoint", re.IGNORECASE)
    advice = [text for text in texts if isinstance(text, str) and says_so.search(text)]
    assert len(advice) > 4
    assert [text for text in advice if not SAYS_GO_BACK.search(text)] == []


def test_the_closing_message_has_the_last_good_weights_and_no_critical_alert_is_cut(api):
    with Receiver() as receiver:
        add_webhook(api, receiver.url, format="ntfy", on_finish=True)
        run = Alarms(api, start_counter=0)
        tell(run.trainer, range(0, 600, 100), best=400)
        # A late configuration has it judged again at its end, which would drop made-up alerts.
        assert api.http.post(f"/api/v1/runs/{run.run_id}/rejudge").status_code == 200
        fire_at(run, 300, "std_explosion")
        for cause in ("update_size", "logit_explosion", "gradient_explosion", "reward_collapse"):
            run.fire(cause)
        run.fire("nonfinite_weights", "critical")
        run.fire("std_explosion", "critical")
        run.trainer.end()
        dispatch(api, after=11)
        dispatch(api, after=11)
    alarm, closing = (post.body.decode() for post in receiver.posts)
    assert "first at step 300" in alarm
    assert "Still open: Title of std_explosion; Title of nonfinite_weights;" in closing
    assert "The last good weights, of step 200" in closing
    assert "later critical: Title of std" in api.http.get(f"/api/v1/runs/{run.run_id}/report").text
