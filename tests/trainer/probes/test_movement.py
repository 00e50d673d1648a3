"""Several policies, of which some may be still."""

from itertools import count

import pytest
import torch

from rlvitals.probes.hub import Hub
from rlvitals.probes.movement import MovementProbe
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer


@pytest.mark.parametrize(
    ("moved", "idle", "change", "named"),
    [
        ("ab", "", 1.0, []),
        ("a", "", 0.0, [["b"]]),
        ("a", "b", 1.0, []),
        ("", "", 0.0, []),
        ("", "a", 0.0, [["b"]]),
    ],
)
def test_a_still_policy_is_not_hidden_by_one_that_moves(moved, idle, change, named):
    policies, out = {name: [torch.ones(4)] for name in "ab"}, Buffer()
    probe = MovementProbe(Hub(Buffer(), count(0, 10**6).__next__), policies.copy, list)
    for _ in range(3):
        assert probe.look(idle)
        for name in moved:
            policies[name][0] *= 2
    probe.drain(out)

    *events, readings = out.items
    assert [*readings.block.columns[signals.POLICY_CHANGE]] == [change] * 2
    assert [event["data"]["names"] for event in events] == named


def test_the_distance_is_from_the_first_weights_until_others_act():
    first, other, out = torch.ones(64), torch.ones(64), Buffer()
    acting = {"": [first]}
    probe = MovementProbe(Hub(Buffer(), count(0, 10**6).__next__), acting.copy, list)
    for weights, value in [(first, 1), (first, 3), (first, 2), (other, 1), (first, 1)]:
        acting[""] = [weights.fill_(value)]
        assert probe.look()
    probe.drain(out)
    assert [*out.items[0].block.columns[signals.POLICY_DISTANCE]] == [2, 1]
