"""Each quiet fault and its healthy twins, as a stream and all the alerts that it must give."""

import numpy as np
import pytest

from rlvitals.protocol import signals as s
from rlvitals_server.analysis.points import Points
from support.judging import curve, judge
from support.trainers import FakeTrainer

W, INFO, OVER = "warning", "info", None
# What the rules on reward curves make of these streams is their own tests' concern.
OTHERS = ("not_learning", "policy_collapse", "reward_collapse", "logit_explosion")


def every(value, steps=256):
    return curve(value if callable(value) else lambda _: value, every=steps)


def during(start, end, inside, outside=0.0):
    return lambda t: np.where((t >= start) & (t < end), inside, outside)


def config(total=20_000, settings=None, **facts):
    known = {"counts_env_steps": True, "measures_policy_change": True}
    return {"total_steps": total, "hyperparameters": settings or {}, "facts": known | facts}


def weights(change, trainable=1, optimised=1, rate=1e-3):
    values = (change, trainable, optimised, rate)
    names = (s.POLICY_CHANGE, s.POLICY_TRAINABLE, s.POLICY_OPTIMISED, s.LEARNING_RATE)
    return dict(zip(names, map(every, values), strict=True))


def logged(kl, rate, entropy):
    names = (s.APPROX_KL, s.LOGGED_LEARNING_RATE, s.NEGATIVE_ENTROPY)
    return dict(zip(names, map(every, (kl, rate, entropy)), strict=True))


def ratio(size, rounding=1.2e-7):
    return {s.FIRST_LOG_RATIO: every(size), s.POLICY_ROUNDING: every(rounding)}


def running(age, still=0, gain=0):
    names = (s.EPISODE_AGE, s.STILL_STEPS, s.STILL_REWARD_GAIN, s.STILL_ENV, s.OLDEST_ENV)
    return dict(zip(names, map(every, (age, still, gain, 2, 2)), strict=True))


def instant(count):
    return {s.INSTANT_ENVS: every(count), s.INSTANT_ENV: every(5)}


def saturated(share, one_sided, depth):
    names = (s.ACTION_SATURATION, s.ACTION_ONE_SIDED, s.ACTION_DEPTH)
    return dict(zip(names, map(every, (share, one_sided, depth)), strict=True))


def pace(env=1e-3, update=1e-3, callbacks=0, other=1e-3):
    names = (s.ENV_SECONDS, s.UPDATE_SECONDS, s.CALLBACK_SECONDS, s.OTHER_SECONDS)
    return dict(zip(names, map(every, (env, update, callbacks, other)), strict=True))


def box(low, high, **facts):
    return config(action_box=[[-1, 1], [low, high]], action_half_range=(high - low) / 2, **facts)


def paid(cost, sign=-1):
    sizes, ends = every(cost, 1), np.arange(200, 20_001, 200)
    returns = Points(ends, sign * sizes.values.reshape(-1, 200).sum(axis=1))
    return {s.REWARD_ABS_MAX: sizes, s.EPISODE_RETURN: returns}


def since(step):
    return lambda t: np.maximum(0, t - step)


FLAT = {s.EPISODE_RETURN: every(lambda t: 20 + np.sin(t), 40)}
LEARNS = {s.EPISODE_RETURN: every(lambda t: 20 + t / 20, 40)}
BLIND = {s.OBS_CHANGES: every(0), s.START_CHANGES: every(0)}
UNIT_NOISE = {s.STD_MAX: every(1, 64), s.OBS_CHANGES: every(1)}
FIXED_LENGTH = {s.EPISODE_LENGTH: every(32, 32)}
EARLY_EPISODES = {s.EPISODE_LENGTH: every(32, 32)[:100]}
VARIED_EPISODES = {s.EPISODE_LENGTH: every(lambda t: t / 32, 32)[:100]}
LATE_SLOW = during(8000, 30_000, 0.02, 1e-3)
ECHOED = {s.ECHO_FEATURE: every(3)[:1], s.OBS_ABS_MAX: every(during(5000, 5100, 1e4, 1), 4)}
BUSY = during(3000, 30_000, 2e-3, 1e-3)
PLAIN, REPLAYS = config(), config(has_replay_buffer=True)
LEAPS, DEAD = during(500, 600, 5, 0.1), {s.HIDDEN_INACTIVE: every(0.95)}
REPLAY = {**config(replay_bytes=56 * 10**9, replay_steps=10**6), "memory_limit": 16 * 10**9}

# The stream, the configuration, the alerts, and words in the first of them.
TABLE = {
    "a rate of zero": (
        weights(during(0, 4000, 0.01), rate=during(0, 4000, 1e-3)),
        PLAIN,
        [("frozen_weights", W)],
        "since step 3,840. The learning rate is 0.",
    ),
    "a rate that has decayed": (weights(0, rate=1e-25), PLAIN, [("frozen_weights", W)], "is 1e-25"),
    "no optimiser": (weights(0, optimised=0), PLAIN, [("frozen_weights", W)], "No optimiser"),
    "no gradient, and then one": (
        weights(during(9000, 30_000, 0.01)),
        PLAIN,
        [("frozen_weights", W), ("frozen_weights", OVER)],
        "no gradient reaches them",
    ),
    "weights creep": (weights(1e-8, rate=3e-10) | FLAT, PLAIN, [("frozen_weights", W)], "3e-10"),
    "no reward to learn from": (weights(1e-8) | FLAT | {s.REWARD_ABS_MAX: every(0)}, PLAIN, []),
    "copies with no reward": (weights(0, optimised=0) | {s.REWARD_ABS_MAX: every(0)}, PLAIN, []),
    "copies that become certain": (
        weights(during(0, 5000, 0.01), optimised=0) | LEARNS | {s.ENTROPY_SHARE: every(0)},
        PLAIN,
        [],
    ),
    "weights settle": (weights(during(0, 5000, 0.01, 1e-8)) | LEARNS, PLAIN, []),
    "a schedule ends at zero": (weights(during(0, 17_000, 0.01), rate=0), PLAIN, []),
    "a schedule starts at zero": (weights(during(2500, 30_000, 0.01), rate=0), PLAIN, []),
    "an actor waits for its critic": (weights(during(2500, 30_000, 0.01), 0, 0), PLAIN, []),
    "a policy that is all noise has no gradient": (
        weights(during(0, 5000, 0.01)) | {s.STD_MIN: every(1e6)},
        PLAIN,
        [],
    ),
    "a certain policy has no gradient": (
        weights(during(0, 5000, 0.01)) | LEARNS | {s.ENTROPY_SHARE: every(0)},
        PLAIN,
        [],
    ),
    "a long warm-up": (
        {},
        config(settings={"learning_starts": 50_000}),
        [("frozen_weights", W)],
        "learning_starts is 50,000",
    ),
    "a warm-up over several calls": (
        {},
        config(settings={"learning_starts": 50_000}, trains_in_parts=True),
        [],
    ),
    "a log with no KL and no rate": (
        logged(1e-12, 0, -5),
        {"total_steps": 20_000},
        [("frozen_weights", W)],
        "KL divergence has been 0",
    ),
    "a log with no KL and one entropy": (
        logged(0, 1e-3, -5) | FLAT,
        {"total_steps": 20_000},
        [("frozen_weights", W)],
        "entropy has not changed",
    ),
    "a log of one step for each rollout": (
        logged(0, 1e-3, lambda t: -5 + t / 5000) | FLAT,
        {"total_steps": 20_000},
        [],
    ),
    "a log with only its rate": (
        {s.LOGGED_LEARNING_RATE: every(0)},
        {"total_steps": 20_000},
        [("frozen_weights", W)],
        "rate has been 0",
    ),
    "a log of a line search": (
        {s.LOGGED_LEARNING_RATE: every(0), s.LOGGED_STD: every(lambda t: 1 - t / 30_000)},
        {"total_steps": 20_000},
        [],
    ),
    "a rate that throws a Q-network's weights": (
        weights(LEAPS, rate=0.3) | DEAD | FLAT,
        REPLAYS,
        [("update_size", W)],
        "5 times their own size",
    ),
    "the same, but it learns": (weights(LEAPS, rate=0.3) | DEAD | LEARNS, REPLAYS, []),
    "a rate that leaves no gradient": (
        weights(during(500, 600, 5, 0), rate=0.3),
        PLAIN,
        [("frozen_weights", W)],
        "0.3 can leave",
    ),
    "a high rate beside a low one": (
        weights(during(500, 600, 5, 0)) | {s.HIGHEST_LEARNING_RATE: every(0.3)},
        PLAIN,
        [("frozen_weights", W)],
        "0.3 can leave",
    ),
    "costs stop at once": (
        paid(during(0, 8000, 1)),
        PLAIN,
        [("dead_reward", INFO)],
        "about step 7,",
    ),
    "rewards stop and come back": (
        paid(during(8000, 12_000, 0, 1), sign=1),
        PLAIN,
        [("dead_reward", W), ("dead_reward", OVER)],
        "exactly 0",
    ),
    "only the first weekend is a surprise": (
        paid(lambda t: t % 7000 < 5000, sign=1),
        PLAIN,
        [("dead_reward", W), ("dead_reward", OVER)],
        "about step 4,",
    ),
    "rewards stop early": (paid(during(0, 1500, 1), 1), PLAIN, [("dead_reward", W)], "step 1,"),
    "rewards stop after one empty episode": (
        paid(lambda t: (t < 8000) & ((t < 7000) | (t > 7200)), sign=1),
        PLAIN,
        [("dead_reward", W)],
        "step 7,9",
    ),
    "nights pay nothing": (paid(lambda t: t % 3600 < 1800, sign=1), PLAIN, []),
    "costs are learnt away": (paid(lambda t: t * 37 % 100 > (t - 4000) / 40), PLAIN, []),
    "rare costs stop": (paid(lambda t: (t < 8000) & (t % 20 == 0)), PLAIN, []),
    "a goal is held within one episode": (
        paid(during(0, 8000, 1)) | {s.EPISODE_RETURN: every(-200, 200)[:30]},
        PLAIN,
        [],
    ),
    "the same leap on-policy, with no KL to show it": (
        weights(LEAPS, rate=0.3) | DEAD | FLAT,
        config(on_policy=True),
        [("update_size", W)],
        "5 times their own size",
    ),
    "a linear model": (weights(LEAPS, rate=0.3) | FLAT, REPLAYS, []),
    "weights that are loaded": (weights(LEAPS) | DEAD | FLAT, REPLAYS, []),
    "masks are left out": (
        ratio(3) | {s.MASK_SPARSITY: every(0.9, 4)},
        PLAIN,
        [("rollout_mismatch", W)],
        "action masks",
    ),
    "dropout": (
        ratio(0.005),
        config(layer_that_differs_in_training="net.1 (Dropout)"),
        [("rollout_mismatch", W)],
        "net.1 (Dropout)",
    ),
    "rounding": (ratio(0.005), PLAIN, []),
    "rounding in 16 bits": (ratio(0.05, 2**-7), PLAIN, []),
    "rounding under a small sigma": (ratio(0.1) | {s.STD_MIN: every(0.05, 4)}, PLAIN, []),
    "weights are loaded once": (ratio(during(5000, 5256, 2)), PLAIN, []),
    "blind, with a state behind the rewards": (
        BLIND | {s.REWARD_MEMORY: every(0.9)},
        PLAIN,
        [("constant_observation", W)],
        "rewards follow a state",
    ),
    "blind, with episodes of many lengths": (
        BLIND | VARIED_EPISODES,
        PLAIN,
        [("constant_observation", W)],
        "ends episodes",
    ),
    "blind, and no better": (BLIND | FLAT, PLAIN, [("constant_observation", W)], "not improved"),
    "a bandit": (BLIND | LEARNS | FIXED_LENGTH | {s.REWARD_MEMORY: every(0.05)}, PLAIN, []),
    "a bandit that was solved at once": (BLIND | FLAT | {s.EPISODE_LENGTH: every(1, 8)}, PLAIN, []),
    "a hard contextual bandit": (
        {**BLIND, **FLAT, s.START_CHANGES: every(1), s.EPISODE_LENGTH: every(1, 8)},
        PLAIN,
        [],
    ),
    "a sensor dies": (
        dict.fromkeys(BLIND, every(during(0, 8000, 1))),
        PLAIN,
        [("constant_observation", W)],
        "used to differ",
    ),
    "a policy learns to stand still": (
        BLIND | {s.OBS_CHANGES: every(during(0, 8000, 1))},
        PLAIN,
        [],
    ),
    "an env jams": (
        running(since(3200), since(3200)) | VARIED_EPISODES,
        PLAIN,
        [("endless_episode", W)],
        "env 2",
    ),
    "a time limit is lost": (
        running(since(3200)) | EARLY_EPISODES,
        PLAIN,
        [("endless_episode", W)],
        "the limit was 32",
    ),
    "it balances for ever": (running(since(3200)) | VARIED_EPISODES, PLAIN, []),
    "a final state with no end": (
        running(since(0), since(50)),
        PLAIN,
        [("endless_episode", W)],
        "No episode has ended",
    ),
    "it stays where the reward is": (running(since(0), since(5000), gain=0.5), PLAIN, []),
    "some envs end at once": (
        FLAT | instant(3),
        PLAIN,
        [("instant_episodes", INFO), ("instant_episodes", W)],
        "3 envs, such as env 5,",
    ),
    "one does in a run that learns": (
        LEARNS | instant(during(0, 16_000, 1)),
        PLAIN,
        [("instant_episodes", INFO), ("instant_episodes", OVER)],
        "in env 5 end",
    ),
    "one does in a run that learns late": (
        {s.EPISODE_RETURN: every(lambda t: 20 + np.sin(t) + since(12_000)(t), 40)} | instant(1),
        PLAIN,
        [("instant_episodes", each) for each in (INFO, W, OVER, INFO)],
        "in env 5 end",
    ),
    "one does for a moment": (FLAT | instant(during(12_000, 12_500, 1)), PLAIN, []),
    "copied envs": (
        {s.COPIED_ENVS: every(3)[:1]},
        config(settings={"n_envs": 8}),
        [("identical_envs", W)],
        "3 of the 8 envs",
    ),
    "different envs": ({s.COPIED_ENVS: every(0)[:1]}, PLAIN, []),
    "a limit that terminates": (
        FIXED_LENGTH | {s.TRUNCATED_SHARE: every(0)},
        PLAIN,
        [("timeout_as_terminal", INFO)],
        "exactly 32 steps",
    ),
    "a steady policy's episodes": (
        {s.EPISODE_LENGTH: every(lambda t: 9 + t % 3 % 2, 10), s.TRUNCATED_SHARE: every(0)},
        PLAIN,
        [],
    ),
    "a limit that truncates": (FIXED_LENGTH | {s.TRUNCATED_SHARE: every(1)}, PLAIN, []),
    "huge observations": (
        {s.OBS_ABS_MAX: every(5000, 4), s.OBS_LARGEST_FEATURE: every(2)} | FLAT,
        config(observation_shapes=[["wallet", [3]]]),
        [("observation_scale", W)],
        "obs['wallet'][2] has been about 5,000",
    ),
    "huge observations, and it learns": ({s.OBS_ABS_MAX: every(5000, 4)} | LEARNS, PLAIN, []),
    "huge observations, and it gets back to chance": (
        {s.OBS_ABS_MAX: every(5000, 4), s.ENTROPY_SHARE: every(1, 4)} | LEARNS,
        PLAIN,
        [("observation_scale", W)],
        "still random",
    ),
    "huge observations that the policy scales": (
        {s.OBS_ABS_MAX: every(5000, 4), s.FEATURE_ABS_MAX: every(2)} | FLAT,
        PLAIN,
        [],
    ),
    "huge observations that a layer normalises": (
        {s.OBS_ABS_MAX: every(5000, 4)} | FLAT,
        config(has_normalising_layer=True),
        [],
    ),
    "tiny observations": (
        {s.OBS_ABS_MAX: every(1 / 255, 4)} | FLAT,
        PLAIN,
        [("observation_scale", W)],
        "too small",
    ),
    "an action feeds back": (
        ECHOED | {s.ACTION_SCALE: every(during(5000, 5100, 0.01, 1e-6), 4)},
        box(-1e6, 1e6),
        [("observation_scale", W)],
        "feature 3 is the last action",
    ),
    "an action is observed, and a sensor spikes": (
        ECHOED | {s.ACTION_SCALE: every(1e-6, 4)},
        box(-1e6, 1e6),
        [],
    ),
    "huge rewards": (
        {s.REWARD_ABS_MAX: every(1e6, 4), s.EXPLAINED_VARIANCE: every(0)} | FLAT,
        PLAIN,
        [("reward_scale", W)],
        "too large",
    ),
    "huge rewards that the critic follows": (
        {s.REWARD_ABS_MAX: every(1e4, 4), s.EXPLAINED_VARIANCE: every(0.8)} | FLAT,
        PLAIN,
        [],
    ),
    "tiny rewards": (
        {s.REWARD_ABS_MAX: every(1e-6, 4)} | FLAT,
        PLAIN,
        [("reward_scale", W)],
        "1e-06",
    ),
    "no reward yet": ({s.REWARD_ABS_MAX: every(0, 4)} | FLAT, PLAIN, []),
    "stuck on a bound": (
        saturated(1, 1, 20) | FLAT,
        PLAIN,
        [("action_saturation", W)],
        "whatever it observes",
    ),
    "bang-bang control": (saturated(1, 0, 20) | LEARNS, PLAIN, []),
    "it leans on a bound at first": (saturated(*[during(0, 8000, 1)] * 3) | FLAT, PLAIN, []),
    "a box of no width": ({}, box(1, 1), [("action_bounds", W)], "action 1 are 1"),
    "a wide box": (UNIT_NOISE | FLAT, box(-500, 500), [("action_bounds", W)], "sliver"),
    "a far box": (UNIT_NOISE | FLAT, box(50, 52), [("action_bounds", W)], "one bound"),
    "a narrow box": (UNIT_NOISE | FLAT, box(-1e-3, 1e-3), [("action_bounds", W)], "every action"),
    "a wide box, and it learns": (UNIT_NOISE | LEARNS, box(-500, 500), []),
    "a slow env": (pace(env=LATE_SLOW), PLAIN, [("slowdown", W)], "goes to the env: 20 ms"),
    "a slow update": (pace(update=LATE_SLOW), PLAIN, [("slowdown", W)], "in the update"),
    "an env that slows bit by bit": (
        pace(env=lambda t: 1e-3 + since(14_000)(t) * 2e-6),
        PLAIN,
        [("slowdown", W)],
        "in the env",
    ),
    "a slow spell on a busy machine": (
        pace(lambda t: BUSY(t) * during(15_000, 17_000, 20, 1)(t), BUSY, 0, BUSY),
        PLAIN,
        [],
    ),
    "a busy machine": (pace(LATE_SLOW, LATE_SLOW, 0, LATE_SLOW), PLAIN, []),
    "a machine that stays busy": (
        pace(*[during(8000, 30_000, 0.1, 1e-3)] * 4),
        PLAIN,
        [("slowdown", W)],
        "the machine",
    ),
    "a slow spell": (pace(env=during(8000, 10_000, 0.02, 1e-3)), PLAIN, []),
    "longer evaluations": (pace(callbacks=LATE_SLOW) | {s.EVAL_REWARD_MEAN: every(1)}, PLAIN, []),
    "a replay buffer that cannot fit": ({}, REPLAY, [("memory_growth", W)], "need 56.0 GB"),
    "a replay buffer that fits": ({}, {**REPLAY, "memory_limit": 64 * 10**9}, []),
}


def findings(row, cuts=()):
    series, sent, *_ = TABLE[row]
    return [f for f in judge(series, sent, cuts=cuts, source="run") if f.rule not in OTHERS]


@pytest.mark.parametrize("row", TABLE)
def test_rule(row):
    _, _, expected, *words = TABLE[row]
    found = findings(row)
    assert [(f.cause or f.rule, f.severity) for f in found] == expected
    if expected:
        assert words[0] in f"{found[0].title} {found[0].summary} {found[0].advice}"


@pytest.mark.parametrize("row", [row for row, (series, *_) in TABLE.items() if series])
def test_how_the_stream_is_cut_never_changes_the_alerts(row):
    whole, random = findings(row), np.random.default_rng(0)
    # Readings, and above all those that fired, are the most delicate places to cut.
    steps = [*256 * random.integers(0, 80, 20), *(f.step + d for f in whole for d in (-1, 0, 0))]
    assert findings(row, [(step, random.integers(1000)) for step in steps]) == whole


@pytest.mark.parametrize(
    ("is_own", "first", "fires"), [(False, 0.3, 1), (True, 0.3, 0), (True, 3, 1)]
)
def test_a_loop_may_fit_its_scaler_in_its_first_update(is_own, first, fires):
    series = ratio(lambda t: np.where(t == t[0], first, 0.005))
    found = [each.severity for each in judge(series, config(is_own_loop=is_own))]
    assert found == [W, None] * fires


@pytest.mark.parametrize(("status", "fires"), [("finished", True), ("stopped", False)])
@pytest.mark.parametrize("is_probed", [False, True])
def test_a_short_training_of_unknown_length_that_never_moved_is_named_at_its_end(
    status, fires, is_probed
):
    series = weights(0, optimised=0) if is_probed else logged(0, 0, -0.7)
    series = {name: points[:5] for name, points in series.items()}
    told = config(None, measures_policy_change=is_probed)
    found = judge(series, told, [("end", 2000, {"status": status})])
    assert [each.rule for each in found] == ["frozen_weights"] * fires


SYMPTOMS = {
    "action_saturation": (saturated(1, 1, 5), {}),
    "weight_leap": ({**weights(LEAPS, rate=0.1), **DEAD}, {"has_replay_buffer": True}),
    "observation_size": ({s.OBS_ABS_MAX: every(5000)}, {}),
    "action_bounds": (UNIT_NOISE, {"action_box": [[-900, 900]]}),
}


@pytest.mark.parametrize("rule", SYMPTOMS)
@pytest.mark.parametrize(
    ("length", "planned", "status", "outcome"),
    [
        (60_000, None, "finished", "failed"),
        (60_000, None, "stopped", "waiting"),
        (60_000, 10**6, "finished", "waiting"),
        (20_000, None, "finished", "waiting"),
    ],
)
def test_a_training_of_unknown_length_is_judged_by_the_length_that_it_had(
    make_api, rule, length, planned, status, outcome
):
    series, facts = SYMPTOMS[rule]
    trainer = FakeTrainer(api := make_api())
    trainer.send(events=[("config", 0, config(planned, **facts))])
    steps = np.arange(256, length, 256)
    columns = {name: np.interp(steps, each.steps, each.values) for name, each in series.items()}
    trainer.send(steps, {**columns, s.REWARD_MEAN: steps * 0 + 20})
    trainer.end(status)
    assert {each["rule"]: each["state"] for each in api.items("run", "checks")}[rule] == outcome


def journey(kind, size=1e-2):
    """The readings of 256 weights that take random steps, and are put back as `kind` says."""
    moves, places = size / 16 * np.random.default_rng(0).normal(size=(400, 256)), [np.zeros(256)]
    origin = places[0]
    for index, move in enumerate(moves, 1):
        kept = {
            "learning": 1,
            "synced": index % 7 > 0,
            "synced at first": index % 7 > 0 or index > 200,
            "meta": index % 7 > 0,
            "five seeds": index % 80 > 0,
        }
        if kind == "meta" and not index % 7:
            origin = origin + 0.03 * (places[-1] - origin)
        places.append(move if kind == "averaged" else places[-1] + move if kept[kind] else origin)
    lengths = (np.linalg.norm(each, axis=1) for each in (places[1:], np.diff(places, axis=0)))
    names, steps = (s.POLICY_DISTANCE, s.POLICY_CHANGE), 50 * np.arange(1, 401)
    return {name: Points(steps, values) for name, values in zip(names, lengths, strict=True)}


@pytest.mark.parametrize("cuts", [(), [(step, step) for step in range(0, 20_000, 350)]])
@pytest.mark.parametrize(
    ("kind", "size", "expected"),
    [
        ("synced", 1e-2, [W]),
        ("synced at first", 1e-2, [W, OVER]),
        ("averaged", 1e-5, [W]),
        ("averaged", 1e-1, []),
        ("five seeds", 1e-2, []),
        ("meta", 1e-2, []),
        ("learning", 1e-2, []),
        ("learning", 1e-6, []),
    ],
)
def test_updates_that_are_undone(kind, size, expected, cuts):
    found = judge(journey(kind, size), config(is_own_loop=True), cuts=cuts)
    assert [each.severity for each in found if each.rule == "undone_updates"] == expected


@pytest.mark.parametrize("cuts", [[], [(step, step) for step in range(0, 20_000, 512)]])
@pytest.mark.parametrize(
    ("growth", "levels", "expected"),
    [
        (1000, (60, 60), [INFO, W]),
        (1000, (60, 99), [INFO, W, OVER]),
        (1000, (90, 90), [INFO]),
        (1000, (130, 60), [INFO, OVER]),
        (10, (60, 60), []),
    ],
)
@pytest.mark.parametrize("series", [s.OBS_STD_GROWTH, s.RETURN_STD_GROWTH])
def test_a_normalisers_leap_is_a_warning_if_the_reward_suffers(
    series, growth, levels, expected, cuts
):
    """The reward has risen to 100 at the leap, and then has each of two `levels`."""
    at, (then, last) = [0, 4000, 8200, 8400, 15_000, 15_200], levels
    rewards = every(lambda t: np.interp(t, at, [10, 100, 100, then, then, last]) + np.sin(t), 10)
    stream = dict.fromkeys(
        (s.OBS_STD_GROWTH, s.RETURN_STD_GROWTH, s.OBS_STD_GROWTH_FEATURE), every(1)
    )
    stream |= {series: every(during(8192, 8193, growth, 1)), s.EPISODE_RETURN: rewards}
    found = judge(stream, config(observation_shapes=[["", [3]]]), cuts=cuts)
    found = [each for each in found if each.rule == "normaliser_leap"]
    assert [each.severity for each in found] == expected
    blamed = ("observation_scale", True) if series == s.OBS_STD_GROWTH else ("reward_scale", False)
    for each in (each for each in found if each.severity):
        assert (each.cause, "obs[1]" in each.title, each.since) == (*blamed, 7936)


@pytest.mark.parametrize(
    ("leaps", "reading_steps", "expected"),
    [
        ([6144], 256, [(INFO, 5888), (OVER, None)]),
        ([11_264, 14_080], 256, [(INFO, 11_008), (OVER, None), (INFO, 13_824), (W, 13_824)]),
        ([14_080, 14_336], 256, [(INFO, 13_824), (W, 13_824)]),
        ([16_000], 4000, [(INFO, 12_000), (W, 12_000)]),
    ],
)
def test_a_fall_is_put_down_only_to_the_leap_that_it_follows(leaps, reading_steps, expected):
    rewards = every(lambda t: np.interp(t, [0, 4000, 14_000, 14_001], [10, 99, 99, 9]) + t % 3, 10)
    level = every(1, reading_steps)
    stream = {s.RETURN_STD_GROWTH: level, s.OBS_STD_GROWTH_FEATURE: level}
    stream[s.OBS_STD_GROWTH] = every(lambda t: 1 + 999 * np.isin(t, leaps), reading_steps)
    found = judge({**stream, s.EPISODE_RETURN: rewards}, config())
    assert [(x.severity, x.since) for x in found if x.rule == "normaliser_leap"] == expected


def test_a_harmless_leap_ends_for_a_model_that_came_at_its_best():
    stream = {s.RETURN_STD_GROWTH: every(1), s.OBS_STD_GROWTH_FEATURE: every(1), **FLAT}
    stream[s.OBS_STD_GROWTH] = every(during(4096, 4097, 1000, 1))
    found = judge(stream, config(), start={"weights": {"fresh": False}})
    assert [each.severity for each in found if each.rule == "normaliser_leap"] == [INFO, OVER]


@pytest.mark.parametrize(
    ("interval", "is_fresh", "is_named"),
    [(100_000, True, True), (100_000, False, False), (200, True, False)],
)
def test_a_target_network_that_has_never_been_updated_is_named(interval, is_fresh, is_named):
    told = config(settings={"target_update_interval": interval})
    alerts = judge({**weights(1e-8), **FLAT}, told, start={"weights": {"fresh": is_fresh}})
    found = {each.rule: each.advice for each in alerts}
    for rule in ("frozen_weights", "not_learning"):
        assert ("target network has yet to be updated" in found[rule]) == is_named


@pytest.mark.parametrize(
    ("restart", "ending", "epsilon", "words"),
    [
        (60_000, "crashed", 0.05, "near the restart after step 60,000"),
        (60_000, "finished", 0.05, "as a curriculum"),
        (60_000, "finished", 0.8, "Epsilon went from 0.05 back up to 0.8 after step 60,000"),
        (30_000, "crashed", 0.8, "as a curriculum"),
    ],
)
def test_a_fall_that_begins_at_a_restart_points_to_it(make_api, restart, ending, epsilon, words):
    """One that has finished goes straight on, as in a loop of `learn()` calls."""
    api, steps = make_api(), np.arange(20, 100_001, 20)
    rewards = np.interp(steps, [0, 20_000, 60_000, 60_001], [9, 120, 120, 9]) + np.sin(steps)
    state = {"step": restart, "weights": {"digest": "abc", "updates": 5}}
    for start, part in ((0, steps <= restart), (restart, steps > restart)):
        trainer = FakeTrainer(api, start_counter=start)
        state["exploration_rate"] = epsilon if start else 0.05
        told = [("state", start, {"at": "start", "state": state})]
        trainer.send(steps[part], {s.EPISODE_RETURN: rewards[part]}, told)
        trainer.end(ending)
    (alert,) = [each for each in api.items("run", "alerts") if each["rule"] == "reward_collapse"]
    assert words in alert["advice"]
    assert "the updates are the likely cause" in alert["advice"]


def test_a_short_warm_up_with_the_policy_held_still_ends_quietly():
    series = {name: points[:5] for name, points in weights(0, trainable=0).items()}
    assert not judge(series, config(None), [("end", 2000, {"status": "finished"})])


def test_an_overwritten_observation_is_a_mismatch():
    (alert,) = judge({}, events=[("overwritten_observation", 8, {})])
    assert (alert.cause, alert.step) == ("rollout_mismatch", 8)


@pytest.mark.parametrize(
    ("size", "has_layer", "steps"),
    [
        (lambda t: 40 / t, True, []),
        (lambda t: 20 / t, False, [512]),
        (0.05, True, [22 * 256]),
        (0.5, True, [512]),
    ],
)
def test_a_young_normalising_layer_may_move_between_rollout_and_update(size, has_layer, steps):
    sent = config(is_own_loop=True, has_normalising_layer=True, has_running_layer=has_layer)
    found = judge(ratio(size), sent)
    assert [each.step for each in found if each.severity] == steps


@pytest.mark.parametrize("cut", [256, 512, 1024, 9000])
def test_the_still_one_of_several_policies_is_named(cut):
    told = [("still_policies", 512, {"names": ["prey"]}), ("still_policies", 9000, {})]
    (alert,) = judge(weights(0), PLAIN, told, [(cut, 0)])
    assert alert.title.startswith("A policy") and alert.summary.startswith("The weights of prey")


@pytest.mark.parametrize(("rewards", "severities"), [(LEARNS, [INFO]), (FLAT, [INFO, W])])
def test_updates_that_stop_are_a_warning_only_if_nothing_was_learnt(rewards, severities):
    told = [("no_update", step, {"steps": step - 9000}) for step in (12_000, 19_000)]
    found = [each for each in judge(rewards, PLAIN, told) if each.rule == "updates_stopped"]
    assert [(each.severity, each.since) for each in found] == [(each, 9000) for each in severities]
