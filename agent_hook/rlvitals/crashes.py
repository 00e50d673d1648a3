"""Describe an exception as data."""

import traceback
from pathlib import Path
from typing import Any

_OUR_FOLDER = Path(__file__).parent


def ending(error: BaseException) -> tuple[str, str]:
    """The status and reason of an attempt that `error` ends."""
    if isinstance(error, KeyboardInterrupt):
        return "stopped", "Ctrl-C"
    if isinstance(error, SystemExit):
        return "stopped", f"sys.exit({'' if error.code is None else repr(error.code)})"
    if not isinstance(error, Exception):  # a cancelled task or a closed generator
        return "stopped", type(error).__name__
    return "crashed", type(error).__name__


def _drop_our_frames(report: traceback.TracebackException | None) -> None:
    """Our wrappers only pass the call on, and would distract from the cause."""
    while report is not None:
        theirs = [f for f in report.stack if _OUR_FOLDER not in Path(f.filename).parents]
        report.stack[:] = theirs or report.stack
        report = report.__cause__ or report.__context__


def describe(error: BaseException) -> dict[str, Any]:
    """`place` is where it was raised: with `type`, it tells one kind from another."""
    report = traceback.TracebackException.from_exception(error)
    _drop_our_frames(report)
    frames = [
        f"{Path(frame.filename).name}:{frame.lineno} in {frame.name}" for frame in report.stack
    ]
    return {
        "type": type(error).__name__,
        "message": str(report)[:4000],
        "traceback": "".join(report.format()),
        "place": frames[-1] if frames else "",
    }
