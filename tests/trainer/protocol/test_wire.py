"""Properties of the wire format."""

import contextlib
import struct
import zlib

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rlvitals.protocol import wire
from rlvitals.transport import damage
from rlvitals_server.errors import UserError
from rlvitals_server.ingest.header import parse
from support.numbers import same, steps_of, values_of

quick = settings(max_examples=25)


def block_of(rows):
    columns = st.dictionaries(st.text(min_size=1), values_of(rows), min_size=1, max_size=3)
    return st.builds(wire.Block, steps_of(rows), columns)


blocks = st.lists(st.integers(1, 20).flatmap(block_of), max_size=3)


def record(seq, blocks):
    attempt = {"id": "a", "lineage": "b", "process": "c", "name": "run", "started": 0}
    return wire.encode(wire.Batch({"attempt": attempt, "seq": seq, "time": 0}, blocks))


@quick
@given(blocks)
def test_a_record_gives_back_exactly_what_went_in(blocks):
    (only,) = wire.split(record(0, blocks))
    for sent, received in zip(blocks, wire.decode(only).blocks, strict=True):
        assert same(sent.steps, received.steps) and list(sent.columns) == list(received.columns)
        assert all(same(values, received.columns[name]) for name, values in sent.columns.items())


@quick
@given(blocks, st.data())
def test_a_flipped_bit_or_a_cut_costs_only_the_records_that_it_touches(blocks, data):
    records = [record(seq, blocks) for seq in range(3)]
    file = bytearray(b"".join(records))
    place = data.draw(st.integers(0, len(file) - 1))
    hit = place // len(records[0])
    assert wire.salvage(bytes(file[:place]))[0] == records[:hit]
    file[place] ^= 1 << data.draw(st.integers(0, 7))
    recovered, damaged = damage.recover(bytes(file))
    assert [r for r in recovered if r in records] == records[:hit] + records[hit + 1 :]
    assert damaged == len(records[hit])
    assert not any(wire.decode(r).blocks for r in recovered if r not in records)


@settings(max_examples=100)
@given(st.data())
def test_any_payload_is_read_or_refused_with_a_reason(data):
    payload = bytearray(record(0, [wire.Block(np.arange(2), {"x": np.ones(2)})])[8:])
    start = data.draw(st.integers(0, len(payload)))
    patch = data.draw(
        st.binary(max_size=4) | st.text('0123456789-e"{}[],:', max_size=4).map(str.encode)
    )
    payload[start : start + len(patch)] = patch
    with contextlib.suppress(UserError):
        (batch,) = parse(struct.pack("<II", len(payload), zlib.crc32(payload)) + payload)
        assert all(0 <= step <= wire.MAX_STEP for block in batch.blocks for step in block.steps)


@given(st.lists(st.tuples(st.integers(0, 2), st.sets(st.sampled_from("abcd"), min_size=1))))
def test_blocks_are_joined_and_each_series_keeps_its_points_in_order(shapes):
    def points(blocks, name):
        return [(b.steps[0], b.columns[name][0]) for b in blocks if name in b.columns]

    blocks = [
        wire.Block(np.array([step]), dict.fromkeys(names, np.array([float(number)])))
        for number, (step, names) in enumerate(shapes)
    ]
    joined = wire.side_by_side(blocks)
    assert [points(joined, name) for name in "abcd"] == [points(blocks, name) for name in "abcd"]
    if sum(len(names) for _, names in shapes) == len({n for _, names in shapes for n in names}):
        assert len(joined) == len({step for step, _ in shapes})
