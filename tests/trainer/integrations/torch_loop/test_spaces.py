"""Envs whose spaces do not describe one env's actions."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rlvitals.integrations.torch_loop.env_hooks import Call
from rlvitals.integrations.torch_loop.envs import EnvTaps
from rlvitals.probes.hub import Hub
from rlvitals.protocol import signals
from rlvitals.protocol.facts import Facts
from rlvitals.recording.buffer import Buffer

ENVS = 3
SEEN = np.ones((ENVS, 2))


def stepped(space, action, seen=SEEN):
    """The facts, the last value of each series, and the notes."""
    env, notes, out, facts = gym.Env(), [], Buffer(), Facts()
    env.num_envs, env.action_space = ENVS, space
    taps = EnvTaps(Hub(Buffer(), int), env, notes.append)
    call, ends = Call(env, None, (action,), {}, 0.0), np.zeros(ENVS, bool)
    taps.reset(0, Call(env, None, (), {}, 0.0), (seen, {}))
    if step := taps.read(taps.tally(env), call, (seen, np.ones(ENVS), ends, ends, {})):
        taps.add(ENVS, taps.tally(env), step, None)
    taps.drain(out), taps.describe(facts)
    return facts, {k: v[-1] for item in out.items for k, v in item.block.columns.items()}, notes


@pytest.mark.parametrize(
    ("shape", "action", "scale"),
    [
        ((2,), np.ones((ENVS, 2)), 0.25),
        ((ENVS,), np.ones((ENVS, ENVS)), 0.25),
        ((ENVS, 2), np.ones((ENVS, 2)), 0.25),  # as Brax's wrapper has it
        ((ENVS,), np.ones(ENVS), 0.25),
        ((5,), np.ones((ENVS, 2)), None),
        ((2,), {"arm": np.ones(ENVS), "leg": np.ones(ENVS)}, None),
    ],
)
def test_a_box_is_for_one_env_or_for_all_and_any_other_costs_no_other_series(shape, action, scale):
    _, last, _ = stepped(Box(-4, 4, shape), action)
    assert last.get(signals.ACTION_SCALE) == scale
    assert last[signals.OBS_MAX] == last[signals.REWARD_MAX] == 1


@pytest.mark.parametrize(
    ("space", "shape", "branches"),
    [
        (Discrete(5), (ENVS,), [5]),
        (MultiDiscrete([5] * ENVS), (ENVS,), [5]),
        (MultiDiscrete([5] * ENVS), (ENVS, ENVS), [5] * ENVS),
        (MultiDiscrete([[5, 2]] * ENVS), (ENVS, 2), [5, 2]),
    ],
)
def test_envs_are_not_taken_for_the_parts_of_an_action(space, shape, branches):
    assert stepped(space, np.zeros(shape, int))[0].action_branches == branches


def test_arrays_that_numpy_may_not_read_are_named():
    class OnDevice:
        def __array__(self, *_, **__):
            raise TypeError("Implicit conversion to a NumPy array is not allowed")

    *_, notes = stepped(Discrete(5), np.zeros(ENVS, int), OnDevice())
    assert f"since NumPy cannot read a {__name__} array" in notes[-1]
