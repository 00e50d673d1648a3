"""The inputs of many envs, against the same figures worked out step by step."""

from collections import defaultdict

import numpy as np
import pytest
import torch

from rlvitals import Run
from rlvitals.probes import inputs
from rlvitals.probes.arrays import as_array, centre_and_half_width
from rlvitals.probes.envs import SHORTEST_PERIOD, EnvProbe
from rlvitals.probes.hub import Hub
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer
from support.spooled import NO_SERVER, Spooled

STEPS, ENVS = SHORTEST_PERIOD, 5
UNIT_BOX = np.zeros(3), np.ones(3)


@pytest.fixture(params=[0, inputs.COPIED_BYTES], ids=["at once", "copied"], autouse=True)
def either_way(request, monkeypatch):
    monkeypatch.setattr(inputs, "COPIED_BYTES", request.param)


def read(observations, actions=None, bounds=UNIT_BOX, ends=lambda _: {}, lasts=lambda _: None):
    hub = Hub(Buffer(), lambda: STEPS)
    hub.probes.append(probe := inputs.InputProbe(hub, None, bounds, EnvProbe(ENVS)))
    actions = np.zeros((STEPS, ENVS, 3)) if actions is None else actions
    for step, (seen, taken) in enumerate(zip(observations, actions, strict=True)):
        probe.add(step, seen, np.zeros(ENVS), taken, None, lasts(step), ends(step))
    hub.drain()
    series = defaultdict(list)
    for block in (block for contents in hub.buffer.take(10_000) for block in contents.blocks):
        for name, values in block.columns.items():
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


def test_a_last_observation_is_read_as_it_was_though_the_env_writes_over_it():
    reused = np.zeros(4)

    def lasts(step):
        reused[1] = np.nan if step == 9 else 0
        return {2: reused} if step in (9, 19) else None

    assert np.flatnonzero(read(noise(4), lasts=lasts)[signals.NONFINITE_OBS]).tolist() == [9]


@pytest.mark.parametrize(
    "given",
    [
        lambda step: (np.full((1 + step % 3, 3), step), 0),
        lambda step: (np.full((9 - step // 2, 2), step), np.zeros(9 - step // 2)),
        lambda step: ({"arm": np.array([step])} | ({"goal": np.zeros(2)} if step % 4 else {}), 0),
    ],
    ids=["points", "agents", "keys"],
)
def test_a_run_reads_inputs_that_change_their_shape(given):
    with Run("loop", NO_SERVER) as run:
        for step in range(1, 9):
            run.inputs(*given(step), step=step)
    assert Spooled()["obs_max"].tolist() == [*range(1, 9)]


def test_a_double_that_is_too_large_for_a_float_is_still_finite():
    assert as_array(torch.tensor([1e300], dtype=torch.float64)).tolist() == [1e300]


def test_the_heap_is_trimmed_after_observations_of_any_size(monkeypatch):
    trims, seen = [], noise(4)[0]
    monkeypatch.setattr(inputs, "release_free_heap", lambda: trims.append(step))
    monkeypatch.setattr(inputs, "RELEASE_BYTES", 3 * seen.nbytes)
    probe = inputs.InputProbe(Hub(Buffer(), lambda: 0))
    for step in range(1, 8):
        probe.add(step, seen, np.zeros(ENVS))
        probe.drain(Buffer()), probe.before_update()
    assert trims == [3, 6]


@pytest.mark.parametrize("empty_at", [1, 3, 6])
@pytest.mark.parametrize(
    "empty", [(np.zeros((0, 3)), np.zeros(0)), (np.zeros((0, 3)), 0)], ids=["agents", "points"]
)
def test_an_empty_step_costs_no_other(empty, empty_at):
    with Run("loop", NO_SERVER) as run:
        for step in range(1, 7):
            run.inputs(*(empty if step == empty_at else (np.full(3, step), 0)), step=step)
    assert Spooled()["obs_max"].tolist() == [step for step in range(1, 7) if step != empty_at]


@pytest.mark.filterwarnings("error")
def test_a_last_observation_may_be_a_tensor():
    series = read(noise(4), lasts=lambda step: {2: torch.full((4,), torch.nan if step == 9 else 0)})
    assert np.flatnonzero(series[signals.NONFINITE_OBS]).tolist() == [9]
