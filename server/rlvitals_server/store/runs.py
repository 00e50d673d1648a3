"""Find runs, their attempts and their events."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.orm import Session, undefer

from rlvitals_server.errors import Conflict
from rlvitals_server.store.database import lock_name
from rlvitals_server.store.tables import Attempt, Event, Orphan, Run

# Built once, since building them costs more than running them and every batch needs them.
LOCKED_RUNS = (
    select(Run)
    .options(undefer(Run.latest))
    .with_for_update()
    .execution_options(populate_existing=True)
)
_LOCK_RUN = LOCKED_RUNS.where(Run.id == bindparam("run"))
_LOCK_FREE = LOCKED_RUNS.where(Run.id.in_(bindparam("runs", expanding=True))).with_for_update(
    skip_locked=True
)
_ATTEMPT_NUMBER = select(Attempt).where(
    Attempt.run_id == bindparam("run"), Attempt.number == bindparam("number")
)
_SHOWN_ELSEWHERE = ("config", "state", "end", "exception", "lost", "back", "saved", "checkpoints")
# A loop of `learn()` calls may pause for this long between two.
PAUSE_SECONDS = 3600.0


def get_run(session: Session, run_id: int) -> Run | None:
    return session.get(Run, run_id)


def lock_run(session: Session, run_id: int) -> Run | None:
    return session.scalar(_LOCK_RUN, {"run": run_id})


def lock_if_free(session: Session, run_ids: list[int]) -> Sequence[Run]:
    return session.scalars(_LOCK_FREE, {"runs": run_ids}).all()


def live_runs(session: Session) -> Sequence[Run]:
    running = select(Run).where(Run.status == "running")
    return session.scalars(running.options(undefer(Run.latest))).all()


def projects(session: Session) -> list[str]:
    return list(session.scalars(select(Run.project).distinct().order_by(Run.project)))


def rename(session: Session, run: Run, name: str) -> None:
    lock_name(session, f"project {run.project}")
    holder = select(Run.id).where(Run.project == run.project, Run.name == name)
    if session.scalar(holder) not in (None, run.id):
        raise Conflict(f"name: another run in this project is called {name!r}")
    run.is_renamed |= name != run.name
    run.name = name


def remove(session: Session, run: Run, now: float) -> None:
    last = last_attempt(session, run)
    may_call = last and (last.status in ("running", "lost") or now - last.last_seen < PAUSE_SECONDS)
    if last and may_call and not _has_moved_on(session, last):
        kept = {name: getattr(last, name) for name in ("id", "run_key", "next_seq", "config")}
        session.merge(Orphan(**kept, name=run.name, deleted=now))
    session.execute(delete(Run).where(Run.id == run.id))


def _has_moved_on(session: Session, attempt: Attempt) -> bool:
    """Whether its trainer has since begun another run."""
    later = select(Attempt.id).where(Attempt.run_key == attempt.run_key)
    return session.scalar(later.where(Attempt.started > attempt.started).limit(1)) is not None


def attempt_number(session: Session, run: Run, number: int) -> Attempt | None:
    if number < 0:
        return None
    return session.scalar(_ATTEMPT_NUMBER, {"run": run.id, "number": number})


def last_attempt(session: Session, run: Run) -> Attempt | None:
    return attempt_number(session, run, run.attempt_count - 1)


def attempts_from(session: Session, run: Run, first: int, limit: int) -> Sequence[Attempt]:
    query = select(Attempt).where(Attempt.run_id == run.id, Attempt.number >= first)
    return session.scalars(query.order_by(Attempt.number).limit(limit)).all()


def boundaries(
    session: Session, run: Run, first: int, limit: int, restarts_only: bool
) -> Sequence[tuple[Attempt, Attempt]]:
    """Each attempt from the number `first` on, after the one that it follows."""
    wanted = select(Attempt.number).where(Attempt.run_id == run.id, Attempt.number >= max(first, 1))
    wanted = wanted.where(Attempt.is_restart) if restarts_only else wanted
    numbers = session.scalars(wanted.order_by(Attempt.number).limit(limit)).all()
    needed = Attempt.number.in_({number - back for number in numbers for back in (0, 1)})
    found = session.scalars(select(Attempt).where(Attempt.run_id == run.id, needed))
    by_number = {attempt.number: attempt for attempt in found}
    return [(by_number[number - 1], by_number[number]) for number in numbers]


def stored_boundaries(
    session: Session, run: Run, numbers: range, limit: int, restarts_only: bool
) -> Sequence[Any]:
    is_wanted = Attempt.number.between(max(numbers.start, 1), numbers.stop - 1)
    wanted = select(Attempt.boundary).where(Attempt.run_id == run.id, is_wanted)
    wanted = wanted.where(Attempt.is_restart) if restarts_only else wanted
    return session.scalars(wanted.order_by(Attempt.number).limit(limit)).all()


def store_boundaries(session: Session, run: Run, by_number: dict[int, str]) -> None:
    one = update(Attempt).where(Attempt.run_id == run.id, Attempt.number == bindparam("place"))
    rows = [{"place": number, "boundary": text} for number, text in by_number.items()]
    session.connection().execute(one, rows)


def restart_numbers(session: Session, run: Run) -> list[int]:
    """The numbers of the attempts that begin with a restart, in order."""
    numbers = select(Attempt.number).where(Attempt.run_id == run.id, Attempt.is_restart)
    return list(session.scalars(numbers.order_by(Attempt.number)))


def events(
    session: Session, run: Run, kind: str | None, offset: int, limit: int
) -> Sequence[Event]:
    query = select(Event).where(Event.run_id == run.id).order_by(Event.id)
    query = query.where(Event.kind.not_in(_SHOWN_ELSEWHERE) if kind is None else Event.kind == kind)
    return session.scalars(query.offset(offset).limit(limit)).all()


def notes(session: Session, run: Run) -> list[str]:
    return list(dict.fromkeys(each.data["text"] for each in events(session, run, "note", 0, 200)))
