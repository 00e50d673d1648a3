"""The learning rates in use. Optimisers take turns, so each one's latest rates are kept."""

from collections.abc import Hashable
from itertools import chain
from typing import Any

from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer


class Rates:
    def __init__(self) -> None:
        self._latest: dict[Hashable, list[float]] = {}
        self._have_differed = False

    def add(self, out: Buffer, rows: list[tuple[int, Hashable, list[Any]]]) -> None:
        """Rows are (step, optimiser, its groups' rates). One that is in none is forgotten."""
        if not rows:
            return
        in_use: dict[int, list[float]] = {}
        for step, optimizer, rates in rows:
            self._latest[optimizer] = [*map(float, rates)]
            in_use.setdefault(step, []).extend(chain(*self._latest.values()))
        self._latest = {optimizer: self._latest[optimizer] for _, optimizer, _ in rows}
        lowest, highest = [*map(min, in_use.values())], [*map(max, in_use.values())]
        self._have_differed |= lowest != highest
        columns = {signals.LEARNING_RATE: lowest}
        if self._have_differed:
            columns[signals.HIGHEST_LEARNING_RATE] = highest
        out.add_columns([*in_use], columns)
