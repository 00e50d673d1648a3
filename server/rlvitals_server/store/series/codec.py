"""A leaf's points as bytes, with no loss.

Steps are stored as differences, and values as float32 where that is exact. Both are split into
byte planes, since the high bytes of neighbouring numbers are alike and the low bytes are noise.
After the header, each plane is a `u32` length and then 1 byte (constant), all its bytes (raw) or
anything between (a Zstandard frame).
"""

import struct
import threading
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from rlvitals.protocol.wire import narrowed
from rlvitals_server.analysis.points import Points

_VERSION = 1
_HEADER = struct.Struct("<BIqBB")  # version, points, first step, bytes per gap, bytes per value
_LENGTH = struct.Struct("<I")


class _Coders(threading.local):
    """They are slow to make, and only one thread may use each."""

    def __init__(self) -> None:
        # A plane has long runs or none. Looking for short matches in it only takes time.
        tuning = zstandard.ZstdCompressionParameters.from_level(1, min_match=7, hash_log=6)
        self.compress = zstandard.ZstdCompressor(compression_params=tuning).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_coders = _Coders()


def encode(points: Points) -> bytes:
    gaps = np.zeros(points.size, np.int64)
    np.subtract(points.steps[1:], points.steps[:-1], out=gaps[1:])
    gaps[0] = gaps[-1]  # unused; this keeps an even spacing constant
    gap_width = np.min_scalar_type(int(gaps.max())).itemsize
    (values,) = narrowed([points.values])
    parts = [_HEADER.pack(_VERSION, points.size, points.steps[0], gap_width, values.itemsize)]
    for array in (gaps.astype(f"<u{gap_width}"), values):
        planes = np.ascontiguousarray(array).view(np.uint8).reshape(points.size, -1)
        for index in range(array.itemsize):
            packed = _pack_plane(planes[:, index].copy().tobytes())  # thrice as quick with the copy
            parts += [_LENGTH.pack(len(packed)), packed]
    return b"".join(parts)


def _pack_plane(plane: bytes) -> bytes:
    if plane == plane[:1] * len(plane):
        return plane[:1]
    packed = _coders.compress(plane)
    return packed if len(packed) < len(plane) else plane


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
                plane = _coders.decompress(plane)
            planes[:, index] = np.frombuffer(plane, np.uint8)
        arrays.append(planes.view(f"<{kind}{width}").ravel())
    steps = arrays[0].astype(np.int64)
    steps[0] = first_step
    with np.errstate(invalid="ignore"):
        return Points(steps.cumsum(), arrays[1].astype(np.float64, copy=False))
