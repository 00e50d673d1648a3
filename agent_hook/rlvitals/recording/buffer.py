"""What the training thread hands over, and how it becomes columns.

Appending to a deque is atomic, so the training thread never takes a lock.
"""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rlvitals.guest import say_once
from rlvitals.protocol import counter, events, signals, wire

PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32})
CLOCK_SECONDS = 0.05

# (step, time, names, values, whether all values are plain numbers). A bare tuple, for speed.
Logged = tuple[int, float, tuple[Any, ...], tuple[Any, ...], bool]


class Columns(NamedTuple):
    block: wire.Block
    time: float


class Mark(NamedTuple):
    """The step of a probe that reduces late, so that a restart is seen in its right place."""

    step: int
    name: object


@dataclass
class Contents:
    """What one batch holds."""

    blocks: list[wire.Block] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)


def frozen(value: Any) -> Any:
    """A value that the caller can no longer change, got without waiting for a GPU."""
    if hasattr(value, "detach"):
        if value.numel() != 1:
            return value.shape
        # To add up each rank's part, all of them would have to ask at the same moment.
        if not all(each.is_replicate() for each in getattr(value, "placements", ())):
            return "sharded"
        if value.device.type == "cpu":
            return value.item()
        # What a CUDA graph captures has no value yet.
        is_captured = value.is_cuda and sys.modules["torch"].cuda.is_current_stream_capturing()
        return None if is_captured else value.detach().clone()
    if isinstance(value, np.ndarray):
        if np.ma.is_masked(value):  # what lies under the mask is no measurement
            return "masked"
        return value.item() if value.size == 1 else value.shape
    return value


def as_number(name: object, value: Any) -> float | None:
    if not isinstance(value, str | bytes | complex | np.complexfloating):
        try:
            return float(value)
        except OverflowError:
            return float("inf") if value > 0 else float("-inf")
        except Exception:  # another library's array may refuse in any way
            pass
    if value is not None:
        say_once(f"value-{name}", f"{name!r} is not a single number, so it is not recorded")
    return None


def _usable_name(name: object) -> bool:
    if isinstance(name, str) and 0 < len(name) <= wire.MAX_NAME_LENGTH:
        return True
    say_once(
        "series-name",
        f"{str(name)[:60]!r} is not recorded: a series' name must be a string of 1 to "
        f"{wire.MAX_NAME_LENGTH} characters",
    )
    return False


def _numeric_row(row: Logged) -> Logged:
    step, when, names, values, _ = row
    pairs = [(name, as_number(name, value)) for name, value in zip(names, values, strict=True)]
    numbers = {name: number for name, number in pairs if number is not None}
    return step, when, tuple(numbers), tuple(numbers.values()), True


def _block_of(rows: list[Logged]) -> wire.Block:
    names = rows[0][2]
    values = chain.from_iterable([row[3] for row in rows])
    try:
        table = np.fromiter(values, np.float64, len(rows) * len(names))
    except OverflowError:  # an int beyond float64
        return _block_of([_numeric_row(row) for row in rows])
    columns = np.ascontiguousarray(table.reshape(len(rows), len(names)).T)
    return wire.Block(
        np.array([row[0] for row in rows], np.int64),
        {name: column for name, column in zip(names, columns, strict=True) if _usable_name(name)},
    )


class Buffer:
    def __init__(self) -> None:
        self.items: deque[Logged | Columns | Mark | dict[str, Any]] = deque()
        self.counter: int | None = None
        self._follower = counter.Follower()
        self._clock_time = 0.0
        self._names: tuple[Any, ...] = ()
        self.keeps_time = True
        # Asks whoever takes from it to do so now.
        self.hurry: Callable[[], object] = lambda: None

    @property
    def holds_points(self) -> bool:
        return not all(isinstance(item, dict) for item in self.items.copy())

    def add_row(self, step: int, values: Mapping[str, Any]) -> None:
        numbers = tuple(values.values())
        plain = PLAIN_NUMBERS.issuperset(map(type, numbers))
        if not plain:
            numbers = tuple(map(frozen, numbers))
        names, known = tuple(values), self._names
        self._names = names = known if names == known else names  # most rows share theirs
        self.items.append((step, time.time(), names, numbers, plain))

    def add_columns(self, steps: ArrayLike, columns: Mapping[str, ArrayLike]) -> None:
        arrays = {name: np.asarray(values, np.float64) for name, values in columns.items()}
        self.items.append(Columns(wire.Block(np.asarray(steps, np.int64), arrays), time.time()))

    def add_reading(self, name: str, value: float) -> None:
        """From the writing thread, between takes: a value at the newest step that was taken."""
        block = wire.Block(np.array([self.counter], np.int64), {name: np.array([value], float)})
        self.items.appendleft(Columns(block, time.time()))

    def add_event(self, data: events.EventData, step: int | None = None) -> None:
        """Without a step, it takes the newest."""
        self.items.append(events.on_wire(data, step, time.time()))

    def take(self, most_points: int) -> Iterator[Contents | None]:
        """Empty the buffer. None marks a place where the caller's counter went back."""
        left = len(self.items)
        while left:
            contents, groups, clock = Contents(), _RowGroups(), _Clock()
            points, rewound = 0, False
            while left and points < most_points and len(contents.events) < 32:
                item = self.items[0]
                if isinstance(item, dict):
                    if item["step"] is None:
                        item["step"] = self.counter
                    contents.events.append(item)
                elif isinstance(item, Columns):
                    contents.blocks += [*groups.take(), item.block]
                    points += item.block.points
                    self._advance(int(item.block.steps[-1]), item.time, clock)
                elif isinstance(item, Mark):
                    if rewound := self._is_restart(item.step, [item.name], groups):
                        break
                    self._follower.note(item.step, [item.name])
                else:
                    row = item if item[4] else _numeric_row(item)
                    if rewound := self._is_restart(row[0], row[2], groups):
                        break
                    self._advance(row[0], row[1], clock)
                    self.items.popleft()
                    room = (most_points - points - 1) // max(1, len(row[2]))
                    rows = self._and_its_likes(row, min(left - 1, room))
                    groups.add(rows)
                    points, left = points + len(rows) * len(row[2]), left - len(rows)
                    continue
                self.items.popleft()
                left -= 1
            self._follower.last_steps.update(groups.last_steps())
            contents.blocks += groups.take()
            if clock and self.keeps_time:
                steps, times = np.array(list(clock), np.int64), np.array(list(clock.values()))
                contents.blocks.append(wire.Block(steps, {signals.WALL_TIME: times}))
            yield contents
            if rewound:
                self.counter, self._follower = None, counter.Follower()
                yield None

    def _and_its_likes(self, row: Logged, most: int) -> list[Logged]:
        """Takes those next in line that only go on from it, and need no look at the clock."""
        rows, names, step, items = [row], row[2], self.counter or 0, self.items
        until = self._clock_time + CLOCK_SECONDS
        for _ in range(most):
            item: Any = items[0]
            if type(item) is not tuple or item[2] is not names or not item[4]:
                break
            if item[0] < step or not row[1] <= item[1] < until:
                break
            step = item[0]
            rows.append(item)
            items.popleft()
        self.counter = step
        return rows

    def _advance(self, step: int, when: float, clock: "_Clock") -> None:
        if self.counter is None or step > self.counter:
            if self.counter is None or abs(when - self._clock_time) >= CLOCK_SECONDS:
                clock[step] = self._clock_time = when
            self.counter = step

    def _is_restart(self, step: int, names: Iterable[Any], groups: "_RowGroups") -> bool:
        if self.counter is None or step >= self.counter:  # nearly always, and quick to tell
            return False
        self._follower.last_steps.update(groups.last_steps())
        return self._follower.went_back(step, names)


_Clock = dict[int, float]


class _RowGroups:
    """Rows by their set of names. A series in several sets gets a block of its own."""

    def __init__(self) -> None:
        self._rows: list[Logged] = []
        self._groups: dict[tuple[Any, ...], list[Logged]] = {}
        self._steps: dict[Any, int] = {}

    def add(self, alike: list[Logged]) -> None:
        self._rows += alike
        self._groups.setdefault(alike[0][2], []).extend(alike)

    def last_steps(self) -> dict[Any, int]:
        for names, rows in self._groups.items():
            for name in names:
                self._steps[name] = max(rows[-1][0], self._steps.get(name, 0))
        return self._steps

    def take(self) -> list[wire.Block]:
        self.last_steps()
        names = list(chain.from_iterable(self._groups))
        groups = list(self._groups.values())
        if len(set(names)) < len(names):
            alone: dict[Any, list[Logged]] = {}
            for step, when, row_names, values, _ in self._rows:
                for name, value in zip(row_names, values, strict=True):
                    alone.setdefault(name, []).append((step, when, (name,), (value,), True))
            groups = list(alone.values())
        self._rows, self._groups = [], {}
        return [block for block in map(_block_of, groups) if block.columns]
