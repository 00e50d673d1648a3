"""Put made-up streams before the rules, with no server."""

import json

import numpy as np

from rlvitals_server.analysis.events import read_event
from rlvitals_server.analysis.points import Points
from rlvitals_server.analysis.rules import engine
from rlvitals_server.analysis.rules.config import rule_book
from rlvitals_server.analysis.setup import Setup


def curve(function, steps=20_000, every=1):
    """`function` of an array of steps, at every `every`th step."""
    at = np.arange(every, steps + 1, every)
    with np.errstate(all="ignore"):
        return Points(at, np.broadcast_to(function(at), at.shape).astype(float))


def judge(
    series, config=None, events=(), cuts=(), rules=None, source="sb3", state=None, start=None
):
    """The findings. A cut is a step and a seed, which shares that step's points between batches."""
    config, book, findings = config or {}, rule_book(rules or {}), []
    state = {} if state is None else state  # the caller's is carried on in place
    events = [read_event(*event, 0.0) for event in [("config", 0, config), *events]]
    taken, reached = dict.fromkeys(series, 0), 0
    for cut, seed in [*sorted(cuts), (2**60, 0)]:
        batch, random = {}, np.random.default_rng(seed)
        for name, points in series.items():
            low, high = points.steps.searchsorted(cut), points.steps.searchsorted(cut, "right")
            end = max(taken[name], random.integers(low, high + 1))
            if end > taken[name]:
                batch[name], taken[name] = points[taken[name] : end], end
        due, events = [e for e in events if e.step <= cut], [e for e in events if e.step > cut]
        reached = max([reached, *(int(points.steps[-1]) for points in batch.values())])
        facts = Setup(source, sent_config=config, sent_state=start or {})
        findings += engine.judge(book, state, batch, due, step=reached, attempt=facts)
        state.update(json.loads(json.dumps(state)))  # as the database does
    return findings
