"""What is sent, and when."""

import pytest

from rlvitals.protocol import signals
from support.alarms import Alarms, add_webhook, dispatch
from support.receivers import Receiver
from support.trainers import FakeTrainer

# For what is the same SQL as in other tests, one database will do.
one_database = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def receiver(api):
    with Receiver() as listening:
        listening.id = add_webhook(api, listening.url)["id"]
        yield listening


def causes(receiver, kind="alert.fired"):
    return [sorted(a["cause"] for a in body["data"]["alerts"]) for body in receiver.bodies(kind)]


def states(api, receiver):
    return [d["state"] for d in api.get(f"webhooks/{receiver.id}/deliveries")["items"]][::-1]


def test_symptoms_are_grouped_but_turning_critical_is_news(api, receiver):
    run = Alarms(api)
    first = run.fire("logit_explosion")
    dispatch(api)
    (body,) = receiver.bodies()
    (alert,) = body["data"]["alerts"]
    assert body["data"]["run"]["name"] == "run"
    assert alert["url"] == f"http://127.0.0.1:8642/#/runs/{run.run_id}?alert={first}"
    assert (alert["summary"], alert["advice"], body["data"]["late"]) == ("Why.", "Do this.", False)
    run.fire("gradient_explosion")
    dispatch(api, after=5)
    assert len(receiver.posts) == 1
    run.fire("nonfinite_gradient", "critical")
    dispatch(api)
    for cause in ("nonfinite_weights", "exception"):
        run.fire(cause, "critical")
        dispatch(api, after=5)
    assert causes(receiver)[1:] == [["gradient_explosion", "nonfinite_gradient"]]
    dispatch(api, after=60)
    assert causes(receiver)[2:] == [["exception", "nonfinite_weights"]]
    run.fire("memory_growth")  # another fault altogether
    dispatch(api)
    run.fire("memory_growth", "critical")
    dispatch(api)
    assert causes(receiver)[3:] == [["memory_growth"]] * 2


def test_in_a_queue_an_alert_passes_other_runs_good_news_but_not_its_own(api, receiver):
    one, two, three = (Alarms(api, name) for name in ("one", "two", "three"))
    for run in (one, two):
        run.fire("memory_growth")
        dispatch(api)
    for run in (one, two):
        run.resolve("memory_growth")
    api.time += 5
    for run in (two, three):
        run.fire("exception", "critical")
    dispatch(api)
    assert [(p.json["data"]["run"]["name"], p.json["type"]) for p in receiver.posts[2:]] == [
        ("three", "alert.fired"),
        ("one", "alert.resolved"),
        ("two", "alert.resolved"),
        ("two", "alert.fired"),
    ]


@one_database
def test_a_crash_loop_does_not_flood_and_loses_no_alert(api, receiver):
    run, fired = Alarms(api), []
    for _ in range(25):
        fired.append(run.fire("exception", "critical"))
        dispatch(api, after=2)
        run.resolve("exception")
        dispatch(api, after=3)
    dispatch(api, after=1800)
    assert len(receiver.posts) <= 6
    for kind in ("alert.fired", "alert.resolved"):
        data = [body["data"] for body in receiver.bodies(kind)]
        assert sum(len(each["alerts"]) + each["omitted"] for each in data) == len(fired)
    api.time += 7200
    run.fire("exception", "critical")
    before = len(receiver.posts)
    dispatch(api)
    assert len(receiver.posts) == before + 1


@one_database
def test_filters_info_and_muting(api, receiver):
    with Receiver() as picky:
        add_webhook(api, picky.url, severity="critical", project="prod")
        here, there = Alarms(api), Alarms(api, "other", project="prod")
        here.fire("plateau", "info")
        muted = here.fire("stalled", "critical")
        there.fire("memory_growth")
        there.fire("reward_scale")
        dispatch(api)
        api.http.patch(f"/api/v1/alerts/{muted}", json={"muted": True})
        here.resolve("stalled")
        here.fire("stalled", "critical")
        there.fire("memory_growth", "critical")
        there.resolve("reward_scale")
        dispatch(api, after=3600)
        assert causes(receiver) == [
            ["stalled"],
            ["memory_growth", "reward_scale"],
            ["memory_growth"],
        ]
        assert causes(receiver, "alert.resolved") == [["reward_scale"]]
        assert (causes(picky), len(picky.posts)) == ([["memory_growth"]], 1)


def test_old_data_pages_only_if_it_still_matters_and_says_that_it_is_late(api, receiver):
    over, healed, going = (Alarms(api, name) for name in ("over", "healed", "going"))
    for run in (over, healed, going):
        run.fire("logit_explosion", ago=7200)
    over.trainer.end()
    healed.resolve("logit_explosion", ago=7000)
    dispatch(api)
    assert not receiver.posts
    dispatch(api, after=11)
    assert [(p.json["data"]["run"]["name"], p.json["data"]["late"]) for p in receiver.posts] == [
        ("going", True)
    ]


@one_database
def test_each_alert_in_a_backlog_is_as_old_as_its_own_batch(api, receiver):
    long_ago, error = api.now() - 7200, [("exception", None, {"type": "ValueError"})]
    for name, values, events in (("old", [0, 1, 1], []), ("new", [0, 0, 0], error)):
        trainer = FakeTrainer(api, name, started=long_ago)
        backlog = [
            trainer.record([1, 2, 3], {signals.NONFINITE_WEIGHTS: values}, time=long_ago),
            trainer.record([4], {"x": [0]}, time=long_ago + 60),
            trainer.record(events=[*events, ("end", None, {"status": "stopped"})]),
        ]
        assert api.send(*backlog).is_success
    dispatch(api, after=60)
    assert [body["data"]["run"]["name"] for body in receiver.bodies()] == ["new"]
    assert api.items("old", "alerts")[0]["fired"] == "2027-01-15T06:00:00Z"


def test_retries_back_off_keep_their_id_and_body_and_stay_in_order(api, receiver):
    run = Alarms(api)
    receiver.replies = [(500, {}), (302, {"Location": "/moved"}), (503, {}), (500, {})]
    run.fire("logit_explosion")
    tried_at = []
    for second in range(22):
        before = len(receiver.posts)
        dispatch(api)
        tried_at += [second] * (len(receiver.posts) - before)
        api.time += 1
    assert len(tried_at) == 5
    assert all(tried_at[n + 1] - tried_at[n] >= 2**n for n in range(4))
    assert len({(p.headers["webhook-id"], p.body, p.path) for p in receiver.posts}) == 1
    receiver.posts.clear()
    receiver.replies = [(500, {})] * 2
    run.fire("memory_growth")
    run.resolve("memory_growth")
    for _ in range(3):
        dispatch(api, after=5)
    assert [p.json["type"] for p in receiver.posts] == ["alert.fired"] * 3 + ["alert.resolved"]
    assert states(api, receiver) == ["delivered"] * 3


@pytest.mark.parametrize("retry_after", ["120", "Fri, 15 Jan 2027 08:02:00 GMT"])
@one_database
def test_retry_after_pauses_the_whole_webhook(api, receiver, retry_after):
    receiver.replies = [(429, {"Retry-After": retry_after})]
    for name in ("one", "two"):
        Alarms(api, name).fire("stalled")
    dispatch(api)
    dispatch(api, after=119)
    assert len(receiver.posts) == 1
    dispatch(api, after=2)
    assert states(api, receiver) == ["delivered"] * 2


def test_gone_disables_a_webhook_until_a_test_succeeds(api, receiver):
    receiver.replies = [(410, {})]
    for name in ("one", "two"):
        Alarms(api, name).fire("stalled")
        dispatch(api, after=60)
    assert (states(api, receiver), api.get("webhooks")["items"][0]["enabled"]) == (
        ["failed"],
        False,
    )
    assert api.http.post(f"/api/v1/webhooks/{receiver.id}/test").json()["state"] == "delivered"
    Alarms(api, "three").fire("stalled")
    dispatch(api)
    assert states(api, receiver) == ["failed", "delivered", "delivered"]


@one_database
def test_a_message_that_is_always_rejected_stops_holding_up_its_run(api, receiver):
    run = Alarms(api)
    receiver.replies = [(400, {})] * 4
    run.fire("stalled")
    dispatch(api)
    run.fire("reward_scale")
    for _ in range(3):
        dispatch(api, after=10)
    assert states(api, receiver) == ["failed", "delivered"]
