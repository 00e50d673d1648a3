"""A server that many trainers call, which stores and judges in fewer and larger pieces."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from sqlalchemy import event

from rlvitals.probes.hub import DRAIN_SECONDS
from rlvitals.protocol import signals
from rlvitals_server import crowd
from rlvitals_server.ingest import pipeline
from rlvitals_server.judging import advancing, scheduling
from rlvitals_server.lanes import Lane
from rlvitals_server.store import alerts, runs
from rlvitals_server.store.database import OUTAGES
from rlvitals_server.store.series import writing
from rlvitals_server.upkeep import Upkeep
from support.trainers import FakeTrainer

NAN = {signals.NONFINITE_OBS: [1]}


@pytest.fixture
def crowded(api, monkeypatch):
    monkeypatch.setattr(crowd, "FEW_TRAINERS", 0)
    return api


def started(api, name="run"):
    trainer = FakeTrainer(api, name)
    trainer.send([0], {signals.REWARD_MEAN: [0]})
    return trainer


def settle(api):
    api.services.live_lane.submit("last", lambda: None).result()


def send_in_passing(trainer, *batch):
    assert trainer.api.send(trainer.record(*batch), wait=False).is_success
    settle(trainer.api)


def test_only_many_live_trainers_are_asked_to_send_less_often(make_api, monkeypatch):
    def asked(**header):
        return api.send(FakeTrainer(api, next(names)).record(**header)).json()["send_every"]

    api, names = make_api(), iter("abcdefg")
    monkeypatch.setattr(crowd, "FEW_TRAINERS", 2)
    assert [asked(), asked(history=True), asked(), asked()] == [0, 0, 0, DRAIN_SECONDS]
    monkeypatch.setattr(crowd, "REMEMBERED_SECONDS", 0)
    assert asked() == 0


def test_one_long_wait_slows_trainers_briefly_and_a_lasting_queue_slows_them_most(monkeypatch):
    def pace_after(seconds, wait=0.0):
        clock.now += seconds
        callers.note("one")
        callers.note_wait(wait)
        return round(callers.pace, 2)

    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(crowd, "time", clock)
    monkeypatch.setattr(crowd, "FEW_TRAINERS", 0)
    callers = crowd.Crowd()
    assert [pace_after(0, wait) for wait in (0.1, 0.3, 0.3, 0.3)] == [0.8, 1.1, 1.1, 1.1]
    assert pace_after(1.2) == 0.8
    assert [pace_after(0.4, 0.4) for _ in range(50)][3:] == [2.0] * 47
    assert [pace_after(4), pace_after(1)] == [1.0, 0.8]


def test_requests_share_a_transaction_if_they_merely_go_on(api):
    one, two, ended = (started(api, name) for name in ("one", "two", "ended"))
    FakeTrainer(api, "ended", lineage=ended.attempt["lineage"]).send()
    bodies = [
        one.record([1], {"x": [1]}),
        two.record([1], {"x": [2]}),
        one.record([2], {"x": [3]}),
        FakeTrainer(api, "new").record(),
        ended.record([1], {"x": [4]}),
        b"no record",
    ]
    commits = []
    event.listen(api.services.database.writer, "commit", commits.append)
    receipts = pipeline.ingest_together(api.services, [*map(pipeline.Request, bodies)])
    assert [each and each.run.name for each in receipts] == ["one", "two", *[None] * 4]
    assert (len(commits), api.points("one", "x")[1], api.points("two", "x")[1]) == (1, [1], [2])


def test_a_request_that_fails_costs_the_others_nothing(crowded, monkeypatch):
    def store(intake):
        whole(intake)
        if intake.run.name == "bad":
            raise pipeline.UserError("bad")

    first = FakeTrainer(crowded, "good", start_counter=0)
    first.send([10], {"x": [0]}, [("end", 10, {"status": "stopped"})])
    good, bad, whole = started(crowded, "good"), started(crowded, "bad"), pipeline.Intake.store
    monkeypatch.setattr(pipeline.Intake, "store", store)
    with ThreadPoolExecutor() as pool:
        replies = pool.map(crowded.send, [each.record([5], {"x": [1]}) for each in (good, bad)])
    assert [reply.status_code for reply in replies] == [200, 422]
    assert crowded.points("good", "x") == ([10, 15], [0, 1])


def test_what_found_nothing_is_stored_later_and_an_alert_at_once(crowded, monkeypatch):
    trainer, queries = started(crowded), []
    event.listen(crowded.services.database.reader, "before_execute", lambda *_: queries.append(1))
    send_in_passing(trainer, [1], {signals.REWARD_MEAN: [1]})
    queries.clear()
    scheduling.request(crowded.services, 1, may_put_off=True).result()
    assert (len(queries), crowded.run("run")["reward"]) == (0, 0)

    send_in_passing(trainer, [2], NAN)
    assert [crowded.run("run")[key] for key in ("reward", "health")] == [1, "critical"]

    send_in_passing(trainer, [3], {signals.REWARD_MEAN: [3]})
    monkeypatch.setattr(advancing, "PUT_OFF_SECONDS", 0)
    Upkeep(crowded.services).round()
    settle(crowded)
    assert crowded.run("run")["reward"] == 3


def test_judgements_that_were_put_off_share_a_transaction_which_may_fail(crowded, monkeypatch):
    def store_after(step):
        for trainer in trainers:
            send_in_passing(trainer, [step], {signals.REWARD_MEAN: [step]})
        commits.clear()
        upkeep.round()
        settle(crowded)
        return [crowded.run(name)["reward"] for name in "ab"]

    def fail():
        raise OUTAGES[-1]("disk I/O error")

    trainers, commits, save = [started(crowded, name) for name in "ab"], [], advancing.Judge.save
    (upkeep := Upkeep(crowded.services)).round()
    event.listen(crowded.services.database.writer, "commit", commits.append)
    monkeypatch.setattr(advancing, "STORED_TOGETHER_SECONDS", 0)
    monkeypatch.setattr(advancing, "PUT_OFF_SECONDS", 600)
    assert (store_after(1), len(commits)) == ([1, 1], 1)

    with monkeypatch.context() as patch:
        patch.setattr(crowded.services, "note_outage", lambda _: None)
        patch.setattr(advancing.Judge, "save", lambda *given: (save(*given), fail()))
        assert store_after(2) == [1, 1]
    upkeep.round()
    settle(crowded)
    assert [crowded.run(name)["reward"] for name in "ab"] == [2, 2]


def test_a_shared_transaction_leaves_compacting_to_another(crowded, monkeypatch):
    def live_batches_after(steps):
        for step in steps:
            send_in_passing(trainer, [step], {"x": [step]})
            crowded.services.replay_lane.submit("last", lambda: None).result()
        with crowded.services.database.read() as session:
            return runs.get_run(session, 1).live_batches

    trainer = started(crowded)
    monkeypatch.setattr(writing, "MOST_LIVE_BATCHES", 8)
    assert live_batches_after(range(1, 9)) < 6
    monkeypatch.setattr(crowd, "PRESSING_SECONDS", 60)
    crowded.services.crowd.note_wait(crowd.WAITED_SECONDS)
    assert live_batches_after(range(9, 17)) > 8 > live_batches_after(range(17, 24))
    assert crowded.points("run", "x")[1] == [*range(1, 24)]


def test_a_pressed_server_lets_more_of_the_same_wait_and_no_surprise(crowded, monkeypatch):
    def judged_step():
        return crowded.services.judges[1]._docket.cursor.step

    trainer = started(crowded)
    send_in_passing(trainer, [1], {signals.OBS_ABS_MAX: [1]})
    monkeypatch.setattr(crowd, "PRESSING_SECONDS", 60)
    crowded.services.crowd.note_wait(crowd.WAITED_SECONDS)
    send_in_passing(trainer, [2], {signals.OBS_ABS_MAX: [2]})
    assert judged_step() == 1
    send_in_passing(trainer, [3], {signals.OBS_ABS_MAX: [100]})
    assert judged_step() == 3

    send_in_passing(trainer, [4], {signals.OBS_ABS_MAX: [2]})
    assert judged_step() == 3
    monkeypatch.setattr(advancing, "PRESSED_SECONDS", 0)
    Upkeep(crowded.services).round()
    settle(crowded)
    assert judged_step() == 4


def test_a_pressing_job_goes_ahead_of_those_that_wait():
    lane, gate, done = Lane("test"), threading.Event(), []
    lane.submit("busy", gate.wait, is_pressing=True)
    jobs = [lane.submit(key, lambda key=key: done.append(key)) for key in "abc"]
    assert lane.submit("c", list, is_pressing=True) is jobs[2]
    gate.set()
    jobs[1].result()
    lane.close()
    assert done == ["c", "a", "b"]


def test_an_alert_that_could_not_be_stored_is_found_again(crowded, monkeypatch):
    def fail(*_):
        raise OUTAGES[-1]("disk full")

    trainer = started(crowded)
    with monkeypatch.context() as patch:
        patch.setattr(alerts, "insert", fail)
        patch.setattr(crowded.services, "note_outage", lambda _: None)
        send_in_passing(trainer, [1], NAN)
    assert crowded.items("run", "alerts") == []
    send_in_passing(trainer, [2], {"x": [1]})
    assert [alert["step"] for alert in crowded.items("run", "alerts")] == [1]


def test_the_judge_of_an_idle_run_is_dismissed(make_api):
    api = make_api()
    started(api)
    api.services.judges[1].used_at = time.monotonic() - 2 * scheduling.IDLE_JUDGE_SECONDS
    Upkeep(api.services).round()
    assert api.services.judges == {}
