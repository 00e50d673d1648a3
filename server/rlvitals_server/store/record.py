"""A run's record, which is its points and its events, read in order and a slice at a time."""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session, undefer

from rlvitals.protocol import events, signals, wire
from rlvitals_server.analysis.errors.crashes import fingerprint
from rlvitals_server.analysis.events import Event, read, read_event
from rlvitals_server.analysis.points import NO_POINTS, Points
from rlvitals_server.store import parents, runs, tables
from rlvitals_server.store.series.following import Follower
from rlvitals_server.store.series.reading import SeriesReader
from rlvitals_server.store.tables import Attempt, Run

SLICE_POINTS = 1_000_000
FEWEST_PER_SERIES = 256
# Times of arrival that are closer than this are kept as one.
ARRIVAL_SECONDS = 5.0
MOST_ARRIVALS = 500

_JUDGED_RUN = (
    select(Run)
    .where(Run.id == bindparam("run"))
    .options(undefer(Run.latest), undefer(Run.cursor), undefer(Run.rule_state))
    .execution_options(populate_existing=True)
)


@dataclass(frozen=True)
class Cursor:
    """A place in the record. All before it has been read."""

    attempt: int = 0  # its number
    # Of each series, over the whole run
    points: dict[str, int] = field(default_factory=dict)
    # Of this attempt. None before its start.
    events: int | None = None
    step: int = 0


@dataclass(frozen=True)
class Slice:
    """A part of one attempt's record."""

    attempt: Attempt
    series: dict[str, Points]
    events: list[Event[Any]]
    step: int  # the newest so far
    # Given with an attempt's start, and with its states.
    previous: Attempt | None
    after: Cursor

    def time_of(self, step: int) -> float:
        """By the trainer's own clock, or else the attempt's last."""
        clock, attempt = self.series.get(signals.WALL_TIME, NO_POINTS), self.attempt
        times = clock.values[clock.steps.searchsorted(step) :]
        plausible = len(times) and attempt.started <= times[0] <= attempt.last_seen
        return float(times[0]) if plausible else attempt.last_seen


@dataclass(frozen=True)
class Growth:
    """What one transaction appended, if that was points alone. It saves reading them back."""

    attempt: Attempt
    blocks: list[wire.Block]
    after: Cursor
    rearrangements: int


def run_to_judge(session: Session, run_id: int) -> Run | None:
    return session.scalar(_JUDGED_RUN, {"run": run_id})


def counts(run: Run) -> dict[str, int]:
    return {name: newest[2] for name, newest in run.latest.items()}


def end_of(run: Run, last: Attempt) -> Cursor:
    return Cursor(last.number, counts(run), last.event_count, last.last_step)


def starts_of(session: Session, run: Run, attempt: Attempt) -> dict[str, int]:
    """Where 0.1.0 did not note it, points at the boundary count as the older attempt's."""
    if attempt.starts_at is not None:
        return attempt.starts_at
    step = attempt.first_step
    return {name: SeriesReader(session, run.id, name).count_through(step) for name in run.latest}


def add_event(session: Session, attempt: Attempt, event: tables.Event) -> None:
    event.run_id, event.attempt_id = attempt.run_id, attempt.id
    if event.kind == events.Crash.kind:
        event.fingerprint = fingerprint(read(events.Crash, event.data))
    elif event.kind == events.Saved.kind:
        event.fingerprint = parents.own_key(attempt, read(events.Saved, event.data).digest)
    session.add(event)
    attempt.event_count += 1


def add_own_event(session: Session, attempt: Attempt, data: events.EventData, time: float) -> None:
    """One that the server makes, at the attempt's newest step."""
    event = tables.Event(kind=data.kind, step=attempt.last_step, time=time, data=wire.plain(data))
    add_event(session, attempt, event)


def note_growth(run: Run, attempt: Attempt, reached: dict[int, float]) -> None:
    """Call once for all that a transaction appends. `reached` has the times of some steps."""
    waiting = attempt.arrivals if run.judged < run.appended else {}
    steps, times = list(waiting.get("steps", ())), list(waiting.get("times", ()))
    for step, time in reached.items():
        if len(times) > 1 and time - times[-2] <= ARRIVAL_SECONDS:
            del steps[-1], times[-1]
        steps, times = [*steps, step], [*times, time]
        if len(steps) > MOST_ARRIVALS:
            steps, times = steps[::2], times[::2]
    attempt.arrivals = {"steps": steps, "times": times}
    run.appended += 1
    run.revision += 1


class RecordReader:
    """May be used across transactions, as long as the run is not rearranged."""

    def __init__(self, skipped: Set[str] = frozenset()) -> None:
        self._follower, self._skipped = Follower(), skipped

    def next_slice(
        self,
        session: Session,
        run: Run,
        cursor: Cursor,
        until: Cursor,
        attempt: Attempt | None = None,
    ) -> Slice:
        """`attempt` is the cursor's, if the caller has it at hand."""
        attempt = attempt or runs.attempt_number(session, run, cursor.attempt)
        assert attempt is not None
        end = after = until
        if cursor.attempt < until.attempt:
            successor = runs.attempt_number(session, run, cursor.attempt + 1)
            assert successor is not None
            points = starts_of(session, run, successor)
            end = Cursor(attempt.number, points, attempt.event_count, attempt.last_step)
            after = replace(end, attempt=successor.number, events=None)
        series, horizon = self._points(session, run, cursor, end)
        rows = _event_rows(session, attempt, range(cursor.events or 0, end.events or 0), horizon)
        if horizon is not None:
            taken = {name: cursor.points.get(name, 0) + got.size for name, got in series.items()}
            heard = (cursor.events or 0) + len(rows)
            end = after = Cursor(attempt.number, {**cursor.points, **taken}, heard, horizon)
        heard_events = [event for row in rows if (event := read_event(*row))]
        if cursor.events is None:
            heard_events.insert(0, Event(attempt.first_step, events.Start(), attempt.started))
        opens = any(isinstance(event.data, events.Start | events.State) for event in heard_events)
        previous = runs.attempt_number(session, run, attempt.number - 1) if opens else None
        return Slice(attempt, series, heard_events, max(end.step, cursor.step), previous, after)

    def _points(
        self, session: Session, run: Run, cursor: Cursor, end: Cursor
    ) -> tuple[dict[str, Points], int | None]:
        """If there are too many, those up to one step, and that step."""
        left = {
            name: positions
            for name, count in end.points.items()
            if (positions := range(cursor.points.get(name, 0), count)) and name not in self._skipped
        }
        most = max(FEWEST_PER_SERIES, SLICE_POINTS // max(1, len(left)))
        series = self._follower.read(session, run, {name: at[:most] for name, at in left.items()})
        cut_at = [series[name].steps.item(-1) for name in left if len(left[name]) > most]
        if not cut_at:
            return series, None
        shortened = {name: points.between(0, min(cut_at)) for name, points in series.items()}
        return {name: points for name, points in shortened.items() if points.size}, min(cut_at)


def _event_rows(
    session: Session, attempt: Attempt, positions: range, horizon: int | None
) -> list[Any]:
    """With a `horizon`, through the last that is not beyond it."""
    if not positions:
        return []
    event = tables.Event
    own = select(event.step).where(event.attempt_id == attempt.id).order_by(event.id)
    own = own.offset(positions.start).limit(len(positions))
    if horizon is not None:
        due = [count for count, step in enumerate(session.scalars(own), 1) if step <= horizon]
        own = own.limit(max(due, default=0))
    whole = own.with_only_columns(event.kind, event.step, event.data, event.time)
    return list(session.execute(whole))
