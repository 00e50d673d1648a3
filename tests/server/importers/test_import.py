"""`import`, `export` and the queries, against a real server."""

import json
import math
import shutil
import signal
import sys
from datetime import datetime, timezone

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rlvitals_server.client.api import ApiError
from rlvitals_server.importers import importing, timeline, upload
from support.logs import SIMPLEX, as_console, as_csv, sb3_rows, start, write_events
from support.receivers import Receiver
from support.servers import eventually, free_port

REWARD = "rollout/ep_rew_mean"


def rewards(*steps):
    return [(step, {REWARD: index}) for index, step in enumerate(steps)]


def names(server):
    return sorted(run["name"] for run in server.get("runs")["items"])


def test_an_import_ends_with_the_verdict_and_the_url(rlvitals, server, tmp_path):
    path = tmp_path / "pets.log"
    path.write_text(
        as_console(sb3_rows(2048, 4096)) + SIMPLEX + as_console(sb3_rows(2048)) + SIMPLEX
    )
    outcome = rlvitals("import", path)
    run = server.run("pets")
    assert (outcome.code, run["status"], run["step"]) == (0, "crashed", 6144)
    assert "11 points in 5 series" in outcome.out
    assert "Verdict: simplex_rounding" in outcome.out
    assert "not checked: the size of updates" in outcome.out
    assert outcome.out.endswith(f"{server.url}/#/runs/{run['id']}\n")
    (restart,), (exception,) = server.items("pets", "restarts"), server.items("pets", "exceptions")
    assert (restart["step"], restart["previous_end"]) == (4096, "crashed")
    assert (exception["count"], exception["phase"]) == (2, "update")
    assert exception["traceback"] == SIMPLEX


def test_an_alert_in_an_old_log_is_dated_by_its_own_step(rlvitals, server, tmp_path):
    began, path = datetime(2021, 3, 1, tzinfo=timezone.utc), tmp_path / "old.csv"
    rows = [
        f"{hour * 1000},{began.timestamp() + hour * 3600},{'nan' if hour == 5 else 1},0\n"
        for hour in range(1, 50)
    ]
    path.write_text("step,wall_time,train/loss,reward\n" + "".join(rows))
    assert rlvitals("import", path).err == ""
    (alert,) = (each for each in server.items("old", "alerts") if "loss" in each["title"])
    assert (alert["step"], alert["fired"][:16]) == (5000, "2021-03-01T05:00")


def test_a_newcomers_slips_are_understood_or_named(rlvitals, server, tmp_path):
    for link in ("/#/runs/1", "/api/v1/"):
        assert rlvitals("runs", "--url", server.url + link).out == "No runs.\n"
    assert "no project 'dmeo'" in rlvitals("alerts", "--project", "dmeo").out
    assert "there is no folder" in rlvitals("backup", tmp_path / "absent" / "copy.db").err
    target = f"slack:http://127.0.0.1:{free_port()}/hook"
    added = json.loads(rlvitals("webhook", "add", target, "--json").out)
    rlvitals("webhook", "remove", added["id"])
    assert added["format"] == "slack"
    as_form = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = server.http.patch("/api/v1/alerts/1", content="{}", headers=as_form)
    assert "Content-Type: application/json" in reply.text
    assert server.http.head("/healthz").status_code == 200


def test_importing_again_adds_only_what_is_new(rlvitals, server, tmp_path):
    folder = tmp_path / "PPO_1"
    write_events(folder, rewards(100, 200))
    rlvitals("import", folder)
    revision = server.run("PPO_1")["revision"]
    assert "0 new" in rlvitals("import", folder).out
    assert server.run("PPO_1")["revision"] == revision

    write_events(folder, rewards(300))
    write_events(folder, rewards(100, 200), time=1_700_000_100)
    assert "5 points in 1 series, 3 new" in rlvitals("import", folder).out
    assert "0 new" in rlvitals("import", tmp_path).out
    assert "0 new" in rlvitals("import", shutil.copytree(folder, tmp_path / "moved/PPO_1")).out
    assert server.points("PPO_1", REWARD) == ([100, 200, 300, 400, 500], [0, 1, 0, 0, 1])
    (restart,) = server.items("PPO_1", "restarts")
    assert (restart["step"], restart["previous_end"]) == (300, "stopped")
    assert (names(server), server.run("PPO_1")["status"]) == (["PPO_1"], "finished")


def test_a_file_that_grows_in_the_middle_of_a_folder_is_not_repeated(rlvitals, server, tmp_path):
    write_events(tmp_path, rewards(1, 2))
    write_events(tmp_path, [(1, {"eval": 7})], time=1_700_000_001)
    rlvitals("import", tmp_path, "--name", "two")
    write_events(tmp_path, rewards(3))
    rlvitals("import", tmp_path, "--name", "two")
    assert server.points("two", REWARD)[0] == [1, 2, 3]
    assert server.points("two", "eval") == ([1], [7])


@pytest.mark.parametrize("reply_lost", [False, True])
def test_an_import_that_is_cut_off_can_be_run_again(
    rlvitals, server, tmp_path, monkeypatch, reply_lost
):
    write_events(tmp_path, rewards(1, 2, 3, 4, 1, 2, 3))
    monkeypatch.setattr(timeline, "BATCH_ENTRIES", 2)
    for module in (upload, importing):
        monkeypatch.setattr(module, "REQUEST_BYTES", 0)
    post, budget = upload.Upload._post, []

    def failing(self, body, wait=True):
        if budget or reply_lost:
            post(self, body, wait)
        if not budget:
            raise ApiError("the network is down")
        budget.pop()

    monkeypatch.setattr(upload.Upload, "_post", failing)
    tries = 1
    while (
        budget.extend([1, 1][len(budget) :]) or rlvitals("import", tmp_path, "--name", "cut").code
    ):
        tries += 1
        assert server.run("cut")["status"] != "running"  # or it would be announced as lost
        assert tries < 10
    assert tries > 2
    assert server.points("cut", REWARD) == (list(range(1, 8)), list(range(7)))
    assert (server.run("cut")["status"], server.run("cut")["restarts"]) == ("finished", 1)


def test_only_a_chosen_name_continues_a_run(rlvitals, server, tmp_path):
    for index in range(2):
        write_events(tmp_path / f"{index}/PPO_1", rewards(100, 200), time=1_700_000_000 + index)
        rlvitals("import", tmp_path / f"{index}/PPO_1")
        rlvitals("import", tmp_path / f"{index}/PPO_1", "--name", "chosen")
    assert "0 new" in rlvitals("import", tmp_path / "1/PPO_1").out
    assert names(server) == ["PPO_1", "PPO_1-2", "chosen"]
    assert server.points("chosen", REWARD)[0] == [100, 200, 300, 400]


def test_a_log_that_was_edited_is_not_mixed_with_its_import(rlvitals, server, tmp_path):
    path, text = tmp_path / "edited.csv", as_csv(sb3_rows(2048, 4096))
    path.write_text(text)
    rlvitals("import", path)
    path.write_text(text.replace(",", ";").replace(".", ","))
    assert "0 new" in rlvitals("import", path).out
    path.write_text(text.replace("21.5", "99"))
    assert "differs" in rlvitals("import", path).err
    assert server.points("edited", REWARD)[1] == [20.5, 21.5]


def test_a_folder_gives_a_run_for_each_log_that_is_sound(rlvitals, server, tmp_path):
    root = tmp_path / "logs"
    write_events(root / "a/PPO_1", rewards(1))
    (root / "a/PPO_1/progress.csv").write_text(as_csv(sb3_rows(1)))
    (root / "a/PPO_1/monitor.csv").write_text("r,l,t\n1,2,3\n")
    (root / "a/PPO_1/notes.txt").write_text("not a log")
    write_events(root / "empty", [])
    (root / "bad").mkdir()
    (root / "bad/progress.csv").write_text(as_csv(sb3_rows(1, 2)).replace("21.5", "x"))
    outcome = rlvitals("import", root)
    assert names(server) == ["a/PPO_1"]
    assert server.points("a/PPO_1", "vitals/episode_return") == ([2], [1])
    assert "Skipped (in no known format): a/PPO_1/notes.txt" in outcome.out
    assert outcome.code == 1
    assert "progress.csv, line 3" in outcome.err
    assert "no scalars" in outcome.out
    assert "read only if given as the path: progress.csv" in outcome.out


def test_series_beyond_the_servers_limit_are_left_out_and_named(rlvitals, server, tmp_path):
    write_events(tmp_path, [(1, dict.fromkeys(map(str, range(5001)), 0))])
    assert "RLVITALS_MAX_SERIES" in rlvitals("import", tmp_path).err
    (name,) = names(server)
    assert server.points(name, "0") == ([1], [0])


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_history_is_silent_and_what_follows_alerts(server, tmp_path):
    write_events(tmp_path / "old", [(1, {"train/loss": 1}), (2, {"train/loss": math.nan})])
    write_events(tmp_path / "live", [(1, {"train/loss": 1})])
    with Receiver() as receiver:
        hook = server.http.post("/api/v1/webhooks", json={"url": receiver.url, "format": "generic"})
        follower = start(server, "import", tmp_path, "--follow")
        try:
            assert "following" in follower.stderr.readline()
            assert server.run("old")["health"] == "critical"
            assert server.run("live")["status"] == "running"
            write_events(tmp_path / "live", [(2, {"train/loss": math.nan})])
            write_events(tmp_path / "late", rewards(5))
            eventually(lambda: receiver.posts and len(names(server)) == 3)
        finally:
            follower.send_signal(signal.SIGINT)
            output = follower.communicate()[0]
            server.http.delete(f"/api/v1/webhooks/{hook.json()['id']}")
    assert [post.json["data"]["run"]["name"] for post in receiver.posts] == ["live"]
    assert (follower.returncode, server.run("live")["status"]) == (0, "stopped")
    assert "live: CRITICAL at step 2" in output


def test_export_to_tensorboard_is_one_curve_with_text(rlvitals, tmp_path):
    rows = sb3_rows(2048, 2**40, 2048)
    rows[1]["train/loss"], rows[2]["train/loss"] = 1e300, math.nan
    (tmp_path / "run.csv").write_text(as_csv(rows))
    rlvitals("import", tmp_path / "run.csv")
    for _ in range(2):  # the second replaces the first
        outcome = rlvitals("export", "run", "--format", "tensorboard", "-o", tmp_path / "board")
    assert "1 values were capped" in outcome.err
    board = EventAccumulator(str(tmp_path / "board")).Reload()
    curve = [(point.step, point.value) for point in board.Scalars(REWARD)]
    assert curve == [(2048, 20.5), (2**40, 21.5), (2**40 + 2048, 22.5)]
    assert [str(point.value) for point in board.Scalars("train/loss")] == [
        "3.4028234663852886e+38",
        "nan",
    ]
    (restart,) = board.Tensors("rlvitals/restarts")
    assert (restart.step, restart.tensor_proto.string_val[0][:7]) == (2**40, b"Restart")
    assert b"critical" in board.Tensors("rlvitals/alerts")[-1].tensor_proto.string_val[0]


def test_export_chooses_its_format_from_the_file_name(rlvitals, tmp_path):
    rlvitals("import", write_events(tmp_path, rewards(5)), "--name", "run")
    assert (
        rlvitals("export", "run", "--series", REWARD).out == f'name,step,value\n"{REWARD}",5,0.0\n'
    )
    rlvitals("export", "run", "--series", REWARD, "-o", tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text()) == {
        "name": REWARD,
        "step": 5,
        "value": 0,
    }
    assert "no series 'x'" in rlvitals("export", "run", "--series", "x").err
    assert "another run" in rlvitals("export", "run", "--format", "tensorboard", "-o", tmp_path).err


def test_status_has_an_exit_code_for_scripts(rlvitals, server, tmp_path):
    sick = "[bold]\x1b[2Jsick"
    rlvitals("import", write_events(tmp_path / "well", rewards(1)))
    rlvitals(
        "import", write_events(tmp_path / "b", [(1, {"train/loss": math.nan})]), "--name", sick
    )
    assert [rlvitals("status", run).code for run in ("well", sick, "nobody")] == [0, 4, 1]
    assert json.loads(rlvitals("status", server.run(sick)["id"], "--json").out)["name"] == sick
    assert [run["name"] for run in json.loads(rlvitals("runs", "--json").out)["items"]] == [
        sick,
        "well",
    ]
    assert "[bold] [2Jsick" in rlvitals("runs").out
    assert "critical" in rlvitals("alerts", "--open").out
    assert json.loads(rlvitals("alerts", "well", "--json").out)["items"] == []

    rlvitals("import", tmp_path / "well", "--project", "other")
    assert "Give --project" in rlvitals("status", "well").err
    assert rlvitals("status", "well", "--project", "other").code == 0


def test_the_client_passes_no_proxy_and_fails_in_one_line(rlvitals, server, monkeypatch):
    nowhere = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("http_proxy", nowhere)
    monkeypatch.setenv("no_proxy", "")
    assert rlvitals("runs").out == "No runs.\n"
    outcome = rlvitals("runs", "--url", nowhere)
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    assert f"no server answers at {nowhere}" in outcome.err
    assert "must look like" in rlvitals("runs", "--url", "host:1").err
    assert "with no page in it" in rlvitals("runs", "--url", f"{server.url}/docs").err
    assert rlvitals("--version").out.startswith("rlvitals 0.")


def test_a_guess_is_reported_and_a_map_corrects_it(rlvitals, server, tmp_path):
    folder = tmp_path / "own"
    write_events(folder, [(100, {"reward": 1, "punkte": 7, "h": 2})])
    assert "no tag 'punkt'. Did you mean" in rlvitals("import", folder, "--map", "punkt=reward").err
    assert names(server) == []
    assert "reward as reward" in rlvitals("import", folder).out
    outcome = rlvitals("import", folder, "--map", "punkte=reward", "--map", "h=entropy")
    assert "replaces" in outcome.out
    assert "by their names alone" not in outcome.out
    write_events(folder, [(200, {"reward": 1, "punkte": 8, "h": 1})])
    rlvitals("import", folder)
    assert names(server) == ["own"]
    assert server.points("own", REWARD) == ([100, 200], [7, 8])
    assert server.points("own", "train/entropy_loss")[1] == [-2, -1]

    rlvitals("import", write_events(tmp_path / "b", [(1, {"h": 1})], 1.8e9), "--name", "own")
    assert "holds more than this log" in rlvitals("import", folder, "--map", "h=std").err
    assert server.points("own", REWARD)[1] == [7, 8]


def test_a_monitor_that_grows_with_its_log_adds_each_episode_once(rlvitals, server, tmp_path):
    steps, rows = [], "r,l,t\n"
    for new_steps, new_rows in (((100, 200), "1,90,1\n2,90,2\n"), ((100,), "3,80,1\n")) * 2:
        steps, rows = [*steps, *new_steps], rows + new_rows.replace(",1\n", ",0.5\n")
        (tmp_path / "progress.csv").write_text(as_csv(sb3_rows(*steps)))
        (tmp_path / "monitor.csv").write_text(rows)
        assert rlvitals("import", tmp_path, "--name", "both").code == 0
    assert server.points("both", "vitals/episode_return")[1] == [1, 2, 3, 1, 2, 3]
    assert {each["basis"] for each in server.items("both", "restarts")} == {"episodes"}


def test_a_monitor_is_not_put_after_a_log_that_was_sent_without_it(rlvitals, server, tmp_path):
    (tmp_path / "progress.csv").write_text(as_csv(sb3_rows(100, 200, 100)))
    rlvitals("import", tmp_path, "--name", "late")
    (tmp_path / "monitor.csv").write_text("r,l,t\n1,150,1\n1,150,2\n")
    assert "monitor files are left out" in rlvitals("import", tmp_path, "--name", "late").out
    assert server.run("late")["step"] == 300


def test_a_log_that_starts_high_is_timed_from_there(rlvitals, server, tmp_path):
    rlvitals("import", write_events(tmp_path, rewards(9100, 9200, 9300)), "--name", "high")
    assert server.run("high")["steps_per_second"] == 100


def test_evaluations_stand_in_for_the_reward_and_are_labelled(rlvitals, server, tmp_path):
    rows = [(step, {"eval/mean_reward": step, "train/std": 1}) for step in (100, 200)]
    assert "that of the evaluations" in rlvitals("import", write_events(tmp_path / "e", rows)).out
    run = server.run("e")
    reward = server.get(f"runs/{run['id']}/reward")
    assert (reward["basis"], run["sparkline"]) == ("evaluation", [100, 200])
    assert [(each["mean"], each["refilling"]) for each in reward["reported"]] == [
        ([100, 200], [False, False])
    ]
    assert "Mean return in evaluations" in rlvitals("report", "e").out


@pytest.mark.parametrize(("again", "verdict"), [(0, "real_shift"), (30, "no_change")])
def test_a_second_training_is_no_continuation(rlvitals, server, tmp_path, again, verdict):
    rows = [
        {
            "time/total_timesteps": 2048 * (n + 1),
            REWARD: 500 - 480 * 0.85 ** (start + n) + n % 2,
            "rollout/ep_len_mean": 100,
        }
        for start in (0, again)
        for n in range(30)
    ]
    (tmp_path / "twice.csv").write_text(as_csv(rows))
    rlvitals("import", tmp_path / "twice.csv")
    (restart,) = server.items("twice", "restarts")
    assert restart["verdict"] == verdict
    assert (restart["time_is_known"], restart["end_is_known"]) == (False, False)
    assert "after stopped" not in rlvitals("report", "twice").out
