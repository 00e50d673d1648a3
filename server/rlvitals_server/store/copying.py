"""Backups. One is always an SQLite file, and it restores into either kind of database."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from sqlalchemy import URL, Connection, MetaData, Table, func, insert, select

from rlvitals_server.errors import UserError
from rlvitals_server.store.database import Database, checked_url, complaint, lock_name
from rlvitals_server.store.migrate import revision_of

_ROWS_AT_ONCE = 200


def back_up(address: str, journal: str, target: Path) -> None:
    """Copy one moment of a database that may be serving. It is only read."""
    if target.exists():
        raise UserError(f"{target} exists; a backup never overwrites")
    if not target.parent.is_dir():
        raise UserError(f"there is no folder {target.parent}")
    source = Database(checked_url(address), journal)
    with closing(source), source.explaining_failure("back up"), _draft(target.parent) as draft:
        if source.is_sqlite:
            if source.ownership:
                source.ownership.check()
            _copy_file(source.file, draft)
        else:
            with closing(_open(draft)) as copy:
                _copy_rows(source, copy)
        with closing(sqlite3.connect(draft)) as finished:
            # One file, fit for any disk, and without free pages.
            finished.executescript("PRAGMA journal_mode=DELETE; PRAGMA incremental_vacuum")
        shutil.move(draft, target)


def restore(backup: Path, address: str, journal: str) -> None:
    """Fill an empty database. The backup is only read: a copy of it is what gets migrated."""
    if not backup.is_file():
        raise UserError(f"there is no file {backup}")
    with ExitStack() as cleanup:
        # The backup comes first, so that a bad one leaves no new database behind.
        try:
            draft = cleanup.enter_context(_draft(None))
            _copy_file(backup, draft)
        except (sqlite3.Error, OSError) as error:
            raise UserError(f"cannot make a working copy of {backup}: {complaint(error)}") from None
        with (
            closing(_open(draft)) as source,
            closing(Database.open(address, journal)) as target,
            target.explaining_failure("restore into"),
        ):
            _copy_rows(source, target)


@contextmanager
def _draft(parent: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".rlvitals-", dir=parent) as folder:
        draft = Path(folder, "backup.db")
        draft.touch(mode=0o600)
        yield draft


def _open(file: Path) -> Database:
    return Database.open(URL.create("sqlite", database=str(file)).render_as_string())


def _copy_file(source: Path, target: Path) -> None:
    if not source.is_file():
        raise UserError(f"there is no database at {source}; name yours with --db")
    # Not `as_uri`, which makes a share's server the authority, and SQLite refuses that.
    read_only = f"file:{quote(os.fsencode(source.absolute()), safe='')}?mode=ro"
    with closing(sqlite3.connect(read_only, uri=True, timeout=30)) as origin:
        try:
            origin.execute("SELECT * FROM alembic_version, runs LIMIT 0")
        except sqlite3.DatabaseError as error:
            raise UserError(f"{source} is not an rlvitals database: {error}") from None
        with closing(sqlite3.connect(target)) as copy:
            origin.backup(copy)


def _tables(connection: Connection) -> MetaData:
    metadata = MetaData()
    metadata.reflect(connection, only=lambda name, _: name != "alembic_version")
    return metadata


def _copy_rows(source: Database, target: Database) -> None:
    with source.read() as reading, target.write() as writing:
        lock_name(writing, "migration")
        origin, copy = reading.connection(), writing.connection()
        if revision_of(origin) != revision_of(copy):
            raise UserError(
                f"{source.label} does not have this release's schema; use the rlvitals that "
                "serves it, or pg_dump"
            )
        # The SQLite side has no other program's tables.
        tables = _tables(origin if source.is_sqlite else copy).sorted_tables
        for table in tables:
            if copy.execute(select(table).limit(1)).first():
                raise UserError(f"{target.label} is not empty; name an empty one with --db")
        for table in tables:
            rows = origin.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE))
            for part in rows.mappings().partitions():
                copy.execute(insert(table), [dict(row) for row in part])
            if not target.is_sqlite:
                _move_sequence_on(copy, table)


def _move_sequence_on(connection: Connection, table: Table) -> None:
    if "id" in table.c and table.c.id.type.python_type is int:
        sequence = func.pg_get_serial_sequence(table.name, "id")
        connection.execute(select(func.setval(sequence, func.max(table.c.id))))
