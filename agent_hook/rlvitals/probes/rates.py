"""The learning rates in use. Optimisers take turns, so each one's latest rates are kept."""

from collections.abc import Hashable
from typing import Any

from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer


class Rates:
    def __init__(self) -> None:
        self._latest: dict[Hashable, list[Any]] = {}
        self._have_differed = False

    def add(self, out: Buffer, rows: list[tuple[int, Hashable, list[Any]]]) -> None:
        """Rows are (step, optimiser, its groups' rates). One that is in none is forgotten."""
        if not rows:
            return
        in_use: dict[int, list[list[Any]]] = {}
        for step, optimizer, rates in rows:
            self._latest[optimizer] = rates
            in_use.setdefault(step, []).extend(self._latest.values())
        self._latest = {optimizer: self._latest[optimizer] for _, optimizer, _ in rows}
        flat = [[float(rate) for rates in each for rate in rates] for each in in_use.values()]
        lowest, highest = [*map(min, flat)], [*map(max, flat)]
        self._have_differed |= lowest != highest
        columns = {signals.LEARNING_RATE: lowest}
        if self._have_differed:
            columns[signals.HIGHEST_LEARNING_RATE] = highest
        out.add_columns([*in_use], columns)
