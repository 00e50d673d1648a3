import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

from rlvitals import Run, guest
from rlvitals.transport.client import Client
from support.spooled import NO_SERVER, Spooled

NAN, INF = float("nan"), float("inf")


def test_every_kind_of_scalar_reaches_the_server_exactly(server, capsys):
    values = [0.1, 3, True, np.float32(0.5), np.int16(7), np.array([2.0]), torch.tensor(4.0), 2**53]
    values += [NAN, INF, -INF, torch.tensor(NAN, requires_grad=True), 10**400]
    with Run("a <b>&", server.url, config={"gamma": 0.9}) as run:
        for step, value in enumerate(values):
            run.log({"x": value}, step=np.int64(step * 10))
        assert run.flush()
        assert server.run("a <b>&")["status"] == "running"
    assert run.flush()
    expected = [0.1, 3, 1, 0.5, 7, 2, 4, 2**53, NAN, INF, -INF, NAN, INF]
    np.testing.assert_equal(server.points("a <b>&", "x"), (list(range(0, 130, 10)), expected))
    found = server.run("a <b>&")
    assert found["status"] == "finished"
    assert run.url == f"{server.url}/#/runs/{found['id']}"
    assert run.url in capsys.readouterr().err


def test_an_alert_is_printed_as_it_fires(server, capsys):
    with Run("nan", server.url) as run:
        run.log({"train/loss": NAN}, step=5)
        assert run.flush()
        assert "train/loss is NaN" in capsys.readouterr().err


def test_a_series_that_steps_back_is_a_restart_but_one_that_lags_is_not(server):
    with Run("loop", server.url) as run:
        for step in (10, 20, 30, 10, 20):
            run.log({"x": step}, step=step)
            run.log({"late": step}, step=step - 5)
    assert run.flush()
    assert server.points("loop", "x") == ([10, 20, 30, 40, 50], [10, 20, 30, 10, 20])
    assert server.run("loop")["restarts"] == 1


def test_values_are_taken_as_they_were_when_logged():
    tensor, array, values = torch.zeros(1), np.zeros(1), {"plain": 0.0}
    with Run("r", NO_SERVER) as run:
        run.log({"tensor": tensor, "array": array})
        run.log(values)
        tensor += 1
        array += 1
        values["plain"] = 1
    assert [Spooled().values[name] for name in ("tensor", "array", "plain")] == [[0]] * 3


def test_a_series_keeps_its_order_when_its_companions_change():
    with Run("r", NO_SERVER) as run:
        for step in range(6):
            run.log({"x": step, "y": 0} if step % 2 else {"x": step})
    assert Spooled().values["x"] == [0, 1, 2, 3, 4, 5]


def test_bad_values_are_named_once_and_cost_nothing_else(capsys):
    with Run("r", NO_SERVER) as run:
        for step in range(3):
            run.log({"text": "1", "many": np.ones(3), "none": None, 5: 1.0, "good": step}, step)
        run.log({"good": 9}, step=-1)
        run.log([1, 2], step=3)
    recorded, said = Spooled(), capsys.readouterr().err
    assert {k: v for k, v in recorded.values.items() if "/" not in k} == {"good": [0, 1, 2]}
    for words in ("'text' is not", "'many' is not", "'5' is not", "a step must", "takes a dict"):
        assert said.count(words) == 1


def test_threads_can_share_a_run():
    def work(name):
        for step in range(3000):
            run.log({name: step}, step=step)

    with Run("r", NO_SERVER) as run:
        threads = [threading.Thread(target=work, args=(name,)) for name in "abc"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    recorded = Spooled()
    for name in "abc":
        assert recorded.values[name] == recorded.steps[name] == list(range(3000))
    assert len(recorded.heard("end")) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"name": " "}, "name must have"), ({"name": 3}, "a string"), ({"url": "host:1"}, "URL must")],
)
def test_a_wrong_argument_is_refused_at_once(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Run(**arguments)


def test_it_needs_only_numpy():
    script = f"""
import sys
before = set(sys.modules)
from rlvitals import Run
with Run("r", {NO_SERVER!r}) as run:
    run.log({{"x": 1}})
loaded = {{name.split(".")[0] for name in set(sys.modules) - before}}
print(*sorted(name for name in loaded - sys.stdlib_module_names if name[0] != "_"))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert [name for name in printed.split() if "cython" not in name] == ["numpy", "rlvitals"]


def test_a_counter_that_goes_back_keeps_the_configuration(server):
    with Run("again", server.url, config={"gamma": 0.9}, total_steps=50) as run:
        for step in (10, 20, 10, 20):
            run.log({"x": 1}, step)
    assert run.flush()
    first, second = server.items("again", "attempts")
    assert second["config"] == first["config"]
    assert second["config"]["hyperparameters"] == {"gamma": 0.9}


@pytest.mark.parametrize("logs_too", [False, True])
@pytest.mark.parametrize("probe", ["inputs", "logits"])
def test_probes_keep_their_place_when_the_counter_goes_back(server, probe, logs_too):
    with Run("again", server.url) as run:
        for value, step in enumerate((1, 2, 3, 1, 2, 3), 1):
            if probe == "inputs":
                run.inputs(np.array([value], float), 0.0, step=step)
            else:
                run.logits(np.array([0.0, value]), step=step)
            if logs_too:
                run.log({"x": value}, step)
    assert run.flush()
    series = "vitals/obs_max" if probe == "inputs" else "vitals/logit_max"
    assert server.points("again", series) == ([1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6])
    assert server.run("again")["restarts"] == 1


def test_what_is_logged_does_not_overtake_the_first_logits(server):
    with Run("ordered", server.url) as run:
        run.logits(np.zeros(2), step=1)
        run.log({"x": 1}, step=2)
        assert run._attempt.flush(30)  # as the writing thread's turn does
        names = {each["name"] for each in server.items("ordered", "series-names")}
        assert {"x", "vitals/entropy_share"} <= names


def test_a_missing_argument_is_no_fault_of_our_own(capsys):
    with Run("slip", NO_SERVER) as run:
        run.episode(reward=1.0)
    assert "'length', so nothing was recorded" in capsys.readouterr().err


def test_a_fault_of_our_own_is_among_the_runs_notes(server):
    with Run("blind", server.url) as run:
        guest.report_fault("a probe", ValueError())
    guest.faults.clear()
    assert run.flush()
    (note,) = server.of("blind", "checks")["notes"]
    assert "in a probe, so data may be missing" in note


def test_another_frameworks_tags_reach_the_rules_unless_ours_are_logged(server):
    with Run("tags", server.url) as run:
        for step in range(1, 9):
            run.log({"losses/approx_kl": 5, "losses/entropy": 0.5}, 1000 * step)
            run.log({"charts/episodic_return": 7}, 1000 * step)
            run.episode(7, 100)
    assert run.flush()
    assert server.points("tags", "train/entropy_loss")[1] == [-0.5] * 8
    assert server.points("tags", "vitals/episode_return")[1] == [7] * 8
    assert [alert["cause"] for alert in server.items("tags", "alerts")] == ["update_size"]


@pytest.mark.parametrize(
    ("tag", "has_episodes", "is_copied"),
    [
        ("episode_reward", False, True),
        ("train/ep_return", False, True),
        ("cumulative_reward", False, False),
        ("episode_reward", True, False),
        ("reward", False, False),
        ("intrinsic/episode_reward", False, False),
    ],
)
def test_a_plain_name_for_the_return_is_judged(server, tag, has_episodes, is_copied):
    with Run("plain", server.url) as run:
        for step in range(1, 60):
            run.log({tag: step}, 1000 * step)
            if has_episodes:
                run.episode(7, 1000)
    assert run.flush()
    judged = server.run("plain")
    assert (judged["learning"] == "improving") == is_copied
    assert (judged["measure"] == "logged reward") == is_copied


def test_a_common_tag_has_its_meaning_once_its_writer_is_known(server):
    with Run("tags", server.url) as run:
        run.log({"update/alpha": 1}, 1)
        assert run.flush()
        run.log({"update/alpha": 2, "test/returns_stat/mean": 9}, 2)
    assert run.flush()
    assert server.points("tags", "train/ent_coef")[1] == [2]
    assert server.points("tags", "eval/mean_reward")[1] == [9]


def test_an_older_server_is_named_once_and_gets_everything(server, monkeypatch, capsys):
    def as_0_1_0(*given, ingest=Client.ingest):
        return [{k: v for k, v in each.items() if k != "judged"} for each in ingest(*given)]

    monkeypatch.setattr(Client, "ingest", as_0_1_0)
    with Run("newer", server.url, verbose=0) as run:
        for step in (1, 2):
            run.log({"x": step}, step)
            assert run.flush()
    assert server.points("newer", "x") == ([1, 2], [1, 2])
    (line,) = capsys.readouterr().err.splitlines()
    assert "an older rlvitals" in line
