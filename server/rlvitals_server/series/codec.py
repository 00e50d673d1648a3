"""A leaf's points as bytes, with no loss.

Steps are stored as differences, and values as float32 where that is exact. Both are split into
byte planes, since the high bytes of neighbouring numbers are alike and the low bytes are noise.
After the header, each plane is a `u32` length and then 1 byte (constant), all its bytes (raw) or
anything between (deflate).
"""

import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlvitals.wire import narrowed
from rlvitals_server.series.layout import Points

_VERSION = 1
_HEADER = struct.Struct("<BIqBB")  # version, points, first step, bytes per gap, bytes per value
_LENGTH = struct.Struct("<I")
_SAMPLE = 512


def encode(points: Points) -> bytes:
    gaps = np.zeros(points.size, np.int64)
    np.subtract(points.steps[1:], points.steps[:-1], out=gaps[1:])
    gaps[0] = gaps[-1]  # unused; this keeps an even spacing constant
    gap_width = np.min_scalar_type(int(gaps.max())).itemsize
    (values,) = narrowed([points.values])
    parts = [_HEADER.pack(_VERSION, points.size, points.steps[0], gap_width, values.itemsize)]
    for array in (gaps.astype(f"<u{gap_width}"), values):
        planes = array.view(np.uint8).reshape(points.size, -1)
        for index in range(array.itemsize):
            packed = _pack_plane(planes[:, index].tobytes())
            parts += [_LENGTH.pack(len(packed)), packed]
    return b"".join(parts)


def _pack_plane(plane: bytes) -> bytes:
    if plane == plane[:1] * len(plane):
        return plane[:1]
    # Deflating noise is most of the cost and gains nothing. Noise shows about 221 of 256 values.
    sample = np.frombuffer(plane[:: max(1, len(plane) // _SAMPLE)][:_SAMPLE], np.uint8)
    if np.count_nonzero(np.bincount(sample)) > 200:
        return plane
    packer = zlib.compressobj(1, zlib.DEFLATED, -9, 7, zlib.Z_RLE)
    packed = packer.compress(plane) + packer.flush()
    return packed if 1 < len(packed) < len(plane) else plane


def decode(data: bytes) -> Points:
    _, count, first_step, gap_width, value_width = _HEADER.unpack_from(data)
    offset = _HEADER.size
    arrays: list[NDArray[Any]] = []
    for kind, width in (("u", gap_width), ("f", value_width)):
        planes = np.empty((count, width), np.uint8)
        for index in range(width):
            (length,) = _LENGTH.unpack_from(data, offset)
            offset += _LENGTH.size + length
            plane = data[offset - length : offset]
            if length not in (1, count):
                plane = zlib.decompress(plane, -15, count)
            planes[:, index] = np.frombuffer(plane, np.uint8)
        arrays.append(planes.view(f"<{kind}{width}").ravel())
    steps = arrays[0].astype(np.int64)
    steps[0] = first_step
    with np.errstate(invalid="ignore"):
        return Points(steps.cumsum(), arrays[1].astype(np.float64, copy=False))
