"""The frames of a traceback, as Python, IPython, rich or `faulthandler` print them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from rlvitals.protocol.aliases.sources import ENV_FOLDERS, FOLDERS

_NAME = (
    r"(?:(?:\w+\.)*(?:[A-Z]\w*)?(?:Error|Exception|Interrupt)(?:\(\w+\))?"
    r"|\w+\.error\.[A-Z]\w*)"
)
HEAD = re.compile(rf"\s*({_NAME})(?::\s*(.*)|\s*)$")
# Any class may be an exception, so this counts only straight after frames.
OTHER_HEAD = re.compile(r"(?m)^((?:\w+\.)*[A-Z]\w*[a-z]\w*)(?::\s+(.*))?$")
HEAD_IN_TEXT = re.compile(rf"(?<![\w.])(?<!raise )(?<!except )({_NAME})(?::\s+|$)")
FRAME = re.compile(
    r"""File\s+"([^"]{1,400})",\s+line\s+(\d+)(?:,?\s+in\s+(\S+))?
    | File\s([^\n"]{1,300}?\.pyx?):(\d+)(?:,\sin\s([\w.<>]+))?              # IPython 8
    | (?:Cell|Input)\s(In\s?\[\d*\]),\s(?:line\s(\d+))?(?:,?\s?in\s([\w.]+))?
    | ^([^\s"][^\n"]{0,300}?\.pyx?|<ipython-input[\w-]*>)
      (?::(\d+))?\ in\ ([\w.]+|<[^>]*>)                                     # IPython 7, and rich
    """,
    re.VERBOSE | re.MULTILINE,
)
# Copied from Colab or VS Code, paths and line numbers are links.
_LINK = re.compile(r"\[([^\[\]\n]{1,400})\]\((?:http|file|vscode)[^)\s]{0,800}\)")
_ARROW = re.compile(r"(?:-> *|❱ *)(\d+)[ │]+(.*)")
_INNERMOST_FIRST = "most recent call first"
_FAULTING_THREAD = re.compile(r"(?s)(?:Current thread|Stack \()(.*?)(?:Thread 0x|$)")

_LIBRARY = re.compile(
    r"(?i)(site|dist)-packages/|(^|/)lib(64)?/python\d|python[\d.]*/lib/|^<frozen|\.pyx$"
    r"|(conda\d?|forge\d?|envs/[^/]+)/lib/|(^|/)(multiprocessing/|(runpy|threading)\.py)"
    r"|/bin/[^/.]+$|-script\.py$|\.exe/"  # a package's command
    # These are often installed from a clone. A script straight in such a folder is the user's.
    rf"|(^|/)({'|'.join(FOLDERS)})/.*/|(^|/)({'|'.join(ENV_FOLDERS)})/"
    r"|(^|/)(gym(nasium)?/(core\.py|(wrappers|vector|utils|spaces|envs)/))"
    r"|(^|/)torch/(nn|autograd|optim|distributions)/"
)
_CALLS_ENV = re.compile(r"(?i)envs?\w*(\[[^\]]*\])?(\.unwrapped)?\.(step|reset|render)\(")
_MAKES_ENV = re.compile(r"(?i)(?<!vec)env(ironment)?\w*\(|env_fn|gym\w*\.make\(")
_ENV_FILE = re.compile(r"(?i)(?<![a-z])env|env(ironment)?s?\.py|gym(nasium)?/|/monitor\.py")
_ENV_METHODS = ("step", "reset", "render", "_step", "_reset")


@dataclass(frozen=True)
class Frame:
    path: str  # with forward slashes
    line: str
    function: str
    # The statement that was running, if it is printed.
    code: str

    @property
    def file(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_own(self) -> bool:
        return not _LIBRARY.search(self.path)

    def __str__(self) -> str:
        line = f":{self.line}" if self.line else ""
        return f"{self.file}{line} in {self.function}" if self.function else f"{self.file}{line}"


@dataclass(frozen=True)
class Link:
    """One exception of a chain: its frames, outermost first, and the text that follows them."""

    frames: list[Frame]
    said: str


def _frame(found: re.Match[str], code: str) -> Frame:
    start = next(index for index in range(0, 12, 3) if found[index + 1])
    path, line, function = found.groups("")[start : start + 3]
    if arrow := _ARROW.search(code):  # the other lines are only its neighbours
        line, code = line or arrow[1], arrow[2]
    code = " ".join(word for word in code.split() if word.strip("^~"))
    return Frame(path.replace("\\", "/"), line, function.rpartition(".")[2], code)


def _start_of_head(text: str) -> int:
    """In a text that has lost its line breaks, the head is in the middle of the code."""
    heads = [found for pattern in (OTHER_HEAD, HEAD_IN_TEXT) if (found := pattern.search(text))]
    return min((found.start() for found in heads), default=len(text))


def links(traceback: str) -> list[Link]:
    """In the order in which they were raised."""
    if _INNERMOST_FIRST in traceback:
        thread = _FAULTING_THREAD.search(traceback)
        return [
            Link([_frame(f, "") for f in FRAME.finditer(thread[1] if thread else "")][::-1], "")
        ]
    traceback = _LINK.sub(r"\1", traceback)
    chain: list[Link] = []
    frames: list[Frame] = []
    for found, following in pairwise([*FRAME.finditer(traceback), None]):
        assert found is not None
        text = traceback[found.end() : following.start() if following else None].rstrip()
        head = _start_of_head(text)
        frames.append(_frame(found, text[:head]))
        if head < len(text) or following is None:
            chain.append(Link(frames, text[head:]))
            frames = []
    return chain


def innermost_own(frames: list[Frame]) -> Frame | None:
    """A spawned worker begins in `<string>`, which is the user's only under `python -c`."""
    is_spawned = len(frames) > 1 and frames[1].function == "spawn_main"
    return next((frame for frame in frames[is_spawned:][::-1] if frame.is_own), None)


def in_env(frames: Sequence[Frame]) -> bool:
    """Whether an environment was being made, stepped, reset or drawn. Agents have a `step` too."""
    for caller, frame in pairwise([Frame("", "", "", ""), *frames]):
        if frame.function in _ENV_METHODS and "vec" not in frame.file:
            installed = frame.path.rpartition("-packages/")[2]  # perhaps in conda's `envs`
            if _CALLS_ENV.search(caller.code) or _ENV_FILE.search(installed):
                return True
            if caller.function in ("step_wait", "_worker"):
                return True
        elif frame.function == "__init__" and frame.is_own:
            if _MAKES_ENV.search(caller.code) or _ENV_FILE.search(frame.file):
                return True
        elif caller.function in ("step_wait", "_worker") and frame.is_own:
            return True
    return False
