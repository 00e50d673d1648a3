"""Empty a spool into a server."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlvitals import wire
from rlvitals.guest import say_once
from rlvitals.transport.client import Client, Refused
from rlvitals.transport.spool import Spool, without_points

Receipts = list[dict[str, Any]]


def send_parcel(
    spool: Spool, client: Client, on_receipts: Callable[[Receipts], None] | None = None
) -> Receipts | None:
    """Send the oldest records; None if there are none. Raises `Unavailable`.

    `on_receipts` runs before the records count as sent, so a flush returns after its effects.
    """
    parcel = spool.peek()
    if parcel is None:
        return None
    if parcel.damaged_bytes:
        say_once(
            f"damaged-{spool.folder}",
            f"skipped {parcel.damaged_bytes:,} torn or damaged bytes in {spool.folder}",
        )
    try:
        receipts = client.ingest(parcel.records) if parcel.records else []
    except Refused:
        receipts = [r for record in parcel.records for r in _send_alone(record, spool, client)]
    if on_receipts and receipts:
        on_receipts(receipts)
    spool.acknowledge(parcel)
    return receipts


def _send_alone(record: bytes, spool: Spool, client: Client) -> Receipts:
    """One bad batch must not hold up the rest, and its loss must show on the run."""
    try:
        return client.ingest([record])
    except Refused as refusal:
        kept_in = spool.set_aside(record)
        say_once("refused", f"the server refused a batch ({refusal}). It is kept in {kept_in}")
    with contextlib.suppress(Refused, wire.WireError):
        remainder = without_points(wire.decode(record))
        try:
            return client.ingest([wire.encode(remainder)])
        except Refused:
            remainder.header["events"] = []
            return client.ingest([wire.encode(remainder)])
    return []


def send_abandoned(root: Path, client: Client, wanted: Callable[[str | None], bool]) -> Receipts:
    """Send what ended trainers left for a server that `wanted` accepts (None: the local one)."""
    receipts: Receipts = []
    for spool in Spool.abandoned(root):
        with contextlib.closing(spool):
            while wanted(spool.url) and (sent := send_parcel(spool, client)) is not None:
                receipts += sent
    return receipts
