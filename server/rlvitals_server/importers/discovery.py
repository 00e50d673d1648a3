"""Find the logs under a path. Each becomes one run."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rlvitals_server.importers import console_rows, csv_rows, event_file, text_file
from rlvitals_server.importers.entries import LogError
from rlvitals_server.importers.lines import all_lines
from rlvitals_server.importers.records import looks_framed

EVENTS = "TensorBoard"
SNIFFED_BYTES = 2**18
# A folder's logs hold the same numbers, so only the best is read.
_PREFERRED = (EVENTS, "progress.json", "progress.csv", console_rows.ConsoleParser.format)
_TEXT_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".log", ".txt", ".out", ".err")
_GENERIC_STEM = re.compile(r"(?i)progress|log|output|stdout|nohup|(.*\.)?monitor|.*tfevents.*")
_NOT_LOGS = ("__pycache__", "node_modules", "site-packages")


@dataclass(frozen=True)
class Source:
    # Its place under the path that was given, with forward slashes. Empty for the path itself.
    label: str
    format: str
    files: tuple[Path, ...]
    passed_over: tuple[Path, ...] = ()


def default_name(path: Path) -> str:
    path = Path(os.path.abspath(path))  # noqa: PTH100 - a link's own name is the one the user knows
    if path.is_dir():
        return path.name or "run"
    generic = _GENERIC_STEM.fullmatch(path.stem) or "tfevents" in path.name
    return (path.parent.name if generic else "") or path.stem


def _start(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


class Finder:
    """Remembers what each file is, so that looking again costs little."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._formats: dict[Path, tuple[int, str | None]] = {}

    def sources(self) -> list[Source]:
        if self.root.is_dir():
            return [source for folder, files in self._walk() for source in self._in(folder, files)]
        if not self.root.exists():
            return []
        if not self.root.is_file():
            raise LogError(self.root, "this is neither a file nor a folder; save it to a file")
        if "tfevents" in self.root.name or looks_framed(_start(self.root, 12)):
            return [Source("", EVENTS, (self.root,))]
        return [Source("", self._format(self.root) or "text", (self.root,))]

    def _walk(self) -> Iterator[tuple[Path, list[Path]]]:
        visited = set()
        for top, folders, names in os.walk(self.root, followlinks=True):
            folder = Path(top)
            folders[:] = sorted(f for f in folders if not f.startswith(".") and f not in _NOT_LOGS)
            if folder.resolve() in visited:
                folders.clear()
                continue
            visited.add(folder.resolve())
            yield folder, [folder / name for name in sorted(names) if not name.startswith(".")]

    def _format(self, path: Path) -> str | None:
        sniffed, found = self._formats.get(path, (0, None))
        size = min(path.stat().st_size, SNIFFED_BYTES)
        if found is None and size != sniffed:
            parser = text_file.parser_for(all_lines(_start(path, size)))
            found = parser.format if parser else None
            self._formats[path] = size, found
        return found

    def _in(self, folder: Path, files: list[Path]) -> Iterator[Source]:
        by_format: dict[str | None, list[Path]] = {}
        for path in files:
            try:
                if "tfevents" in path.name and not path.name.endswith("profile-empty"):
                    by_format.setdefault(EVENTS if path.is_file() else None, []).append(path)
                elif path.suffix.lower() in _TEXT_SUFFIXES and path.is_file():
                    by_format.setdefault(self._format(path), []).append(path)
            except FileNotFoundError:
                continue  # a running trainer has just removed it
            except OSError:
                by_format.setdefault("unreadable", []).append(path)
        place = folder.relative_to(self.root).parts
        formats = [each for each in _PREFERRED if each in by_format]
        others = tuple(
            path for each in (*formats[1:], "unreadable") for path in by_format.get(each, ())
        )
        if EVENTS in formats:
            ordered = tuple(sorted(by_format[EVENTS], key=event_file.first_time))
            yield Source("/".join(place), EVENTS, ordered, others)
        elif formats:
            paths = by_format[formats[0]]
            for path in paths:
                generic = len(paths) == 1 and _GENERIC_STEM.fullmatch(path.stem)
                own = () if generic or path.stem.lower() == "progress" else (path.stem,)
                yield Source("/".join((*place, *own)), formats[0], (path,), others)
                others = ()
        if monitors := by_format.get(csv_rows.MONITOR):
            yield from _monitors(place, monitors, alone=not formats)


def _monitors(place: tuple[str, ...], paths: list[Path], alone: bool) -> Iterator[Source]:
    """Numbered files are the envs of one training. `eval.monitor.csv` is another matter."""
    families: dict[str, list[Path]] = {}
    for path in sorted(paths, key=lambda path: (len(path.name), path.name)):
        families.setdefault(re.sub(r"[_.-]?\d+[_.-]?", "", path.stem), []).append(path)
    for family, members in families.items():
        own = () if alone and len(families) == 1 else (family or "monitor",)
        yield Source("/".join((*place, *own)), csv_rows.MONITOR, tuple(members))
