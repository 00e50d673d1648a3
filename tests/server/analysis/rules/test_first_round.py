"""Whether a run with many envs is learning, though they all begin at once."""

import numpy as np
import pytest

from rlvitals.protocol import signals as s
from rlvitals_server.analysis.points import Points
from rlvitals_server.analysis.rules.learning import learning
from support.judging import curve, judge
from support.trainers import FakeTrainer

ENVS, LIMIT, STEPS = 256, 400, 9000
CONFIG = {"facts": {"envs": ENVS, "counts_env_steps": True, "episodes_name_their_env": True}}
# An episode's length, from a generator, the steps at which the envs begin it, and their numbers.
LENGTHS = {
    "at once": lambda random, at, env: at * 0 + LIMIT,
    "spread out": lambda random, at, env: np.where(at, LIMIT, random.integers(1, LIMIT, ENVS)),
    "by chance": lambda random, at, env: random.geometric(1 / 200, ENVS),
    "a few fall": lambda random, at, env: random.geometric(1 / 2000, ENVS).clip(max=LIMIT),
    "most fall at once": lambda random, at, env: np.where(random.random(ENVS) < 0.8, 20, LIMIT),
    "two tasks": lambda random, at, env: np.where(env % 2, LIMIT, LIMIT // 3),
    "one never ends": lambda random, at, env: np.where(env, random.integers(50, 99, ENVS), 10**6),
}


def episodes(length, pay=np.ones_like, steps=STEPS):
    random, env = np.random.default_rng(0), np.arange(ENVS)
    ends = [env * 0]
    while ends[-1].min() < steps:
        ends.append(ends[-1] + length(random, ends[-1], env))
    lengths, ends = np.diff(ends, axis=0), np.array(ends[1:])
    columns = {
        s.EPISODE_RETURN: lengths * pay(ends - lengths / 2),
        s.EPISODE_LENGTH: lengths,
        s.EPISODE_ENV: env + 0 * ends,
    }
    order = ends.ravel().argsort(kind="stable")[: (ends <= steps).sum()]
    at = ends.ravel()[order] * ENVS
    return {name: Points(at, each.ravel()[order] * 1.0) for name, each in columns.items()}


def outcome(series, steps=STEPS, cuts=()):
    state, end = {}, [("end", steps * ENVS, {"status": "finished"})]
    findings = judge(series, CONFIG, end, [*cuts, (steps * ENVS, 0)], state=state)
    return learning(state), [each for each in findings if each.rule == "reward_collapse"]


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_policy_that_never_changes_neither_gains_nor_falls(length, sign):
    series = episodes(LENGTHS[length], lambda t: sign + 0 * t)
    standing, alerts = outcome(series)
    assert (standing.learning, alerts) == ("flat", [])
    assert outcome(series, cuts=[(ENVS * step, step) for step in range(0, 2000, 16)])[0] == standing


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize(("ruined_at", "expected"), [(9999, "improving"), (6500, "fallen")])
def test_a_gain_and_its_loss_are_seen(length, ruined_at, expected):
    series = episodes(LENGTHS[length], lambda t: np.where(t < ruined_at, t.clip(max=3000), 200))
    assert outcome(series)[0].learning == expected


@pytest.mark.parametrize(("ruined_at", "expected"), [(9999, "improving"), (6000, "fallen")])
def test_a_task_may_be_solved_within_the_first_round(ruined_at, expected):
    def length(random, at, env):
        is_poor = (at < 100) | (at > ruined_at)
        return np.where(is_poor, 10 + random.geometric(1 / 15, ENVS), LIMIT + env % 50)

    assert outcome(episodes(length))[0].learning == expected


def test_steps_spent_on_resets_leave_no_group_with_only_the_fallen():
    def length(random, at, env):
        return random.geometric(1 / 600, ENVS).clip(max=LIMIT + 4 * (at > 0))

    state = {}
    judge(episodes(length), CONFIG, state=state)
    means = [mean for _, mean, _ in state["progress"]["curves"]["reward"]]
    assert min(means) > 0.85 * max(means)


@pytest.mark.parametrize(
    ("length", "steps", "pays", "expected"),
    [
        ("at once", 500, [1, 1, 2, 3, 4, *[5] * 8, *[1] * 8], "fallen"),
        ("by chance", 3000, [5, 5], "flat"),
    ],
    ids=["many short ones", "a sound resume"],
)
def test_trainings_that_follow_one_another(make_api, length, steps, pays, expected):
    api = make_api()
    for pay in pays:
        series = episodes(LENGTHS[length], lambda t, pay=pay: pay + 0 * t, steps)
        trainer, columns = FakeTrainer(api), {name: each.values for name, each in series.items()}
        trainer.send(series[s.EPISODE_ENV].steps, columns, [("config", 0, CONFIG)])
        trainer.end()
    assert api.run("run")["learning"] == expected


def test_envs_that_were_seen_count_before_those_that_are_stated():
    state, config = {}, {**CONFIG, "hyperparameters": {"num_envs": 8 * ENVS}}
    judge(episodes(LENGTHS["at once"]), config, state=state)
    assert learning(state).learning == "flat"


def test_the_last_round_counts_at_the_end():
    series = episodes(LENGTHS["at once"], lambda t: np.where(t < 2400, t, 200), 3200)
    assert outcome(series, 3200)[0].recent == 200 * LIMIT


def test_the_few_that_fell_since_the_last_time_limit_are_no_ruin():
    steps = STEPS - STEPS % LIMIT + 100
    series = episodes(LENGTHS["a few fall"], lambda t: t.clip(max=3000), steps)
    standing, alerts = outcome(series, steps)
    assert (standing.learning, alerts) == ("improving", [])


@pytest.mark.parametrize(
    ("limit", "steps", "expected"),
    [
        (1000, 990, "too_early"),
        (1000, STEPS, "flat"),
        (3000, STEPS, "too_early"),
        (10**6, STEPS, "improving"),
    ],
)
def test_the_course_of_one_episode_is_no_gain(limit, steps, expected):
    each_step = curve(lambda t: t / ENVS % limit, ENVS * steps, ENVS)
    series = episodes(lambda random, at, env: at * 0 + limit, steps=steps)
    series |= dict.fromkeys((s.REWARD_MAX, s.REWARD_MIN), each_step)
    assert outcome(series, steps)[0].learning == expected


@pytest.mark.parametrize(
    ("limit", "rollout", "expected"), [(600, 24, "fallen"), (600, 600, "flat"), (100, 1, "flat")]
)
def test_a_level_that_was_reached_unseen_in_a_long_first_round_can_be_lost(
    limit, rollout, expected
):
    series = episodes(lambda random, at, env: at * 0 + limit, lambda t: np.where(t < 6000, 9, 2))
    series[s.GRAD_NORM] = curve(np.ones_like, ENVS * STEPS, ENVS * rollout)
    standing, _ = outcome(series)
    assert standing.learning == expected
    assert outcome(series, cuts=[(ENVS * step, step) for step in range(0, 900, 7)])[0] == standing


def test_a_gain_that_was_seen_after_a_long_first_round_is_the_measure_of_a_loss():
    def pay(t):
        return np.interp(t, [600, 2000, 6000, 6100], [-100, -1, -1, -4])

    series = episodes(lambda random, at, env: at * 0 + 600, pay)
    series[s.GRAD_NORM] = curve(np.ones_like, ENVS * STEPS, ENVS * 24)
    assert outcome(series)[0].learning == "improving"
