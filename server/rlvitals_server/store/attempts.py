"""Find and make the run, the attempt and the writer that a batch belongs to."""

from collections.abc import Sequence
from itertools import count

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from rlvitals.protocol import wire
from rlvitals_server.store.database import lock_name
from rlvitals_server.store.record import Cursor
from rlvitals_server.store.runs import LOCKED_RUNS
from rlvitals_server.store.tables import Attempt, Event, Orphan, Run, Writer

_IS_ATTEMPT = Attempt.id == bindparam("attempt")
_LOCK_RUN_OF = LOCKED_RUNS.where(
    Run.id == select(Attempt.run_id).where(_IS_ATTEMPT).scalar_subquery()
)
_ATTEMPT = select(Attempt).where(_IS_ATTEMPT).execution_options(populate_existing=True)
_WITH_ITS_RUN = LOCKED_RUNS.add_columns(Attempt).join(Attempt).where(_IS_ATTEMPT)
_IF_FREE = (
    LOCKED_RUNS.add_columns(Attempt)
    .join(Attempt)
    .where(Attempt.id.in_(bindparam("attempts", expanding=True)))
    .where(Attempt.number == Run.attempt_count - 1)
    .with_for_update(skip_locked=True)
)
_NEWEST_WITH_KEY = (
    select(Run.id, Run.is_renamed)
    .join(Attempt)
    .where(Attempt.run_key == bindparam("key"))
    .order_by(Attempt.started.desc(), Run.id.desc())
    .limit(1)
)
_ORPHANS = select(Orphan).where(Orphan.run_key == bindparam("key")).order_by(Orphan.deleted.desc())
_NAMED = select(Run.id).where(Run.project == bindparam("project"), Run.name == bindparam("name"))


def lock_current(session: Session, attempt_ids: Sequence[str]) -> dict[str, tuple[Run, Attempt]]:
    """Those that are the last of their runs, and that can be had without waiting."""
    found = session.execute(_IF_FREE, {"attempts": attempt_ids})
    return {attempt.id: (run, attempt) for run, attempt in found}


def lock_attempt(session: Session, attempt_id: str) -> tuple[Run, Attempt] | None:
    if session.get_bind().dialect.name == "sqlite":  # its one writer has every lock
        both = session.execute(_WITH_ITS_RUN, {"attempt": attempt_id}).first()
        return (both[0], both[1]) if both else None
    while True:
        run = session.scalar(_LOCK_RUN_OF, {"attempt": attempt_id})
        attempt = session.scalar(_ATTEMPT, {"attempt": attempt_id})
        if attempt is None:
            return None
        if run and attempt.run_id == run.id:  # else made or moved while we waited
            return run, attempt


def lock_project(session: Session, project: str) -> None:
    lock_name(session, f"project {project}")


def run_with_key(session: Session, run_key: str, even_if_renamed: bool) -> int | None:
    newest = session.execute(_NEWEST_WITH_KEY, {"key": run_key}).first()
    return newest.id if newest and (even_if_renamed or not newest.is_renamed) else None


def take_orphan(session: Session, run_key: str) -> Orphan | None:
    orphans = session.scalars(_ORPHANS, {"key": run_key}).all()
    for orphan in orphans:
        session.delete(orphan)
    return orphans[0] if orphans else None


def group_of(session: Session, project: str, name: str) -> str | None:
    return session.scalar(select(Run.group).where(Run.project == project, Run.name == name))


def run_named(session: Session, project: str, name: str) -> int | None:
    return session.scalar(_NAMED, {"project": project, "name": name})


def writer_of(session: Session, attempt: Attempt, writer_id: str) -> Writer:
    writer = session.get(Writer, (writer_id, attempt.id))
    if writer is None:
        writer = Writer(id=writer_id, attempt_id=attempt.id, next_seq=0)
        session.add(writer)
    return writer


def event_kinds(session: Session, attempt: Attempt) -> set[str]:
    return set(session.scalars(select(Event.kind).where(Event.attempt_id == attempt.id).distinct()))


def new_run(session: Session, project: str, name: str, started: float) -> Run:
    """Under a suffixed name if `name` is taken."""
    lock_project(session, project)
    if run_named(session, project, name) is not None:
        stem = name[: wire.MAX_NAME_LENGTH - 8]
        alike = Run.project == project, Run.name.startswith(stem, autoescape=True)
        taken = set(session.scalars(select(Run.name).where(*alike)))
        name = next(f"{stem}-{n}" for n in count(2) if f"{stem}-{n}" not in taken)
    run = Run(project=project, name=name, started=started, last_seen=started, cursor=vars(Cursor()))
    session.add(run)
    session.flush()
    return run
