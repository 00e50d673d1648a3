"""What the list of runs shows of the record, kept current so that it reads no series."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlvitals.protocol import events, signals
from rlvitals_server.analysis import checkpoints
from rlvitals_server.analysis.points import Points
from rlvitals_server.analysis.rules import checks, need
from rlvitals_server.analysis.rules.config import RuleBook
from rlvitals_server.analysis.rules.learning import learning
from rlvitals_server.analysis.setup import Setup
from rlvitals_server.store.record import Slice

SPARKLINE_POINTS = 48
FIGURES = (
    "weights_finite",
    "weights_frozen",
    "reward_series",
    "reward",
    "sparkline",
    "standing",
    "checks",
    "saved",
)


def update(figures: dict[str, Any], piece: Slice) -> None:
    if any(isinstance(event.data, events.Start) for event in piece.events):
        figures.pop("weights_finite", None)  # an attempt that goes unmeasured may spoil them
    for finite in _weights_were_finite(piece):
        figures["weights_finite"] = finite
    for told in (event.data for event in piece.events):
        if isinstance(told, events.Checkpoints):
            folders = figures.get("saved", [])
            figures["saved"] = checkpoints.take(folders, told, piece.attempt.setup())
    known = figures.get("reward_series")
    name = next(
        (name for name in signals.REWARD_CURVES if name == known or name in piece.series), None
    )
    if name and (points := piece.series.get(name)):
        earlier = figures.get("sparkline") if name == known else None
        figures["reward_series"], figures["sparkline"] = name, _extended(earlier, points)
        figures["reward"] = points.values.item(-1)


def checks_of(
    book: RuleBook, state: dict[str, Any], points: dict[str, int], attempt: Setup
) -> Iterator[checks.Check]:
    is_live = attempt.config.imported is None
    return checks.checks(book, state, need.Available(points, attempt, learning(state), is_live))


def _weights_were_finite(piece: Slice) -> list[bool]:
    """What was measured, the oldest first."""
    told = [event.data for event in piece.events]
    loaded = [d.state.weights for d in told if isinstance(d, events.State) and d.at == "start"]
    counts = piece.series.get(signals.NONFINITE_WEIGHTS)
    measured = [
        *(weights.finite for weights in loaded if weights),
        counts and counts.values.item(-1) == 0,
        *(data.weights_finite for data in told if isinstance(data, events.Crash)),
    ]
    return [finite for finite in measured if isinstance(finite, bool)]


def _extended(sparkline: dict[str, Any] | None, points: Points) -> dict[str, Any]:
    """`cells` holds [index, mean, count] for each stretch of `width` steps that has points."""
    width, cells = (sparkline["width"], sparkline["cells"]) if sparkline else (1, [])
    widening = 1
    while int(points.steps[-1]) // (width * widening) >= SPARKLINE_POINTS:
        widening *= 2
    width *= widening
    old, finite = np.array(cells, float).reshape(-1, 3), np.isfinite(points.values)
    index = np.concatenate([old[:, 0].astype(np.int64) // widening, points.steps[finite] // width])
    means = np.concatenate([old[:, 1], points.values[finite]])
    weights = np.concatenate([old[:, 2], np.ones(finite.sum())])
    counts = np.bincount(index, weights)
    merged = np.bincount(index, means * (weights / counts[index]))
    return {
        "width": width,
        "cells": [[int(i), float(merged[i]), int(counts[i])] for i in np.flatnonzero(counts)],
    }
