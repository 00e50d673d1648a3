"""Observations, rewards and actions."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from rlvitals.guest import harmless
from rlvitals.probes.arrays import Array, Observation, by_key
from rlvitals.probes.envs import EnvProbe, Transitions
from rlvitals.probes.hub import HELD_BYTES, Hub, take_all, take_columns
from rlvitals.protocol import events, signals
from rlvitals.recording.buffer import Buffer
from rlvitals.recording.memory import release_free_heap

# To copy a larger observation would cost more than is saved by reducing several at once.
COPIED_BYTES = HELD_BYTES // 4
# Small tensors that are held between large passing ones split up the heap, and it grows by a large
# one for each. So the probes are drained once this much has passed.
PASSING_BYTES = 8 * 2**20
# What is free of the heap is given back to the system once this much has passed.
RELEASE_BYTES = 64 * 2**20
_CELLS = 10  # that `InputProbe.add` holds for a step
_COUNTED_IN: dict[events.Spoilt, str] = {
    "observation": signals.NONFINITE_OBS,
    "reward": signals.NONFINITE_REWARD,
}


class _Step(NamedTuple):
    step: int
    observation: Observation
    reward: Array
    action: Array | None
    # Before normalisation, which turns one bad number into many.
    raw: tuple[Observation, Array] | None
    # The last observations of episodes that ended, by env. The next ones have replaced them.
    terminal: Mapping[int, Any] | None

    @classmethod
    def of(cls, step: int, seen: Any, reward: Any, action: Any, raw: Any, terminal: Any) -> "_Step":
        return cls(step, by_key(seen), reward, action, raw and (by_key(raw[0]), raw[1]), terminal)


class InputProbe:
    """`scales` turns a key's values into what the network sees: 1/255 for an image.

    Give `envs` only if every step is added, and with the episodes that it ended.
    """

    def __init__(
        self,
        hub: Hub,
        scales: Mapping[str, float] | None = None,
        action_bounds: tuple[Array, Array] | None = None,
        envs: EnvProbe | None = None,
    ) -> None:
        self._hub, self._scales, self.action_bounds = hub, scales or {}, action_bounds
        self._envs, self._has_endings = envs, False
        # The arguments of `add`, end to end. A small array is there as its bytes and its type,
        # since holding arrays slows the making of every later one.
        self._pending: list[Any] = []
        self._latest: tuple[Any, ...] = ()  # for the arrays' shapes
        self._keep: Callable[[Any], Any] = self._keep_first
        self._reduced = Buffer()
        self._most_cells = self._step_bytes = self._passed = self._unreleased = 0
        self._raw_was_bad = {"observation": False, "reward": False}

    def add(
        self,
        step: int,
        observation: Any,
        reward: Any,
        action: Array | None = None,
        raw: tuple[Any, Any] | None = None,
        terminal: Mapping[int, Any] | None = None,
        truncated: Mapping[int, bool] | None = None,
    ) -> None:
        """`truncated` says of each env whose episode ended whether it was cut short."""
        # An env may reuse its arrays, and a trainer may bootstrap the rewards in place.
        if self._most_cells and type(observation) is ndarray:
            seen, seen_as = observation.tobytes(), observation.dtype
        else:
            seen, seen_as, observation = self._keep(observation), None, None
        if type(reward) is not ndarray:
            reward = np.asarray(reward)
        taken: Any = action
        taken_as = None
        if type(action) is ndarray and action.size:  # no bytes would not tell of how many envs
            taken, taken_as = action.tobytes(), action.dtype
        if raw:
            raw = self._keep(raw[0]), np.array(raw[1])
        if terminal and self._most_cells:
            terminal = {env: by_key(last, copy=True) for env, last in terminal.items()}
        self._latest, cells = (observation, reward, action), self._pending
        cells += (
            step, seen, seen_as, reward.tobytes(), reward.dtype, taken, taken_as,
            raw, terminal, truncated,
        )  # fmt: skip
        if len(cells) >= self._most_cells:
            with self._hub.lock, np.errstate(all="ignore"):
                self._reduce()
            self._passed += 0 if self._most_cells else self._step_bytes
            if self._passed >= PASSING_BYTES:
                self._hub.due = min(self._hub.due, time.monotonic())

    def change_shape(self) -> None:
        """Call before a step with other keys, shapes or envs than the last."""
        with self._hub.lock, np.errstate(all="ignore"):
            self._reduce()
        self._keep, self._most_cells = self._keep_first, 0

    @harmless
    def before_update(self) -> None:
        """Which is when a trainer needs the most memory."""
        if self._unreleased >= RELEASE_BYTES:
            self._unreleased = 0
            release_free_heap()

    def _keep_first(self, observation: Any) -> Any:
        """Settles how all are kept."""
        size = self._step_bytes = sum(part.nbytes for part in by_key(observation).values())
        if size > COPIED_BYTES:
            self._keep = by_key
        else:
            self._keep = partial(by_key, copy=True) if isinstance(observation, dict) else np.array
            self._most_cells = _CELLS * (HELD_BYTES // max(1, size))
        return self._keep(observation)

    @harmless
    def check_first(self, step: int, observation: Any, raw_observation: Any = None) -> None:
        """The observation from a reset, which no step reports."""
        nothing = np.zeros(0)
        raw = None if raw_observation is None else (raw_observation, nothing)
        first = _Step.of(step, observation, nothing, None, raw, None)
        with self._hub.lock:
            if count := self._count_bad("observation", first):
                self._reduced.add_columns([step], {signals.NONFINITE_OBS: [count]})

    def drain(self, out: Buffer) -> None:
        self._reduce()
        self._passed = 0
        out.items.extend(take_all(self._reduced.items))

    def _reduce(self) -> None:
        if not self._pending:
            return
        steps, *arrays, raws, terminals, truncations = take_columns(self._pending, _CELLS)
        self._unreleased += len(steps) * self._step_bytes
        seen, given, taken = map(_thawed, arrays[::2], arrays[1::2], self._latest)
        observations, rewards = _tables(seen), _table(given)
        columns: dict[str, Array] = {}
        suspects: dict[events.Spoilt, Array] = {}
        if observations:
            envs = len(next(iter(by_key(seen[0]).values())))
            columns, largest_feature = self._observation_extremes(observations, envs)
            self._reduced.add_columns(steps[:1], {signals.OBS_LARGEST_FEATURE: [largest_feature]})
            suspects["observation"] = ~np.isfinite(columns[signals.OBS_ABS_MAX])
        low, high = rewards.min(axis=1), rewards.max(axis=1)
        columns[signals.REWARD_MIN], columns[signals.REWARD_MAX] = low, high
        columns[signals.REWARD_ABS_MAX] = np.maximum(np.abs(low), np.abs(high))
        self._has_endings = self._has_endings or any(terminals) or any(truncations)
        if rewards.shape[1] > 2 and not self._has_endings:  # with no returns, this is the curve
            columns[signals.STEP_REWARD_MEAN] = rewards.mean(axis=1)
        actions = None
        if self.action_bounds is not None:
            actions = _table(taken).reshape(len(steps), -1, len(self.action_bounds[0]))
            columns[signals.ACTION_SCALE] = _furthest(actions, *self.action_bounds)

        suspects["reward"] = ~np.isfinite(columns[signals.REWARD_ABS_MAX])
        endings = list(compress(range(len(steps)), terminals if observations else ()))
        if not _are_finite([last for index in endings for last in terminals[index].values()]):
            suspects["observation"][endings] = True
        if raws[0]:
            raw_observations, raw_rewards = zip(*raws, strict=True)
            observations, rewards = _tables(raw_observations), _table(raw_rewards)
            suspects["reward"] |= ~np.isfinite(rewards).all(axis=1)
            for table in observations.values():
                if table.dtype.kind == "f":
                    suspects["observation"] |= ~np.isfinite(table).all(axis=1)
        for what, is_suspect in suspects.items():
            counts = columns[_COUNTED_IN[what]] = np.zeros(len(steps))
            for index in is_suspect.nonzero()[0]:
                row = (column[index] for column in (steps, seen, given, taken, raws, terminals))
                counts[index] = self._count_bad(what, _Step.of(*row))
        self._reduced.add_columns(counters := np.array(steps), columns)
        if self._envs and observations:
            parts = [table.reshape(*rewards.shape, -1) for table in observations.values()]
            ends = _ends(truncations, rewards.shape)
            self._envs.take(Transitions(counters, parts, rewards, actions, *ends), self._reduced)

    def _observation_extremes(self, tables: Observation, envs: int) -> tuple[dict[str, Array], int]:
        """Also the flat index, over the keys in order of name, of the largest feature."""
        lows, highs, sizes, features, offset = [], [], [], [], 0
        for key, table in tables.items():
            low, high = table.min(axis=1).astype(float), table.max(axis=1).astype(float)
            size = np.maximum(np.abs(low), np.abs(high)) * self._scales.get(key, 1.0)
            width, largest = table.shape[1] // envs, size.argmax()
            within = 0 if key in self._scales else int(np.abs(table[largest]).argmax())
            lows.append(low)
            highs.append(high)
            sizes.append(size)
            features.append((size[largest], offset + within % width))
            offset += width
        columns = {
            signals.OBS_MIN: reduce(np.minimum, lows),
            signals.OBS_MAX: reduce(np.maximum, highs),
            signals.OBS_ABS_MAX: reduce(np.maximum, sizes),
        }
        return columns, max(features)[1]

    def _count_bad(self, what: events.Spoilt, row: _Step) -> int:
        """Count in the env's own data, and describe the first that is found."""
        seen = row.observation if what == "observation" else {"": row.reward}
        own = seen
        if row.raw:
            own = row.raw[0] if what == "observation" else {"": row.raw[1]}
        count, place = _find_bad(own)
        # A normaliser keeps no raw copy of an episode's last observation.
        if what == "observation" and not (row.raw and (count or self._raw_was_bad[what])):
            for env, last in (row.terminal or {}).items():
                more, where = _find_bad({key: part[None] for key, part in by_key(last).items()})
                count, place = count + more, place or (where and {**where, "env": env})
        if count:
            self._raw_was_bad[what] = True
        elif not self._raw_was_bad[what]:  # so the normaliser came with bad statistics
            count, place = _find_bad(seen)
            place = place and {**place, "from_normaliser": True}
        if place:
            action = None if row.action is None else np.asarray(row.action)[place["env"]]
            data = events.Nonfinite(what, **place, action=action, normalised=row.raw is not None)
            observation, reward = row.raw or (row.observation, row.reward)
            offending = {"observation": observation, "reward": reward, "action": row.action}
            self._hub.describe_nonfinite(self._reduced, row.step, data, offending)
        return count


def _thawed(held: list[Any], types: list[Any], like: Any) -> Any:
    """By step. What has no type was held as it is."""
    shape = np.shape(like)[1:]
    if types[0] is not None and types.count(types[0]) == len(types):
        return np.frombuffer(b"".join(held), types[0]).reshape(len(held), -1, *shape)
    return [
        each if kind is None else np.frombuffer(each, kind).reshape(-1, *shape)
        for each, kind in zip(held, types, strict=True)
    ]


def _table(arrays: Any) -> Array:
    """One row for each step."""
    if isinstance(arrays, ndarray):
        return arrays.reshape(len(arrays), -1)
    whole = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    return whole.reshape(len(arrays), -1)


def _tables(observations: Sequence[Any]) -> Observation:
    """In order of name."""
    if not isinstance(observations[0], dict):
        return {"": _table(observations)}
    return {key: _table([each[key] for each in observations]) for key in sorted(observations[0])}


def _furthest(actions: Array, centre: Array, half_width: Array) -> Array:
    """For each step, from the centre of the box and in half its widths."""
    if (centre == centre[0]).all() and (half_width == half_width[0]).all():
        actions = actions.reshape(len(actions), -1, 1)  # NumPy is slow along a short last axis
    low, high = actions.min(axis=1), actions.max(axis=1)
    furthest: Array = (np.maximum(high - centre, centre - low) / half_width).max(axis=1)
    return furthest


def _ends(truncations: Sequence[Any], shape: tuple[int, ...]) -> tuple[Array, Array]:
    """By step and env: where an episode ended, and where it was cut short."""
    ended, truncated = np.zeros((2, *shape), bool)
    for index in compress(range(len(truncations)), truncations):
        for env, was_cut in truncations[index].items():
            ended[index, env], truncated[index, env] = True, was_cut
    return ended, truncated


def _are_finite(observations: list[Any]) -> bool:
    parts = (part for each in observations for part in by_key(each).values())
    floats = [part for part in parts if part.dtype.kind == "f"]
    return not floats or bool(np.isfinite(np.concatenate(floats, axis=None)).all())


def _find_bad(parts: Observation) -> tuple[int, dict[str, Any]]:
    count: int = 0
    first: dict[str, Any] = {}
    for key, part in parts.items():
        if part.dtype.kind == "f" and (bad := ~np.isfinite(part)).any():
            count += int(bad.sum())
            env, *index = np.unravel_index(bad.argmax(), bad.shape)
            first = first or {"env": int(env), "key": key, "index": index, "value": part[bad][0]}
    return count, first
