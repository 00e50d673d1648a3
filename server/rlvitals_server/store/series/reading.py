"""Read points, raw or reduced for a plot."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from rlvitals.protocol import wire
from rlvitals_server.analysis import summaries
from rlvitals_server.analysis.points import Points, joined
from rlvitals_server.analysis.summaries import Buckets
from rlvitals_server.store.series import codec
from rlvitals_server.store.series.layout import BUCKETS, FANOUT, LEAF_POINTS
from rlvitals_server.store.tables import Chunk, LiveBatch, Series

LAST_STEP = 2**62
# Beyond this many leaves a plot is made from summaries, however many points it asks for.
MOST_RAW_LEAVES = 256

# Built once, since that costs more than running them.
_NODES = {
    raw: select(Chunk.number, Chunk.data if raw else Chunk.summary)
    .where(Chunk.series_id == bindparam("series"), Chunk.level == bindparam("level"))
    .where(Chunk.number.between(bindparam("first"), bindparam("last")))
    .order_by(Chunk.number)
    for raw in (False, True)
}
_LIVE_FROM = (
    select(LiveBatch.payload)
    .where(LiveBatch.run_id == bindparam("run"), LiveBatch.number >= bindparam("first"))
    .order_by(LiveBatch.number)
    .execution_options(fetches_bytes=True)
)


def live_payloads(session: Session, run_id: int, first: int = 0) -> Iterable[bytes]:
    return session.connection().scalars(_LIVE_FROM, {"run": run_id, "first": first})


def live_blocks(session: Session, run_id: int, only: str | None = None) -> list[wire.Block]:
    payloads = live_payloads(session, run_id)
    return [block for payload in payloads for block in wire.unpack(payload, only).blocks]


def by_name(blocks: Iterable[wire.Block], widen: bool = True) -> dict[str, Points]:
    """Series that are in the same blocks share their steps. Unless `widen`, float32 stays so."""
    blocks, places = list(blocks), defaultdict[str, list[int]](list)
    for place, block in enumerate(blocks):
        for name in block.columns:
            places[name].append(place)
    found, kind, shared = {}, float if widen else None, dict[tuple[int, ...], wire.Steps]()
    with np.errstate(invalid="ignore"):  # for a signalling NaN
        for name, own in places.items():
            if (key := tuple(own)) not in shared:
                shared[key] = np.concatenate([blocks[place].steps for place in own])
            parts = [blocks[place].columns[name] for place in own]
            values = np.concatenate(parts, dtype=kind) if own[1:] else np.asarray(parts[0], kind)
            found[name] = Points(shared[key], values)
    return found


def leaf_reaching(session: Session, series_id: int, step: int) -> int | None:
    """The first leaf that has a point at or beyond `step`."""
    return session.connection().scalar(
        select(Chunk.number)
        .where(Chunk.series_id == series_id, Chunk.level == 0, Chunk.last_step >= step)
        .order_by(Chunk.last_step, Chunk.number)
        .limit(1)
    )


def _nodes(
    session: Session, series_id: int, level: int, numbers: range, raw: bool
) -> list[tuple[int, bytes]]:
    """With `raw`, the points of those leaves that still have them; otherwise summaries."""
    wanted = {"series": series_id, "level": level, "first": numbers.start, "last": numbers.stop - 1}
    rows = session.connection().execute(_NODES[raw], wanted)
    return [(number, stored) for number, stored in rows if stored is not None]


def leaves(
    session: Session, series_id: int, first: int, last: int | None
) -> Iterator[tuple[int, Points]]:
    numbers = range(first, LAST_STEP if last is None else last + 1)
    for number, data in _nodes(session, series_id, 0, numbers, raw=True):
        yield number, codec.decode(data)


class SeriesReader:
    """One series, as of the session's snapshot. A name that was never logged has no points."""

    def __init__(self, session: Session, run_id: int, name: str) -> None:
        self._session = session
        found = select(Series.id, Series.points).where(Series.run_id == run_id, Series.name == name)
        self._id, self._chunked = session.connection().execute(found).first() or (-1, 0)
        blocks = live_blocks(session, run_id, name)
        self._live = joined([Points(block.steps, block.columns[name]) for block in blocks])

    def _reaching(self, step: int) -> int | None:
        return leaf_reaching(self._session, self._id, step)

    def _leaf(self, number: int) -> Points:
        """None of its points, if they have aged."""
        return joined([leaf for _, leaf in leaves(self._session, self._id, number, number)])

    def _leaf_range(self, start: int, end: int) -> range:
        first = self._reaching(start) if self._chunked else None
        if first is None:
            return range(0)
        beyond = self._reaching(end + 1)
        return range(
            first, (self._chunked - 1) // LEAF_POINTS + 1 if beyond is None else beyond + 1
        )

    def pieces(
        self, start: int = 0, end: int = LAST_STEP, from_index: int = 0
    ) -> Iterator[tuple[int, Points]]:
        """Raw points in order, a leaf at a time, each with the index of its first point."""

        def wanted(index: int, points: Points) -> tuple[int, Points]:
            skipped = max(int(points.steps.searchsorted(start)), from_index - index)
            return index + skipped, points[skipped:].between(start, end)

        numbers = self._leaf_range(start, end)
        for number in range(max(numbers.start, from_index // LEAF_POINTS), numbers.stop):
            if (leaf := self._leaf(number)).size:
                yield wanted(number * LEAF_POINTS, leaf)
        yield wanted(self._chunked, self._live)

    def count_through(self, step: int) -> int:
        """The number of points up to `step`. Of a leaf that has aged, none are counted."""
        number = self._reaching(step + 1)
        if number is None:
            return int(self._chunked + self._live.between(0, step).size)
        return number * LEAF_POINTS + self._leaf(number).between(0, step).size

    def first(self, count: int, start: int = 0, end: int = LAST_STEP) -> Points:
        """The first `count` points from `start` to `end`, both included."""
        parts = self._gather(count, [*self._leaf_range(start, end), None], start, end)
        return joined(parts)[:count]

    def last(self, count: int, start: int = 0, end: int = LAST_STEP) -> Points:
        """The last `count` points from `start` to `end`, both included."""
        parts = self._gather(count, [None, *self._leaf_range(start, end)[::-1]], start, end)
        points = joined(parts[::-1])
        return points[max(0, points.size - count) :]

    def _gather(self, count: int, numbers: list[int | None], start: int, end: int) -> list[Points]:
        """From these leaves in turn, until there are enough. None stands for the live points."""
        parts = []
        for number in numbers:
            points = self._live if number is None else self._leaf(number)
            if points.size and (part := points.between(start, end)).size:
                parts.append(part)
                if (count := count - part.size) <= 0:
                    break
        return parts

    def plot(self, most: int, start: int = 0, end: int = LAST_STEP) -> Buckets:
        """Single points if there are at most `most`, or else buckets of equal width in steps."""
        parts = self._parts(most, start, end)
        parts = [part for part in parts if part.size]
        if not parts:
            return np.zeros(0, summaries.BUCKET)
        steps = [part.steps if isinstance(part, Points) else part["step"] for part in parts]
        single = sum(map(len, steps)) <= most
        low, high = int(steps[0][0]), int(steps[-1][-1])
        edges = low + np.arange(1 if single else most) * -(-(high - low + 1) // most)

        def starts(of: wire.Steps) -> summaries.Starts:
            if single:
                return np.arange(len(of))
            found = np.unique(np.append(of.searchsorted(edges), 0))
            return found[found < len(of)]

        reduced = np.concatenate(
            [
                summaries.summarise(part, starts(part.steps)) if isinstance(part, Points) else part
                for part in parts
            ]
        )
        return reduced if single else summaries.merge(reduced, starts(reduced["step"]))

    def _parts(self, most: int, start: int, end: int) -> list[Points | Buckets]:
        numbers = self._leaf_range(start, end)
        parts: list[Points | Buckets]
        if len(numbers) <= min(most // BUCKETS + 2, MOST_RAW_LEAVES):
            parts = self._raw(numbers, start, end)
        else:
            top = 0  # the coarsest level that still gives `most` buckets
            while len(numbers) * BUCKETS // FANOUT ** (top + 1) >= most:
                top += 1
            # The two outer leaves are read raw, because the range may end inside them.
            parts = [
                *self._raw(numbers[:1], start, end),
                self._summaries(numbers[1:-1], 0, top),
                *self._raw(numbers[-1:], start, end),
            ]
        return [*parts, self._live.between(start, end)]

    def _raw(self, numbers: range, start: int, end: int) -> list[Points | Buckets]:
        if not numbers:
            return []
        found = dict(leaves(self._session, self._id, numbers[0], numbers[-1]))
        if len(found) == len(numbers):
            return [joined(list(found.values())).between(start, end)]
        parts: list[Points | Buckets] = []
        for number, stored in _nodes(self._session, self._id, 0, numbers, raw=False):
            if number in found:
                parts.append(found.pop(number).between(start, end))
            else:  # aged out: every bucket that may reach into the range
                buckets = summaries.from_bytes([stored])
                first = max(0, buckets["step"].searchsorted(start) - 1)
                parts.append(buckets[first : buckets["step"].searchsorted(end, "right")])
        return [*parts, *(leaf.between(start, end) for leaf in found.values())]

    def _summaries(self, numbers: range, level: int, top: int) -> Buckets:
        """Cover these nodes with their parents where whole families fit, up to level `top`."""
        parents = range(-(-numbers.start // FANOUT), numbers.stop // FANOUT)
        if level == top or not parents:
            stored = _nodes(self._session, self._id, level, numbers, raw=False) if numbers else []
            return summaries.from_bytes([summary for _, summary in stored])
        return np.concatenate(
            [
                self._summaries(range(numbers.start, parents.start * FANOUT), level, level),
                self._summaries(parents, level + 1, top),
                self._summaries(range(parents.stop * FANOUT, numbers.stop), level, level),
            ]
        )


class BrowsingReader(SeriesReader):
    """For many small reads near each other, which then seldom need the database."""

    KEPT_LEAVES = 16

    def __init__(self, session: Session, run_id: int, name: str) -> None:
        super().__init__(session, run_id, name)
        ends = select(Chunk.last_step).where(Chunk.series_id == self._id, Chunk.level == 0)
        self._ends = session.connection().scalars(ends.order_by(Chunk.number)).all()
        self._kept: dict[int, Points] = {}  # the latest used comes last

    def _reaching(self, step: int) -> int | None:
        number = bisect_left(self._ends, step)
        return number if number < len(self._ends) else None

    def _leaf(self, number: int) -> Points:
        leaf = self._kept.pop(number) if number in self._kept else super()._leaf(number)
        self._kept[number] = leaf
        if len(self._kept) > self.KEPT_LEAVES:
            del self._kept[next(iter(self._kept))]
        return leaf
