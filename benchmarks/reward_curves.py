"""How made-up reward curves are judged, by seeded simulation.

    python benchmarks/reward_curves.py [--seeds 10] [--first-seed 0] [--each]

Each shape is tried at several lengths, and as each thing that a trainer may log. It counts how each
ends: `warned` is wrong for a sound one, and `improving` for a ruined one.
"""

import argparse
from collections import Counter, defaultdict
from itertools import product

import numpy as np

from rlvitals.protocol import signals
from rlvitals_server.analysis.events import read_event
from rlvitals_server.analysis.points import Points
from rlvitals_server.analysis.rules import engine
from rlvitals_server.analysis.rules.config import rule_book
from rlvitals_server.analysis.rules.learning import learning
from rlvitals_server.analysis.setup import Setup

EPISODES, LENGTH, WINDOW = (400, 2000, 10_000), 200, 100


def normal(spread, wander=0.0):
    """`wander` is the spread of a level that changes 50 times in a run."""

    def draw(rng, level):
        knots = np.convolve(rng.normal(0, wander, 53), [0.7, 0.5, 0.4, 0.3], "valid")
        slow = np.interp(np.linspace(0, 49, len(level)), np.arange(50), knots)
        return level + slow + rng.normal(0, spread, len(level))

    return draw


def survival(rng, level):
    """As in CartPole, where an episode is as long as its return."""
    return np.clip(np.round(level * rng.lognormal(0, 0.35, len(level))), 8, 500)


def success(rng, level):
    return (rng.random(len(level)) < level) * 1.0


def disasters(rng, level):
    return normal(20)(rng, level) - 600 * (rng.random(len(level)) < 0.04)


SOLVED, DIP = [(0, 20), (0.3, 450)], [(0.4, 450), (0.41, 150), (0.45, 150), (0.47, 450)]
# How returns are drawn, and the corners of their level over the share of episodes played.
SOUND = {
    "solved": (survival, SOLVED),
    "a dip": (survival, [*SOLVED, *DIP]),
    "steady": (normal(30), SOLVED),
    "wandering": (normal(200, 90), [(0, 0), (1, 1000)]),
    "a wandering plateau": (normal(60, 40), SOLVED),
    "negative": (normal(120), [(0, -1300), (0.2, -200)]),
    "worse at first": (normal(60), [(0, -180), (0.1, -600), (0.4, -100), (1, 200)]),
    "rare disasters": (disasters, [(0, -100), (0.3, 250)]),
    "late successes": (success, [(0, 0), (0.4, 0.01), (1, 0.4)]),
    "some successes": (success, [(0, 0), (0.3, 0.3)]),
    "flat": (normal(10), [(0, 20)]),
    "flat and wandering": (normal(10, 5), [(0, 20)]),
    "flat with successes": (success, [(0, 0.03)]),
}


def ruin(at, top, bottom):
    return [(at, top), (at + 1e-6, bottom)]


RUINED = {
    **{f"at {at:.0%}": (normal(30), [*SOLVED, *ruin(at, 450, 20)]) for at in (0.5, 0.86, 0.93)},
    "short episodes at 70%": (survival, [*SOLVED, *ruin(0.7, 450, 9)]),
    "short episodes after a dip": (survival, [*SOLVED, *DIP, *ruin(0.7, 450, 9)]),
    "gradual": (normal(40), [*SOLVED, (0.6, 450), (1, 20)]),
    "from the peak": (normal(40), [(0, 20), *ruin(0.85, 450, 10)]),
    "wandering": (normal(200, 90), [(0, 0), (0.5, 1000), *ruin(0.8, 1000, 0)]),
    "negative": (normal(120), [(0, -1300), (0.2, -200), *ruin(0.7, -200, -1500)]),
    "successes": (success, [(0, 0), (0.4, 0.3), *ruin(0.7, 0.3, 0)]),
    "a trained model": (normal(20), [(0, 300), *ruin(0.5, 300, 10)]),
}


def single_episodes(steps, returns):
    return {signals.EPISODE_RETURN: Points(steps, returns)}


def running_mean(steps, returns):
    ends = np.arange(4, len(returns) + 1, 4)
    starts, sums = np.maximum(0, ends - WINDOW), np.cumsum([0, *returns])
    means = (sums[ends] - sums[starts]) / (ends - starts)
    return {signals.REWARD_MEAN: Points(steps[ends - 1], means)}


def iterations(steps, returns):
    means = returns.reshape(-1, 10).mean(axis=1)
    return {signals.REWARD_MEAN: Points(np.arange(1, len(means) + 1), means)}


FORMS = (single_episodes, running_mean, iterations)


def outcome(shape, form, episodes, seed):
    """One of "warned", "dip", and what `learning` can be."""
    draw, corners = shape
    level = np.interp(np.arange(episodes) / episodes, *zip(*corners, strict=True))
    returns = draw(np.random.default_rng([seed, episodes]), level)
    lengths = returns if draw is survival else np.full(episodes, LENGTH)
    series = form(np.cumsum(lengths).astype(np.int64), returns)
    end, state = max(int(points.steps[-1]) for points in series.values()), {}
    config = {"facts": {"counts_env_steps": form is not iterations}}
    events = [read_event("end", end, {"status": "finished"}, 0.0)]
    attempt = Setup("run", sent_config=config, sent_state={})
    findings = engine.judge(rule_book({}), state, series, events, step=end, attempt=attempt)
    if any(finding.rule == "reward_collapse" for finding in findings):
        return "warned"
    return "dip" if (standing := learning(state)).is_dipping else standing.learning


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--each", action="store_true", help="a line for each shape")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    counts = defaultdict(Counter)
    for kind, shapes in (("sound", SOUND), ("ruined", RUINED)):
        for (name, shape), form, episodes, seed in product(shapes.items(), FORMS, EPISODES, seeds):
            row = kind, name if options.each else "", form.__name__
            counts[row][outcome(shape, form, episodes, seed)] += 1
    for row, counted in counts.items():
        print(*row, dict(sorted(counted.items())))


if __name__ == "__main__":
    main()
