"""Read many series at once by the positions of their points, from the first to the newest."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from rlvitals.protocol import wire
from rlvitals_server.analysis.points import NO_POINTS, Points, joined
from rlvitals_server.store.series import reading
from rlvitals_server.store.series.layout import LEAF_POINTS
from rlvitals_server.store.tables import Chunk, Run, Series

# What has been read ahead is kept up to this many points in all.
HELD_POINTS = 2_000_000


def aged_series(session: Session, run: Run) -> set[str]:
    """Those of which some raw points are gone."""
    aged = select(Chunk).where(Chunk.series_id == Series.id, Chunk.level == 0, Chunk.data.is_(None))
    return set(session.scalars(select(Series.name).where(Series.run_id == run.id, aged.exists())))


class Follower:
    """May be used across transactions, as long as the run is not rearranged."""

    def __init__(self) -> None:
        # For each series, the position of the first point that is held, and the points.
        self._held: dict[str, tuple[int, Points]] = {}

    def read(self, session: Session, run: Run, wanted: dict[str, range]) -> dict[str, Points]:
        missing = self._missing(wanted)
        # Each append made one live batch at most, so what is new is mostly in the last few.
        if missing and run.live_batches:
            recent = self._live(session, run, run.live_batches - (run.appended - run.judged))
            for name in missing & recent.keys():
                first = run.latest[name][2] - recent[name].size
                if first <= wanted[name].start:
                    self._held[name] = first, recent[name]
                    missing.remove(name)
        if missing:
            self._fetch(session, run, {name: wanted[name] for name in missing}, len(wanted))
        found = {}
        for name, positions in wanted.items():
            first, points = self._held[name]
            found[name] = points[positions.start - first : positions.stop - first]
        return found

    def _missing(self, wanted: dict[str, range]) -> set[str]:
        missing = set()
        for name, positions in wanted.items():
            first, points = self._held.get(name, (0, NO_POINTS))
            if positions.start < first or positions.stop > first + points.size:
                missing.add(name)
        return missing

    @staticmethod
    def _live(session: Session, run: Run, first: int) -> dict[str, Points]:
        payloads = reading.live_payloads(session, run.id, first)
        batches = (wire.unpack(payload, widen=False) for payload in payloads)
        return reading.by_name(block for batch in batches for block in batch.blocks)

    def _fetch(self, session: Session, run: Run, wanted: dict[str, range], sharing: int) -> None:
        of_run = select(Series.name, Series.id, Series.points).where(Series.run_id == run.id)
        chunked = {name: rest for name, *rest in session.connection().execute(of_run)}
        live = None
        for name, positions in wanted.items():
            series_id, count = chunked.get(name, (-1, 0))
            first, parts = count, []
            if positions.start < count:
                numbers = positions.start // LEAF_POINTS, (positions.stop - 1) // LEAF_POINTS
                first = numbers[0] * LEAF_POINTS
                parts = [leaf for _, leaf in reading.leaves(session, series_id, *numbers)]
            if positions.stop > count:
                live = self._live(session, run, 0) if live is None else live
                parts.append(live[name])
            most = max(len(positions), HELD_POINTS // sharing)
            points = joined(parts)[positions.start - first :]
            if points.size > most:
                points = Points(points.steps[:most].copy(), points.values[:most].copy())
            self._held[name] = positions.start, points
