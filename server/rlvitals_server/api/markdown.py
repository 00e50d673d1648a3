"""Markdown in which users' text stays text, and no home folder gives a name away."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rlvitals_server.text import number

# The user's name in what looks like a home, in the spellings of all systems. It may be another
# user's, so `~` would make it a wrong path.
_USER = re.compile(
    r"(?:(?<=file://)|(?<![\w.~/-]))((?:/[\w.-]+){0,2}?/(?:home\d*|Users)/)"
    r"(?!(?:Shared|Public|checkpoints|snapshots)\b|[\w.-]+\.py\b)[^/\s\"'`:,;)]+"
    r"|(\b[A-Za-z]:[\\/]+Users[\\/]+)(?!Public\b)(?:[^\\/\n\"'`:]+(?=[\\/])|[^\\/\s\"'`:]+)"
)
_SPECIAL = re.compile(r"([\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_]))")
# A mention or a bare address would notify someone, or become a link, in a bug tracker.
_ACTIVE = re.compile(r"(@(?=\w)|:(?=//)|(?<=www)\.)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_CODE_SPAN = re.compile(r"`([^`\n]+)`")


class Writer:
    """`homes` are the trainers' own home folders, which may lie anywhere."""

    def __init__(self, homes: Iterable[str] = ()) -> None:
        spellings = {
            home.rstrip("/\\").replace("\\", separator)
            for home in homes
            for separator in ("\\", "\\\\", "/")
        }
        usable = sorted((home for home in spellings if len(home) > 3), key=len, reverse=True)
        self._homes = [
            re.compile(rf"(?<![\w.~-]){re.escape(home)}(?![\w@+-]|\.\w)") for home in usable
        ]
        self._blocks: list[str] = []

    def _clean(self, text: str) -> str:
        for home in self._homes:
            text = home.sub("~", text)
        return _CONTROL.sub(" ", _USER.sub(r"\1\2USER", text))

    def text(self, text: str) -> str:
        """On one line, and with no markup but spans in backticks."""
        parts = _CODE_SPAN.split(" ".join(self._clean(text).split()))
        parts[::2] = [_ACTIVE.sub("\\1\u200b", _SPECIAL.sub(r"\\\1", part)) for part in parts[::2]]
        parts[1::2] = [f"`{part}`" for part in parts[1::2]]
        return "".join(parts)

    def heading(self, level: int, title: str) -> None:
        self._blocks.append(f"{'#' * level} {self.text(title)}")

    def paragraph(self, text: str) -> None:
        if text.strip():
            self._blocks.append(re.sub(r"^(\d*)([-+.)])", r"\1\\\2", self.text(text)))

    def code(self, text: str) -> None:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        self._blocks.append(f"{fence}text\n{self._clean(text).rstrip()}\n{fence}")

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        lines = [[self._cell(value) for value in row] for row in rows]
        if lines:
            lines = [list(headings), ["---"] * len(headings), *lines]
            self._blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))

    def _cell(self, value: Any) -> str:
        # A bar ends a cell even inside backticks.
        return re.sub(r"(?<!\\)\|", r"\\|", self.text(shown(value)))

    def finish(self) -> str:
        return "\n\n".join(self._blocks) + "\n"


def shown(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, str | bool):
        return str(value)
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.6g}" if math.isfinite(value) else number(value)
    return json.dumps(value, ensure_ascii=False)
