"""Describe an exception as data."""

import os
import re
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlvitals.protocol import events
from rlvitals.protocol.redaction import redacted

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_OUR_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
# Of the calls that were under way above the place where we saw the exception pass.
OUTER_FRAMES = 10
REMEMBERED_ACTIONS, LISTED_ACTION_VALUES = 20, 64


def ending(error: BaseException) -> tuple[events.Status, str]:
    """The status and reason of an attempt that `error` ends."""
    if isinstance(error, KeyboardInterrupt):
        return "stopped", "Ctrl-C"
    if isinstance(error, SystemExit):
        return "stopped", f"sys.exit({'' if error.code is None else repr(error.code)})"
    if not isinstance(error, Exception):  # a cancelled task or a closed generator
        return "stopped", type(error).__name__
    return "crashed", type(error).__name__


def message_of(error: BaseException) -> str:
    """As `str`, but an exception's own `__str__` may raise."""
    return str(traceback.TracebackException(type(error), error, None, limit=0))


def their_frames(stack: Sequence[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    """Our wrappers only pass the call on, and would distract from the cause."""
    return [frame for frame in stack if not frame.filename.startswith(_OUR_FOLDER)] or list(stack)


def is_library(filename: str) -> bool:
    installed = any(folder in filename for folder in _LIBRARY_FOLDERS)
    is_cython = filename.endswith(".pyx")  # whose path is from where it was built
    return installed or is_cython or filename.startswith((sysconfig.get_path("stdlib"), "<frozen"))


def place(stack: Sequence[traceback.FrameSummary]) -> str:
    """The innermost line of the user's own code: two mistakes can end in one library function."""
    frames = [frame for frame in stack if not is_library(frame.filename)] or stack
    if not frames:
        return ""
    return f"{Path(frames[-1].filename).name}:{frames[-1].lineno} in {frames[-1].name}"


def origin(error: BaseException) -> tuple[object, ...]:
    """A quick key that is equal for exceptions of one type from one line."""
    lines = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return type(error), *lines[-1:]


def listed(action: Any, env: int | None) -> Any:
    """The action of that env, or of the only one, or else of all."""
    array = np.asarray(action)
    if array.ndim and (env is not None or len(array) == 1):
        array = array[env or 0]
    if array.size <= LISTED_ACTION_VALUES:
        return array.tolist()
    return np.array2string(array, threshold=LISTED_ACTION_VALUES, precision=4)


def describe(error: BaseException, is_own_loop: bool = False) -> events.Crash:
    """In a script's own loop, the line that called into a library is the one to look at."""
    report = traceback.TracebackException.from_exception(error)
    # A traceback grows as its exception travels, but what lies beneath our wrappers stays the same.
    ours = [i for i, frame in enumerate(report.stack) if frame.filename.startswith(_OUR_FOLDER)]
    raised_at = place(their_frames(report.stack[min(ours, default=0) :]))
    if error.__traceback__ and (caller := error.__traceback__.tb_frame.f_back):
        report.stack[:0] = traceback.extract_stack(caller, OUTER_FRAMES)
    link: traceback.TracebackException | None = report
    while link is not None:
        link.stack[:] = their_frames(link.stack)
        link = link.__cause__ or link.__context__
    raised_at = place(report.stack) if is_own_loop else raised_at
    text, message = (_COLOUR.sub("", each) for each in ("".join(report.format()), str(report)))
    return events.Crash(type(error).__name__, redacted(message[:8000])[:4000], text, raised_at)
