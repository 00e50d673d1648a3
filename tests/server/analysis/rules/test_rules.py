"""Each row is a stream and all the alerts that it must give, which is often none."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlvitals.protocol import signals as s
from rlvitals_server.analysis.points import Points
from support.judging import curve, judge

W, C, INFO, OVER = "warning", "critical", "info", None


def noise(t, size=0.3):
    return np.exp(np.random.default_rng(len(t)).normal(0, size, len(t)))


def compounding(doubling, start=4000):
    return lambda t: 2.0 ** (np.maximum(0, t - start) / doubling) * noise(t, 0.1)


def between(start, end, inside, outside=0.0):
    return lambda t: np.where((t >= start) & (t < end), inside, outside)


def flat(value, **options):
    return curve(lambda _: value, **options)


def episodes(mean):
    return curve(lambda t: mean(t) * noise(t), every=40)


def hyper(**values):
    return {"hyperparameters": values}


def traits(*classes, **values):
    return {"traits": {"lineage": list(classes), **values}}


LEARNS = episodes(lambda t: np.minimum(20 + t / 20, 400))
FREEZES = curve(between(0, 10_000, 0.9, 0.001))
FALLS = episodes(lambda t: np.where(t < 12_000, np.minimum(20 + t / 20, 400), 20))
ONE_LEAP = curve(lambda t: np.where(t == 12_032, 30, 0.02), every=256)
LATE_RISE = curve(lambda t: (t - 16_500) / 1000 + 3 * (t % 200 > 0), every=100)[165:]
ONE = {s.REWARD_ABS_MAX: flat(1)}
UNIT_BOX = traits(action_half_range=1.0)
GIGABYTES = {"memory_limit": 8e9, "total_steps": 1_000_000}
MASKABLE = traits("MaskablePPO", action_branches=[213])
ODD_BATCH = hyper(n_steps=65, n_envs=1, batch_size=64, normalize_advantage=True)

TABLE = {
    "observation compounds": (
        {s.OBS_ABS_MAX: curve(compounding(300))},
        {},
        [("observation_scale", W), ("observation_scale", C)],
    ),
    "observation compounds and is put right": (
        {s.OBS_ABS_MAX: curve(lambda t: np.where(t < 9000, compounding(500)(t), 1))},
        {},
        [("observation_scale", W), ("observation_scale", OVER)],
    ),
    "observation changes its unit": (
        {s.OBS_ABS_MAX: curve(between(5000, 10**6, 1e5, 1))},
        {},
        [("observation_scale", W)],
    ),
    "observation drifts and never resets": (
        {
            s.OBS_ABS_MAX: curve(lambda t: np.maximum(1, (t - 4000) / 40)),
            s.EPISODE_LENGTH: flat(50),
        },
        {},
        [("observation_scale", W)],
    ),
    "observation spikes and heals": ({s.OBS_ABS_MAX: curve(between(5000, 5100, 1e6, 1))}, {}, []),
    "observation drifts in bursts": (
        {s.OBS_ABS_MAX: curve(lambda t: (1 + (t / 300) ** 2) * noise(t, 2))},
        {},
        [("observation_scale", W)],
    ),
    "observation is a clock in long episodes": (
        {s.OBS_ABS_MAX: curve(lambda t: t % 90_000, steps=200_000, every=4)},
        {},
        [],
    ),
    "observation grows from tiny to ordinary": (
        {s.OBS_ABS_MAX: curve(lambda t: 1e-6 * compounding(700)(t))},
        {},
        [],
    ),
    "observation is large from the start": ({s.OBS_ABS_MAX: flat(1e13)}, {}, []),
    "one reward overflows when squared": (
        {s.REWARD_ABS_MAX: curve(lambda t: np.where(t % 3000, 1, 1e30))},
        {},
        [("reward_scale", C)],
    ),
    "the first episodes were lucky, and then it was solved": (
        {
            s.ENTROPY_SHARE: FREEZES,
            s.REWARD_MEAN: curve(
                lambda t: np.where(t > 500, np.minimum(1, t / 9000), 1), every=500
            ),
        },
        {},
        [],
    ),
    "an env's own loss is NaN": (
        {"eval/win_loss_ratio": flat(np.inf, every=500), "env/packet_loss": flat(np.nan)},
        {},
        [("nonfinite_metric", INFO)],
    ),
    "sparse reward compounds": (
        {s.REWARD_ABS_MAX: curve(lambda t: (t % 300 == 0) * compounding(1000)(t))},
        {},
        [("reward_scale", W)],
    ),
    "sparse reward is found late": (
        {
            s.REWARD_ABS_MAX: curve(lambda t: np.where((t > 9000) & (t % 50 == 0), 1e4, 0.01)),
            s.GRAD_NORM: curve(lambda t: np.clip((t - 9000) * 10, 0.1, 3e4), every=64),
        },
        {},
        [],
    ),
    "the gradient of a second optimiser explodes": (
        {
            **dict.fromkeys((s.GRAD_NORM, f"{s.GRAD_NORM}/pi"), curve(noise, every=16)),
            f"{s.GRAD_NORM}/q_optimizer": curve(compounding(1000), every=16),
        },
        {},
        [("gradient_explosion", W)],
    ),
    "a model of the env grows sure of itself": (
        {f"{s.GRAD_NORM}/model_optimizer": curve(compounding(1000), every=16)},
        {},
        [],
    ),
    "the gradient of the first optimiser explodes, and later has a second name": (
        {
            s.GRAD_NORM: curve(compounding(1000), every=16),
            f"{s.GRAD_NORM}/q": curve(compounding(1000), every=16)[101:],
        },
        {},
        [("gradient_explosion", W)],
    ),
    "gradient explodes by itself": (
        {**ONE, s.GRAD_NORM: curve(compounding(1000), every=16)},
        {},
        [("gradient_explosion", W)],
    ),
    "gradient is wild": ({s.GRAD_NORM: curve(lambda t: 50 * noise(t, 2), every=8)}, {}, []),
    "sigma explodes": ({s.STD_MAX: curve(compounding(2000))}, UNIT_BOX, [("std_explosion", W)]),
    "sigma grows to suit a wide box": (
        {s.STD_MAX: curve(compounding(2000))},
        traits(action_half_range=100.0),
        [],
    ),
    "logged sigma explodes": (
        {s.LOGGED_STD: curve(compounding(1000), every=500)},
        {},
        [("std_explosion", W)],
    ),
    "logged sigma quadruples": (
        {s.LOGGED_STD: curve(lambda t: 1 + t / 6000, every=500)},
        {},
        [("std_explosion", W)],
    ),
    "logged sigma doubles": ({s.LOGGED_STD: curve(lambda t: 1 + t / 20_000, every=500)}, {}, []),
    "sigma collapses": ({s.STD_MIN: curve(compounding(-1000))}, {}, [("std_collapse", W)]),
    "sigma shrinks with precision": ({s.STD_MIN: curve(compounding(-2200))}, {}, []),
    "sigma shrinks and ratios grow": (
        {s.STD_MIN: curve(compounding(-2000)), s.LOG_RATIO_MAX: flat(20, every=256)},
        {},
        [("std_collapse", W)],
    ),
    "KL is huge for a while": (
        {s.APPROX_KL: curve(between(3000, 6000, 5, 0.02), every=256)},
        {},
        [("update_size", W), ("update_size", OVER)],
    ),
    "KL is high and spikes": (
        {s.APPROX_KL: curve(lambda t: np.where(t % 2560, 0.1, 30), every=256)},
        {},
        [],
    ),
    "one update overflows the ratio": (
        {s.LOG_RATIO_MAX: curve(lambda t: np.where(t == 19_200, 375, 1), every=256)},
        {},
        [("update_size", W)],
    ),
    "one update has an absurd KL": (
        {s.APPROX_KL: curve(lambda t: np.where(t == 2560, 7e17, 0.02), every=256)},
        {},
        [("update_size", W), ("update_size", OVER)],
    ),
    "one large update, and the reward stays down": (
        {s.APPROX_KL: ONE_LEAP, s.EPISODE_RETURN: FALLS},
        {},
        [("update_size", W), ("reward_collapse", W)],
    ),
    "the first update does harm before there is a level of reward": (
        {
            s.APPROX_KL: curve(lambda t: np.where(t == 256, 30, 0.02), every=256),
            s.EPISODE_RETURN: episodes(lambda t: np.where(t < 600, 20, 9)),
        },
        {},
        [("update_size", W)],
    ),
    "one large update does no harm": ({s.APPROX_KL: ONE_LEAP, s.EPISODE_RETURN: LEARNS}, {}, []),
    "the reward falls": ({s.EPISODE_RETURN: FALLS}, {}, [("reward_collapse", W)]),
    "evaluation stays where training began": (
        {s.EPISODE_RETURN: LEARNS, s.EVAL_REWARD_MEAN: curve(lambda t: 20 * noise(t), every=1000)},
        {"total_steps": 20_000},
        [("evaluation_gap", W)],
    ),
    "evaluation catches up": (
        {s.EPISODE_RETURN: LEARNS, s.EVAL_REWARD_MEAN: curve(between(0, 7000, 9, 400), every=500)},
        {"total_steps": 20_000},
        [],
    ),
    "evaluation is often unlucky": (
        {
            s.EPISODE_RETURN: LEARNS,
            s.EVAL_REWARD_MEAN: curve(lambda t: np.where(t % 3000, 20, 400), every=1000),
        },
        {"total_steps": 20_000},
        [],
    ),
    "evaluation counts a smaller reward, and gains too": (
        {s.EPISODE_RETURN: LEARNS, s.EVAL_REWARD_MEAN: curve(lambda t: t / 20_000, every=1000)},
        {"total_steps": 20_000},
        [("evaluation_gap", INFO)],
    ),
    **{
        f"evaluation costs five times as much, in episodes of {length} steps to {usual}": (
            {
                s.EPISODE_RETURN: episodes(lambda t: np.interp(t, (0, 5000), (-400, -150))),
                s.EPISODE_LENGTH: curve(between(2000, 10**6, usual, 200), every=40),
                s.EVAL_REWARD_MEAN: curve(lambda t: -750 * noise(t), every=1000),
                s.EVAL_LENGTH_MEAN: curve(lambda t, length=length: length, every=1000),
            },
            {"total_steps": 20_000},
            expected,
        )
        for length, usual, expected in (
            (200, 200, [("evaluation_gap", W)]),
            (1000, 200, []),
            (1000, 130, [("evaluation_gap", W)]),
        )
    },
    "log-ratio nears overflow": (
        {s.LOG_RATIO_MAX: curve(lambda t: t / 250, every=256)},
        {},
        [("update_size", W)],
    ),
    "logits explode": ({s.LOGIT_GAP: curve(compounding(1500))}, {}, [("logit_explosion", W)]),
    "logits grow once it is solved": (
        {s.LOGIT_GAP: curve(compounding(1500)), s.EPISODE_RETURN: LEARNS},
        {},
        [("logit_explosion", INFO)],
    ),
    "logits share an offset": ({s.LOGIT_MAX: flat(500)}, {}, []),
    "entropy goes because it is solved": (
        {s.ENTROPY_SHARE: FREEZES, s.EPISODE_RETURN: LEARNS},
        {},
        [],
    ),
    "entropy and reward both go": (
        {
            s.ENTROPY_SHARE: FREEZES,
            s.EPISODE_RETURN: episodes(lambda t: np.where(t < 10_000, 20 + t / 20, 9)),
        },
        {},
        [("reward_collapse", W), ("policy_collapse", C)],
    ),
    "logged entropy and reward both go": (
        {
            s.NEGATIVE_ENTROPY: curve(between(0, 10_000, -0.69, -1e-4), every=500),
            s.REWARD_MEAN: curve(lambda t: np.where(t < 10_000, 20 + t / 20, 9), every=500),
        },
        {},
        [("reward_collapse", W), ("policy_collapse", C)],
    ),
    "entropy flickers above a ruined run": (
        {
            s.ENTROPY_SHARE: curve(lambda t: np.where((t < 4000) | (t % 3000 < 400), 0.9, 0.001)),
            s.EPISODE_RETURN: episodes(lambda t: np.where(t < 4000, 20, 9)),
        },
        {},
        [("policy_collapse", C)],
    ),
    "only the length improves": (
        {
            s.ENTROPY_SHARE: FREEZES,
            s.EPISODE_RETURN: flat(1, every=40),
            s.EPISODE_LENGTH: episodes(lambda t: np.maximum(6, 40 - t / 100)),
        },
        {"total_steps": 20_000},
        [],
    ),
    "a trained policy is certain from the start": (
        {s.ENTROPY_SHARE: flat(0.001), s.EPISODE_RETURN: flat(500, every=40)},
        {},
        [],
    ),
    "Q leaves its bound": (
        {**ONE, s.VALUE_MAX: curve(compounding(1200))},
        hyper(gamma=0.99),
        [("value_divergence", W)],
    ),
    "Q leaves the bound of rewards that a script may have scaled": (
        {**ONE, s.VALUE_MAX: curve(lambda t: np.minimum(compounding(1200)(t), 5000))},
        {**hyper(gamma=0.99), "facts": {"may_reshape_rewards": True}},
        [("value_divergence", INFO)],
    ),
    "Q leaves that bound whatever the scale": (
        {**ONE, s.VALUE_MAX: curve(compounding(900))},
        {**hyper(gamma=0.99), "facts": {"may_reshape_rewards": True}},
        [("value_divergence", INFO), ("value_divergence", W)],
    ),
    "Q overshoots mildly": ({**ONE, s.VALUE_MAX: curve(lambda t: t / 100)}, hyper(gamma=0.99), []),
    "Q is mostly the entropy term": (
        {**ONE, s.VALUE_MAX: curve(lambda t: t / 20), s.LOGGED_TEMPERATURE: flat(1)},
        hyper(gamma=0.99, target_entropy=-17.0),
        [],
    ),
    "value loss explodes in a log": (
        {s.VALUE_LOSS: curve(compounding(500), every=500)},
        {},
        [("value_loss_growth", W)],
    ),
    "the loss of Q-learning grows ten thousandfold": (
        {s.TOTAL_LOSS: curve(compounding(1100), every=200)},
        {},
        [("value_loss_growth", W)],
    ),
    "value loss grows with the returns": (
        {
            s.VALUE_LOSS: curve(lambda t: 1 + (t / 1000) ** 4, every=100),
            s.EPISODE_RETURN: episodes(lambda t: 10 + (t / 300) ** 2),
        },
        {},
        [],
    ),
    "value loss is huge from the start": (
        {s.VALUE_LOSS: flat(1e12, every=256), s.EPISODE_RETURN: episodes(lambda t: 1e7)},
        {"total_steps": 30_000},
        [("value_loss_scale", INFO), ("value_loss_scale", W), ("not_learning", INFO)],
    ),
    "value loss is huge, though rewards are not": (
        {**ONE, s.VALUE_LOSS: flat(1e12, every=256)},
        {},
        [],
    ),
    "evaluations are flat, until episodes rise for too short a time to tell": (
        {s.EVAL_REWARD_MEAN: flat(5, every=256), s.EPISODE_RETURN: LATE_RISE},
        {"total_steps": 20_000},
        [("not_learning", INFO), ("not_learning", OVER)],
    ),
    "value loss is huge, and it learns": (
        {s.VALUE_LOSS: flat(1e12, every=256), s.EPISODE_RETURN: LEARNS},
        {"total_steps": 20_000},
        [("value_loss_scale", INFO)],
    ),
    "Q diverges, and the temperature follows": (
        {
            **ONE,
            s.VALUE_MAX: curve(lambda t: 50 * compounding(1000)(t)),
            s.LOGGED_TEMPERATURE: curve(compounding(1000)),
        },
        hyper(gamma=0.99, target_entropy=-2.0, ent_coef="auto"),
        [("entropy_coefficient", W), ("value_divergence", W), ("value_divergence", C)],
    ),
    "temperature explodes": (
        {**ONE, s.LOGGED_TEMPERATURE: curve(compounding(2000))},
        hyper(target_entropy=4.0, ent_coef="auto"),
        [("entropy_coefficient", W)],
    ),
    "temperature rises to the rewards": (
        {s.REWARD_ABS_MAX: flat(500), s.LOGGED_TEMPERATURE: curve(compounding(2000))},
        hyper(target_entropy=-2.0, ent_coef="auto"),
        [],
    ),
    "learning rate goes negative": (
        {s.LEARNING_RATE: curve(lambda t: 9000 - t, every=256)},
        {"total_steps": 20_000},
        [("learning_rate", C)],
    ),
    "learning rate overshoots": (
        {s.LEARNING_RATE: curve(lambda t: 19_900 - t, every=256)},
        {"total_steps": 19_900},
        [("learning_rate", INFO)],
    ),
    "each of many short trainings overshoots": (
        {s.LEARNING_RATE: curve(lambda t: np.where(t % 768, 1e-3, -5e-4), every=256)},
        {},
        [("learning_rate", INFO), ("learning_rate", W)],
    ),
    "their schedule is then clamped": (
        {s.LEARNING_RATE: curve(lambda t: np.where((t % 768 > 0) | (t > 9000), 2, -1), every=256)},
        {},
        [("learning_rate", INFO), ("learning_rate", W), ("learning_rate", None)],
    ),
    "each of many long trainings overshoots": (
        {s.LEARNING_RATE: curve(lambda t: np.where(t % 2560, 1e-3, -1e-4), every=256)},
        {},
        [("learning_rate", INFO)],
    ),
    "memory leaks": (
        {s.MEMORY: curve(lambda t: 1e9 + t * 1e5, every=200)},
        GIGABYTES,
        [("memory_growth", W)],
    ),
    "memory leaks too slowly to matter": (
        {s.MEMORY: curve(lambda t: 1e9 + t * 1e5, every=200)},
        {**GIGABYTES, "total_steps": 20_000},
        [("memory_growth", INFO)],
    ),
    "a replay buffer fills": (
        {
            s.MEMORY: curve(lambda t: 1e9 + t * 1e5, every=200),
            s.REPLAY_MEMORY: curve(lambda t: t * 1e5, every=170),
        },
        GIGABYTES,
        [],
    ),
    "memory jumps once": ({s.MEMORY: curve(between(0, 9000, 1e9, 3e9), every=200)}, GIGABYTES, []),
    "one NaN": (
        {s.NONFINITE_OBS: curve(between(100, 101, 1))},
        {},
        [("nonfinite_observation", C), ("nonfinite_observation", OVER)],
    ),
    "a NaN that keeps returning does not flap": (
        {s.NONFINITE_REWARD: curve(lambda t: t % 6000 == 0, steps=60_000, every=10)},
        {},
        [("nonfinite_reward", C), ("nonfinite_reward", OVER), ("nonfinite_reward", C)],
    ),
    "NaN weights": (
        {s.NONFINITE_WEIGHTS: curve(between(500, 10**6, 9), every=50)},
        {},
        [("nonfinite_weights", C)],
    ),
    "NaN loss, logged rarely": (
        {"train/loss": flat(np.nan, every=6000), "x": flat(1)},
        {},
        [("nonfinite_metric", C)],
    ),
    "NaN where it means nothing": (
        {s.EXPLAINED_VARIANCE: flat(np.nan, every=500), "eval/mean": flat(np.nan, every=500)},
        {},
        [("nonfinite_metric", INFO)],
    ),
    "an empty mask": (
        {s.LEGAL_ACTIONS_MIN: curve(between(19_000, 19_001, 0, 1))},
        {},
        [("empty_mask", C)],
    ),
    "no progress": (
        {s.EPISODE_RETURN: episodes(lambda t: 20)},
        {"total_steps": 20_000},
        [("not_learning", INFO)],
    ),
    "no progress in the warm-up": (
        {s.EPISODE_RETURN: episodes(lambda t: 20)},
        {"total_steps": 30_000, **hyper(learning_starts=20_000)},
        [],
    ),
    "progress": ({s.EPISODE_RETURN: LEARNS}, {"total_steps": 20_000}, []),
    "a minibatch of one": ({}, {**MASKABLE, **ODD_BATCH}, [("minibatch_of_one", C)]),
    "PPO guards against that": ({}, {**traits("PPO"), **ODD_BATCH}, []),
    "old sb3-contrib": (
        {},
        {**MASKABLE, "versions": {"sb3_contrib": "2.7.1"}},
        [("simplex_rounding", W)],
    ),
    "new sb3-contrib": ({}, {**MASKABLE, "versions": {"sb3_contrib": "2.10.0"}}, []),
    "an empty branch": ({}, traits(action_branches=[3, 0]), [("empty_action_branch", C)]),
    **{
        fact: ({}, {"facts": {fact: True}}, [("misread_actions", W)])
        for fact in ("ignores_action_start", "ignores_integer_actions")
    },
    "wide and squashed": ({}, traits(squashed=True, action_half_range=1e6), [("action_bounds", W)]),
    "wide and clipped": ({}, traits(squashed=False, action_half_range=1e6), []),
    "unmasked evaluation": (
        {},
        traits("MaskablePPO", plain_evaluation=True),
        [("unmasked_evaluation", W)],
    ),
}


@pytest.mark.parametrize("row", TABLE)
def test_rule(row):
    series, config, expected = TABLE[row]
    assert [(found.rule, found.severity) for found in judge(series, config)] == expected


@pytest.mark.parametrize("cuts", [(), [(step, step) for step in range(0, 300, 7)]])
def test_a_trainer_that_counts_iterations_is_judged_too(cuts):
    series = {
        s.GRAD_NORM: curve(compounding(10, start=100), steps=300),
        s.APPROX_KL: curve(between(50, 400, 50, 0.01), steps=300),
        s.OBS_ABS_MAX: curve(lambda t: noise(t), steps=300),
    }
    findings = judge(series, hyper(n_envs=4096), cuts=cuts, source="run")
    assert [found.rule for found in findings] == ["update_size", "gradient_explosion"]


@pytest.mark.parametrize("seed", range(8))
def test_rare_jackpots_that_happen_to_meet_are_no_growth(seed):
    random, steps = np.random.default_rng(seed), 300_000
    rewards = np.where(random.random(steps) < 0.002, 100 * random.pareto(1, steps), 1)
    assert judge({s.REWARD_ABS_MAX: curve(lambda _: rewards, steps)}) == []


@pytest.mark.parametrize(("count", "rule"), [(1, "nonfinite_reward"), (0, "nonfinite_metric")])
def test_a_nan_reward_is_told_once_though_the_networks_have_no_probe(count, rule):
    series = {
        s.REWARD_ABS_MAX: curve(between(500, 501, np.nan, 1), 1000),
        s.NONFINITE_REWARD: curve(between(500, 501, count), 1000),
    }
    told = [("nonfinite", 500, {"what": "reward"})] * count
    assert [found.rule for found in judge(series, events=told, source="run")] == [rule]


def test_a_loop_may_turn_tiny_rewards_into_basis_points():
    series = {s.REWARD_ABS_MAX: flat(1e-3), s.VALUE_MAX: curve(lambda t: np.minimum(t / 50, 150))}
    config = {**hyper(gamma=0.95), "facts": {"may_reshape_rewards": True}}
    assert [found.severity for found in judge(series | {s.EPISODE_RETURN: LEARNS}, config)] == [
        INFO
    ]


SEASONS = episodes(
    lambda t: (
        np.minimum(20 + t / 20, 400)
        * between(11_000, 14_000, 0.05, 1)(t)
        * between(16_500, 10**6, 0.05, 1)(t)
    )
)


@pytest.mark.parametrize("cuts", [(), [(step, step) for step in range(0, 20_000, 333)]])
def test_a_collapse_is_over_once_the_reward_is_back(cuts):
    series = {s.ENTROPY_SHARE: FREEZES, s.EPISODE_RETURN: SEASONS}
    found = [each for each in judge(series, cuts=cuts) if each.rule == "policy_collapse"]
    assert [each.severity for each in found] == [C, OVER]


@pytest.mark.parametrize("cuts", [(), [(step, step) for step in range(0, 3000, 31)]])
@pytest.mark.parametrize(
    ("masked_from", "logit", "seen", "legal_gap", "warns"),
    [
        (0, 1, 1, 5, False),
        (3, 1, 1, 5, False),
        (3, 1, 1, 90, True),
        (600, 1, 1, 5, True),
        (3, 60, 1, 5, True),
        (3, 1, 500, 5, True),
    ],
)
def test_a_shallow_mask_is_no_explosion(masked_from, logit, seen, legal_gap, warns, cuts):
    series = {
        s.LOGIT_GAP: curve(lambda t: 103.3 * (t >= masked_from) + between(0, 900, 1, legal_gap)(t)),
        s.LOGIT_MAX: flat(logit),
        s.OBS_ABS_MAX: flat(seen),
        s.GRAD_NORM: flat(1, every=512),
    }
    found = judge(series, cuts=cuts, start={"weights": {"fresh": True}})
    assert [each.severity for each in found if each.rule == "logit_explosion"] == [W] * warns


def outcome(findings):
    return sorted((f.step, f.rule, f.key, f.severity or "", f.title, f.summary) for f in findings)


@pytest.mark.parametrize("row", [row for row, (series, *_) in TABLE.items() if series])
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32))
def test_how_the_stream_is_cut_never_changes_the_alerts(row, seed):
    series, config, _ = TABLE[row]
    whole, random = judge(series, config), np.random.default_rng(seed)
    # The steps at which something happened are the most delicate places to cut.
    steps = [*random.integers(0, 20_000, 30), *(f.step + d for f in whole for d in (-1, 0, 0))]
    cuts = [(step, random.integers(1000)) for step in steps]
    assert outcome(judge(series, config, cuts=cuts)) == outcome(whole)


def test_an_exponential_trend_gets_a_forecast_in_steps_and_time():
    series = {
        s.STD_MAX: curve(lambda t: np.exp(t / 2000)),
        s.STD_MAX_ACTION: flat(1, every=500),
        s.WALL_TIME: curve(lambda t: t / 300, every=100),
    }
    (alert,) = judge(series, {**UNIT_BOX, **hyper(ent_coef=0.5)})
    assert alert.forecast.step == pytest.approx(2000 * np.log(1.8e19), rel=0.01)
    assert alert.summary.startswith("σ of action 1 grew from 1 to ")
    after = alert.forecast.from_step
    assert alert.summary.endswith(f"float32 about 84,000 steps (5 min) after step {after:,}.")
    assert alert.advice.startswith("ent_coef=0.5 is the likely cause: try 0.01.")


def test_a_trend_that_has_changed_its_pace_is_forecast_at_the_new_one():
    quicker = curve(lambda t: np.exp(t / 2000 + np.maximum(0, t - 8000) / 500))
    _, critical = judge({s.STD_MAX: quicker}, UNIT_BOX)
    assert critical.forecast.step == pytest.approx((np.log(1.8e19) + 16) * 400, rel=0.01)


def test_a_trend_that_fits_badly_gets_no_forecast():
    (alert,) = judge({s.STD_MAX: curve(lambda t: np.maximum(1, (t - 2000) / 20))}, UNIT_BOX)
    assert alert.forecast is None
    assert "At this rate" not in alert.summary


@pytest.mark.parametrize("last_step", [840, 5000])
def test_one_huge_observation_is_told_at_its_step_with_its_own_feature(last_step):
    steps = np.arange(1, last_step + 1)
    series = {
        s.OBS_ABS_MAX: Points(steps, np.where(steps == 840, 1e30, 1.0)),
        s.OBS_LARGEST_FEATURE: Points(steps, np.where(steps == 840, 1.0, 2.0)),
    }
    (alert,) = judge(series, traits(observation_shapes=[["", [3]]]))
    assert (alert.step, alert.title) == (840, "Observation obs[1] is out of scale")


@pytest.mark.parametrize("row", [0, 60, 127])
def test_a_huge_reward_stays_open_until_its_rollout_is_trained_on(row):
    steps = 256 * np.arange(1, 3 * 128)
    series = {s.REWARD_ABS_MAX: Points(steps, np.where(steps == steps[row], 1e30, 1.0))}
    fired, resolved = judge(series, hyper(n_steps=128, n_envs=256))
    assert fired.step == steps[row] and resolved.step > steps[127]


def test_a_second_huge_reward_is_told_though_none_came_between():
    steps = np.arange(1, 32_000)
    series = {s.REWARD_ABS_MAX: Points(steps, np.isin(steps, [1000, 30_000]) * 1e30)}
    told = [finding.step for finding in judge(series) if finding.severity]
    assert told == [1000, 30_000]


def test_the_growing_feature_is_named():
    shapes = traits(observation_shapes=[["camera", [2, 2]], ["wallet", [3]]])
    series = {s.OBS_ABS_MAX: curve(compounding(1000)), s.OBS_LARGEST_FEATURE: flat(6, every=500)}
    assert "obs['wallet'][2]" in judge(series, shapes)[0].title


def test_not_learning_says_what_may_explain_it():
    series = {s.EPISODE_RETURN: episodes(lambda t: 20), s.OBS_ABS_MAX: flat(4000)}
    (alert,) = [f for f in judge(series, {"total_steps": 20_000}) if f.rule == "not_learning"]
    assert "Observations reach 4,000" in alert.advice
    assert "came trained" not in alert.advice
    loaded = {"weights": {"digest": "a", "fresh": False}}
    found = judge(series, {"total_steps": 20_000}, start=loaded)
    assert ["came trained" in f.advice for f in found if f.rule == "not_learning"] == [True]


@pytest.mark.parametrize(
    ("row", "cause", "blames_target"),
    [
        ("Q diverges, and the temperature follows", "value_divergence", False),
        ("temperature explodes", "entropy_coefficient", True),
    ],
)
def test_the_target_entropy_is_blamed_only_if_it_may_be_out_of_reach(row, cause, blames_target):
    findings = judge(*TABLE[row][:2])
    assert {found.cause for found in findings} == {cause}
    assert any("target_entropy" in found.advice for found in findings) == blames_target


@pytest.mark.parametrize(("target", "is_blamed"), [(0.4, False), (0.68, True)])
def test_a_discrete_policy_can_reach_the_logarithm_of_its_actions(target, is_blamed):
    told = {**hyper(target_entropy=target), "facts": {"action_branches": [2]}}
    (alert,) = judge({s.LOGGED_TEMPERATURE: curve(compounding(1000), every=16)}, told)
    assert ("a uniform choice among these actions has 0.693" in alert.advice) == is_blamed


@pytest.mark.parametrize(("certain_from", "blames_env"), [(3000, True), (15_000, False)])
def test_a_policy_that_was_certain_at_its_best_did_not_collapse_then(certain_from, blames_env):
    series = {
        s.ENTROPY_SHARE: curve(between(0, certain_from, 0.9, 0.001)),
        s.EPISODE_RETURN: episodes(lambda t: np.where(t < 15_000, 20 + t / 20, 9)),
    }
    (alert,) = (found for found in judge(series) if found.rule == "policy_collapse")
    assert ("whether the env changed" in alert.advice) == blames_env
    assert alert.since > 10_000


def test_a_harmful_update_is_dated_and_a_schedule_is_given_as_measured():
    rate = curve(lambda t: np.where(t == 12_032, 0.5, 1e-3), every=256)
    series = {s.APPROX_KL: ONE_LEAP, s.EPISODE_RETURN: FALLS, s.LEARNING_RATE: rate}
    alert = judge(series, hyper(learning_rate="schedule decay"))[0]
    assert alert.since == 12_032
    assert "its KL divergence was 30" in alert.summary
    assert "Lower learning_rate: it is 0.001, and has been 0.5." in alert.advice
    series[s.LEARNING_RATE] = curve(lambda t: np.where(t < 12_032, 1e-3, 0.5), every=256)
    alert = judge(series, hyper(learning_rate=1e-3))[0]
    assert "optimiser's is 0.5, though learning_rate was set to 0.001." in alert.advice


@pytest.mark.parametrize(
    ("is_fresh", "first", "expected"), [(False, 30, INFO), (False, 3, W), (True, 30, W)]
)
def test_a_model_may_come_with_large_logits(is_fresh, first, expected):
    gaps = curve(lambda t: np.where(t < 500, first, 90))
    (alert,) = judge({s.LOGIT_GAP: gaps}, start={"weights": {"fresh": is_fresh}})
    assert alert.severity == expected


def test_logits_have_not_begun_to_explode_while_their_gap_is_ordinary():
    gaps = curve(lambda t: np.where(t < 12_000, np.minimum(t / 500, 5), 200))
    (alert,) = judge({s.LOGIT_GAP: gaps})
    assert 11_000 < alert.since <= 12_000


@pytest.mark.parametrize("cuts", [(), [(4096, 1)], [(4500, 0)], [(5120, 3)]])
def test_an_extreme_ratio_is_dated_by_its_own_update(cuts):
    steps = np.repeat(np.arange(1024, 9000, 1024), 8)
    sizes = np.where(np.arange(len(steps)) == 28, 115.0, 0.1)
    (alert,) = judge({s.LOG_RATIO_MAX: Points(steps, sizes)}, cuts=cuts)
    assert (alert.since, alert.summary[:13]) == (4096, "At step 4,096")


def test_a_logs_large_update_may_have_come_at_any_time_since_the_row_before():
    series = {s.APPROX_KL: ONE_LEAP, s.EPISODE_RETURN: FALLS}
    before = ONE_LEAP.steps[ONE_LEAP.values.argmax() - 1]
    alert = judge(series, {"imported": {"format": "progress.csv"}}, source="import")[0]
    assert f"from before step {before:,}." in alert.advice


@pytest.mark.parametrize(("last", "is_worse"), [(9, True), (20, False)])
def test_a_collapse_below_the_first_reward_may_be_a_wrong_sign(last, is_worse):
    returns = episodes(lambda t: np.interp(t, [1000, 3000], [20, last]))
    entropy = curve(lambda t: np.where(t < 12_000, 0.9, 0.001))
    (alert,) = judge({s.ENTROPY_SHARE: entropy, s.EPISODE_RETURN: returns})
    assert ("the sign of your loss" in alert.advice) == is_worse
