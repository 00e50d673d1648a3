"""One pass of the rules over a run's record. It holds no lock, and stores nothing."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json, to_json

from rlvitals.protocol import events
from rlvitals_server.analysis.restarts.changes import weights_origin
from rlvitals_server.analysis.rules import checks, engine
from rlvitals_server.analysis.rules.base import Finding
from rlvitals_server.analysis.rules.config import RuleBook
from rlvitals_server.analysis.rules.learning import learning
from rlvitals_server.analysis.rules.need import MOST_NEEDED
from rlvitals_server.analysis.rules.window import Predecessor
from rlvitals_server.analysis.setup import Setup
from rlvitals_server.judging import overview
from rlvitals_server.store.record import Cursor, RecordReader, Slice
from rlvitals_server.store.tables import Run


@dataclass(frozen=True)
class Ruling:
    findings: list[Finding]
    # Training began on fresh weights, so a new diagnosis begins.
    fresh_weights: bool


class Docket:
    def __init__(self, book: RuleBook, skipped: Set[str] = frozenset()) -> None:
        """At the run's beginning. The series in `skipped` are not read."""
        self.book, self.reader, self.cursor = book, RecordReader(skipped), Cursor()
        self.state: dict[str, Any] = {}
        self.figures: dict[str, Any] = {}
        self.was_out_of_order = False
        # Set while the tally of checks may be out of date.
        self._setup: Setup | None = None
        self._last_setup = Setup()

    @classmethod
    def resumed(cls, book: RuleBook, run: Run) -> "Docket":
        docket = cls(book)
        docket.cursor = Cursor(**run.cursor or {})
        docket.state = from_json(run.rule_state)  # several times faster than `json`
        docket.figures = {key: run.overview[key] for key in overview.FIGURES if key in run.overview}
        return docket

    def judge(self, piece: Slice) -> Ruling:
        self.was_out_of_order |= self._comes_late(piece)
        if (setup := piece.attempt.setup()) != self._last_setup:  # else it has been read already
            self._last_setup = setup
        setup, previous, fresh = self._last_setup, None, False
        if piece.previous:
            last = piece.previous
            is_same = last.process == piece.attempt.process
            previous = Predecessor(last.status, last.last_snapshot(), last.source, is_same)
            opens = any(_opens_attempt(event.data) for event in piece.events)
            fresh = opens and weights_origin(previous.state, setup.start_state) == "fresh"
        findings = engine.judge(
            self.book,
            self.state,
            piece.series,
            piece.events,
            step=piece.step,
            attempt=setup,
            previous=previous,
            fresh_weights=fresh,
        )
        if fresh:  # the weights that were saved are those of another training
            self.figures.pop("saved", None)
        overview.update(self.figures, piece)
        if findings or self._may_change_checks(piece):
            self._setup = setup
        self.cursor, self.figures["standing"] = piece.after, vars(learning(self.state))
        return Ruling(findings, fresh)

    def _may_change_checks(self, piece: Slice) -> bool:
        fewest = min((self.cursor.points.get(name, 0) for name in piece.series), default=0)
        was = self.figures.get("standing", {}).get("learning")
        return bool(piece.events) or fewest < MOST_NEEDED or was != learning(self.state).learning

    def _comes_late(self, piece: Slice) -> bool:
        """Rules count on having all that is earlier, and an attempt's set-up before its data."""
        firsts = [points.steps.item(0) for points in piece.series.values()]
        firsts += [event.step for event in piece.events]
        told = [event.data for event in piece.events]
        sets_up = any(isinstance(data, events.Config) or _opens_attempt(data) for data in told)
        is_behind = min(firsts, default=self.cursor.step) < self.cursor.step
        has_judged = self.cursor.events is not None and bool(self.cursor.points)
        return is_behind or (sets_up and has_judged)

    def save(self, run: Run) -> None:
        """The caller holds the run's lock."""
        if self._setup:
            found = [*overview.checks_of(self.book, self.state, self.cursor.points, self._setup)]
            self.figures["weights_frozen"] = checks.are_weights_frozen(found)
            self.figures["checks"], self._setup = checks.tally(found), None
        run.cursor = vars(self.cursor)
        run.is_unsettled |= self.was_out_of_order
        run.rule_state = to_json(self.state, inf_nan_mode="constants").decode()
        others = {key: value for key, value in run.overview.items() if key not in overview.FIGURES}
        run.overview = {**others, **self.figures}
        run.judgements += 1
        run.revision += 1


def _opens_attempt(data: events.EventData) -> bool:
    return isinstance(data, events.State) and data.at == "start"
