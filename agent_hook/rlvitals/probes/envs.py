"""Whether the envs move, end their episodes, and differ from one another."""

import math
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlvitals.probes.arrays import Array
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer

# A period is this many steps of each env. It grows with the run, since all this moves slowly.
SHORTEST_PERIOD, LONGEST_PERIOD, PERIODS_BEFORE_GROWTH = 64, 256, 64
COMPARED_STARTS = 64
# In steps of an episode. An env may spend one on its reset.
INSTANT_LENGTH, ORDINARY_LENGTH = 3, 20
# Equal sequences of starts count once chance would give them less often than 2 to the minus this.
COINCIDENCE_BITS = 30
ECHO_SAMPLES, ECHO_MOST_FEATURES, ECHO_CORRELATION = 64, 4096, 0.99


class Transitions(NamedTuple):
    """The envs' own data, from before any normaliser. The axes are steps, envs and features."""

    steps: Array
    observations: list[Array]  # one for each key, in order of name
    rewards: Array
    actions: Array | None  # continuous ones only
    # Where an episode ended, the observation is the first of the next.
    ended: Array
    truncated: Array


class EnvProbe:
    """It is shown every step, many at once, and reports once for each period."""

    def __init__(self, envs: int) -> None:
        # Whether any observation of the latest transitions differed from the one before it.
        self.has_varied = True
        self._last: list[Array] = []
        self._taken, self._due = 0, SHORTEST_PERIOD
        self._period: list[tuple[Array, ...]] = []
        self._age, self._still = np.zeros(envs, int), np.zeros(envs, int)
        self._has_moved = np.zeros(envs, bool)
        self._earned = np.zeros(envs)
        self._latest_starts: dict[int, int] = {}
        self._starts = _StartSequences(envs)
        self._echo = _Echo()

    def take(self, new: Transitions, out: Buffer) -> None:
        changed = self._changes(new.observations)
        self.has_varied = bool(changed.any())
        fresh_start = np.full(changed.shape, np.nan)
        for row, env, start in _starts(new):
            if env in self._latest_starts:
                fresh_start[row, env] = start != self._latest_starts[env]
            self._latest_starts[env] = start
            if (copies := self._starts.add(env, start)) is not None:
                out.add_columns([new.steps[row]], {signals.COPIED_ENVS: [copies]})
        self._echo.take(new, out)

        columns, begin = (changed, new.ended, new.truncated, fresh_start, new.rewards), 0
        periods: dict[str, list[tuple[int, float]]] = {}
        while begin < len(changed):
            end = min(len(changed), begin + self._due - self._taken)
            self._period.append(tuple(column[begin:end] for column in columns))
            self._taken, begin = self._taken + end - begin, end
            if self._taken == self._due:
                figures = self._figures(*map(np.concatenate, zip(*self._period, strict=True)))
                for name, value in figures.items():
                    periods.setdefault(name, []).append((int(new.steps[end - 1]), value))
                grown = self._taken // PERIODS_BEFORE_GROWTH
                self._due += min(LONGEST_PERIOD, max(SHORTEST_PERIOD, grown))
                self._period = []
        # In few blocks, for which the server pays more than for their points.
        blocks: dict[tuple[int, ...], dict[str, tuple[float, ...]]] = {}
        for name, points in periods.items():
            steps, values = zip(*points, strict=True)
            blocks.setdefault(steps, {})[name] = values
        for steps, block in blocks.items():
            out.add_columns(steps, block)

    def _changes(self, observations: list[Array]) -> Array:
        changed = np.zeros(observations[0].shape[:2], bool)
        for index, part in enumerate(observations):
            changed[1:] |= _differ(part[1:], part[:-1])
            if index == len(self._last):
                self._last.append(part[-1].copy())
                continue
            changed[0] |= _differ(part[0], last := self._last[index])
            if last.dtype == part.dtype:
                last[...] = part[-1]  # the pages of a new picture cost more than filling them
            else:
                self._last[index] = part[-1].copy()
        return changed

    def _figures(
        self, changed: Array, ended: Array, truncated: Array, fresh_start: Array, rewards: Array
    ) -> dict[str, float]:
        self._age = _steps_since(ended, self._age)
        self._still = _steps_since(changed | ended, self._still)
        self._has_moved |= (changed | ended).any(axis=0)
        self._earned += rewards.sum(axis=0)
        still = self._still * self._has_moved
        stillest, oldest = int(still.argmax()), int(self._age.argmax())
        usual_reward = self._earned[stillest] / self._taken
        figures = {
            signals.OBS_CHANGES: (changed & ~ended).sum() / max(1, (~ended).sum()),
            signals.EPISODE_AGE: self._age[oldest],
            signals.OLDEST_ENV: oldest,
            signals.STILL_STEPS: still[stillest],
            signals.STILL_ENV: stillest,
            signals.STILL_REWARD_GAIN: rewards[:, stillest].mean(dtype=float) - usual_reward,
        }
        if ended.shape[1] > 1:
            counts = ended.sum(axis=0)
            are_others_long = 2 * (counts * ORDINARY_LENGTH <= len(ended)).sum() >= len(counts)
            figures[signals.INSTANT_ENV] = counts.argmax()
            instant = (counts >= len(ended) // INSTANT_LENGTH).sum()
            figures[signals.INSTANT_ENVS] = instant if are_others_long else 0
        if not figures[signals.OBS_CHANGES]:
            figures[signals.REWARD_MEMORY] = _autocorrelation(rewards, ended)
        if ended.any():
            figures[signals.TRUNCATED_SHARE] = truncated.sum() / ended.sum()
        if (compared := fresh_start[~np.isnan(fresh_start)]).size:
            figures[signals.START_CHANGES] = compared.mean()
        return figures


def _starts(new: Transitions) -> Iterator[tuple[int, int, int]]:
    """The row and env of each episode that begins, and a checksum of its first observation."""
    rows, envs = new.ended.nonzero()
    sums = [0] * len(rows)
    for part in new.observations:
        firsts = np.add(part[rows, envs], 0, order="C")  # -0.0 + 0 is 0.0
        sums = [*map(zlib.crc32, firsts, sums)]
    return zip(rows.tolist(), envs.tolist(), sums, strict=True)


def _differ(new: Array, old: Array) -> Array:
    """Along the last axis. A picture is compared eight bytes at a time."""
    if (in_first := np.not_equal(new[..., 0], old[..., 0])).all():  # as in most envs with physics
        return np.asarray(in_first)
    are_bytes = new.dtype == old.dtype == np.uint8 and not new.shape[-1] % 8
    if are_bytes and new.flags.c_contiguous and old.flags.c_contiguous:
        new, old = new.view(np.uint64), old.view(np.uint64)
    differences: Array = (new != old).any(axis=-1)
    return differences


def _steps_since(happened: Array, before: Array) -> Array:
    return np.where(happened.any(axis=0), happened[::-1].argmax(axis=0), before + len(happened))


def _autocorrelation(rewards: Array, ended: Array) -> float:
    """Between one reward and the next of its episode, about each env's own mean."""
    centred, within = rewards - rewards.mean(axis=0, dtype=float), ~ended[:-1]
    if not within.any() or not np.ptp(rewards, axis=0).any():
        return 0.0
    return float((centred[:-1] * centred[1:])[within].mean() / centred.var())


class _StartSequences:
    """The first observations of each env's episodes, until it is clear whether any are copies."""

    def __init__(self, envs: int) -> None:
        self._sequences: list[list[int]] = [[] for _ in range(envs)] if envs > 1 else []
        self._length, self._behind = 1, envs

    def add(self, env: int, start: int) -> int | None:
        """Once, the number of envs that share one random sequence, which is 0 if none do."""
        if not self._sequences or len(self._sequences[env]) >= COMPARED_STARTS:
            return None
        self._sequences[env].append(start)
        self._behind -= len(self._sequences[env]) == self._length
        if self._behind:
            return None
        length, envs = self._length, len(self._sequences)
        ((shared, copies),) = Counter(tuple(s[:length]) for s in self._sequences).most_common(1)
        bits = sum(count * math.log2(length / count) for count in Counter(shared).values())
        # Among many envs, some will match by chance.
        is_no_chance = (copies - 1) * bits >= COINCIDENCE_BITS + math.log2(math.comb(envs, copies))
        if is_no_chance or copies == 1 or length == COMPARED_STARTS:
            self._sequences = []
            return copies if is_no_chance else 0
        self._length += 1
        self._behind = sum(len(sequence) < self._length for sequence in self._sequences)
        return None


class _Echo:
    """Looks once for a feature that is the action just taken, while actions are mostly noise."""

    def __init__(self) -> None:
        self._pairs: list[tuple[Array, Array]] = []
        self._wanted = ECHO_SAMPLES

    def take(self, new: Transitions, out: Buffer) -> None:
        width = sum(part.shape[2] for part in new.observations)
        if self._wanted <= 0 or new.actions is None or width > ECHO_MOST_FEATURES:
            return
        rows, envs = (index[: self._wanted] for index in (~new.ended).nonzero())
        features = np.concatenate([part[rows, envs] for part in new.observations], axis=1)
        self._pairs.append((features, new.actions[rows, envs]))
        self._wanted -= len(rows)
        if not self._wanted:
            features, actions = map(_standardised, zip(*self._pairs, strict=True))
            likeness = np.nan_to_num(np.abs(features.T @ actions)).max(axis=1) / ECHO_SAMPLES
            if likeness.max() >= ECHO_CORRELATION:
                out.add_columns([new.steps[rows[-1]]], {signals.ECHO_FEATURE: [likeness.argmax()]})


def _standardised(parts: tuple[Array, ...]) -> Array:
    table = np.concatenate(parts).astype(float)
    standardised: Array = (table - table.mean(axis=0)) / table.std(axis=0)
    return standardised
