"""Connections. SQLite has one writer; PostgreSQL has many, and a lock for each run."""

import hashlib
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, func, make_url, select
from sqlalchemy.orm import Session as Session  # the other layers take the type from here

from rlvitals_server.errors import UserError
from rlvitals_server.store import disks
from rlvitals_server.store.migrate import migrate

# What a database that is down, full, locked or read-only raises.
OUTAGES = (
    exc.OperationalError,
    exc.InterfaceError,
    exc.InternalError,
    exc.TimeoutError,
    sqlite3.OperationalError,
)
# Each side notices within half a minute that the other's machine has vanished. Otherwise a
# dead server would hold a run's lock for hours.
_POSTGRES_CLIENT = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "client_encoding": "utf8",
}
_POSTGRES_SERVER = (
    "tcp_keepalives_idle = 10",
    "tcp_keepalives_interval = 5",
    "tcp_keepalives_count = 3",
    # Nor may a frozen one hold it for good, or have all of another's threads wait for it.
    "idle_in_transaction_session_timeout = '60s'",
    "lock_timeout = '10s'",
)


class Database:
    def __init__(self, url: URL, journal: str = "auto") -> None:
        """Connects to nothing yet."""
        self.url = url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.ownership: disks.Ownership | None = None
        self.log_is_due = False
        self._one_writer: AbstractContextManager[Any] = nullcontext()
        if self.is_sqlite:
            self.file = Path(url.database or "")
            self._wal = self._may_use_wal(journal)
            self.ownership = None if self._wal else disks.Ownership(self.file)
            # One connection writes and checkpoints: before SQLite 3.51.3, two could corrupt a WAL.
            self.writer = _sqlite_engine(url, self._wal, writes=True)
            self.reader = _sqlite_engine(url, self._wal, writes=False)
            self._one_writer = threading.Lock()
        else:
            self.writer = _postgres_engine(url)
            # One snapshot, or a compaction between two statements would show points twice.
            self.reader = self.writer.execution_options(isolation_level="REPEATABLE READ")

    def _may_use_wal(self, journal: str) -> bool:
        kind = journal != "rollback" and disks.network_kind(self.file)
        if kind and journal == "wal":
            raise UserError(
                f"{self.file} is on a network disk ({kind}), where SQLite's write-ahead log can "
                "corrupt it. Unset RLVITALS_SQLITE_JOURNAL, or choose a local disk with --db."
            )
        return journal != "rollback" and not kind

    @property
    def label(self) -> str:
        """The address for people to read: with no password, which the query may hold too."""
        if self.is_sqlite:
            return str(self.file)
        return str(self.url.set(drivername="postgresql", query={}))

    @classmethod
    def open(cls, address: str, journal: str = "auto") -> "Database":
        """Connect and migrate, or raise a `UserError` that says why not."""
        database = cls(checked_url(address), journal)
        try:
            with database.explaining_failure("open"):
                if database.is_sqlite:
                    database._prepare_file()
                database._migrate()
                if database.is_sqlite:  # only now, for a refused database stays as it was
                    database._run_script(f"PRAGMA journal_mode={database._journal_mode}")
        except BaseException:
            database.close()
            raise
        return database

    def _migrate(self) -> None:
        """In one transaction, so that of several servers that start together, one does it all."""
        with self.write() as session:
            if not self.is_sqlite:  # another server's migration may take long
                session.connection().exec_driver_sql("SET LOCAL lock_timeout = 0")
            lock_name(session, "migration")
            migrate(session.connection(), self.label)

    @property
    def _journal_mode(self) -> str:
        return "WAL" if self._wal else "DELETE"

    def _prepare_file(self) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        if self.ownership:
            self.ownership.claim()
        if not self.file.exists():
            self.file.touch(mode=0o600)  # it will hold webhooks' secrets

    @contextmanager
    def explaining_failure(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (exc.DBAPIError, sqlite3.Error, OSError) as error:
            reason = complaint(error)
            raise UserError(f"cannot {verb} the database {self.label}: {reason}") from None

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

    def free_pages(self) -> int:
        """PostgreSQL sees to its own."""
        if not self.is_sqlite:
            return 0
        with self.reader.connect() as connection:
            return int(connection.exec_driver_sql("PRAGMA freelist_count").scalar_one())

    def shrink(self, pages: int) -> None:
        """Give this many free pages back to the file system, and the write-ahead log too."""
        self._run_script(f"PRAGMA incremental_vacuum({pages})")
        self.empty_log(wait=0.1)

    def empty_log(self, wait: float) -> None:
        """A reader can prevent it. Then `log_is_due` stays set."""
        if not self.is_sqlite:
            return
        with self._driver() as driver:
            driver.execute(f"PRAGMA busy_timeout={wait * 1000:.0f}")
            try:
                was_busy, *_ = driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                self.log_is_due = bool(was_busy)
            finally:
                driver.execute("PRAGMA busy_timeout=30000")

    def erase_deleted(self, *tables: str) -> None:
        """Write small tables anew, for a deleted or changed row leaves copies in the files."""
        if not self.is_sqlite:
            for table in tables:
                with self.write() as session:
                    session.connection().exec_driver_sql(f"CLUSTER {table} USING pk_{table}")
            return
        anew = "".join(
            f"CREATE TEMP TABLE kept AS SELECT * FROM {table}; DELETE FROM {table}; "
            f"INSERT INTO {table} SELECT * FROM kept; DROP TABLE kept; "
            for table in tables
        )
        with self._driver() as driver:
            try:
                driver.executescript(
                    "PRAGMA foreign_keys=OFF; PRAGMA secure_delete=ON; PRAGMA temp_store=MEMORY; "
                    f"BEGIN IMMEDIATE; {anew} COMMIT; PRAGMA incremental_vacuum"
                )
            finally:
                driver.rollback()
                driver.executescript("PRAGMA foreign_keys=ON; PRAGMA secure_delete=FAST")
        self.empty_log(wait=2.0)

    @contextmanager
    def _driver(self) -> Iterator[Any]:
        """SQLite's writing connection, outside any transaction."""
        with self._one_writer, self.writer.connect() as connection:
            yield connection.connection.driver_connection

    def _run_script(self, script: str) -> None:
        with self._driver() as driver:
            driver.executescript(script)

    def close(self) -> None:
        self.reader.dispose()
        self.writer.dispose()
        if self.ownership:
            self.ownership.release()


def complaint(error: Exception) -> str:
    """The driver's reason in one line, without the statement or its values."""
    return str(getattr(error, "orig", error)).strip().partition("\n")[0]


def after_commit(session: Session, action: Callable[[], object]) -> None:
    event.listen(session, "after_commit", lambda _: action())


def lock_name(session: Session, name: str) -> None:
    """Until the commit, keep out other writers that lock this name. For rows not yet made."""
    if session.get_bind().dialect.name == "postgresql":
        key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "big", signed=True)
        session.execute(select(func.pg_advisory_xact_lock(key)))


def checked_url(address: str) -> URL:
    expected = "the database must be given as sqlite:///FILE or postgresql://USER@HOST/NAME"
    try:
        url = make_url(address)
    except (exc.ArgumentError, ValueError):
        raise UserError(expected) from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise UserError(expected)
    return URL.create("sqlite", database=str(Path(url.database or "").expanduser()))


def _postgres_engine(url: URL) -> Engine:
    options = {key: value for key, value in _POSTGRES_CLIENT.items() if key not in url.query}
    try:
        engine = create_engine(
            url, pool_size=10, max_overflow=10, connect_args=options, hide_parameters=True
        )
    except ImportError:
        raise UserError(
            "PostgreSQL needs psycopg: install rlvitals with its `postgres` extra"
        ) from None

    @event.listens_for(engine, "connect", insert=True)
    def configure(driver: Any, record: Any) -> None:
        # A pooler such as PgBouncer greets us with a process id of its own making. It may give
        # each transaction another session, where nothing of ours can be kept or left behind.
        (process,) = driver.execute("SELECT pg_backend_pid()").fetchone()
        record.info["pooled"] = process != driver.info.backend_pid
        if record.info["pooled"]:
            driver.prepare_threshold = None
        else:
            driver.execute("; ".join(f"SET {each}" for each in _POSTGRES_SERVER))
        driver.commit()

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        if connection.info["pooled"]:
            connection.exec_driver_sql("; ".join(f"SET LOCAL {each}" for each in _POSTGRES_SERVER))

    @event.listens_for(engine, "do_execute")
    def execute(cursor: Any, statement: str, parameters: Any, context: Any) -> bool:
        # As text, bytes would be sent in hexadecimal.
        if is_binary := context is not None and "fetches_bytes" in context.execution_options:
            cursor.execute(statement, parameters, binary=True)
        return is_binary

    return engine


def _sqlite_engine(url: URL, wal: bool, writes: bool) -> Engine:
    engine = create_engine(
        url,
        pool_size=1 if writes else 4,
        max_overflow=0 if writes else -1,
        connect_args={"timeout": 30, "isolation_level": None, "check_same_thread": False},
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(driver: Any, _record: object) -> None:
        if writes and not driver.execute("PRAGMA page_count").fetchone()[0]:
            driver.execute("PRAGMA auto_vacuum=INCREMENTAL")  # only works while the file is empty
        driver.execute("PRAGMA foreign_keys=ON")
        # Some builds overwrite every freed page, which writes each live batch twice.
        driver.execute("PRAGMA secure_delete=FAST")
        # A log that is often emptied and cut back costs a busy server a quarter of its storing.
        driver.execute("PRAGMA wal_autocheckpoint=4000")
        driver.execute(f"PRAGMA journal_size_limit={24 * 2**20}")
        driver.execute(f"PRAGMA synchronous={'NORMAL' if wal else 'FULL'}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # The driver opens no transaction for a SELECT, and a late write lock can fail as BUSY.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine
