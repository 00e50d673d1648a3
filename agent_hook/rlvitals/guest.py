"""Manners inside someone else's process: speak briefly, and never raise into the training."""

import _thread
import codecs
import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# The first fault at each place. The test suite fails if this is not empty.
faults: dict[str, Exception] = {}
_said: set[str] = set()
_PUBLIC = ("Run.", "VitalsCallback.")
# Alerts quote users' text, which must not drive the terminal.
_CONTROL_CODES = dict.fromkeys([*range(9), *range(11, 32), *range(127, 160)], " ")
# A codec's error handler. Windows gives a redirected stream an encoding that has no σ.
SPELT_OUT = "rlvitals-spelt-out"
_SPELLINGS = {"σ": "sigma", "γ": "gamma", "α": "alpha", "→": "->", "≥": ">=", "≤": "<=", "±": "+/-"}
_SPELLINGS |= {"×": "x", "−": "-", "–": "-", "…": "...", "“": '"', "”": '"', "≈": "~"}


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    letter = error.object[error.start]
    return _SPELLINGS.get(letter) or ascii(letter)[1:-1], error.start + 1


codecs.register_error(SPELT_OUT, _spell_out)


def say(message: str) -> None:
    # Not `warnings.warn`, which a filter can turn into an exception.
    with contextlib.suppress(Exception):  # no console (pythonw), or a closed pipe
        encoding = getattr(sys.stderr, "encoding", None) or "utf-8"
        # A progress bar leaves its line unfinished.
        has_bar = getattr(getattr(sys.modules.get("tqdm"), "tqdm", None), "_instances", None)
        line = "\n" * bool(has_bar) + f"rlvitals: {message.translate(_CONTROL_CODES)}\n"
        sys.stderr.write(line.encode(encoding, SPELT_OUT).decode(encoding))
        sys.stderr.flush()


def say_once(topic: str, message: str) -> None:
    if topic not in _said:
        _said.add(topic)
        say(message)


def report_fault(place: str, error: Exception) -> None:
    # After a failed assertion on a GPU, every call to it raises.
    if isinstance(error, RuntimeError) and str(error).startswith(("CUDA error", "CUDA out of")):
        say_once("gpu", "the GPU has failed or is full, so some of the latest readings are missing")
    elif place.startswith(_PUBLIC) and str(error).startswith(f"{place}()"):  # wrong arguments
        say_once(place, f"{error}, so nothing was recorded")
    elif place not in faults:
        faults[place] = error
        say(f"a fault of our own in {place}: {error!r}. Training is not affected.")


def install(owner: Any, name: str, ours: Callable[..., Any]) -> None:
    """In place of a module's or a class's function. It is pickled as a reference to that place."""
    functools.update_wrapper(ours, getattr(owner, name))
    if isinstance(owner, type):
        ours.__module__, ours.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    else:
        ours.__module__, ours.__qualname__ = owner.__name__, name
    setattr(owner, name, ours)


def start_thread(work: Callable[..., object], *arguments: object) -> None:
    """One that `threading` does not list, since a script may wait until its own is the only one.

    It would be listed once it made or joined a `Thread`, or asked for `current_thread`.
    """
    _thread.start_new_thread(work, arguments)


def harmless(function: Callable[P, R]) -> Callable[P, R | None]:
    """Turn an `Exception` into one warning. Ctrl-C and `SystemExit` pass."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            report_fault(function.__qualname__, error)
            return None

    return guarded
