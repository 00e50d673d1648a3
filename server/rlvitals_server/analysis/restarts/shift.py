"""Did the level of the returns jump, by more than noise and the run's own trend explain?

A jump must hold against each account of what would have happened without the restart: the level
stays, the trend of the two windows goes on, and the longer trend before them goes on.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rlvitals.protocol.wire import Values
from rlvitals_server.analysis.restarts.verdict import critical_t

# One-sided critical values. benchmarks/verdicts.py shows the error rates that they give together.
Z_LEVEL = 2.1
Z_LONG_TREND = 2.35
Z_LOCAL_TREND = 1.85
# The local trend is the noisiest account, and matters less when the long one backs it.
Z_LOCAL_TREND_BACKED = 1.6
TRIMMED_SHARE = 0.02
# A curve may bend anywhere. So a jump that only its trend implies, against the windows' own
# difference, must also show in this share of each.
EDGE_SHARE, Z_EDGE = 0.2, 1.85


@dataclass(frozen=True)
class Sample:
    steps: Values
    returns: Values

    @property
    def size(self) -> int:
        return len(self.returns)


@dataclass(frozen=True)
class _Fit:
    size: int
    centre: float
    mean: float
    spread: float  # the sum of squared distances from `centre`
    slope: float
    variance: float  # about the line

    @property
    def slope_variance(self) -> float:
        return self.variance / self.spread if self.spread else 0.0


def mean_of(values: Values) -> float:
    """On a window of episodes, NumPy's own takes three times as long."""
    return float(np.add.reduce(values)) / len(values)


def _fit(sample: Sample) -> _Fit:
    """A straight line, with the most extreme residuals pulled in so that no jackpot decides."""
    centre = mean_of(sample.steps)
    offsets = sample.steps - centre
    spread = float(offsets @ offsets)

    def line(returns: Values) -> tuple[float, float, Values]:
        mean = mean_of(returns)
        centred = returns - mean
        slope = float(offsets @ centred) / spread if spread else 0.0
        return mean, slope, centred - slope * offsets

    mean, slope, residuals = line(sample.returns)
    if cut := round(TRIMMED_SHARE * sample.size):
        ordered = np.sort(residuals)
        pulled_in = np.minimum(np.maximum(residuals, ordered[cut]), ordered[-1 - cut])
        mean, slope, residuals = line(sample.returns - residuals + pulled_in)
    # Pulling in the tails hides some of the mean's own variance.
    variance = float(residuals @ residuals) / (sample.size - 2) / (1 - 2 * cut / sample.size) ** 2
    return _Fit(sample.size, centre, mean, spread, slope, variance)


def _wander(history: Sample, window: int) -> float:
    """How many times more a window's mean varies than independent episodes would make it.

    Episodes share the policy that played them, and updates move it back and forth.
    """
    size = window // 2
    count = history.size // size
    if count < 5:
        return 1.0
    blocks = history.returns[-count * size :].reshape(count, size)
    bends = np.diff(blocks.mean(axis=1), 2) ** 2
    expected = np.convolve(blocks.var(axis=1, ddof=1) / size, [1, 4, 1], "valid")
    ratios = bends[expected > 0] / expected[expected > 0]
    # Chance alone puts the ratio above 1 half the time. The cap keeps one old leap from ruling.
    return max(1.0, float(ratios.clip(max=16).mean()) / 1.25) if len(ratios) else 1.0


def _side_at_the_edge(before: Sample, after: Sample, rounding: float) -> int:
    """By the last episodes before the restart and the first after it."""
    old, new = (each.returns[each.steps.argsort(kind="stable")] for each in (before, after))
    count = max(3, round(EDGE_SHARE * min(before.size, after.size)))
    old, new = old[-count:], new[:count]
    error = math.sqrt(float(old.var(ddof=1) + new.var(ddof=1)) / count + rounding)
    jump, limit = mean_of(new) - mean_of(old), critical_t(Z_EDGE, 2 * count - 2) * error
    return (jump > limit) - (jump < -limit)


def compare(
    before: Sample, after: Sample, history: Sample
) -> Literal["up", "down", "trend", "level"]:
    """`history` ends with the episodes of `before`. "trend" is a difference that was under way."""
    old, new = _fit(before), _fit(after)
    difference, distance = new.mean - old.mean, new.centre - old.centre
    # Unequal windows of skewed returns fool Welch's estimate, so the larger variance guards it.
    pooled = (old.variance * old.size + new.variance * new.size) / (old.size + new.size)
    noise = max(
        old.variance / old.size + new.variance / new.size, pooled * (1 / old.size + 1 / new.size)
    )
    rounding = (1e-6 * max(abs(old.mean), abs(new.mean))) ** 2
    wander = (_wander(history, max(before.size, 20)) - 1) * 2 * old.variance / old.size

    def side(slope: float, slope_variance: float, reach: float, z: float) -> int:
        error = math.sqrt(noise + wander + rounding + slope_variance * reach**2)
        excess = difference - slope * reach
        limit = critical_t(z, min(old.size, new.size) - 2) * error
        return (excess > limit) - (excess < -limit)

    spread = old.spread + new.spread or math.inf
    local = (old.slope * old.spread + new.slope * new.spread) / spread
    local_variance = old.variance * (old.spread / spread) + new.variance * (new.spread / spread)
    local_variance /= spread
    sides, certain_slope = [], 0.0
    backed = history.size >= 1.8 * before.size
    if backed:
        recent = slice(-3 * before.size, None)
        long = _fit(Sample(history.steps[recent], history.returns[recent]))
        sides.append(side(long.slope, long.slope_variance, distance, Z_LONG_TREND))
        if long.slope * local > 0 and long.slope**2 > 6 * long.slope_variance:
            certain_slope = min(long.slope, local, key=abs)
    z_local = Z_LOCAL_TREND_BACKED if backed else Z_LOCAL_TREND
    sides.append(side(local, local_variance, distance, z_local))
    # A run that was clearly climbing had got beyond its last window's mean when it stopped.
    sides.append(side(certain_slope, 0.0, float(before.steps.max()) - old.centre, Z_LEVEL))
    if sides[0] * difference < 0:
        sides.append(_side_at_the_edge(before, after, rounding))
    if sides[0] and len(set(sides)) == 1:
        return "up" if sides[0] > 0 else "down"
    return "trend" if side(0.0, 0.0, 0.0, Z_LEVEL) else "level"
