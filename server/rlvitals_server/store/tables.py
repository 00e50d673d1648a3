"""The tables of runs and their data. The schema itself is made only by `migrations/`.

Times are Unix seconds on the server's clock, and `step` is always the run step. No numeric column
ever holds NaN or an infinity, which SQLite and PostgreSQL treat differently.
"""

import contextlib
import functools
import json
from typing import Any, ClassVar

from pydantic_core import from_json, to_json
from sqlalchemy import (
    BigInteger,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from rlvitals.protocol.events import Snapshot
from rlvitals.protocol.redaction import redacted
from rlvitals_server.analysis.events import read
from rlvitals_server.analysis.setup import Setup

Json = dict[str, Any]
# SQLite only numbers a key that is declared as INTEGER.
RowId = BigInteger().with_variant(Integer, "sqlite")
# Without this, SQLite gives a deleted row's id to the next one, and old links go astray.
FRESH_IDS = {"sqlite_autoincrement": True}


class JsonText(TypeDecorator[Json]):
    """JSON as text, which unlike jsonb keeps key order and NaN. Assign a new dict to change it."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Json | None, dialect: Dialect) -> str | None:
        if value is None:
            return None
        # Pydantic is several times faster, but escapes less and takes no lone surrogate.
        with contextlib.suppress(ValueError):
            return to_json(value, inf_nan_mode="constants").decode("ascii")
        return json.dumps(value, separators=(",", ":"))

    def process_result_value(self, value: str | None, dialect: Dialect) -> Json | None:
        if value is None:
            return None
        try:
            loaded: Json = from_json(value)
        except ValueError:
            loaded = json.loads(value)
        return loaded


class RedactedText(TypeDecorator[str]):
    """Without secrets, which 0.1.0 stored and its trainers still send."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and str((_redacted_text_lately if len(value) < 5000 else redacted)(value))

    process_result_value = process_bind_param


class RedactedJson(JsonText):
    cache_ok = True

    def process_bind_param(self, value: Json | None, dialect: Dialect) -> str | None:
        return super().process_bind_param(redacted(value), dialect)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Json | None:
        clean = _redacted_lately if len(value or "") < 50_000 else _redacted_json
        return super().process_result_value(value and clean(value), dialect)


def _redacted_json(text: str) -> str:
    return json.dumps(redacted(json.loads(text)))


# Each request of a trainer reads its configuration and its alerts.
_redacted_text_lately = functools.lru_cache(2048)(redacted)
_redacted_lately = functools.lru_cache(512)(_redacted_json)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        int: BigInteger,
        float: Double,
        str: Text,
        bytes: LargeBinary,
        Json: JsonText,
    }


def run_reference(**options: Any) -> Mapped[int]:
    return mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), **options)


class Run(Base):
    __tablename__ = "runs"
    __table_args__ = (UniqueConstraint("project", "name"), FRESH_IDS)

    id: Mapped[int] = mapped_column(RowId, primary_key=True)
    project: Mapped[str]
    name: Mapped[str]
    # By the user, so that it no longer answers to the name that its trainers know.
    is_renamed: Mapped[bool] = mapped_column(default=False)
    group: Mapped[str | None] = mapped_column("group_name", index=True)
    status: Mapped[str] = mapped_column(default="running")
    step: Mapped[int] = mapped_column(default=0)
    started: Mapped[float]
    # When its newest data was produced, and when that arrived. A backlog sets the two apart.
    last_seen: Mapped[float]
    last_heard: Mapped[float] = mapped_column(default=0.0)
    # The server that it arrived at. Only that one can tell that a trainer has fallen silent.
    heard_by: Mapped[str] = mapped_column(default="")
    attempt_count: Mapped[int] = mapped_column(default=0)
    restarts: Mapped[int] = mapped_column(default=0)
    # Counts the times that training began on fresh weights. The diagnosis covers the latest.
    generation: Mapped[int] = mapped_column(default=0)
    # The worst open alert: 0 none, 1 info, 2 warning, 3 critical.
    health: Mapped[int] = mapped_column(default=0)
    verdict: Mapped[str] = mapped_column(RedactedText, default="")
    # Grows whenever anything about the run changes, so that a page knows when to fetch.
    revision: Mapped[int] = mapped_column(default=0)
    dropped_points: Mapped[int] = mapped_column(default=0)
    live_batches: Mapped[int] = mapped_column(default=0)
    live_points: Mapped[int] = mapped_column(default=0)
    # What the list of runs shows; see `ingest/overview.py` and `judging/overview.py`.
    overview: Mapped[Json] = mapped_column(default=dict)
    # For each series: [newest step, newest value, number of points].
    latest: Mapped[Json] = mapped_column(default=dict, deferred=True)

    # Counts the times that the record grew, and how many of those have been judged.
    appended: Mapped[int] = mapped_column(default=0)
    judged: Mapped[int] = mapped_column(default=0)
    # How far `rule_state` has got; see `record.Cursor`. None if it must all be judged again.
    cursor: Mapped[Json | None] = mapped_column(deferred=True)
    rule_state: Mapped[str] = mapped_column(default="{}", deferred=True)
    # Judges work without the lock, and see by these counts whether their work still holds.
    judgements: Mapped[int] = mapped_column(default=0)
    rearrangements: Mapped[int] = mapped_column(default=0)
    # The fingerprint of the rules that have judged all of it.
    judged_by: Mapped[str] = mapped_column(default="")
    # Data was judged out of its order, so it is judged again when the trainer has ended.
    is_unsettled: Mapped[bool] = mapped_column(default=False)
    alarmed: Mapped[float] = mapped_column(default=0.0)  # when a warning or worse was last raised
    muted_rules: Mapped[Json] = mapped_column(default=dict)


class Attempt(Base):
    __tablename__ = "attempts"
    __table_args__ = (Index(None, "run_id", "number"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[int] = run_reference()
    number: Mapped[int]  # from 0; the run's current attempt has `attempt_count - 1`
    # Made by the trainer. Attempts with one key stay in one run.
    run_key: Mapped[str] = mapped_column("lineage", index=True)
    process: Mapped[str]
    source: Mapped[str]
    started: Mapped[float]
    last_seen: Mapped[float]
    next_seq: Mapped[int] = mapped_column(default=0)
    # run step = first_step + (counter - start_counter)
    first_step: Mapped[int]
    last_step: Mapped[int]
    start_counter: Mapped[int | None]
    # The gap between its last two logged steps, to guess where a successor's counter began.
    interval: Mapped[int] = mapped_column(default=1)
    status: Mapped[str] = mapped_column(default="running")
    end_reason: Mapped[str] = mapped_column(RedactedText, default="")
    # False for the first attempt, and for one that follows its predecessor undisturbed.
    is_restart: Mapped[bool] = mapped_column(default=False)
    config: Mapped[Json] = mapped_column(RedactedJson, default=dict)
    start_state: Mapped[Json] = mapped_column(default=dict)
    last_state: Mapped[Json] = mapped_column(default=dict)
    # Of the weights in `last_state`, if it made them; see `parents.py`.
    digest: Mapped[str | None] = mapped_column(index=True)
    # The number of points that each series had before it. None for what 0.1.0 stored.
    starts_at: Mapped[Json | None] = mapped_column(deferred=True)
    event_count: Mapped[int] = mapped_column(default=0)
    # Its newest data is an import of what is long past, which sends no webhooks.
    is_history: Mapped[bool] = mapped_column(default=False)
    # For what is not yet judged: when the trainer had reached each of some `steps`, as `times`.
    arrivals: Mapped[Json] = mapped_column(default=dict)
    # How it differs from the one before, as JSON; see `judging/boundaries.py`.
    boundary: Mapped[str | None] = mapped_column(deferred=True)

    @property
    def counter(self) -> int:
        """The trainer's own counter at the newest step."""
        return (self.start_counter or 0) + self.last_step - self.first_step

    def setup(self) -> Setup:
        counter = self.start_counter or 0
        return Setup(self.source, self.first_step, counter, self.config, self.start_state)

    def last_snapshot(self) -> Snapshot:
        return read(Snapshot, self.last_state)


class Writer(Base):
    """A process that adds to an attempt which another owns."""

    __tablename__ = "writers"

    id: Mapped[str] = mapped_column(primary_key=True)
    attempt_id: Mapped[str] = mapped_column(
        ForeignKey("attempts.id", ondelete="CASCADE"), primary_key=True, index=True
    )
    next_seq: Mapped[int] = mapped_column(default=0)


class Orphan(Base):
    """The last attempt of a deleted run, whose trainer may call again."""

    __tablename__ = "orphans"

    id: Mapped[str] = mapped_column(primary_key=True)
    run_key: Mapped[str] = mapped_column(index=True)
    name: Mapped[str]
    next_seq: Mapped[int]
    config: Mapped[Json] = mapped_column(RedactedJson)
    deleted: Mapped[float]


class Event(Base):
    """Every event but the "latest" states, of which an attempt keeps only the newest."""

    __tablename__ = "events"
    __table_args__ = (Index(None, "run_id", "kind"), Index(None, "attempt_id", "id"), FRESH_IDS)

    id: Mapped[int] = mapped_column(RowId, primary_key=True)
    run_id: Mapped[int] = run_reference()
    attempt_id: Mapped[str]
    kind: Mapped[str]
    step: Mapped[int]
    time: Mapped[float]
    data: Mapped[Json] = mapped_column(RedactedJson)
    # Of an exception: the same for one type raised at one place. Of saved weights: their digest.
    fingerprint: Mapped[str | None] = mapped_column(index=True)


class Alert(Base):
    __tablename__ = "alerts"
    __table_args__ = (Index(None, "run_id", "id"), FRESH_IDS)

    id: Mapped[int] = mapped_column(RowId, primary_key=True)
    run_id: Mapped[int] = run_reference()
    # The attempt that last gave it cause. None for what 0.1.0 raised.
    attempt_id: Mapped[str | None]
    generation: Mapped[int]
    rule: Mapped[str]
    key: Mapped[str]  # tells apart alerts of one rule that are open together
    cause: Mapped[str]
    severity: Mapped[str]  # its peak
    title: Mapped[str] = mapped_column(RedactedText)
    summary: Mapped[str] = mapped_column(RedactedText)
    advice: Mapped[str] = mapped_column(RedactedText)
    step: Mapped[int]
    since_step: Mapped[int]  # where its evidence begins
    fired: Mapped[float]
    escalated: Mapped[float | None]  # from a warning to critical
    resolved_step: Mapped[int | None]
    resolved: Mapped[float | None]
    acknowledged: Mapped[bool] = mapped_column(default=False)
    muted: Mapped[bool] = mapped_column(default=False)
    # The first cause, where this is one of its symptoms.
    symptom_of: Mapped[int | None]
    # `series`, `limit`, `forecast` and `details`; see `rules.base.Finding`.
    evidence: Mapped[Json] = mapped_column(RedactedJson, default=dict)


class LiveBatch(Base):
    """Points as they arrived, all series in one row, until they are compacted into chunks."""

    __tablename__ = "live_batches"

    run_id: Mapped[int] = run_reference(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    payload: Mapped[bytes]


class Series(Base):
    __tablename__ = "series"
    __table_args__ = (UniqueConstraint("run_id", "name"),)

    id: Mapped[int] = mapped_column(RowId, primary_key=True)
    run_id: Mapped[int] = run_reference()
    name: Mapped[str]
    points: Mapped[int] = mapped_column(default=0)  # in chunks


class Chunk(Base):
    """A node of a series' tree; see `series/layout.py`."""

    __tablename__ = "chunks"
    __table_args__ = (Index(None, "series_id", "level", "last_step", "number"),)

    series_id: Mapped[int] = mapped_column(
        ForeignKey("series.id", ondelete="CASCADE"), primary_key=True
    )
    level: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    first_step: Mapped[int]
    last_step: Mapped[int]
    summary: Mapped[bytes | None]  # None until the leaf is full
    data: Mapped[bytes | None]  # None above the leaves, and where raw points have aged out
