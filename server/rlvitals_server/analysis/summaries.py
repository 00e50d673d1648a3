"""Buckets of points. Merging keeps each extreme and each NaN, so no zoom level hides one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlvitals_server.analysis.points import Points

# `min`, `max` and `mean` are over the finite points: +inf, -inf and 0 if there are none.
# The mean is kept in place of the sum, which finite values can overflow.
BUCKET = np.dtype(
    [
        ("step", "<i8"),
        ("min", "<f8"),
        ("max", "<f8"),
        ("mean", "<f8"),
        ("count", "<u4"),
        ("nonfinite", "<u4"),
        ("kinds", "u1"),
    ]
)
HAS_NAN, HAS_INFINITY, HAS_NEGATIVE_INFINITY = 1, 2, 4

Buckets = NDArray[Any]
Starts = NDArray[np.intp]


def summarise(points: Points, starts: Starts) -> Buckets:
    """One bucket for the points from each of `starts` up to the next."""
    buckets = np.zeros(len(starts), BUCKET)
    if not len(starts):
        return buckets
    values = lows = highs = points.values
    counts = finite_counts = np.concatenate([starts[1:], [points.size]]) - starts
    finite = np.isfinite(values)
    if not finite.all():
        finite_counts = np.add.reduceat(finite, starts, dtype=np.int64)
        kinds = np.select(
            [finite, values > 0, values < 0], [0, HAS_INFINITY, HAS_NEGATIVE_INFINITY], HAS_NAN
        )
        buckets["kinds"] = np.bitwise_or.reduceat(kinds, starts)
        lows, highs = np.where(finite, values, np.inf), np.where(finite, values, -np.inf)
        values = np.where(finite, values, 0.0)
    buckets["step"], buckets["count"] = points.steps[starts], counts
    buckets["nonfinite"] = counts - finite_counts
    buckets["min"] = np.minimum.reduceat(lows, starts)
    buckets["max"] = np.maximum.reduceat(highs, starts)
    with np.errstate(all="ignore"):
        means = np.add.reduceat(values.astype(float, copy=False), starts) / np.maximum(
            finite_counts, 1
        )
        if not np.isfinite(means).all():
            shares = values / np.repeat(np.maximum(finite_counts, 1), counts)
            means = np.add.reduceat(shares, starts)
    return _with_means(buckets, means)


def merge(parts: Buckets, starts: Starts) -> Buckets:
    """One bucket for the buckets from each of `starts` up to the next."""
    buckets = np.zeros(len(starts), BUCKET)
    buckets["step"] = parts["step"][starts]
    for name, combine in (
        ("min", np.minimum),
        ("max", np.maximum),
        ("count", np.add),
        ("nonfinite", np.add),
        ("kinds", np.bitwise_or),
    ):
        buckets[name] = combine.reduceat(parts[name], starts)
    totals = np.maximum(buckets["count"] - buckets["nonfinite"], 1)
    sizes = np.diff(starts, append=len(parts))
    weights = (parts["count"] - parts["nonfinite"]) / np.repeat(totals, sizes)
    with np.errstate(all="ignore"):
        return _with_means(buckets, np.add.reduceat(parts["mean"] * weights, starts))


def _with_means(buckets: Buckets, means: NDArray[np.float64]) -> Buckets:
    # Rounding could put the mean of equal values just outside them.
    within = np.minimum(np.maximum(means, buckets["min"]), buckets["max"])
    buckets["mean"] = np.where(buckets["count"] > buckets["nonfinite"], within, 0.0)
    return buckets


def from_bytes(stored: list[bytes]) -> Buckets:
    return np.frombuffer(b"".join(stored), BUCKET)
