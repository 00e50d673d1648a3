"""Records wait on disk until a server has them, so that a kill or an outage loses nothing.

Each trainer process has one folder, which it keeps locked: `target.json` names the server, and
numbered `.rlv` files hold records in order. A file is deleted once all of it has been sent.
Nothing marks how far a file was sent, because sending a batch twice does no harm.
"""

import contextlib
import json
import os
import secrets
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rlvitals import wire
from rlvitals.guest import say_once
from rlvitals.transport.locks import FileLock

SEGMENT_BYTES = 2**20
MEMORY_LIMIT = 64 * 2**20


@dataclass(eq=False)
class _Segment:
    path: Path | None  # None: in `memory`, because the disk would not take it
    size: int = 0
    sent: int = 0
    thinned: bool = False
    memory: bytearray = field(default_factory=bytearray)

    def unsent(self) -> bytes:
        if self.path is None:
            return bytes(self.memory[self.sent :])
        with self.path.open("rb") as file:
            file.seek(self.sent)
            return file.read(self.size - self.sent)


@dataclass
class Parcel:
    """The oldest unsent records."""

    records: list[bytes]
    damaged_bytes: int
    segment: _Segment
    end: int
    thinned: bool


class Spool:
    def __init__(self, folder: Path, url: str | None, limit: int) -> None:
        self.folder, self.url, self._limit = folder, url, limit
        self._segments: deque[_Segment] = deque()
        self._guard = threading.RLock()
        self._file_lock = FileLock(folder / "lock")
        self._on_disk = False
        self._files_made = 0

    @classmethod
    def create(cls, root: Path, url: str | None, limit: int) -> "Spool":
        return cls(root / f"{time.time_ns():020d}-{secrets.token_hex(4)}", url, limit)

    @classmethod
    def abandoned(cls, root: Path) -> Iterator["Spool"]:
        """The spools of processes that have gone, oldest first. Each is locked until closed."""
        for target in sorted(root.glob("*/target.json")):
            spool = cls(target.parent, None, 0)
            try:
                if not spool._file_lock.acquire():
                    continue
                spool._on_disk = True
                with contextlib.suppress(ValueError, KeyError, TypeError):  # torn by a kill
                    spool.url = json.loads(target.read_bytes())["url"]
                for path in sorted(spool.folder.glob("*.rlv")):
                    spool._segments.append(_Segment(path, path.stat().st_size))
            except OSError:  # just sent by someone else, or on a disk without locks
                spool._file_lock.release()
                continue
            yield spool

    @property
    def empty(self) -> bool:
        with self._guard:
            return all(segment.sent == segment.size for segment in self._segments)

    def mark(self) -> tuple[_Segment, int] | None:
        """The present end of the spool, for `has_sent`."""
        with self._guard:
            return (self._segments[-1], self._segments[-1].size) if self._segments else None

    @staticmethod
    def has_sent(mark: tuple[_Segment, int] | None) -> bool:
        if mark is None:
            return True
        segment, end = mark
        return segment.sent >= (segment.size if segment.thinned else end)

    def append(self, record: bytes) -> None:
        with self._guard:
            try:
                self._write(record)
            except OSError as error:
                say_once(
                    "spool-disk",
                    f"cannot write to {self.folder} ({error.strerror}). Data waits in memory, "
                    "and is lost if this process ends before a server takes it.",
                )
                self._remember(record)

    def _write(self, record: bytes) -> None:
        last = self._segments[-1] if self._segments else None
        if last is None or last.path is None or last.thinned or last.size >= SEGMENT_BYTES:
            self._claim_folder()
            self._make_room(in_memory=False, limit=self._limit)
            self._files_made += 1
            last = _Segment(self.folder / f"{self._files_made:09d}.rlv")
        assert last.path is not None
        try:
            with last.path.open("ab") as file:
                file.write(record)
        except OSError:
            with contextlib.suppress(OSError):
                os.truncate(last.path, last.size) if last.size else last.path.unlink()
            raise
        if not last.size:
            self._segments.append(last)
        last.size += len(record)

    def _remember(self, record: bytes) -> None:
        last = self._segments[-1] if self._segments else None
        if last is None or last.path or last.thinned or last.size >= SEGMENT_BYTES:
            self._make_room(in_memory=True, limit=min(self._limit, MEMORY_LIMIT))
            last = _Segment(None)
            self._segments.append(last)
        last.memory += record
        last.size += len(record)

    def _claim_folder(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self._on_disk:
            with contextlib.suppress(OSError):  # some network disks have no locks
                self._file_lock.acquire()
            self._on_disk = True
        target = self.folder / "target.json"
        if not target.exists() or not target.stat().st_size:
            target.write_text(json.dumps({"url": self.url}), encoding="utf-8")

    def _make_room(self, in_memory: bool, limit: int) -> None:
        """Give up the oldest points, since the newest lead up to the crash. Events stay."""
        segments = [s for s in self._segments if (s.path is None) == in_memory]
        excess = sum(segment.size for segment in segments) + SEGMENT_BYTES - limit
        for segment in segments:
            if excess <= 0:
                return
            if not segment.thinned:
                before = segment.size
                _thin(segment)
                excess -= before - segment.size
                say_once(
                    "spool-full",
                    "the spool is full, so its oldest points are being dropped; the run's page "
                    "will say how many. RLVITALS_SPOOL_MB sets the size.",
                )

    def peek(self) -> Parcel | None:
        with self._guard:
            for segment in self._segments:
                if segment.sent < segment.size:
                    try:
                        records, _ = wire.salvage(segment.unsent())
                    except FileNotFoundError:
                        records = []
                    damaged = segment.size - segment.sent - sum(map(len, records))
                    return Parcel(records, damaged, segment, segment.size, segment.thinned)
            return None

    def acknowledge(self, parcel: Parcel) -> None:
        with self._guard:
            if parcel.segment.thinned == parcel.thinned:  # else its offsets have changed
                parcel.segment.sent = parcel.end
            self._delete_sent(keep=1)

    def _delete_sent(self, keep: int) -> None:
        while len(self._segments) > keep and self._segments[0].sent == self._segments[0].size:
            if path := self._segments.popleft().path:
                with contextlib.suppress(OSError):
                    path.unlink()

    def set_aside(self, record: bytes) -> Path:
        """Keep a record that the server refused, where no sender looks for it."""
        path = self.folder.parent / f"{self.folder.name}.refused"
        with contextlib.suppress(OSError), path.open("ab") as file:
            if file.tell() < MEMORY_LIMIT:
                file.write(record)
        return path

    def close(self) -> None:
        """Remove the folder if all was sent, and otherwise leave it to the next sender."""
        with self._guard, contextlib.suppress(OSError):
            self._delete_sent(keep=0)
            finished = self._on_disk and not self._segments
            self._on_disk = False
            try:
                if finished:
                    (self.folder / "target.json").unlink()
            finally:
                self._file_lock.release()
            if finished:
                self._file_lock.path.unlink()
                self.folder.rmdir()


def without_points(batch: wire.Batch) -> wire.Batch:
    """The batch's events, and a count of what it has lost."""
    return wire.Batch({**batch.header, "dropped": batch.header.get("dropped", 0) + batch.points})


def _thin(segment: _Segment) -> None:
    kept: list[wire.Batch] = []
    for record in wire.salvage(segment.unsent())[0]:
        batch = without_points(wire.decode(record))
        earlier = kept[-1].header if kept else {}
        if earlier.get("attempt") == batch.header["attempt"] and not earlier.get("events"):
            batch.header["dropped"] += kept.pop().header["dropped"]
        kept.append(batch)
    data = b"".join(map(wire.encode, kept))
    if segment.path is None:
        segment.memory = bytearray(data)
    else:
        draft = segment.path.with_suffix(".tmp")
        draft.write_bytes(data)
        draft.replace(segment.path)
    segment.size, segment.sent, segment.thinned = len(data), 0, True
