"""The batch format, which is the same in the spool and in the body of an ingest request.

A record is ``u32 length, u32 CRC-32, payload``. A payload is ``RLV1, u32 length, JSON header``
and then, for each block, its steps (int64) and its columns (float32 where that is exact, else
float64). All numbers are little-endian. Columns are binary so that NaN and ±inf survive.
"""

import json
import math
import struct
import zlib
from argparse import Namespace
from collections import deque
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, fields, is_dataclass
from itertools import accumulate
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rlvitals.protocol.redaction import redacted

MEDIA_TYPE = "application/x-rlvitals"
# The sender's clock. The server takes a batch's age from it, so a skewed clock does no harm.
CLOCK_HEADER = "X-Rlvitals-Clock"
# In the header `Prefer`: the sender does not wait until its batches are judged.
NO_WAITING = "respond-async"
MAX_NAME_LENGTH = 250
# Steps stay exact in JavaScript and in float64, with room for restarts to add up.
MAX_STEP = 2**50
MAX_NESTING = 16
MAX_TEXT_LENGTH = 65_536

_MAGIC = b"RLV1"
_FRAME = struct.Struct("<II")
_PREFIX = struct.Struct("<4sI")
_STEP, _NARROW, _WIDE = np.dtype("<i8"), np.dtype("<f4"), np.dtype("<f8")
_TEXT = {str}

Steps = NDArray[np.int64]
Values = NDArray[np.float64]
Bytes = TypeVar("Bytes", bytes, memoryview)


class WireError(ValueError):
    """The bytes are not a valid record."""


@dataclass
class Block:
    """Columns of equal length that share their steps, which are on the trainer's counter."""

    steps: Steps
    columns: dict[str, Values]

    @property
    def points(self) -> int:
        return len(self.steps) * len(self.columns)


@dataclass
class Batch:
    """A header (see `rlvitals_server.ingest.header` for its fields) and the points."""

    header: dict[str, Any]
    blocks: list[Block] = field(default_factory=list)

    @property
    def points(self) -> int:
        return sum(block.points for block in self.blocks)


def plain(value: Any, depth: int = 0, most_items: float = math.inf) -> Any:
    """`value` as strict JSON: non-finite numbers become strings, unknown objects their repr.

    A dataclass leaves out its fields that are None. A collection of more items is only named.
    """
    if isinstance(value, np.generic | np.ndarray) and value.size <= 1024:
        value = value.tolist()
    if value is None or isinstance(value, bool | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, Mapping | list | tuple | Set | deque) and len(value) > most_items:
        return f"{type(value).__name__} of {len(value):,} items"
    if depth < MAX_NESTING // 2:
        if is_dataclass(value) and not isinstance(value, type):
            given = ((f.name, getattr(value, f.name, None)) for f in fields(value) if f.repr)
            value = {name: item for name, item in given if item is not None}
        elif isinstance(value, Namespace | SimpleNamespace):
            value = vars(value)
        elif isinstance(value, tuple) and hasattr(value, "_asdict"):
            value = value._asdict()
        if isinstance(value, Mapping):
            return {str(key): plain(item, depth + 1, most_items) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, depth + 1, most_items) for item in value]
    text = value if isinstance(value, str) else repr(value)
    if len(text) > MAX_TEXT_LENGTH:  # a traceback matters at both ends
        half = MAX_TEXT_LENGTH // 2 - 8
        # Before the cut, which could leave part of a secret that nothing recognises.
        head, tail = redacted(text[:MAX_TEXT_LENGTH]), redacted(text[-MAX_TEXT_LENGTH:])
        return f"{head[:half]}\n[...]\n{tail[-half:]}"
    return text


def narrowed(columns: list[Values]) -> list[NDArray[Any]]:
    """Each as float32 if that changes none of its values."""
    found: list[NDArray[Any]] = list(columns)
    places = [place for place, values in enumerate(columns) if values.dtype != _NARROW]
    if not (others := [columns[place] for place in places]):
        return found
    # All together, since a batch has many short columns and a call costs more than its work.
    wide, ends = np.concatenate(others, dtype=_WIDE), [0, *accumulate(map(len, others))]
    with np.errstate(all="ignore"):
        narrow = wide.astype(_NARROW)
        changed = ((narrow != wide) & (wide == wide)).nonzero()[0].searchsorted(ends).tolist()
    for index, place in enumerate(places):
        whole = narrow if changed[index] == changed[index + 1] else wide
        found[place] = whole[ends[index] : ends[index + 1]]
    return found


def side_by_side(blocks: list[Block]) -> list[Block]:
    """Join those that have the same steps, as far as each series keeps its order."""
    joined: list[Block] = []
    with_steps: dict[bytes, int] = {}
    last_in: dict[str, int] = {}
    for block in blocks:
        place = with_steps.get(steps := block.steps.tobytes(), -1)
        if place <= max([last_in.get(name, -1) for name in block.columns], default=-1):
            place = with_steps[steps] = len(joined)
            joined.append(Block(block.steps, {}))
        joined[place].columns.update(block.columns)
        last_in.update(dict.fromkeys(block.columns, place))
    return joined


def pack(batch: Batch, narrow: bool = True) -> bytes:
    """The payload of a record. Unless `narrow`, each column must be float32 or float64."""
    layout, parts = [], list[Any]()
    given = [values for block in batch.blocks for values in block.columns.values()]
    columns = iter(narrowed(given) if narrow else given)
    for block in batch.blocks:
        parts.append(np.ascontiguousarray(block.steps, _STEP))
        types = ""
        for _, column in zip(block.columns, columns, strict=False):
            types += "f" if column.itemsize == 4 else "d"
            parts.append(np.ascontiguousarray(column))
        layout.append({"rows": len(block.steps), "names": list(block.columns), "types": types})
    header = json.dumps(
        {**batch.header, "blocks": layout}, allow_nan=False, separators=(",", ":")
    ).encode()
    return b"".join([_PREFIX.pack(_MAGIC, len(header)), header, *parts])


def encode(batch: Batch) -> bytes:
    """A whole record."""
    payload = pack(batch)
    return _FRAME.pack(len(payload), zlib.crc32(payload)) + payload


def unpack(payload: Bytes, only: str | None = None, widen: bool = True) -> Batch:
    """Read a payload; with `only`, just the column of that name.

    Unless `widen`, what was packed as float32 stays so.
    """
    if len(payload) < _PREFIX.size or payload[: len(_MAGIC)] != _MAGIC:
        raise WireError("the record does not start with RLV1")
    offset = _PREFIX.size + _PREFIX.unpack_from(payload)[1]
    try:
        header = json.loads(bytes(payload[_PREFIX.size : offset]))
    except (ValueError, RecursionError) as error:
        raise WireError(f"header: not JSON, or nested too deeply ({error})") from None
    if not isinstance(header, dict) or not isinstance(header.get("blocks"), list):
        raise WireError("blocks: must be a list")
    layouts = [_checked_layout(layout, index) for index, layout in enumerate(header.pop("blocks"))]
    # Every number takes one or two words of 4 bytes, which `at` counts.
    words, at, blocks = (len(payload) - offset) // 4, 0, []
    floats: NDArray[Any] | None = None
    for index, (rows, names, types) in enumerate(layouts):
        end = at + rows * (2 + len(types) + types.count("d"))
        if end > words:
            raise WireError(f"blocks.{index}.rows: more than the record holds")
        if not (rows and names) or (only is not None and only not in names):
            at = end
            continue
        if floats is None and "f" in types:
            floats = np.frombuffer(payload, _NARROW, words, offset)
            floats = _widened(floats) if widen and only is None else floats
        block = Block(np.frombuffer(payload, _STEP, rows, offset + 4 * at), {})
        at += 2 * rows
        for name, code in zip(names, types, strict=True):
            if code == "d":
                block.columns[name] = np.frombuffer(payload, _WIDE, rows, offset + 4 * at)
                at += 2 * rows
            else:
                block.columns[name] = floats[at : at + rows]  # type: ignore[index]
                at += rows
        if only is not None:
            block.columns = {only: _widened(block.columns[only])}
        blocks.append(block)
    if offset + 4 * at != len(payload):
        raise WireError("blocks: the record's length does not match its columns")
    return Batch(header, blocks)


def _widened(values: NDArray[Any]) -> Values:
    with np.errstate(invalid="ignore"):  # for a signalling NaN
        return values.astype(np.float64, copy=False)


def _checked_layout(layout: Any, index: int) -> tuple[int, list[str], str]:
    given = layout if isinstance(layout, dict) else {}
    rows, names, types = given.get("rows"), given.get("names"), given.get("types")
    if type(rows) is not int or rows < 0:
        raise WireError(f"blocks.{index}.rows: must be a whole number, 0 or more")
    if not isinstance(names, list) or not _TEXT.issuperset(map(type, names)):
        raise WireError(f"blocks.{index}.names: must be a list of strings")
    if len(names) > 1 and len(set(names)) != len(names):
        raise WireError(f"blocks.{index}.names: a name is repeated")
    if not isinstance(types, str) or len(types) != len(names) or types.strip("fd"):
        raise WireError(f"blocks.{index}.types: must be one 'f' or 'd' for each name")
    return rows, names, types


def split(data: Bytes) -> Iterator[Bytes]:
    """The records in `data`. Raises `WireError` on reaching one that is torn or damaged."""
    offset = 0
    while offset < len(data):
        if offset + _FRAME.size > len(data):
            raise WireError(f"the record at byte {offset} is cut short")
        length, checksum = _FRAME.unpack_from(data, offset)
        record = data[offset : offset + _FRAME.size + length]
        if length < _PREFIX.size or len(record) < _FRAME.size + length:
            raise WireError(f"the record at byte {offset} is cut short")
        if zlib.crc32(memoryview(record)[_FRAME.size :]) != checksum:
            raise WireError(f"the record at byte {offset} fails its checksum")
        yield record
        offset += len(record)


def salvage(data: bytes) -> tuple[list[bytes], int]:
    """Every sound record in `data`, also those after damage, and the number of bytes skipped."""
    records: list[bytes] = []
    rest = data
    while rest:
        used = 0
        try:
            for record in split(rest):
                records.append(record)
                used += len(record)
            break
        except WireError:
            following = rest.find(_MAGIC, used + _FRAME.size + 1)
            rest = rest[following - _FRAME.size :] if following >= 0 else b""
    return records, len(data) - sum(map(len, records))


def decode(record: Bytes, widen: bool = True) -> Batch:
    """Read a record that `split` gave."""
    return unpack(memoryview(record)[_FRAME.size :], widen=widen)


def split_columns(blocks: list[Block], names: Set[str]) -> tuple[list[Block], list[Block]]:
    """The columns with these names, and the others."""

    def part(wanted: bool) -> list[Block]:
        cut = [
            Block(b.steps, {k: values for k, values in b.columns.items() if (k in names) == wanted})
            for b in blocks
        ]
        return [block for block in cut if block.columns]

    return part(True), part(False)
