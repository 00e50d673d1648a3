"""The header of a batch, and its checks."""

from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from rlvitals.protocol import wire
from rlvitals.protocol.events import KINDS
from rlvitals_server.analysis.events import read
from rlvitals_server.errors import UserError, reason_of
from rlvitals_server.text import storable, storable_json

Name = Annotated[str, Field(min_length=1, max_length=wire.MAX_NAME_LENGTH)]
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
Counter = Annotated[int, Field(ge=0, le=wire.MAX_STEP)]
Seconds = Annotated[float, Field(ge=0, lt=1e11, allow_inf_nan=False)]


class AttemptHeader(BaseModel):
    id: Identifier
    run_key: Identifier = Field(alias="lineage")
    process: Identifier
    project: Name = "default"
    name: Name
    group: Name | None = None
    resume: bool = True
    # It has only inherited its key from an earlier training, so a rename of that run does not hold.
    new_training: bool = False
    source: Identifier = "run"
    started: Seconds
    # The trainer's counter when the attempt began, if it is known.
    start_counter: Counter | None = None


class EventHeader(BaseModel):
    kind: Identifier
    step: Counter | None = None
    time: Seconds
    data: dict[str, Any] = {}


class Header(BaseModel):
    attempt: AttemptHeader
    # For a further writer: the attempt that it adds to. `attempt` is then the writer itself, which
    # 0.1.0 takes for a run of its own.
    joins: AttemptHeader | None = None
    # Counts the writer's batches from 0. A heartbeat has none, and carries no data.
    seq: Counter | None = None
    time: Seconds
    # Points that the trainer had to give up since its last batch.
    dropped: Counter = 0
    # An import of what is long past: it sends no webhooks, and overlaps no live trainer.
    history: bool = False
    # A server has refused it before, so it may belong among what has been stored since.
    again: bool = False
    events: list[EventHeader] = Field([], max_length=1000)


@dataclass
class CheckedBatch:
    header: Header
    blocks: list[wire.Block]


def parse(body: bytes) -> list[CheckedBatch]:
    """Check a whole request before any of it is stored. What was sent as float32 stays so."""
    try:
        records = wire.split(memoryview(body))
        batches = [_checked(wire.decode(record, widen=False)) for record in records]
    except wire.WireError as error:
        raise UserError(f"body: {error}") from None
    if not batches:
        raise UserError("body: has no records")
    return batches


def _checked(batch: wire.Batch) -> CheckedBatch:
    is_plain = _is_plain(batch.header)
    if not is_plain and _too_deep(batch.header, wire.MAX_NESTING):
        raise UserError(f"header: nested more than {wire.MAX_NESTING} deep")
    try:
        header = Header.model_validate(batch.header if is_plain else storable_json(batch.header))
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{'.'.join(map(str, problem['loc']))}: {reason_of(problem)}") from None
    for index, event in enumerate(header.events):
        _check_event(event, f"events.{index}")
    if header.seq is None and (header.events or batch.blocks):
        raise UserError("seq: a batch with points or events needs one")
    if batch.blocks and not _are_plainly_sound(batch.blocks):
        for index, block in enumerate(batch.blocks):
            _check_block(block, f"blocks.{index}")
    return CheckedBatch(header, batch.blocks)


def _is_plain(header: dict[str, Any]) -> bool:
    """Whether it is shallow and can be stored as it is, which is quicker told than by a walk."""
    try:
        text = to_json(header, inf_nan_mode="constants")
    except ValueError:
        return False
    is_shallow = text.count(b"{") + text.count(b"[") <= wire.MAX_NESTING
    return is_shallow and not (b"\\u0000" in text or b"NaN" in text or b"Infinity" in text)


def _are_plainly_sound(blocks: list[wire.Block]) -> bool:
    """One look at all, for a batch has many small blocks."""
    steps = np.concatenate([block.steps for block in blocks])
    names = [name for block in blocks for name in block.columns]
    return (
        steps.view(np.uint64).max() <= wire.MAX_STEP  # a negative one turns huge
        and all(names)
        and max(map(len, names)) <= wire.MAX_NAME_LENGTH
        and "".join(names).isprintable()
    )


def _check_block(block: wire.Block, place: str) -> None:
    if block.steps.min() < 0 or block.steps.max() > wire.MAX_STEP:
        raise UserError(f"{place}.steps: must be from 0 to {wire.MAX_STEP}")
    if not all(0 < len(name) <= wire.MAX_NAME_LENGTH for name in block.columns):
        raise UserError(f"{place}.names: each needs 1 to {wire.MAX_NAME_LENGTH} letters")
    cleaned = {storable(name): values for name, values in block.columns.items()}
    if len(cleaned) < len(block.columns):
        raise UserError(f"{place}.names: two differ only in invalid characters")
    block.columns = cleaned


def _check_event(event: EventHeader, place: str) -> None:
    """Its data stays as it was sent, for a later release may know more of its fields."""
    if shape := KINDS.get(event.kind):
        if shape.is_made_by_server:
            raise UserError(f"{place}.kind: {event.kind!r} is reserved")
        try:
            checked = read(shape, event.data)
        except UserError as error:
            raise UserError(f"{place}.data.{error}") from None
        plain = [name for name in shape.essential if not is_dataclass(getattr(checked, name))]
        event.data.update({name: getattr(checked, name) for name in plain})


def _too_deep(value: dict[str, Any] | list[Any], depth: int) -> bool:
    items = value.values() if isinstance(value, dict) else value
    inner = [item for item in items if isinstance(item, (dict, list))]
    return depth == 0 or any(_too_deep(item, depth - 1) for item in inner)
