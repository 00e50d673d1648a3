"""Whether a run is learning, for curves whose truth is known."""

import json

import numpy as np
import pytest

import reward_curves
from rlvitals.protocol import signals as s
from rlvitals_server.analysis.points import Points
from rlvitals_server.analysis.rules.curve import Curve
from rlvitals_server.analysis.rules.learning import learning
from support.judging import curve, judge

STEPS = 100_000
REPLAY = {"traits": {"lineage": ["OffPolicyAlgorithm"]}}


def through(*corners, spread=0.0, every=50, seed=0):
    """Straight lines between (thousands of steps, value), with normal noise."""
    steps, values = zip(*corners, strict=True)
    random = np.random.default_rng(seed)
    return curve(
        lambda t: np.interp(t / 1000, steps, values) + random.normal(0, spread, len(t)),
        STEPS,
        every,
    )


def running_mean(points, every):
    sums = np.cumsum(points.values)
    sums[100:] -= sums[:-100].copy()
    means = sums / np.minimum(np.arange(1, points.size + 1), 100)
    return Points(points.steps[every - 1 :: every], means[every - 1 :: every])


# The ways in which a run's episodes reach us.
FORMS = {
    "episodes": lambda points: {s.EPISODE_RETURN: points},
    "logged often": lambda points: {s.REWARD_MEAN: running_mean(points, 4)},
    "logged rarely": lambda points: {s.REWARD_MEAN: running_mean(points, 40)},
    "evaluations": lambda points: {
        s.EVAL_REWARD_MEAN: Points(
            points.steps[39::40], points.values.reshape(-1, 40)[:, -5:].mean(1)
        )
    },
}
RISE = ((0, 9), (30, 120))
SHAPES = {
    "gains and holds": (RISE, "improving"),
    "gains late": (((0, 9), (70, 9), (100, 120)), "improving"),
    "falls": ((*RISE, (60, 120), (62, 9)), "fallen"),
    "decays": ((*RISE, (40, 120), (75, 9)), "fallen"),
    "loses a third": ((*RISE, (60, 120), (62, 85)), "improving"),
    "dips": ((*RISE, (60, 120), (61, 9), (64, 9), (65, 120)), "improving"),
    "never moves": (((0, 9),), "flat"),
}


def outcome(series, config=None, **options):
    state = {}
    findings = judge(series, config, state=state, **options)
    return learning(state), [found for found in findings if found.rule == "reward_collapse"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-3, -0.2)])
def test_a_shape_is_told_in_any_form_and_on_any_scale(shape, form, scale, offset):
    corners, expected = SHAPES[shape]
    points = through(*corners, spread=10)
    standing, alerts = outcome(FORMS[form](Points(points.steps, points.values * scale + offset)))
    assert standing.learning == expected
    assert [alert.severity for alert in alerts] == ["warning"] * (expected == "fallen")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("draw", [("normal",), ("exponential",), ("binomial", 1, 0.02)])
def test_luck_is_neither_a_gain_nor_a_fall(form, draw):
    returns = getattr(np.random.default_rng(0), draw[0])
    points = curve(lambda t: returns(*draw[1:], size=len(t)), STEPS, 50)
    standing, alerts = outcome(FORMS[form](points))
    assert (standing.learning, alerts) == ("flat", [])


@pytest.mark.parametrize(
    ("corners", "expected"),
    [
        (((60, 120), (60.1, 30)), "improving"),
        (((60, 120), (60.1, 60), (80, 60), (80.1, 12)), "fallen"),
        (((40, 120), (40.1, 9)), "fallen"),
    ],
    ids=["pays less", "and is then lost", "was lost before"],
)
def test_a_fall_is_measured_within_one_lesson(corners, expected):
    series = {s.EPISODE_RETURN: through(*RISE, *corners, spread=2)}
    events = [("config", 60_000, {"facts": {"lesson": 1}})]
    standing, alerts = outcome(series, events=events)
    assert (standing.learning, len(alerts)) == (expected, expected == "fallen")
    assert (
        outcome(series, events=events, cuts=[(59_990, 0), (60_000, 1), (61_000, 2)])[0] == standing
    )


@pytest.mark.parametrize(
    "lessons",
    [{40_000: 1, 60_000: 0, 60_001: 1}, {1000 * n: n for n in range(50, 100, 3)}],
    ids=["a resume within one", "many short ones"],
)
def test_lessons_hide_no_ruin(lessons):
    series = {s.EPISODE_RETURN: through(*RISE, (60, 120), (60.1, -50), spread=2)}
    events = [("config", step, {"facts": {"lesson": lesson}}) for step, lesson in lessons.items()]
    assert outcome(series, events=events)[0].learning in ("fallen", "flat")


def test_a_fall_says_from_what_to_what_and_since_when():
    standing, (alert,) = outcome(
        {s.EPISODE_RETURN: through((0, 9), (1, 9), *RISE[1:], (60, 120), (60.1, 9))}
    )
    assert (standing.first, standing.best, standing.recent) == (9, 120, 9)
    assert alert.title == "The reward has fallen from 120 to 9"
    assert alert.since == standing.fallen_since == pytest.approx(60_000, abs=1300)
    assert alert.step < 70_000


def test_a_noisy_curve_may_lose_most_of_its_gain_for_a_while_but_not_all():
    def swing(low):
        return {
            s.EPISODE_RETURN: through(
                *RISE, (60, 120), (61, low), (85, low), (86, 120), spread=45, every=400
            )
        }

    assert not outcome(swing(50))[1]
    assert outcome(swing(0))[1]


def test_early_in_a_long_training_a_dip_gets_longer():
    series = {s.EPISODE_RETURN: through(*RISE, (50, 120), (51, 9), (65, 9), (66, 120))}
    assert outcome(series, {"total_steps": STEPS})[1]
    assert not outcome(series, {"total_steps": 10 * STEPS})[1]


def test_a_fall_just_before_the_end_counts_when_the_training_finishes():
    series = {s.EPISODE_RETURN: through(*RISE, (92, 120), (92.1, 9))}
    assert not outcome(series)[0].fallen
    standing, (alert,) = outcome(series, events=[("end", STEPS, {"status": "finished"})])
    assert standing.fallen
    assert alert.step == STEPS


def test_a_fall_into_wild_rewards_does_not_hide_the_gain():
    calm, wild = through((0, -18), (30, -3), (60, -2), spread=1), through((0, -70), spread=90)
    points = Points(calm.steps, np.where(calm.steps < 60_000, calm.values, wild.values))
    assert outcome({s.EPISODE_RETURN: points})[0].fallen


@pytest.mark.parametrize("seed", range(8))
def test_a_fall_from_a_brief_and_noisy_top_is_seen(seed):
    """As in CartPole, where a good policy's episodes are few and vary the most."""
    levels = through((0, 20), (4, 30), (20, 150), (30, 300), (31, 22), every=400)
    luck = np.repeat(np.random.default_rng(seed).lognormal(0, 0.4, 50), 5)
    returns = levels.values * np.where(levels.values > 100, luck, luck**0.25)
    series = {s.EPISODE_RETURN: Points(levels.steps, returns)}
    assert outcome(series, events=[("end", STEPS, {"status": "finished"})])[0].fallen


def test_a_quick_learner_that_sinks_below_its_start_has_fallen():
    levels = [-7.7, -2.5, -2.3, -2.4, -2.1, -2.2, -2.2, -2.1, -2.2, -5.2, *[-12.5, -14.4, -13] * 5]
    points = curve(lambda t: np.array(levels)[(t - 1) // 520], 520 * len(levels), 20)
    assert outcome({s.EPISODE_RETURN: points})[0].fallen


@pytest.mark.parametrize("seed", range(5))
def test_luck_in_a_log_of_means_is_still_luck_after_a_few_live_episodes(seed):
    points, state = through((0, 0), spread=1, seed=seed), {}
    judge({s.EPISODE_RETURN: points[:10]}, state=state)
    logged = {s.REWARD_MEAN: running_mean(points, 4)[3:]}
    findings = judge(logged, source="import", state=state)
    assert learning(state).learning == "flat"
    assert "reward_collapse" not in {found.rule for found in findings}


def test_a_short_log_can_show_a_climb_and_its_loss():
    means = through((0, 20), (46, 190), (54, 25), spread=1, every=5000)
    assert outcome({s.REWARD_MEAN: means})[0].fallen


def test_fallen_and_an_open_alert_agree_after_every_batch():
    points = through(*RISE, (50, 120), (51, 9), (75, 9), (80, 120), spread=10)
    state, is_open, seen = {}, False, []
    for start in range(0, points.size, 17):
        for found in judge({s.EPISODE_RETURN: points[start : start + 17]}, state=state):
            is_open = bool(found.severity) if found.rule == "reward_collapse" else is_open
        assert learning(state).fallen == is_open
        seen.append(learning(state).learning)
    assert list(dict.fromkeys(seen)) == ["too_early", "improving", "fallen"]
    assert learning(state) == outcome({s.EPISODE_RETURN: points})[0]
    assert learning(state).improving


def test_a_run_that_has_come_back_before_gets_longer():
    last_dip = ((80, 120), (81, 9), (94, 9), (95, 120))
    earlier_dips = ((45, 120), (46, 9), (49, 9), (50, 120), (58, 120), (59, 9), (66, 9), (67, 120))
    assert outcome({s.EPISODE_RETURN: through(*RISE, *last_dip)})[1]
    assert not outcome({s.EPISODE_RETURN: through(*RISE, *earlier_dips, *last_dip)})[1]
    assert not outcome({s.EPISODE_RETURN: through(*RISE, *last_dip)}, REPLAY)[1]


@pytest.mark.parametrize(
    ("reward", "first", "last", "expected"),
    [(1, 40, 6, "improving"), (-1, 10, 80, "improving"), (1, 6, 40, "flat"), (0, 40, 6, "flat")],
)
def test_lengths_count_where_each_step_pays_more(reward, first, last, expected):
    lengths = through((0, first), (1, first), (20, last))
    standing, _ = outcome({s.EPISODE_RETURN: through((0, reward)), s.EPISODE_LENGTH: lengths})
    assert standing.learning == expected
    if standing.improving:
        assert (standing.measure, standing.first, standing.recent) == (
            "episode length",
            first,
            last,
        )


def test_a_run_that_gained_only_in_length_can_fall():
    lengths = through((0, 40), (20, 6), (60, 6), (61, 100))
    series = {s.EPISODE_RETURN: through((60, 1), (61, 0)), s.EPISODE_LENGTH: lengths}
    assert outcome(series)[0].fallen


def test_first_episodes_that_were_cut_short_make_no_fall():
    lengths = through((0, 10), (12, 200))
    costs = through((0, -1), (12, -0.5), (40, -0.4), (100, -0.05))
    returns = Points(lengths.steps, lengths.values * costs.values)
    standing, alerts = outcome({s.EPISODE_RETURN: returns, s.EPISODE_LENGTH: lengths})
    assert (standing.learning, alerts) == ("improving", [])


def test_the_noise_of_the_first_episodes_is_seldom_taken_for_a_first_updates_harm():
    kl = curve(lambda t: np.where(t == 256, 1.5, 0.02), 6000, 256)
    alarms = 0
    for seed in range(40):
        returns = through((0, 0), spread=1, seed=seed)[:120]
        alarms += bool(judge({s.APPROX_KL: kl, s.EPISODE_RETURN: returns}))
    assert alarms <= 3


@pytest.mark.parametrize(("first", "expected"), [(20, 20), (55, None)])
def test_a_few_very_good_spells_hide_no_gain(first, expected):
    means = [first, *[60, 70, 200, 65, 55, 62, 68, 58] * 4]
    groups = [[512 * index, float(mean), 2.0] for index, mean in enumerate(means, 1)]
    assert Curve(groups).gained_from(4.0, 0.05) == expected


def test_a_task_with_no_end_is_judged_by_its_steps():
    rewards = through((0, -1), (30, -0.2), spread=0.3, every=4)
    standing, _ = outcome({s.REWARD_MAX: rewards, s.REWARD_MIN: rewards})
    assert (standing.learning, standing.measure) == ("improving", "reward per step")


def test_rewards_against_itself_are_not_judged():
    rewards = through((0, -1), (30, 1), (60, 1), (62, -1), every=4)
    series = {s.REWARD_MAX: rewards, s.REWARD_MIN: rewards}
    assert outcome(series, {"facts": {"plays_itself": True}})[0].learning == "unknown"


@pytest.mark.parametrize(("shape", "expected"), [("gains late", "unknown"), ("falls", "fallen")])
def test_only_a_fall_stands_once_a_run_turns_to_self_play(shape, expected):
    state, series = {}, {s.EPISODE_RETURN: through(*SHAPES[shape][0])}
    judge(series, events=[("config", 95_000, {"facts": {"plays_itself": True}})], state=state)
    assert learning(state).learning == expected


def test_a_log_that_begins_with_a_trained_model_can_fall_without_a_gain():
    points = through((0, 500), (40, 500), (41, 20), spread=10)
    assert outcome({s.EPISODE_RETURN: points})[0].learning == "flat"
    late = Points(points.steps + 10 * STEPS, points.values)
    assert outcome({s.EPISODE_RETURN: late})[0].fallen


def test_with_no_reward_nothing_is_claimed():
    assert learning({}).learning == "unknown"
    assert outcome({s.VALUE_LOSS: through((0, 1))})[0].learning == "unknown"


def test_a_solved_run_that_0_1_0_was_judging_is_not_taken_for_a_collapsed_one():
    progress = {"queue": [], "first": [500, 20.0, 2.0], "groups": 90, "best": [500.0, 490.0]}
    frozen = {"since": 40_000, "groups": 9, "sum": 4000.0}
    collapse = {"series": s.ENTROPY_SHARE, "most": 1.0, "pretrained": False, "frozen": frozen}
    state = {
        "rules": {
            "not_learning": {"open": {}, "start": 0, "progress": progress},
            "policy_collapse": {"open": {}, "progress": progress, **collapse},
        }
    }
    state = json.loads(json.dumps(state))
    series = {s.EPISODE_RETURN: through((0, 500)), s.ENTROPY_SHARE: through((0, 0.001))}
    assert judge({name: points[1000:] for name, points in series.items()}, state=state) == []
    assert (learning(state).learning, learning(state).first) == ("improving", 20)


def test_the_state_stays_small_and_absurd_rewards_raise_nothing():
    state = {}
    points = curve(lambda t: np.where(t % 70_000, t, 1e308), 10**8, 10_000)
    judge({s.EPISODE_RETURN: points, s.EPISODE_LENGTH: points}, state=state)
    assert len(json.dumps(state["progress"], allow_nan=False)) < 10_000


FINISHED = [("end", STEPS, {"status": "finished"})]


@pytest.mark.parametrize("ruined_at", [97.5, 98.6, 99.4])
@pytest.mark.parametrize("cuts", [(), [(99_000, 1), (99_900, 2)]])
def test_a_training_that_finishes_in_ruins_has_fallen_to_its_last_rewards(ruined_at, cuts):
    points = through(*RISE, (ruined_at, 120), (ruined_at + 0.01, 9), spread=3, every=10)
    is_kept = (points.steps % 200 == 0) | (points.steps > 1000 * ruined_at)  # short episodes
    series = {s.EPISODE_RETURN: Points(points.steps[is_kept], points.values[is_kept])}
    standing, (alert,) = outcome(series, events=FINISHED, cuts=cuts)
    assert standing.fallen
    assert standing.recent < 30
    assert alert.since > 94_000


@pytest.mark.parametrize("episodes", range(400, 408))
def test_a_few_ruined_episodes_count_wherever_the_last_group_ended(episodes):
    steps = 100 * np.arange(1, episodes + 1)
    returns = np.where(steps > steps[-7], 0, steps.clip(max=15_000) / 75)
    ending = [("end", int(steps[-1]), {"status": "finished"})]
    assert outcome({s.EPISODE_RETURN: Points(steps, returns)}, events=ending)[0].fallen


def test_a_few_failures_in_a_row_at_the_end_are_luck_where_half_always_fail():
    for episodes in range(4000, 4080, 8):
        steps = 10 * np.arange(1, episodes + 1)
        won = np.random.default_rng(episodes).random(episodes) < steps.clip(max=15_000) / 30_000
        won[-6:] = False
        ending = [("end", int(steps[-1]), {"status": "finished"})]
        assert not outcome({s.EPISODE_RETURN: Points(steps, won * 1.0)}, events=ending)[1]


def test_a_short_curve_that_rises_is_not_yet_flat():
    steps = np.arange(1, 4097, 32)
    levels = np.array([20, 40, 22, 90, 45, 110, 60, 100.0])[steps // 512]
    early = np.array([24, 55, 128, 155, 119, 140, 100, 135.0])[steps // 512]
    for returns, expected in ((levels, "too_early"), (early, "too_early"), (levels[::-1], "flat")):
        series = {s.EPISODE_RETURN: Points(steps, returns)}
        assert outcome(series, {"total_steps": 4096})[0].learning == expected


@pytest.mark.parametrize(
    ("name", "odd", "usual", "words"),
    [
        (s.LEARNING_RATE, 0.1, 1e-3, "A learning rate is 0.1"),
        (s.GRAD_NORM, 2e-8, 0.2, "never been above 2e-08"),
        (s.VALUE_MAX, 1.2, 8, "target network is ever updated"),
    ],
)
def test_what_may_explain_no_gain(name, odd, usual, words):
    flat = {s.EPISODE_RETURN: through((0, 9), spread=1), s.REWARD_ABS_MAX: through((0, 1))}
    for level in (odd, usual):
        (found,) = judge({**flat, name: through((0, level))}, {"total_steps": STEPS, **REPLAY})
        assert (words in found.advice) == (level == odd)


def test_a_logs_last_row_alone_can_show_its_ruin():
    means = through(*RISE, (98, 120), (100, 20), spread=1, every=2000)
    assert outcome({s.REWARD_MEAN: means}, events=FINISHED)[0].fallen


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("chance", [0.5, 0.9, 0.97])
def test_bad_luck_at_the_very_end_is_no_fall(form, chance):
    for seed in range(25):
        rates = through((0, 0), (30, chance))
        won = np.random.default_rng(seed).random(rates.size) < rates.values
        series = FORMS[form](Points(rates.steps, won.astype(float)))
        assert not outcome(series, events=FINISHED)[0].fallen


ENDS_LOW = {s.EPISODE_RETURN: through(*RISE, (98.4, 120), (98.41, 9), spread=3)}


@pytest.mark.parametrize(("updated_until", "has_fallen"), [(STEPS, True), (98_500, False)])
def test_episodes_after_the_last_update_are_not_the_trainings_ruin(updated_until, has_fallen):
    norms = curve(lambda t: 1.0, updated_until, 500)
    assert outcome({**ENDS_LOW, s.GRAD_NORM: norms}, events=FINISHED)[0].fallen == has_fallen


def test_one_bad_evaluation_at_the_end_is_no_fall():
    evaluations = through(*RISE, (96, 120), (100, 9), every=4000)
    assert not outcome({s.EVAL_REWARD_MEAN: evaluations}, events=FINISHED)[0].fallen


@pytest.mark.parametrize(("level", "has_fallen"), [(9, True), (120, False)])
def test_a_training_that_ended_in_ruins_and_goes_on_is_judged_by_what_came_since(level, has_fallen):
    state, steps = {}, np.arange(STEPS + 50, STEPS + (3000 if has_fallen else 9000), 50)
    judge(ENDS_LOW, events=FINISHED, state=state)
    assert learning(state).fallen
    judge({s.EPISODE_RETURN: Points(steps, np.full(len(steps), float(level)))}, state=state)
    assert learning(state).fallen == has_fallen


@pytest.mark.parametrize(
    ("shape", "form", "episodes", "expected"),
    [
        ("at 93%", "running_mean", 2000, "warned"),
        ("wandering", "running_mean", 10_000, "warned"),
        ("short episodes at 70%", "running_mean", 400, "warned"),
        ("short episodes after a dip", "single_episodes", 2000, "warned"),
        ("short episodes after a dip", "single_episodes", 400, "dip"),
        ("at 93%", "iterations", 400, "warned"),
        ("a trained model", "running_mean", 400, "flat"),
    ],
)
def test_a_ruin_does_not_pass_for_noise(shape, form, episodes, expected):
    """A sample of benchmarks/reward_curves.py."""
    shape, form = reward_curves.RUINED[shape], getattr(reward_curves, form)
    assert {reward_curves.outcome(shape, form, episodes, seed) for seed in range(3)} == {expected}


def test_one_success_that_passes_through_a_running_mean_is_no_fall():
    returns = curve(lambda t: (t == 40_000) * 1.0, STEPS, 100)
    assert not outcome({s.REWARD_MEAN: running_mean(returns, 4)})[1]
    assert not outcome({s.REWARD_MEAN: running_mean(returns[:480], 4)})[0].improving


def test_a_mean_that_leaps_from_its_floor_to_full_success_and_back_has_fallen():
    means = through((0, 0), (30, 0), (32, 1), (70, 1), (70.1, 0), every=500)
    assert outcome({s.REWARD_MEAN: means})[0].fallen


def test_successes_that_end_are_a_fall_though_each_group_has_few():
    random = np.random.default_rng(1)
    rate = through((0, 0), (50, 0.3), (70, 0.3), (70.1, 0), every=100)
    returns = Points(rate.steps, (random.random(rate.size) < rate.values) * 1.0)
    assert outcome({s.EPISODE_RETURN: returns})[0].fallen


def test_a_small_rise_at_the_bottom_of_a_fall_is_no_gain():
    standing, _ = outcome({s.EPISODE_RETURN: through((0, 300), (10, 10), (100, 20), spread=1)})
    assert standing.learning == "flat"


@pytest.mark.parametrize(("end", "expected"), [(60, "improving"), (-20, "fallen")])
def test_late_and_short_lessons_are_each_judged_alone(end, expected):
    corners = (80, 120), (80.1, 100), (88, 120), (88.1, 30), (95, 60), (95.1, end)
    series = {s.EPISODE_RETURN: through(*RISE, *corners, spread=2)}
    events = [("config", 80_000 + 8000 * n, {"facts": {"lesson": n + 1}}) for n in range(2)]
    events.append(("end", STEPS, {"status": "finished"}))
    standing, alerts = outcome(series, events=events)
    assert (standing.learning, len(alerts)) == (expected, expected == "fallen")
    assert (
        outcome(series, events=events, cuts=[(80_000, 0), (88_000, 1), (91_000, 2)])[0] == standing
    )


@pytest.mark.parametrize(("end", "learning_is"), [(10, "flat"), (22, "too_early")])
def test_a_short_training_that_has_ended_far_below_its_start_says_so(end, learning_is):
    series = {s.EPISODE_RETURN: through((0, 22), (3, end), spread=2)[:600]}
    config = {"facts": {"counts_env_steps": True, "unstepped_optimizers": ["critic"]}}
    state = {}
    found = judge(series, config, [("end", 30_000, {"status": "finished"})], state=state)
    assert learning(state).learning == learning_is
    assert [each.title for each in found] == ["The reward has got worse"] * (end == 10)
    assert all("step() of critic" in each.advice and "wrong sign" in each.advice for each in found)


def test_a_short_training_that_solves_its_task_in_one_leap_is_improving():
    returns = through((0, -1200), (2, -1200), (2.1, -150), spread=100, every=200)[:45]
    assert outcome({s.EPISODE_RETURN: returns})[0].improving


def test_putting_off_a_penalty_until_the_return_is_worse_ends_as_no_gain():
    lengths = through((0, 10), (1, 10), (20, 200))
    series = {s.EPISODE_RETURN: through((0, -1.1), (1, -1.1), (20, -2)), s.EPISODE_LENGTH: lengths}
    assert outcome(series, events=[("end", STEPS, {"status": "finished"})])[0].learning == "flat"


def test_many_envs_with_no_end_are_judged_by_their_mean_and_not_their_extremes():
    extremes = {s.REWARD_MAX: through((0, 1), every=8), s.REWARD_MIN: through((0, 0), every=8)}
    mean = through((0, 0.5), (30, 0.7), spread=0.15, every=8)
    standing, _ = outcome({**extremes, s.STEP_REWARD_MEAN: mean})
    assert standing.improving and standing.recent == pytest.approx(0.7, abs=0.02)


@pytest.mark.parametrize(("envs", "shown"), [(1, s.REWARD_MAX), (4, s.STEP_REWARD_MEAN)])
def test_a_fall_with_no_episodes_points_at_a_series_that_the_run_has(envs, shown):
    rewards = through((0, 0), (30, 1), (50, 1), (55, 0), spread=0.1, every=4)
    series = dict.fromkeys((s.REWARD_MAX, s.REWARD_MIN, shown), rewards)
    _, (alert,) = outcome(series, {"hyperparameters": {"n_envs": envs}})
    assert alert.series == shown


@pytest.mark.parametrize(("last_update", "is_blamed"), [(60_000, False), (STEPS, True)])
def test_updates_are_not_blamed_for_a_fall_after_the_last_of_them(last_update, is_blamed):
    returns, norms = through(*RISE, (60, 120), (60.1, 9)), curve(np.ones_like, last_update, 500)
    series = {s.EPISODE_RETURN: returns, s.GRAD_NORM: norms}
    _, (alert,) = outcome(series, {"facts": {"is_own_loop": True}})
    assert ("updates are the likely cause" in alert.advice) == is_blamed
    assert ("since step 60,000" in alert.advice) != is_blamed


@pytest.mark.parametrize("glitch", [-1e9, 1e9])
@pytest.mark.parametrize("episode", [3, 40, 1300, 1900])
@pytest.mark.parametrize("shape", ["gains and holds", "falls", "never moves"])
def test_one_episode_with_a_huge_return_changes_no_verdict(shape, episode, glitch):
    corners, expected = SHAPES[shape]
    points = through(*corners, spread=10)
    points.values[episode] = glitch
    standing, _ = outcome({s.EPISODE_RETURN: points})
    assert standing.learning == expected
    assert max(map(abs, (standing.first, standing.best, standing.recent))) < 200


def test_an_ending_full_of_huge_returns_is_no_glitch():
    points = through(*RISE, spread=10)
    points.values[-140::20] = -1e9
    assert outcome({s.EPISODE_RETURN: points})[0].recent < -1e6


def test_returns_that_run_away_have_fallen_however_much_they_vary():
    points = through(*RISE, spread=10)
    points.values[-160:] = -(10 ** np.random.default_rng(0).uniform(4, 12, 160))
    points.values[-160::40] = -1e15
    assert outcome({s.EPISODE_RETURN: points}, events=[("end", STEPS, {"status": "finished"})])[1]
