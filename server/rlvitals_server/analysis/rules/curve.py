"""What one reward curve says: whether it has gained, and whether the gain is lost."""

import math
from bisect import bisect_left
from functools import cached_property
from itertools import pairwise
from statistics import fmean, median, stdev
from typing import Any, NamedTuple

import numpy as np

from rlvitals.protocol.wire import Values

FEWEST_GROUPS, MOST_GROUPS = 5, 80
# The first groups are never merged, since a quick learner leaves its first level within them.
KEPT_APART = 8
# A level has lasted if it is the median of this many groups in a row.
LASTING, RECENT = 5, 3
# Noise changes with the level, so each level's is measured on at least this many groups near it.
NOISE_GROUPS = 12
# The groups outside a hump that show how far it stands out.
FEWEST_OUTSIDE = 8
# A quick learner's first group holds much of its climb. So it counts less by this many spreads.
FIRST_SLACK = 3.0
# A rise from a low is a gain once it has made up this share of the way back to the first level.
RECOVERED = 0.25
# In a running mean over 100 episodes, ten successes of reward 1 make so much.
LUCKY_GAIN = 0.1
# A running mean wanders further than its change from one group to the next suggests: by a factor
# between these, which shows in how much more it bends over `LONG_BEND` groups than over one.
WANDER, LONG_BEND = (1.5, 7.0), 4
# A lone group that a few episodes have put so many times the curve's range outside it is a glitch.
GLITCH = 1000


class Level(NamedTuple):
    value: float
    error: float

    def is_above(self, other: "Level", errors: float, share: float) -> bool:
        """By so many standard errors, and by such a share of the larger size."""
        size = max(abs(self.value), abs(other.value))
        least = max(errors * math.hypot(self.error, other.error), share * size)
        return self.value - other.value > least


def extend(groups: list[list[Any]], step: int, mean: float, error: float) -> None:
    """Add a group, and merge the narrowest two if there are too many."""
    groups.append([step, float(f"{mean:.7g}"), float(f"{error:.3g}")])
    if len(groups) > MOST_GROUPS:
        at = min(
            range(KEPT_APART, MOST_GROUPS - NOISE_GROUPS),
            key=lambda index: groups[index + 1][0] - groups[index - 1][0],
        )
        (_, *one), (end, *other) = groups[at : at + 2]
        groups[at : at + 2] = [[end, (one[0] + other[0]) / 2, math.hypot(one[1], other[1]) / 2]]


def _without_glitches(groups: list[list[Any]]) -> list[list[Any]]:
    """Such as physics that blew up. Its noise would hide every gain and fall near it."""
    if len(groups) <= FEWEST_GROUPS:
        return groups
    means, rare = sorted(group[1] for group in groups), max(1, len(groups) // 10)
    low, high = means[rare], means[-1 - rare]
    if not 0 < (reach := GLITCH * (high - low)) < max(low - means[0], means[-1] - high):
        return groups
    outside = [max(low - mean, mean - high) for _, mean, _ in groups]
    far = {index for index, distance in enumerate(outside) if distance > reach}
    # The last group may be the beginning of a ruin.
    lone = {i for i in far if far.isdisjoint((i - 1, i + 1)) and i + 1 < len(groups)}
    glitches = {index for index in lone if outside[index] < 2 * groups[index][2]}
    return [group for index, group in enumerate(groups) if index not in glitches]


class Curve:
    """Groups in order, each [step, mean, standard error]. The error of a lone value is 0."""

    def __init__(
        self, groups: list[list[Any]], smoothed_from: float = math.inf, earlier: Level | None = None
    ) -> None:
        """From that step on, the groups are of a running mean. `earlier` came before them all."""
        self.earlier, groups = [earlier] if earlier else [], _without_glitches(groups)
        self.steps: list[int] = [group[0] for group in groups]
        self.means: list[float] = [group[1] for group in groups]
        self.size, self._groups, self._smoothed_from = len(groups), groups, smoothed_from
        self._unsmoothed = bisect_left(self.steps, smoothed_from)

    def with_group(self, step: int, mean: float, error: float) -> "Curve":
        return Curve([*self._groups, [step, mean, error]], self._smoothed_from, *self.earlier)

    @property
    def is_long_enough(self) -> bool:
        return self.size >= FEWEST_GROUPS

    @cached_property
    def recent(self) -> float:
        return median(self.means[-RECENT:])

    def own_error(self, start: int, end: int) -> float:
        """Of a group like these, from the spread within them."""
        own = [group[2] ** 2 for group in self._groups[start:end]]
        return math.sqrt(sum(own) / len(own))

    # The rest need a curve that is long enough.

    @property
    def peaks_smoothed(self) -> bool:
        return self.peak + LASTING // 2 >= self._unsmoothed

    @cached_property
    def is_all_luck(self) -> bool:
        """A running mean has left the constant floor that it began on by only a few successes."""
        floor, top = self.means[0], max(self.lasting.max(), self.recent)
        has_floor = floor == self.means[1] == min(self.means)
        return bool(has_floor and self.peaks_smoothed and top - floor < LUCKY_GAIN)

    def _bends(self, lag: int, start: int = 0) -> Values:
        means = np.array(self.means[start:])
        bends: Values = np.abs(means[: -2 * lag] - 2 * means[lag:-lag] + means[2 * lag :])
        return bends

    def _wander(self) -> float:
        (least, most), start = WANDER, self._unsmoothed
        if self.size - start < 4 * LONG_BEND:
            return (least + most) / 2
        long, short = (median(self._bends(lag, start).tolist()) for lag in (LONG_BEND, 1))
        return float(max(least, min(most, 1.5 * (long / short) ** 2))) if long < 9 * short else most

    @cached_property
    def _variances(self) -> list[float]:
        """Of each group, from how it bends the curve, which a trend does not."""
        bends = self._bends(1)
        bends[self._unsmoothed :] *= self._wander()
        found: list[float] = (bends**2 / 6).tolist()
        return [found[0], *found, found[-1]]

    def noise(self, start: int, end: int) -> float:
        """The standard deviation of a group like these.

        It goes by them and those before, since what comes after a peak may be far noisier.
        """
        high = max(end - 1, FEWEST_GROUPS) if start else max(end - 1, NOISE_GROUPS)
        nearby = self._variances[max(0, min(start, high - NOISE_GROUPS)) : high]
        if len(nearby) >= NOISE_GROUPS:
            # One jump to a new level bends it twice, and is no noise.
            nearby = sorted(nearby)
            nearby[-2:] = [min(variance, 6 * nearby[-3]) for variance in nearby[-2:]]
        # So few bends may be small by chance.
        doubt = 1 + 6 / (len(nearby) - 2) ** 2
        return max(doubt * math.sqrt(sum(nearby) / len(nearby)), self.own_error(start, end))

    def level(self, start: int, end: int) -> Level:
        count = end - start
        return Level(sum(self.means[start:end]) / count, self.noise(start, end) / math.sqrt(count))

    def beginnings(self, before: int, below: float = math.inf) -> list[Level]:
        """The first level, measured on ever more groups. Only those that are `below` a value."""
        counts = [2**power for power in range(max(1, before // 2).bit_length())]
        return [self.level(0, count) for count in counts if sum(self.means[:count]) / count < below]

    def endings(self) -> list[Level]:
        counts = {RECENT, max(RECENT, self.size // 4)}
        return [self.level(self.size - count, self.size) for count in sorted(counts)]

    @cached_property
    def lasting(self) -> Values:
        """The median of each `LASTING` groups in a row, by the first of them."""
        rows = np.arange(self.size - LASTING + 1)[:, None] + np.arange(LASTING)
        return np.sort(np.array(self.means)[rows])[:, LASTING // 2]

    @cached_property
    def peak(self) -> int:
        """The middle group of those with the best lasting level."""
        return int(self.lasting.argmax()) + LASTING // 2

    def lasting_level(self, middle: int) -> Level:
        start = middle - LASTING // 2
        return Level(self.lasting.item(start), self.level(start, start + LASTING).error)

    @cached_property
    def best(self) -> Level:
        return self.lasting_level(self.peak)

    @cached_property
    def plateau(self) -> Level | None:
        """The best long level. It shows a gain that is small beside each group's own noise."""
        if self.size < 2 * NOISE_GROUPS:
            return None
        start = int(np.convolve(self.means, np.ones(NOISE_GROUPS), "valid").argmax())
        level = self.level(start, end := start + NOISE_GROUPS)
        # A running mean's groups share their episodes, so together they count as one.
        return level if end <= self._unsmoothed else Level(level.value, self.noise(start, end))

    @cached_property
    def hump(self) -> tuple[Level, Level] | None:
        """The worst of the best groups, and what lies outside their hump, with its spread."""
        means, left = self.means, self.peak - LASTING // 2
        right = left + LASTING - 1
        floor = min(means[left : right + 1])
        top = max(range(left, right + 1), key=means.__getitem__)
        halfway = (means[0] + floor) / 2
        while left and (means[left] > halfway or means[left - 1] < means[left]):
            left -= 1
        while right + 1 < self.size and means[right] > halfway:
            right += 1
        if len(rest := means[: left + 1] + means[right:]) < FEWEST_OUTSIDE:
            return None
        if not self.peaks_smoothed:  # the group at each foot may lie partly within it
            rest = means[:left] + means[right + 1 :]
        level = fmean(rest)
        spread = fmean((mean - level) ** 2 for mean in rest) ** 0.5
        # Lucky episodes make a hump in a running mean too, but in leaps and not in a climb.
        rises = [b - a > 2 * spread for a, b in pairwise(means[: top + 1])][-LASTING:]
        if self.peaks_smoothed and sum(rises) < LASTING:
            return None
        return Level(floor, 0), Level(max(level, means[0] - FIRST_SLACK * spread), spread)

    def gained_from(self, errors: float, share: float) -> float | None:
        """The early level that it is now clearly above, if there is one."""
        if self.is_all_luck:
            return None
        endings = self.endings()
        for first in self.earlier + self.beginnings(self.size, below=self.recent):
            if any(ending.is_above(first, errors, share) for ending in endings):
                return first.value
        if self._has_leapt(1.5 * errors, share) or self._stays_above(errors, share):
            return self.means[0]
        # The first episodes to finish may be the lucky ones, so a gain over a later low counts.
        # The lowest of many levels is low by chance too.
        low = self.lasting_level(int(self.lasting.argmin()) + LASTING // 2)
        has_recovered = self.recent - low.value > max(0, RECOVERED * (self.means[0] - low.value))
        if has_recovered and endings[-1].is_above(low, 1.5 * errors, 2 * share):
            return low.value
        return None

    def _has_leapt(self, errors: float, share: float) -> bool:
        """In a short curve one leap passes for noise, so this goes by the spread on either side."""
        if not LASTING < self.size <= min(NOISE_GROUPS, self._unsmoothed):
            return False
        first, settled = Level(self.means[0], self.own_error(0, 1)), self.means[-LASTING:]
        return first.error > 0 and Level(min(settled), stdev(settled)).is_above(
            first, errors, share
        )

    def _stays_above(self, errors: float, share: float) -> bool:
        """A few very good groups pass for noise, so this goes by the worse half of the latest."""
        if not NOISE_GROUPS < self.size <= self._unsmoothed:
            return False
        first, latest = Level(self.means[0], self.own_error(0, 1)), self.means[-NOISE_GROUPS:]
        floor = 2 * min(latest) - median(latest)
        return first.error > 0 and Level(floor, 0).is_above(first, errors, share)
