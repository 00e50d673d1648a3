"""Episodes that a script ends by itself, and parts of them that it drops."""

import gymnasium as gym
import numpy as np
import pytest

from rlvitals.integrations.torch_loop.episodes import Episodes, Tally
from rlvitals.integrations.torch_loop.steps import Step


def counted(script, is_wrapped=False, scale=1):
    """A number is an episode that the env ends, and a negative one is reset after so many steps."""
    env, episodes = gym.make("CartPole-v1"), Episodes()
    tally = Tally(gym.wrappers.RecordEpisodeStatistics(env) if is_wrapped else env, 0, episodes)
    for length in script:
        for left in reversed(range(abs(length))):
            ended = {0: False} if length > 0 and not left else {}
            reported = {0: (scale * length, length)} if ended and is_wrapped else {}
            tally.add(0, Step(None, {}, np.ones(1), 0, ended, reported, {}))
        tally.reset(0, None)
    return [int(length) for _, _, length, _ in episodes.pending]


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize(
    ("script", "lengths"),
    [
        ([-30, 6, -30, 7, 5, -30, -30], [6, 30, 30, 7, 5, 30, 30]),  # a cap
        ([20, 18, -2, 25, 9, -6, 11, 22, -7], [20, 18, 25, 9, 11, 22]),  # rollouts of 40
        ([20, 18, -2, 21, 19, 25, -15, 9, 30, -1], [20, 18, 21, 19, 25, 9, 30]),  # one ends on time
        ([-30, -10, -30, -10, -30, -10], [30, 30, 30]),  # both
        ([-10, 4, 20], [4, 20]),  # a warm-up
        ([90, -8, -12, 70, -9, -5], [90, 12, 70, 9, 5]),  # a rule of the script's own
    ],
)
def test_a_reset_ends_an_episode_unless_it_comes_every_so_many_steps(script, lengths, is_wrapped):
    assert counted(script, is_wrapped) == lengths


def test_a_sum_on_another_scale_does_not_stand_beside_a_wrappers():
    assert counted([6, -30, 7], is_wrapped=True, scale=100) == [6, 7]
