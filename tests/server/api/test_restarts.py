import os
import subprocess

import numpy as np
import pytest
from markdown_it import MarkdownIt
from sqlalchemy import event

from rlvitals import Run
from rlvitals.protocol import signals
from rlvitals_server.judging import boundaries
from rlvitals_server.store.rewards import RewardReader
from rlvitals_server.store.series import writing
from support.servers import RLVITALS
from support.trainers import FakeTrainer


def play(api, returns, end="crashed", single=True):
    """One attempt of episodes of 10 steps, with a window mean after every 25."""
    trainer, steps = FakeTrainer(api, start_counter=0), 10 * np.arange(1, len(returns) + 1)
    ends = np.arange(25, len(returns) + 1, 25)
    logged = {signals.REWARD_MEAN: [np.mean(returns[max(0, n - 100) : n]) for n in ends]}
    if single:
        trainer.send(steps, {signals.EPISODE_RETURN: returns})
        logged[signals.EPISODE_WINDOW] = ends.clip(max=100)
    trainer.send(10 * ends, {**logged, signals.LENGTH_MEAN: np.full(len(ends), 10)})
    if end:
        trainer.end(end)


@pytest.mark.parametrize("live_batches", [1, writing.MOST_LIVE_BATCHES])
def test_each_restart_is_judged_on_its_own_episodes(api, monkeypatch, live_batches):
    monkeypatch.setattr(writing, "MOST_LIVE_BATCHES", live_batches)
    play(api, [1, 3] * 100)
    play(api, [1, 3] * 100, "stopped")
    play(api, [11, 13] * 100, "finished")
    play(api, [11, 13] * 20, None)
    expected = [
        (2000, "crashed", "no_change"),
        (4000, "stopped", "real_shift"),
        (6000, "finished", "pending"),
    ]
    restarts = api.items("run", "restarts")
    assert [(r["step"], r["previous_end"], r["verdict"]) for r in restarts] == expected
    first = api.of("run", "restarts", limit=1)
    assert first["items"] + api.of("run", "restarts", cursor=first["next"])["items"] == restarts


@pytest.mark.parametrize(("seeds", "before"), [((0, 1, 2), 10), ((0, 0, 0), 55)])
def test_a_short_attempt_is_made_up_only_from_its_own_training(api, seeds, before):
    for seed, level, count in zip(seeds, (100, 10, 10), (128, 50, 128), strict=True):
        trainer, returns = FakeTrainer(api), {signals.EPISODE_RETURN: [level] * count}
        trainer.send(range(1, count + 1), returns, [("config", 0, {"seed": seed})])
        trainer.end()
    assert api.items("run", "restarts")[1]["reward_before"]["mean"] == before


def test_more_restarts_take_no_more_queries(make_api, monkeypatch):
    monkeypatch.setattr(writing, "MOST_LIVE_BATCHES", 1)
    api, queries = make_api(), []
    for _ in range(6):
        play(api, [1, 3] * 20)
    path = f"runs/{api.run('run')['id']}/restarts"
    event.listen(api.services.database.reader, "before_execute", lambda *_: queries.append(1))
    api.get(path, limit=1)
    for_one = len(queries)
    assert (len(api.get(path)["items"]), len(queries)) == (5, 2 * for_one)


def test_verdicts_that_are_stored_read_as_those_worked_out_until_the_record_moves(api, monkeypatch):
    def read(**query):
        api.services.replay_lane.submit("last", list).result()
        return api.of("run", "restarts", **query)

    def count_and_judge(reader, *arguments):
        judged.append(arguments[1])
        return judge(reader, *arguments)

    oldest, judged, judge = FakeTrainer(api, start_counter=0), [], RewardReader.verdict
    oldest.send([10], events=[("end", 10, {"status": "stopped"})])
    for level in (0, 0, 5, 5, 0):
        play(api, np.random.default_rng(level).normal(level, size=150))
    queries = ({}, {"limit": 2}, {"cursor": 3, "limit": 2}, {"cursor": 5}, {"continuous": False})
    expected = [read(**query) for query in queries]
    monkeypatch.setattr(boundaries, "FEWEST_STORED", 1)
    api.http.post(f"/api/v1/runs/{api.run('run')['id']}/rejudge")
    assert [read(**query) for query in queries] == expected
    monkeypatch.setattr(RewardReader, "verdict", count_and_judge)
    assert (read(), judged) == (expected[0], [4, 5])

    oldest.send([500], {signals.REWARD_MEAN: [1]})
    assert [each["step"] - 490 for each in read()["items"]] == [
        each["step"] for each in expected[0]["items"]
    ]


@pytest.mark.parametrize("single", [True, False])
def test_the_reported_curve_is_broken_at_restarts(api, single):
    play(api, np.arange(150.0), single=single)
    play(api, np.arange(150.0), single=single)
    reward = api.of("run", "reward")
    assert reward["estimated"] is not single
    assert [segment["step"][0] for segment in reward["reported"]] == [250, 1750]
    for segment in reward["reported"]:
        assert segment["mean"] == [12, 24.5, 37, 49.5, 74.5, 99.5]
        assert segment["episodes"] == [25, 50, 75, 100, 100, 100]
        assert segment["refilling"] == [True] * 3 + [False] * 3
    assert bool(reward["continuous"]["step"]) is single
    for most in (1, 2, 5):
        few = api.of("run", "reward", max_points=most)["reported"]
        assert (len(few), sum(len(s["step"]) for s in few) <= most) == (min(most, 2), True)
        assert max(max(segment["max"]) for segment in few) == 99.5
    assert api.of("run", "reward", start=10**6)["reported"] == []


def test_the_continuous_curve_runs_across_restarts_and_zooms_without_a_seam(api):
    returns = np.random.default_rng(0).normal(size=400)
    returns[3], returns[5] = 1e30, np.nan
    play(api, returns[:200])
    play(api, returns[200:])
    curve = api.of("run", "reward", start=2300, end=2500)["continuous"]
    assert curve["step"] == list(range(2300, 2501, 10))
    window = returns[130:230]
    assert (curve["mean"][0], curve["episodes"][0]) == (pytest.approx(window.mean()), 100)
    assert curve["high"][0] - curve["mean"][0] == pytest.approx(0.1984 * window.std(ddof=1), 1e-3)


def test_a_long_runs_band_covers_the_true_mean(api):
    returns = np.random.default_rng(0).exponential(size=100_000)
    FakeTrainer(api).send(np.arange(100_000), {signals.EPISODE_RETURN: returns})
    curve = api.of("run", "reward", max_points=500)["continuous"]
    assert 400 < len(curve["step"]) <= 500
    assert 0.9 < np.mean((np.array(curve["low"]) < 1) & (np.array(curve["high"]) > 1)) < 0.99


def test_a_rewind_after_a_kill_is_one_though_the_last_snapshot_is_older(api):
    def state(at, step, updates):
        weights = {"digest": str(updates), "updates": updates}
        return ("state", step, {"at": at, "state": {"step": step, "weights": weights}})

    FakeTrainer(api).send([3000], {"x": [1]}, [state("latest", 500, 5)])
    api.time += 60
    FakeTrainer(api, start_counter=1500).send(events=[state("start", 1500, 15)])
    (restart,) = api.items("run", "restarts")
    assert restart["previous_end"] == "lost"
    assert [row["after"] for row in restart["changes"]] == [1500, "earlier (15 updates)"]


@pytest.mark.parametrize(("source", "lost"), [("sb3", ["optimizer"]), ("loop", [])])
def test_only_a_trainer_of_the_same_kind_had_an_optimiser_to_pass_on(api, source, lost):
    weights = {"digest": "cloned", "updates": 50, "fresh": False}
    for sender, at, steps in ((source, "latest", 50), ("sb3", "start", 0)):
        trainer, state = FakeTrainer(api, source=sender), {"optimizer": {"steps": steps}}
        told = {"at": at, "state": {"weights": weights, **state}}
        trainer.send([1], {"x": [1]}, [("state", 0, told)])
        trainer.end()
    assert [alert["details"]["field"] for alert in api.items("run", "alerts")] == lost


@pytest.mark.parametrize(("process", "severity"), [("first", "info"), ("second", "warning")])
def test_a_loop_that_goes_on_to_a_new_optimiser_means_to(api, process, severity):
    weights = {"digest": "cloned", "updates": 50, "fresh": False}
    for sender, at, steps in (("first", "latest", 50), (process, "start", 0)):
        trainer = FakeTrainer(api, source="loop", process=sender)
        told = {"at": at, "state": {"weights": weights, "optimizer": {"steps": steps}}}
        config = ("config", 0, {"facts": {"is_own_loop": True}})
        trainer.send([1], {"x": [1]}, [config, ("state", 0, told)])
        trainer.end()
    assert [alert["severity"] for alert in api.items("run", "alerts")] == [severity]


@pytest.mark.parametrize(("is_own_loop", "lost"), [(False, ["state_lost"]), (True, [])])
def test_a_loops_normaliser_that_is_no_longer_seen_may_be_in_its_workers(api, is_own_loop, lost):
    for at, held in (("latest", {"vec_normalize": {"count": 9000}}), ("start", {})):
        told = {"at": at, "state": {"weights": {"digest": "a", "updates": 9}, **held}}
        config = ("config", 0, {"facts": {"is_own_loop": is_own_loop}})
        trainer = FakeTrainer(api)
        trainer.send([1], {"x": [1]}, [config, ("state", 0, told)])
        trainer.end()
    assert [alert["rule"] for alert in api.items("run", "alerts")] == lost


@pytest.mark.parametrize(("is_fresh", "end"), [(True, 800), (False, None)])
def test_a_resumed_loop_that_hides_its_counter_has_no_known_end(api, is_fresh, end):
    config = ("config", 0, {"total_steps": 500, "facts": {"hides_its_counter": True}})
    start = ("state", 0, {"at": "start", "state": {"weights": {"digest": "a", "fresh": is_fresh}}})
    for total in (500, end):
        trainer = FakeTrainer(api, start_counter=0)
        trainer.send([300], {"x": [1]}, [config, start])
        trainer.end()
        assert api.run("run")["total_steps"] == total


def test_the_reward_of_single_episodes_is_a_mean(api):
    FakeTrainer(api).send(range(1, 401), {signals.EPISODE_RETURN: [0, 10] * 200})
    assert api.run("run")["reward"] == pytest.approx(5, abs=0.5)


def test_odd_state_and_exception_details_break_no_route(api):
    for odd in ("text", [1], {"a": None}, 1e308, None):
        fields = ("step", "weights", "optimizer", "vec_normalize", "envs", "replay_buffer")
        details = ("workers", "actions", "recording", "updates", "counter", "unrecorded")
        FakeTrainer(api, lineage="same").send(
            events=[
                ("config", 0, {"host": odd, "wrappers": odd, "hyperparameters": {"n_envs": odd}}),
                ("state", 0, {"at": "start", "state": dict.fromkeys(fields, odd)}),
                ("stall", 0, dict.fromkeys(("seconds", "stack", "workers"), odd)),
                ("exception", 1, {"type": "E", **dict.fromkeys(details, odd)}),
                ("end", 1, {"status": "crashed"}),
            ]
        )
    assert len(api.items("run", "restarts")) == 4
    assert api.items("run", "exceptions")[0]["count"] == 5
    assert "## Exceptions" in report(api, "run")


def report(api, name):
    reply = api.http.get(f"/api/v1/runs/{api.run(name)['id']}/report")
    assert reply.headers["content-type"] == "text/markdown; charset=utf-8"
    return reply.text


def test_in_a_report_text_stays_text_and_homes_are_shortened(api):
    text = "a|b <img src=x> [l](http://e.x) **b** @all\n# h ``` ``"
    homes = ["/home/ana", "/Users/ana", r"C:\Users\ana b", "/nfs/home/ana", "/scratch/ana"]
    trace = "".join(f'File "{home}{home[2] if ":" in home else "/"}env.py"\n' for home in homes)
    config = {"host": {"home": homes[-1]}, "hyperparameters": {text: text, "log": f"{homes[0]}/x"}}
    crash = {"type": "E", "message": text, "traceback": f"{trace}```\n{text}", "place": text}
    FakeTrainer(api, text).send(events=[("config", 0, config), ("exception", 1, crash)])
    markdown = report(api, text)
    assert "ana" not in markdown
    assert markdown.count('File "~') == 1
    html = MarkdownIt("commonmark").enable("table").render(markdown)
    assert not [tag for tag in ("<img", "<a ", "<strong") if tag in html]
    assert (html.count("<h1>"), html.count("<pre>")) == (1, 1)
    assert "<td>a|b &lt;img src=x&gt; [l](http:" in html


def test_a_report_shortens_only_the_trainers_own_home(api):
    paths = {
        "/home/ana/a.py": "~/a.py",
        "/home/ana.b/a.py": "/home/USER/a.py",
        "/home/bob/data": "/home/USER/data",
        "/mnt/c/Users/bob/x": "/mnt/c/Users/USER/x",
        r"C:\Users\bob b\x": r"C:\Users\USER\x",
    }
    kept = [
        "/srv/home/checkpoints/x",
        "/root/x",
        "/Users/Shared/x",
        "/app/home/views.py",
        "https://e.x/home/page",
    ]
    crash = {"type": "E", "traceback": "\n".join([*paths, *kept])}
    config = {"host": {"home": "/home/ana"}}
    FakeTrainer(api).send(events=[("config", 0, config), ("exception", 1, crash)])
    assert "\n".join([*paths.values(), *kept]) in report(api, "run")


def test_a_reports_ranges_show_what_was_usual_and_hide_no_infinity(api):
    norms, counts = np.full(30_000, 2.0), np.zeros(30_000)
    norms[[0, 20_000, 23_455]], counts[27_000:] = (1, 500, np.inf), 4000
    columns = {signals.GRAD_NORM: norms, signals.NONFINITE_GRAD: counts}
    columns |= {
        signals.OBS_MIN: -counts - 1,
        signals.OBS_MAX: counts,
        signals.NONFINITE_OBS: counts,
    }
    FakeTrainer(api).send(np.arange(1, 30_001), columns)
    markdown = report(api, "run")
    assert "before clipping | 1 to 2 | 1 to Infinity | first at step 23,456 |" in markdown
    assert "normaliser | -1 to 0 | -4,001 to 4,000 | first at step 27,001 |" in markdown


def test_the_report_command_and_kinds_of_exception_from_any_framework(server):
    def fail(place, number):
        if place:
            raise ValueError(f"pet {number}")
        raise ValueError(f"pet {number}")

    for number in range(3):
        with pytest.raises(ValueError, match="pet"), Run("pets", server.url) as run:
            run.log({"loss": 1}, step=1000)
            fail(number % 2, number)
        assert run.flush()
    assert [kind["count"] for kind in server.items("pets", "exceptions")] == [2, 1]
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    command = [*RLVITALS, "report", "pets", "--url", server.url]
    printed = subprocess.run(command, capture_output=True, check=True, env=environment).stdout
    assert printed.decode() == report(server, "pets")
    assert "ValueError: pet 1" in printed.decode()


def test_a_log_with_means_alone_that_continues_a_live_run_is_judged_by_them(api):
    live, steps = FakeTrainer(api, start_counter=0), np.arange(1, 2001) * 10
    returns = np.minimum(steps / 50, 100) + np.resize([-5, 5, 0], 2000)
    live.send(steps, {signals.EPISODE_RETURN: returns})
    logged = {signals.REWARD_MEAN: returns[49::50], signals.EPISODE_WINDOW: np.full(40, 50)}
    live.send(steps[49::50], logged | {signals.NONFINITE_WEIGHTS: np.zeros(40)})
    live.end()
    assert api.of("run", "diagnosis")["weights_finite"]
    log = FakeTrainer(api, start_counter=0, source="import")
    log.send(steps[49::50], {signals.REWARD_MEAN: np.resize([4, 5, 7], 40)})
    log.end()
    diagnosis, (restart,) = api.of("run", "diagnosis"), api.items("run", "restarts")
    assert (diagnosis["cause"], diagnosis["weights_finite"]) == ("reward_collapse", None)
    assert restart["basis"] == "means"
    assert not any(api.of("run", "reward")["reported"][1]["refilling"])


def test_after_a_resume_the_next_step_is_to_mend_what_it_lost(api):
    def state(at, step, held):
        return ("state", step, {"at": at, "state": {"step": step, "replay_buffer": held}})

    killed = FakeTrainer(api, start_counter=0)
    crash = ("exception", 900, {"type": "MemoryError", "message": "", "traceback": "", "place": ""})
    killed.send([900], {"x": [1]}, [state("latest", 900, 900), crash])
    killed.end("crashed")
    resumed = FakeTrainer(api, start_counter=900)
    resumed.send([1000], {"x": [1]}, [state("start", 900, 0)])
    crashed, lost = api.items("run", "alerts")
    assert api.of("run", "diagnosis")["advice"] == crashed["advice"]
    resumed.send(np.arange(1100, 30_000, 100), {"x": np.ones(289)})
    assert api.of("run", "diagnosis")["advice"] == lost["advice"]


def test_an_exception_that_repeats_a_measurement_is_neither_its_cause_nor_its_symptom(api):
    trainer = FakeTrainer(api, start_counter=0)
    said = {"type": "ValueError", "message": "found nan in observations", "traceback": ""}
    crash = ("exception", 900, {**said, "place": ""})
    trainer.send([900], {signals.NONFINITE_OBS: [1]}, [crash])
    diagnosis = api.of("run", "diagnosis")
    assert [alert["rule"] for alert in diagnosis["chain"]] == ["nonfinite_observation", "exception"]
    assert "What followed" not in diagnosis["summary"]
