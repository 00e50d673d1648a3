"""Connections. SQLite has one writer; PostgreSQL has many, and a lock for each run."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from rlvitals_server.errors import UserError

_SQLITE_PRAGMAS = ("foreign_keys=ON", "synchronous=NORMAL", "journal_size_limit=4194304")


class Database:
    def __init__(self, url: URL) -> None:
        self.url = url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self._one_writer: AbstractContextManager[Any] = nullcontext()
        if self.is_sqlite:
            # One connection writes and checkpoints: before SQLite 3.51.3, two could corrupt a WAL.
            self.writer = _sqlite_engine(url, writes=True)
            self.reader = _sqlite_engine(url, writes=False)
            self._one_writer = threading.Lock()
        else:
            self.writer = create_engine(url, max_overflow=15, connect_args={"connect_timeout": 5})
            # One snapshot, or a compaction between two statements would show points twice.
            self.reader = self.writer.execution_options(isolation_level="REPEATABLE READ")

    @classmethod
    def open(cls, address: str) -> "Database":
        """Connect and migrate, or raise a `UserError` that says why not."""
        from rlvitals_server.db.migrate import migrate

        url = _checked_url(address)
        try:
            if url.get_backend_name() == "sqlite":
                Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
            database = cls(url)
            try:
                migrate(database)
            except BaseException:
                database.close()
                raise
        except ModuleNotFoundError as error:
            raise UserError(
                f"PostgreSQL needs {error.name}: install rlvitals with its `postgres` extra"
            ) from None
        except (DBAPIError, OSError) as error:
            raise UserError(f"cannot open the database {url}: {complaint(error)}") from None
        return database

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction, committed on leaving."""
        session = Session(self.writer, expire_on_commit=False)
        with self._one_writer, session, session.begin():
            yield session

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self.reader, autoflush=False) as session:
            yield session

    def shrink(self) -> None:
        """Give free pages and the write-ahead log back to the file system."""
        if self.is_sqlite:
            with self._one_writer, self.writer.connect() as connection:
                driver: Any = connection.connection.driver_connection
                driver.executescript("PRAGMA incremental_vacuum; PRAGMA busy_timeout=100")
                try:
                    driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                finally:
                    driver.execute("PRAGMA busy_timeout=30000")

    def close(self) -> None:
        self.reader.dispose()
        self.writer.dispose()


def complaint(error: Exception) -> str:
    """The driver's reason in one line, without the statement or its values."""
    return str(getattr(error, "orig", error)).strip().partition("\n")[0]


def lock_name(session: Session, name: str) -> None:
    """Until the commit, keep out other writers that lock this name. For rows not yet made."""
    if session.get_bind().dialect.name == "postgresql":
        key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "big", signed=True)
        session.execute(select(func.pg_advisory_xact_lock(key)))


def _checked_url(address: str) -> URL:
    expected = "the database must be given as sqlite:///FILE or postgresql://USER@HOST/NAME"
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        raise UserError(expected) from None
    if url.drivername in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "postgresql+psycopg":
        return url
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise UserError(expected)
    return url.set(database=str(Path(url.database or "").expanduser()))


def _sqlite_engine(url: URL, writes: bool) -> Engine:
    engine = create_engine(
        url,
        pool_size=1 if writes else 4,
        max_overflow=0 if writes else -1,
        connect_args={"timeout": 30, "isolation_level": None, "check_same_thread": False},
    )

    @event.listens_for(engine, "connect")
    def configure(driver: Any, _record: object) -> None:
        if writes and not driver.execute("PRAGMA page_count").fetchone()[0]:
            # Both are stored in the file, and the first only works while the file is empty.
            driver.executescript("PRAGMA auto_vacuum=INCREMENTAL; PRAGMA journal_mode=WAL")
        for pragma in _SQLITE_PRAGMAS:
            driver.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # The driver opens no transaction for a SELECT, and a late write lock can fail as BUSY.
        driver: Any = connection.connection.driver_connection
        driver.execute("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine
