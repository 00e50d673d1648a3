"""The inputs of many envs, against the same figures worked out step by step."""

from collections import defaultdict

import numpy as np
import pytest

from rlvitals.probes import inputs
from rlvitals.probes.arrays import centre_and_half_width
from rlvitals.probes.envs import SHORTEST_PERIOD, EnvProbe
from rlvitals.probes.hub import Hub
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer

STEPS, ENVS = SHORTEST_PERIOD, 5
UNIT_BOX = np.zeros(3), np.ones(3)


@pytest.fixture(params=[0, inputs.COPIED_BYTES], ids=["at once", "copied"], autouse=True)
def either_way(request, monkeypatch):
    monkeypatch.setattr(inputs, "COPIED_BYTES", request.param)


def read(observations, actions=None, bounds=UNIT_BOX, ends=lambda _: {}):
    hub = Hub(Buffer(), lambda: STEPS)
    hub.probes.append(probe := inputs.InputProbe(hub, None, bounds, EnvProbe(ENVS)))
    actions = np.zeros((STEPS, ENVS, 3)) if actions is None else actions
    for step, (seen, taken) in enumerate(zip(observations, actions, strict=True)):
        probe.add(step, seen, np.zeros(ENVS), taken, truncated=ends(step))
    hub.drain()
    series = defaultdict(list)
    for item in hub.buffer.items:
        for name, values in item.block.columns.items():
            series[name] += values.tolist()
    return series


def noise(width, seed=0):
    return np.random.default_rng(seed).normal(size=(STEPS, ENVS, width)).astype(np.float32)


@pytest.mark.parametrize(
    ("low", "high"), [([-2] * 3, [2] * 3), ([0] * 3, [1] * 3), ([-9, 0, 1], [9, 1, 2])]
)
def test_the_action_that_is_furthest_out_is_found_in_any_box(low, high):
    centre, half = bounds = centre_and_half_width(np.array(low), np.array(high))
    actions = noise(3, seed=1)
    actions[7, 3, 1] = np.nan
    expected = (abs(actions - centre) / half).max(axis=(1, 2))
    np.testing.assert_allclose(read(noise(4), actions, bounds)[signals.ACTION_SCALE], expected)


@pytest.mark.parametrize(("held", "still"), [(slice(0, 1), 0), (slice(1, 4), 0), (slice(0, 4), 19)])
def test_an_env_is_still_only_if_all_of_its_features_are(held, still):
    seen = noise(4)
    seen[-20:, 2, held] = 1
    assert read(seen)[signals.STILL_STEPS] == [still]


@pytest.mark.parametrize(("other", "changes"), [(-0.0, 0), (1.0, 1)])
def test_starts_are_compared_by_the_values_of_all_their_parts(other, changes):
    seen = [{"a": np.zeros((ENVS, 2)), "b": np.zeros((ENVS, 2))} for _ in range(STEPS)]
    seen[20]["a"][:, 1] = other
    series = read(seen, ends=lambda step: {1: False, 4: True} if step in (10, 20) else {})
    assert series[signals.START_CHANGES] == [changes]
