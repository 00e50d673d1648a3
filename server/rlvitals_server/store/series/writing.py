"""Append points. The caller holds the run's lock."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
from sqlalchemy import and_, bindparam, delete, insert, or_, select, update
from sqlalchemy.orm import Session

from rlvitals.protocol import wire
from rlvitals_server.analysis import summaries
from rlvitals_server.analysis.points import Points, joined
from rlvitals_server.errors import UserError
from rlvitals_server.store.series import codec, reading
from rlvitals_server.store.series.layout import BUCKETS, FANOUT, LEAF_POINTS
from rlvitals_server.store.tables import Chunk, LiveBatch, Run, Series

# Every query reads all live batches, so these bound its time.
MOST_LIVE_BATCHES = 64
MOST_LIVE_POINTS = 400_000
MOST_LIVE_COLUMNS = 40_000
# A transaction that many runs wait for lets them go this much further. Its caller compacts later.
GATHERED_SLACK = 1.0
# A leaf is written anew however little it gains. So while a run goes on, series with fewer new
# points than the first of these stay live, as long as they have no more than the second in all.
FEW_POINTS, MOST_KEPT_POINTS = 1024, 25_000
# Other writers may be waiting. So only this many series move at a time, the fullest first, unless
# that would leave more points live than the second.
MOST_MOVED_SERIES, MOST_LEFT_POINTS = 128, 1_000_000

_MOST_LEVELS = 12
_GOLDEN_RATIO = 1.618033988749895  # its multiples spread evenly over [0, 1)
_LEAF_STARTS = np.arange(0, LEAF_POINTS, LEAF_POINTS // BUCKETS)
_PARENT_STARTS = np.arange(0, BUCKETS * FANOUT, FANOUT)
_INSERT_LIVE, _INSERT_CHUNK, _INSERT_SERIES = insert(LiveBatch), insert(Chunk), insert(Series)
_DELETE_LIVE = delete(LiveBatch).where(LiveBatch.run_id == bindparam("run"))
_SERIES = select(Series.name, Series.id, Series.points).where(Series.run_id == bindparam("run"))
_COUNT_SERIES = update(Series).where(Series.id == bindparam("series"))
_LAST_LEAVES = (
    select(Chunk.series_id, Chunk.data)
    .join(Series)
    .where(Series.id.in_(bindparam("series", expanding=True)), Chunk.level == 0)
    .where(Chunk.number == Series.points // LEAF_POINTS)
)
_DELETE_LEAF = delete(Chunk).where(
    Chunk.series_id == bindparam("series"), Chunk.level == 0, Chunk.number == bindparam("leaf")
)
_CHILDREN = (
    select(Chunk.first_step, Chunk.last_step, Chunk.summary)
    .where(Chunk.series_id == bindparam("series"), Chunk.level == bindparam("level"))
    .where(Chunk.number.between(bindparam("first"), bindparam("last")))
    .order_by(Chunk.number)
)


def _coalesced(blocks: Iterable[wire.Block]) -> list[wire.Block]:
    """Join blocks that have the same names, as far as each series keeps its order."""
    groups: list[list[wire.Block]] = []
    joinable: dict[tuple[str, ...], list[wire.Block]] = {}
    last_seen_with: dict[str, tuple[str, ...]] = {}
    for block in blocks:
        names = tuple(block.columns)
        if names not in joinable:
            for name in names:
                joinable.pop(last_seen_with.get(name, ()), None)
                last_seen_with[name] = names
            groups.append(joinable.setdefault(names, []))
        joinable[names].append(block)
    with np.errstate(invalid="ignore"):  # for a signalling NaN
        return [_joined(group) for group in groups]


def _joined(blocks: list[wire.Block]) -> wire.Block:
    if len(blocks) == 1:
        return blocks[0]
    columns = zip(*(block.columns.values() for block in blocks), strict=True)
    return wire.Block(
        np.concatenate([block.steps for block in blocks]),
        dict(zip(blocks[0].columns, map(np.concatenate, columns), strict=True)),
    )


@contextmanager
def gathering(session: Session) -> Iterator[None]:
    """What is appended within, to any runs, is inserted by one statement at the end."""
    session.info["gathered"] = []
    yield
    _insert_gathered(session)
    del session.info["gathered"]


def _insert_gathered(session: Session) -> None:
    if rows := session.info.get("gathered"):
        session.connection().execute(_INSERT_LIVE, rows)
        rows.clear()


def append(session: Session, run: Run, blocks: list[wire.Block]) -> list[wire.Block]:
    """Store blocks whose steps are run steps. Returns them as stored, some as float32."""
    if not blocks:
        return []
    latest = dict(run.latest)
    ordered = [piece for block in _coalesced(blocks) for piece in _in_order(block, latest)]
    run.latest = latest
    batch = wire.Batch({}, ordered)
    points = batch.points
    if is_full(run, points, GATHERED_SLACK * ("gathered" in session.info)):
        if points > MOST_LIVE_POINTS // 2:
            compact_some(session, run, ordered)
            return ordered
        # This batch stays live, where the judge reads it far more cheaply.
        compact_some(session, run, but_for_sparse=True)
    _add_live(session, run, batch)
    return ordered


def is_full(run: Run, more_points: int = 0, slack: float = 0.0) -> bool:
    """Whether its live batches should be compacted before another is added."""
    fullness = max(
        (run.live_batches + 1) / MOST_LIVE_BATCHES,
        (run.live_points + more_points) / MOST_LIVE_POINTS,
        run.live_batches * len(run.latest) / MOST_LIVE_COLUMNS,
    )
    # The runs of a sweep fill up in step, and compacting all at once would hold up their alerts.
    return fullness - slack >= 1 - (run.id * _GOLDEN_RATIO % 1) / 2


def _add_live(session: Session, run: Run, batch: wire.Batch) -> None:
    payload = wire.pack(batch, narrow=False)  # its sender has seen to that
    row = {"run_id": run.id, "number": run.live_batches, "payload": payload}
    if "gathered" in session.info:
        session.info["gathered"].append(row)
    else:
        session.connection().execute(_INSERT_LIVE, row)
    run.live_batches += 1
    run.live_points += batch.points


def _in_order(block: wire.Block, latest: dict[str, Any]) -> list[wire.Block]:
    """Note each series' newest point. One that would step back stays at its newest step."""
    steps = np.maximum.accumulate(block.steps)
    first, last, size = int(steps[0]), int(steps[-1]), len(steps)
    pieces = [wire.Block(steps, {})]
    for name, values in block.columns.items():
        newest, _, count = latest.get(name, (0, None, 0))
        if newest > first:
            pieces.append(wire.Block(np.maximum(steps, newest), {name: values}))
        else:
            pieces[0].columns[name] = values
        latest[name] = [max(last, newest), values.item(-1), count + size]
    return [piece for piece in pieces if piece.columns]


def _staying(series: dict[str, Points], but_for_sparse: bool) -> set[str]:
    counts = {name: len(points.steps) for name, points in series.items()}
    few = {name for name, count in counts.items() if count < FEW_POINTS}
    if not but_for_sparse or sum(counts[name] for name in few) > MOST_KEPT_POINTS:
        few = set()
    spare = sorted(counts, key=counts.__getitem__)[:-MOST_MOVED_SERIES]
    totals = accumulate(counts[name] for name in spare)
    return few | {
        name for name, left in zip(spare, totals, strict=True) if left <= MOST_LEFT_POINTS
    }


def compact(session: Session, run: Run) -> None:
    """Move all live points into chunks."""
    _move(session, run, _take_live(session, run))


def compact_some(
    session: Session, run: Run, more: Iterable[wire.Block] = (), but_for_sparse: bool = False
) -> None:
    """The same, and then `more`, as far as it takes little time. The rest become one live batch."""
    series = _take_live(session, run, more)
    kept: dict[int, wire.Block] = {}
    for name in sorted(_staying(series, but_for_sparse)):
        points = series.pop(name)
        if id(points.steps) not in kept:
            kept[id(points.steps)] = wire.Block(points.steps, {})
        kept[id(points.steps)].columns[name] = points.values
    if kept:
        _add_live(session, run, wire.Batch({}, list(kept.values())))
    _move(session, run, series)


def _take_live(session: Session, run: Run, more: Iterable[wire.Block] = ()) -> dict[str, Points]:
    _insert_gathered(session)
    payloads = reading.live_payloads(session, run.id)
    live = [block for payload in payloads for block in wire.unpack(payload, widen=False).blocks]
    session.connection().execute(_DELETE_LIVE, {"run": run.id})
    run.live_batches = run.live_points = 0
    return reading.by_name([*live, *more], widen=False)


def _move(session: Session, run: Run, new_points: dict[str, Points]) -> None:
    if not new_points:
        return
    known = _series_of(session, run, new_points)
    growing = [(*known[name], points) for name, points in new_points.items()]
    for start in range(0, len(growing), MOST_MOVED_SERIES):
        with np.errstate(invalid="ignore"):
            _extend(session, growing[start : start + MOST_MOVED_SERIES])


def _series_of(session: Session, run: Run, names: Iterable[str]) -> dict[str, tuple[int, int]]:
    """The id of each, and its number of points in chunks. Those of `names` are made if need be."""
    connection = session.connection()
    known = {
        name: (id_, count) for name, id_, count in connection.execute(_SERIES, {"run": run.id})
    }
    if new := [{"run_id": run.id, "name": name} for name in names if name not in known]:
        connection.execute(_INSERT_SERIES, new)
        return _series_of(session, run, ())
    return known


def _extend(session: Session, growing: list[tuple[int, int, Points]]) -> None:
    """Each is a series' id, its number of points so far, and those to add."""
    connection, unfilled = session.connection(), {}
    if begun := {id_: count // LEAF_POINTS for id_, count, _ in growing if count % LEAF_POINTS}:
        found = connection.execute(_LAST_LEAVES, {"series": [*begun]})
        unfilled = {leaf.series_id: leaf.data for leaf in found}
        connection.execute(_DELETE_LEAF, [{"series": id_, "leaf": n} for id_, n in begun.items()])
    rows = []
    for id_, count, points in growing:
        room = -count % LEAF_POINTS
        leaves = [joined([codec.decode(unfilled[id_]), points[:room]])] if room else []
        leaves += [points[at : at + LEAF_POINTS] for at in range(room, points.size, LEAF_POINTS)]
        rows += [_leaf(id_, *each) for each in enumerate(leaves, count // LEAF_POINTS)]
    connection.execute(_INSERT_CHUNK, rows)
    counts = [{"series": id_, "points": count + points.size} for id_, count, points in growing]
    connection.execute(_COUNT_SERIES, counts)
    for row in rows:
        if row["summary"]:
            _add_parents(session, row["series_id"], row["number"])


def _leaf(series_id: int, number: int, points: Points) -> dict[str, Any]:
    full = points.size == LEAF_POINTS
    return {
        "series_id": series_id,
        "level": 0,
        "number": number,
        "first_step": int(points.steps[0]),
        "last_step": int(points.steps[-1]),
        "summary": summaries.summarise(points, _LEAF_STARTS).tobytes() if full else None,
        "data": codec.encode(points),
    }


def _add_parents(session: Session, series_id: int, leaf: int) -> None:
    level, number = 0, leaf
    while number % FANOUT == FANOUT - 1:
        wanted = {"series": series_id, "level": level, "first": number - FANOUT + 1, "last": number}
        children = session.connection().execute(_CHILDREN, wanted).all()
        buckets = summaries.from_bytes([child.summary for child in children])
        level, number = level + 1, number // FANOUT
        parent = {
            "series_id": series_id,
            "level": level,
            "number": number,
            "first_step": children[0].first_step,
            "last_step": children[-1].last_step,
            "summary": summaries.merge(buckets, _PARENT_STARTS).tobytes(),
        }
        session.connection().execute(_INSERT_CHUNK, parent)


def cut_down_to(session: Session, run: Run, counts: dict[str, int]) -> list[wire.Block]:
    """Leave each series with so many points, and return the rest. That takes time in proportion."""
    compact(session, run)
    removed, latest = [], dict(run.latest)
    of_run = select(Series).where(Series.run_id == run.id)
    for series in session.scalars(of_run.execution_options(populate_existing=True)).all():
        count = counts.get(series.name, 0)
        if series.points <= count:
            continue
        number = max(0, count - 1) // LEAF_POINTS
        points = joined([leaf for _, leaf in reading.leaves(session, series.id, number, None)])
        if number * LEAF_POINTS + points.size < series.points:
            raise UserError("attempt: too late, for the points after it have aged into summaries")
        kept, series.points = points[: count - number * LEAF_POINTS], count
        reaching = [
            and_(Chunk.level == level, Chunk.number >= number // FANOUT**level)
            for level in range(_MOST_LEVELS)
        ]
        session.execute(delete(Chunk).where(Chunk.series_id == series.id, or_(*reaching)))
        if kept.size:
            session.connection().execute(_INSERT_CHUNK, _leaf(series.id, number, kept))
            latest[series.name] = [int(kept.steps[-1]), float(kept.values[-1]), series.points]
            if kept.size == LEAF_POINTS:
                _add_parents(session, series.id, number)
        else:
            del latest[series.name]
            session.delete(series)
        rest = points[kept.size :]
        if rest.size:
            removed.append(wire.Block(rest.steps, {series.name: rest.values}))
    run.latest = latest
    session.flush()
    return removed
