"""Read a log that is text, in whichever format it turns out to have."""

import io
import math
import re
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np

from rlvitals.protocol import counter, signals
from rlvitals.protocol.aliases import guesses
from rlvitals.protocol.aliases.tags import writer_of
from rlvitals_server.analysis.errors.tracebacks import ExceptionScanner, Raised
from rlvitals_server.importers import console_rows, csv_rows, json_rows, notebook
from rlvitals_server.importers.entries import (
    EXCEPTION,
    RESTART,
    BadLine,
    Corrections,
    Entries,
    LogError,
    Progress,
    Vocabulary,
    digest,
    joined,
)
from rlvitals_server.importers.lines import Line, LineSplitter
from rlvitals_server.importers.meanings import no_such_tag
from rlvitals_server.importers.rows import Layout, LoggedValues, Parser

READ_BYTES = 2**22
_LANDMARK_BYTES = 512
_LINES_TRIED = 50
_LIKE_A_ROW = re.compile(r'\W{0,2}\d|\{\s*"')
_EXPORTED = (
    "this has a row for each point, and a log has a column for each series. "
    "`rlvitals export --format tensorboard` writes what can be imported"
)
_PACKED = {
    b"PK\3\4": "a zip file or an Excel workbook. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
}


def parser_for(lines: list[Line], corrections: Corrections) -> Parser | None:
    for index, (number, text) in enumerate(lines):
        if console_rows.has_step(text):
            return console_rows.ConsoleParser(corrections)
        if (
            number <= _LINES_TRIED
            and "{" not in text
            and (header := csv_rows.header(text, corrections))
        ):
            trial = csv_rows.CsvParser(header, corrections)
            if _counts_up(trial, lines[index : index + _LINES_TRIED]):
                return csv_rows.CsvParser(header, corrections)
    layout = json_rows.layout_in(lines, corrections)
    if layout and _counts_up(json_rows.JsonParser(layout), lines[: 20 * _LINES_TRIED]):
        return json_rows.JsonParser(layout)
    return None


def _counts_up(trial: Parser, lines: list[Line]) -> bool:
    """A table of a sweep's results, or of settings, has the columns of a log but not its steps."""
    if not (trial.layout and trial.layout.step_is_guess):
        return True
    try:
        items = trial.parse(lines, None)
    except BadLine:
        # If it looks like a log all the same, its import will name the damage.
        return 2 * sum(bool(_LIKE_A_ROW.match(text)) for _, text in lines) >= len(lines) > 2
    steps = [each.step for each in items if isinstance(each, LoggedValues)]
    gaps = [b - a for a, b in pairwise(step for step in steps if step is not None)]
    return sum(gap > 0 for gap in gaps) > 2 * sum(gap < 0 for gap in gaps)


class _Numbering:
    """Turns rows into entries, and marks the restarts that the steps alone do not show."""

    def __init__(self, vocabulary: Vocabulary, env: int | None) -> None:
        self._vocabulary, self._env = vocabulary, env
        self.key: str | None = None
        self._step = 0
        self._iteration: tuple[float, int] | None = None
        self._raised = False
        self._time, self._time_shift = -math.inf, 0.0
        self._rows, self._backward = 0, list[int]()

    def entries(
        self, items: list[LoggedValues | Raised], layout: Layout | None, is_monitor: bool
    ) -> Entries:
        rows: list[tuple[int, int, float, float]] = []
        tag = self._vocabulary.tag
        for item in items:
            if isinstance(item, Raised):
                rows.append((EXCEPTION, self._step, len(self._vocabulary.exceptions), math.nan))
                self._vocabulary.exceptions.append(item)
                self._raised = True
                continue
            if self.key is None:  # rounded, since a spreadsheet drops digits
                self.key = digest(sorted((k, f"{v:.5g}") for k, v in item.values.items()))
            if self._episode_restarts(item) if is_monitor else self._row_restarts(item, layout):
                rows.append((RESTART, self._step, 0.0, -math.inf))
            step, time = self._step, item.time + self._time_shift
            rows += [(tag(name), step, value, time) for name, value in item.values.items()]
        # A crash loop can take every second row of a progress log back, but not so many episodes.
        if len(self._backward) > max(3, (0.25 if is_monitor else 0.75) * self._rows):
            problem = "this row and many more are earlier than the one above. Was the file sorted?"
            raise BadLine(self._backward[0], problem)
        self._rows, self._backward = 0, []
        return Entries.of(rows)

    def _episode_restarts(self, row: LoggedValues) -> bool:
        """A `Monitor` that appends to its file counts its seconds from 0 again."""
        if self._env is not None:
            row.values[signals.EPISODE_ENV] = self._env
        self._rows += 1
        if restarts := row.time + self._time_shift < self._time - 0.01:
            self._time_shift = self._time - row.time
            self._backward.append(row.line)
        self._time = row.time + self._time_shift
        return restarts

    def _row_restarts(self, row: LoggedValues, layout: Layout | None) -> bool:
        step, self._rows = row.step, self._rows + 1
        if step is None or layout is None:  # the user's own `logger.dump()`
            self._vocabulary.note("Rows without a step are put at the step of the row before.")
            return False
        if counter.went_back(self._step, step):
            self._iteration = None
            self._backward.append(row.line)
        self._step = step
        if (iteration := row.values.get(layout.framework.iterations)) is None:
            return False
        before, raised = self._iteration, self._raised
        self._iteration, self._raised = (iteration, step), False
        # Calling `learn()` again where it ended is no restart, unless an exception came between.
        began_anew = before is not None and self._iteration[0] <= before[0]
        return began_anew and before is not None and (raised or step == before[1])


class TextFile:
    def __init__(
        self,
        path: Path,
        vocabulary: Vocabulary,
        env: int | None = None,
        cells: tuple[int, ...] = (),
    ) -> None:
        self._cells = cells
        self.path, self._vocabulary, self._env = path, vocabulary, env
        self.format = "text"
        self._key: str | None = None
        self._part = self._given = 0
        self._replaced = False
        self._restarts = 0
        self._rewind()

    def _rewind(self) -> None:
        self.offset, self._landmarks, self._passed = 0, b"", 0
        self._splitter, self._waiting = LineSplitter(), list[Line]()
        self._parser: Parser | None = None
        self._early = Entries.of([])
        self._numbering = _Numbering(self._vocabulary, self._env)

    def _read_landmarks(self, file: BinaryIO) -> bytes:
        file.seek(0)
        first = file.read(min(self.offset, _LANDMARK_BYTES))
        file.seek(max(0, self.offset - _LANDMARK_BYTES))
        return first + file.read(min(self.offset, _LANDMARK_BYTES))

    def _open(self) -> BinaryIO:
        if not self._cells:
            return self.path.open("rb")
        outputs = notebook.outputs(self.path)
        return io.BytesIO(b"".join(outputs.get(cell, b"") for cell in self._cells))

    def read(self, final: bool, progress: Progress) -> Entries:
        """What is new. With `final`, the file is taken to be complete."""
        try:
            with self._open() as file:
                # The logger writes a whole CSV anew when a column is added, and so does a new run.
                if self._read_landmarks(file) != self._landmarks:
                    self._replaced |= self.path.stat().st_size < self.offset
                    self._rewind()
                file.seek(self.offset)
                pieces, is_last = [], False
                while not is_last:
                    data = file.read(READ_BYTES)
                    is_last = len(data) < READ_BYTES
                    self._check_unpacked(data)
                    self.offset += len(data)
                    pieces.append(self._parse(data, final and is_last))
                    progress(len(data))
                self._landmarks = self._read_landmarks(file)
        except BadLine as error:
            self._rewind()  # it may have been caught while it was being written anew
            where = f" (in the output of cell {self._cells[0]})" if self._cells else ""
            raise LogError(self.path, error.problem + where, error.line) from None
        return self._unseen(joined(pieces))

    def _check_unpacked(self, data: bytes) -> None:
        for magic, kind in _PACKED.items():
            if self.offset == 0 and data.startswith(magic):
                raise LogError(self.path, f"this is {kind}")

    def _parse(self, data: bytes, final: bool) -> Entries:
        lines = self._splitter.feed(data, final)
        rest = self._splitter.rest() if final else None
        if self._parser is None:
            self._waiting += lines
            # A header is judged with the rows below it, which may come in a later read.
            recent = self._waiting[-len(lines) - _LINES_TRIED :] if lines or rest else []
            corrections = self._vocabulary.corrections
            self._parser = parser_for([*recent, *([rest] if rest else [])], corrections)
            if self._parser is None:
                if rest:
                    raise self._unknown([*self._waiting, rest])
                return Entries.of([])
            lines, self._waiting, self.format = self._waiting, [], self._parser.format
        items = self._parser.parse(lines, rest)
        layout = self._parser.layout
        if layout and layout.step_is_guess:
            self._vocabulary.guessed_step = layout.step
        if final and isinstance(self._parser, csv_rows.CsvParser) and self._parser.text_columns:
            names = ", ".join(self._parser.text_columns)
            self._vocabulary.note(f"Text is no series, and was left out: {names[:500]}.")
        return self._numbering.entries(items, layout, self.format == csv_rows.MONITOR)

    def _unseen(self, entries: Entries) -> Entries:
        key = self._numbering.key
        if key is None:  # exceptions before the first table
            self._early = joined([self._early, entries])
            return entries[:0]
        entries, self._early = joined([self._early, entries]), entries[:0]
        if self._key is None:
            self._part = self._vocabulary.new_part(key)
        elif key != self._key or self._replaced:
            entries = self._begin_anew(key, entries)
        self._key, self._replaced = key, False
        entries.parts[:] = self._part
        seen = max(0, self._given - self._passed)
        self._passed += len(entries)
        self._given = max(self._given, self._passed)
        return self._with_numbered_restarts(entries[seen:])

    def _with_numbered_restarts(self, entries: Entries) -> Entries:
        """Each env's monitor reports the same restart, and the number shows that it is the same."""
        if self.format == csv_rows.MONITOR:
            for at in np.flatnonzero(entries.tags == RESTART):
                self._restarts += 1
                entries.values[at] = self._restarts
        return entries

    def _begin_anew(self, key: str, entries: Entries) -> Entries:
        self._part, self._given, self._passed = self._vocabulary.new_part(key), 0, 0
        if self.format != csv_rows.MONITOR:
            return entries  # its steps will tell
        return joined([Entries.of([(RESTART, 0, 0.0, -math.inf)]), entries])

    def _unknown(self, lines: list[Line]) -> LogError:
        lines = [(number, text) for number, text in lines if text.strip()]
        if not lines:
            return LogError(self.path, "the file is empty")
        scanner = ExceptionScanner()
        if any(scanner.feed(*line) for line in lines) or scanner.flush():
            problem = "there is an exception but no table of numbers; try `rlvitals explain`"
            return LogError(self.path, problem)
        if "t_start" in lines[0][1]:
            return LogError(self.path, "a monitor needs the columns r, l and t", lines[0][0] + 1)
        for number, text in lines[:_LINES_TRIED]:
            names = [name.strip() for name in re.split(r'[,;\t|":]', text[:10_000])]
            step = guesses.step_column(names)
            if {"name", "step", "value"} <= {*names}:
                return LogError(self.path, _EXPORTED, number)
            if columns := writer_of(names).step_columns:
                problem = f"{columns[0]} is missing, so the steps are unknown"
            elif guesses.is_of_training(names) and len(names) > 1:
                problem = (
                    f"{step[0]} does not count up" if step else "no column is known as the step"
                )
            elif step and len(names) > 1:
                advice = "no column is known as a reward. `--map COLUMN=reward` names one"
                unknown = [tag for tag in self._vocabulary.corrections if tag not in names]
                return LogError(
                    self.path, no_such_tag(unknown[0], names) if unknown else advice, number
                )
            else:
                continue
            return LogError(self.path, f"{problem}. `--map COLUMN=step` names their column", number)
        return LogError(
            self.path,
            f"{lines[0][1][:40]!r} begins no known format: this is no event file, no monitor, and "
            "no table, JSON or console output with a training's steps",
            lines[0][0],
        )
