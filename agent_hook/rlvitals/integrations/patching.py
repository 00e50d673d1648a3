"""Hooks that stay for the life of the process. They are loaded in many that never train."""

import functools
import os
import sys
import threading
from collections.abc import Callable
from types import TracebackType
from typing import Any

from rlvitals.guest import install

Method = Callable[..., Any]

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep  # noqa: PTH120

# Whether the plain-loop integration must keep out, since something else watches this process.
is_left_to_framework = False
on_leaving: list[Callable[[], object]] = []
# The packages that are too old or too new for their integrations, and what to say of each.
unknown: dict[str, str] = {}


class _Thread(threading.local):
    # What runs there, such as an opponent in self-play, is no part of the policy.
    is_in_env = False


this_thread = _Thread()


def leave_to_framework() -> None:
    global is_left_to_framework
    is_left_to_framework = True
    while on_leaving:
        on_leaving.pop()()


def leave_to_plain_loop(package: str, release: str) -> None:
    unknown[package] = (
        f"{release} is not a release that rlvitals knows, so it is measured as a plain PyTorch "
        "loop, without its settings or its own account of episodes and updates."
    )


def replace(owner: object, name: str, make: Callable[[Method], Method]) -> None:
    """`make` gets their function and returns ours. It saves what is hot a call of `patch`'s."""
    hide_our_frames()
    install(owner, name, make(getattr(owner, name)))


def patch(owner: object, name: str, ours: Method) -> None:
    """`ours` is called with the function that it replaces, and then its arguments."""
    replace(owner, name, lambda original: lambda *args, **kwargs: ours(original, *args, **kwargs))


@functools.cache
def hide_our_frames() -> None:
    earlier, earlier_in_threads = sys.excepthook, threading.excepthook

    def print_theirs(kind: type[BaseException], error: BaseException, _: object) -> None:
        remove_our_frames(error)
        earlier(kind, error, error.__traceback__)

    def print_a_threads(failure: threading.ExceptHookArgs) -> None:
        if error := failure.exc_value:
            remove_our_frames(error)
            failure = type(failure)((failure.exc_type, error, error.__traceback__, failure.thread))
        earlier_in_threads(failure)

    sys.excepthook, threading.excepthook = print_theirs, print_a_threads


def remove_our_frames(error: BaseException) -> None:
    """A script's traceback reads as it would without us."""
    seen, waiting = set[int](), [error]
    while waiting:
        link = waiting.pop()
        seen.add(id(link))
        link.__traceback__ = _without_our_hooks(link.__traceback__)
        causes = (link.__cause__, link.__context__)
        waiting += [cause for cause in causes if cause and id(cause) not in seen]


def _without_our_hooks(trace: TracebackType | None) -> TracebackType | None:
    """Our frames stay where the exception is our own."""
    entries = []
    while trace:
        entries.append(trace)
        trace = trace.tb_next
    has_left_us = False
    for entry in reversed(entries):
        is_ours = entry.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER)
        if not (is_ours and has_left_us):
            trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        has_left_us |= not is_ours
    return trace
