"""Judged live, in any batches, across a killed server, or again: a run has the same alerts."""

from itertools import chain

import numpy as np
import pytest

from rlvitals.protocol import signals as s
from rlvitals_server.ingest import pipeline
from rlvitals_server.judging import scheduling
from rlvitals_server.store import record
from support.servers import LocalApi
from support.trainers import FakeTrainer

RULES = """
[rules.exception]
quiet_steps = 3000
[rules.nonfinite_weights]
quiet_steps = 500
[[thresholds]]
name = "high"
series = "x"
above = 0.5
points = 3
"""
COMPARED = (
    *("step", "rule", "cause", "severity", "state", "since_step", "resolved_step"),
    *("title", "summary", "advice", "forecast", "details"),
)


def training(random, number):
    """One attempt's columns by step, and its events. Some of each are on its very first step."""
    steps = np.arange(0, random.choice([1, 300, 4000, 9000]), 4)
    onset = random.integers(0, 6000)
    growth = 2.0 ** (np.maximum(0, steps - onset) / 200)
    columns = {
        "x": np.sin(steps / random.integers(50, 900) + 1),
        s.OBS_ABS_MAX: growth if random.random() < 0.5 else steps * 0 + 1,
        s.GRAD_NORM: growth**2 if random.random() < 0.3 else steps * 0 + 1,
        s.NONFINITE_WEIGHTS: np.isin(steps, random.choice([0, 200, 2000, 8000, -1, -1], 2)),
        s.EPISODE_RETURN: np.minimum(steps, onset) * (steps < 6000) + random.random(len(steps)),
    }
    updates = int(random.choice([0, 10 * number]))
    weights = {"digest": f"start {number}", "updates": updates}
    events = [
        ("state", 0, {"at": "start", "state": {"weights": weights, "replay_buffer": 0}}),
        ("config", 0, {"hyperparameters": {"learning_rate": 0.1 + number}}),
    ]
    last, ending = int(steps[-1]), random.choice(["finished", "crashed", "crashed", "killed"])
    state = {"weights": {"digest": f"end {number}", "updates": updates + 5}, "replay_buffer": 99}
    events.append(("state", last, {"at": "latest", "state": state}))
    if ending == "crashed":
        events.append(("exception", last, {"type": str(random.choice(["A", "B"]))}))
    if ending != "killed":
        events.append(("end", last, {"status": str(ending)}))
    return steps, columns, events


def records(api, name, seed, cuts):
    """The run's batches, for each attempt. `cuts` is a source of randomness, or None."""
    random = np.random.default_rng(seed)
    for number in range(random.integers(1, 5)):
        steps, columns, events = training(random, number)
        trainer = FakeTrainer(api, name, start_counter=0, lineage=name)
        ends = sorted({len(steps), *(cuts.integers(1, len(steps) + 1, 4) if cuts else ())})
        batches = []
        for start, end in zip([0, *ends], ends, strict=False):
            due = [event for event in events if event[1] <= steps[end - 1]]
            events = events[len(due) :]
            part = {series: values[start:end] for series, values in columns.items()}
            batches.append(trainer.record(steps[start:end], part, due))
        yield batches


def verdict(api, name):
    alerts = api.items(name, "alerts")
    by_id = {alert["id"]: (alert["rule"], alert["step"]) for alert in alerts}
    told = [
        repr([*(alert[field] for field in COMPARED), by_id.get(alert["symptom_of"])])
        for alert in alerts
    ]
    run, diagnosis = api.run(name), api.of(name, "diagnosis")
    shown = [run[field] for field in ("health", "step", "restarts")] + [str(run["reward"])[:9]]
    return sorted(told), shown, diagnosis["summary"], diagnosis["weights_finite"]


@pytest.mark.parametrize("seed", range(1, 7))
def test_a_run_has_the_same_alerts_however_it_was_judged(seed, home, tmp_path, monkeypatch):
    home.mkdir(exist_ok=True)
    (home / "rules.toml").write_text(RULES)
    cuts = np.random.default_rng(seed + 1)
    url = f"sqlite:///{tmp_path}/vitals.db"
    with LocalApi(url) as api:
        for name, how in (("whole", None), ("cut", cuts)):
            for batch in chain(*records(api, name, seed, how)):
                assert api.send(batch).status_code == 200
        expected = verdict(api, "whole")
        assert verdict(api, "cut") == expected

        # A busy server judges in memory, and stores that only now and then.
        for batch in chain(*records(api, "busy", seed, cuts)):
            (run_id,) = pipeline.ingest(api.services, batch)[0].grown
            if cuts.random() < 0.8:
                scheduling.request(api.services, run_id, may_put_off=True).result()
        scheduling.catch_up(api.services, run_id)
        assert verdict(api, "busy") == expected

        # Each attempt but the last loses a tail, which arrives after all the rest.
        attempts = list(records(api, "late", seed, cuts))
        tails = [each.pop() for each in attempts[:-1] if len(each) > 1]
        for batch in chain(*attempts, tails):
            assert api.send(batch).status_code == 200
        assert verdict(api, "late") == expected

        # The server dies with most of it stored and not judged.
        *early, final = chain(*records(api, "killed", seed, cuts))
        for index, batch in enumerate(early):
            if index < len(early) // 3:
                api.send(batch)
            else:
                pipeline.ingest(api.services, batch)
    with LocalApi(url) as api, monkeypatch.context() as patch:
        patch.setattr(record, "SLICE_POINTS", int(cuts.integers(1, 5000)))
        api.send(*early[-1:], final)
        assert verdict(api, "killed") == expected

        before = api.items("cut", "alerts")
        reply = api.http.post(f"/api/v1/runs/{api.run('cut')['id']}/rejudge").json()
        assert (reply["alerts"], reply["added"], reply["removed"]) == (len(before), 0, 0)
        assert api.items("cut", "alerts") == before
        assert verdict(api, "cut") == expected


@pytest.mark.parametrize("lags", [s.EPISODE_RETURN, s.OBS_ABS_MAX, s.NONFINITE_WEIGHTS])
def test_a_series_that_lags_changes_nothing_once_the_run_has_ended(api, lags):
    steps = np.arange(0, 9000, 4)
    columns = {
        s.OBS_ABS_MAX: 2.0 ** (steps / 300),
        s.GRAD_NORM: 2.0 ** (steps / 200),
        s.EPISODE_RETURN: np.minimum(steps, 3000) * (steps < 6000),
        s.NONFINITE_WEIGHTS: steps > 8000,
    }
    together, apart = FakeTrainer(api, "together"), FakeTrainer(api, "apart")
    together.send(steps, columns)
    apart.send(steps, {name: values for name, values in columns.items() if name != lags})
    apart.send(steps, {lags: columns[lags]})
    for trainer in (together, apart):
        trainer.end()
    assert verdict(api, "apart") == verdict(api, "together")
    assert api.run("apart")["health"] == "critical"
