"""Tell a reward curve that has fallen from one that swings."""

import math
from statistics import median
from typing import NamedTuple

from rlvitals_server.analysis.rules.curve import LASTING, RECENT, Curve, Level
from rlvitals_server.analysis.rules.stretches import GROUPS_PER_RUN

# The gain must be so many standard errors, and such a share of the level. The best of many levels
# is high by chance, and an alarm hangs on it, so this asks for more than `improving` does.
GAIN_ERRORS, GAIN_SHARE = 6.0, 0.1
# The end must be so many standard errors below the best: as several groups, and as one alone.
FALL_ERRORS, ALONE_ERRORS = 3.0, 4.0
# A share of the gain that is lost, and for how many more steps, as a share, it must stay lost. A
# curve swings if it has come back from a dip, or if its noise is such a share of its gain.
STEADY = ((0.7, 0.1), (0.5, 0.25))
SWINGING, SWINGS_FROM = ((0.9, 0.25), (0.7, 0.6), (0.5, 1.0)), 0.12
# Early in a long training there is time to come back. So it must also last this share of the
# planned steps, or of those so far if that is less.
OF_PLANNED, OF_SO_FAR = 0.1, 0.5
# When the training is over, what is lost cannot come back. Only a swing gets some time still.
FINAL_PATIENCE = 0.3
# A dip or a fall is over when no more than this is lost.
BACK = 0.4
# A gain may have been rising still, so the groups that hold it may lack this share of it.
HELD = 0.7
# It must last this many times as long as any dip that the curve has come back from.
OUTLASTS_DIPS = 2.0
# Groups that are each this many times the curve's level and its climb below it are no noise.
RUNAWAY = 100


class Fall(NamedTuple):
    first: float
    best: float
    best_step: int
    since: int
    recent: float


class Circumstances(NamedTuple):
    start: int
    planned_steps: int
    # Scales how long a fall must last.
    patience: float
    # It had gained before the curve began.
    was_trained: bool
    has_finished: bool


def is_over(first: float, best: float, recent: float) -> bool:
    return best - recent <= BACK * (best - first)


def gained_from(curve: Curve) -> float | None:
    """The first level, if the best lasting one is surely above it."""
    if curve.is_all_luck:
        return None
    tops, ending = _tops(curve), curve.endings()[0]
    for first in curve.earlier + curve.beginnings(curve.peak):
        # After a peak that was luck, a curve returns to where it began, and goes no lower.
        is_worse = first.is_above(ending, 3.0, GAIN_SHARE / 2)
        errors = GAIN_ERRORS * (2 / 3 if is_worse else 1)
        if any(top.is_above(first, errors, GAIN_SHARE) for top in tops):
            return first.value
    return curve.means[0] if _stands_out(curve) else None


def _tops(curve: Curve) -> list[Level]:
    return [curve.best, *filter(None, [curve.plateau])]


def lost_ending(curve: Curve, last: int = RECENT) -> Level:
    """The `last` groups, as if they varied like those before they sank. A fall is no noise."""
    best, start = curve.best.value, curve.size - last
    ending = curve.level(start, curve.size)
    if ending.value >= best:
        return ending
    # Returns that have run away vary by more than they have lost.
    highest, climb = max(curve.means[start:]), best - min(curve.means[: curve.peak + 1])
    if last >= RECENT and best - highest > RUNAWAY * max(climb, abs(best), curve.best.error):
        return Level(highest, curve.best.error)
    floor = best - BACK * (best - ending.value)
    end = max(index for index, mean in enumerate(curve.means) if mean >= floor) + 1
    noise = max(curve.own_error(start, curve.size), curve.noise(max(1, end - RECENT), end))
    return Level(ending.value, min(ending.error, noise / math.sqrt(last)))


def has_lasted(curve: Curve, first: float) -> bool:
    """Whether the gain over `first` was held. In a running mean, luck alone holds a little."""
    best = curve.best.value
    share = BACK if curve.peaks_smoothed and not _stands_out(curve) else HELD
    return sum(best - mean <= share * (best - first) for mean in curve.means) >= LASTING


def _stands_out(curve: Curve) -> bool:
    """Noise often grows with the reward, and that at the top is then no reason to doubt a gain."""
    return bool(curve.hump and curve.hump[0].is_above(curve.hump[1], GAIN_ERRORS, GAIN_SHARE))


def find(curve: Curve, run: Circumstances, last: int = RECENT) -> Fall | None:
    """By its `last` groups. One alone shows only a deep fall, in a curve that has had no dip."""
    best, is_alone = curve.best, last == 1
    ending, recent = lost_ending(curve, last), median(curve.means[-last:])
    errors = ALONE_ERRORS if is_alone else FALL_ERRORS
    is_lower = any(top.is_above(ending, errors, GAIN_SHARE / 2) for top in _tops(curve))
    if not (is_lower or (not is_alone and _stands_out(curve))):
        return None
    first, steps = gained_from(curve), curve.steps
    if run.was_trained and best.is_above(ending, GAIN_ERRORS, 0.5):
        # Where it once began is unknown. To lose most of the level itself is a fall on any scale.
        first = best.value - max(abs(best.value), abs(recent))
    if first is None or not has_lasted(curve, first):
        return None
    lost = [(best.value - mean) / (best.value - first) for mean in curve.means]
    held = [index for index, share in enumerate(lost) if share <= BACK]
    # One good group among bad ones is luck.
    last_held = max(index for index in held if index - 1 in held or index <= curve.peak)
    since, low = steps[last_held], lost[last_held + 1 :]
    if len(low) < max(1, last - run.has_finished) or low[-1] <= BACK:
        return None
    dip, so_far = _longest_dip(curve, first, last_held), since - run.start
    swings = dip or best.error * LASTING**0.5 > SWINGS_FROM * (best.value - first)
    least = max(OUTLASTS_DIPS * dip, min(OF_PLANNED * run.planned_steps, OF_SO_FAR * so_far))
    patience = run.patience
    if run.has_finished:
        least, patience = 0.0, patience * FINAL_PATIENCE if swings else 0.0
    if is_alone and dip:
        return None
    losses = SWINGING if swings else STEADY
    for share, lasts in [(losses[0][0], 0.0)] if is_alone else losses:
        needed = max(patience * lasts * so_far, least)
        within = max(last, sum(step > steps[-1] - needed for step in steps))
        is_long = steps[-1] - steps[last_held + 1] >= needed
        # Very short episodes take few steps, however many of them there are.
        is_long |= run.has_finished and len(low) - 1 >= patience * lasts * GROUPS_PER_RUN
        if is_long and min(median(low[-within:]), median(low[-last:])) >= share:
            return Fall(first, best.value, steps[curve.peak], since, recent)
    return None


def _longest_dip(curve: Curve, first: float, end: int) -> int:
    """In steps, among the dips by half of a good part of the gain that were over by group `end`."""
    top, longest = first, 0
    began: int | None = None
    worthwhile = first + (curve.lasting.max() - first) / 4
    for index, mean in enumerate(curve.means[: end + 1]):
        if began is not None and is_over(first, top, mean):
            longest, began = max(longest, curve.steps[index - 1] - began), None
        elif began is None and top > worthwhile and mean < (first + top) / 2:
            began = curve.steps[index - 1]
        top = max(top, min(mean, curve.means[max(0, index - 1)]))
    return longest
