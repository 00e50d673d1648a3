"""Error texts whose meaning is known.

Texts are compared squeezed, so it does not matter where a terminal, a mail program or a chat broke
the lines. An exception is known by its message and its frames, never by the source that is printed
with them: a notebook also prints the checks that passed.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from rlvitals_server.analysis.errors import frames
from rlvitals_server.analysis.errors.catalogue import (
    checkpoints,
    installation,
    interface,
    numbers,
    processes,
    spaces,
    tensors,
    usage,
)
from rlvitals_server.analysis.errors.catalogue.entry import Explanation, Failure, squeeze

__all__ = ["Explanation", "explain_exception", "explain_line", "explain_text"]

# Where two entries fit, the first has it.
_TOPICS = (numbers, processes, interface, spaces, checkpoints, tensors, usage, installation)
ENTRIES = tuple(entry for topic in _TOPICS for entry in topic.ENTRIES)

_LONGEST_MESSAGE = 20_000
# How far below a message's first line the rest of it may be, where lines were broken.
_WRAPPED = 300
# Each `printed` text has one of these. They save trying every entry on every line of a long log.
_TELLING = re.compile(
    r"nan|found inf|finite|memory|kill|fault|fatal|violation|abort|dumped|illegal|bus error|exit"
    r"|return ?code|died|sigsegv|freedom|invalid|elements of std|label value|n_sample|omp: error"
    r"|paging|bad_alloc|time limit|no space|quota"
)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace(" ", ""))


def _fitting(
    failure: Failure, only_printed: bool = False, in_env: bool = False
) -> Iterator[tuple[range, Explanation]]:
    for entry in ENTRIES:
        if only_printed and not entry.printed:
            continue
        found = _compiled(entry.pattern).search(failure.said)
        if found and (entry.when is None or entry.when(failure)):
            rest = replace(failure, said=failure.said[found.start() :])
            meaning = entry.meaning(rest) if callable(entry.meaning) else entry.meaning
            is_envs = entry.general and (in_env or frames.in_env(failure.frames))
            yield (
                range(*found.span()),
                replace(meaning, cause="env_exception") if is_envs else meaning,
            )


def explain_line(line: str) -> Explanation | None:
    """What a line means that is no part of an exception."""
    if not _TELLING.search(line.lower()):
        return None
    said = squeeze(line)
    return next((meaning for _, meaning in _fitting(Failure(said, (), said), True)), None)


def explain_text(text: str) -> list[Explanation]:
    """Whatever is known in a text that has no form left, in its order and once for each cause."""
    said = squeeze(text)
    kept: dict[str, tuple[range, Explanation]] = {}
    for span, meaning in _fitting(Failure(said, (), said)):
        if not any(
            span.start < other.stop and other.start < span.stop for other, _ in kept.values()
        ):
            kept.setdefault(meaning.cause, (span, meaning))
    return [meaning for _, meaning in sorted(kept.values(), key=lambda each: each[0].start)]


def explain_exception(
    type: str, message: str, traceback: str = "", following: str = "", in_env: bool = False
) -> Explanation | None:
    """What this exception means, or None if it is not in the catalogue.

    `following` is the text below it, which in a paste may hold the rest of the message.
    """
    chain, own = frames.links(traceback), squeeze(f"{type}: {message[:_LONGEST_MESSAGE]}")
    whole = own + squeeze(traceback)
    # What failed first explains the rest, such as a save that failed while the trainer tidied up.
    failures = [
        Failure(squeeze(each.said[:_LONGEST_MESSAGE]), each.frames, whole) for each in chain
    ]
    failures[-1:] = [Failure(own + squeeze(following), chain[-1].frames if chain else (), whole)]
    meanings = [
        meaning
        for failure in failures
        for span, meaning in _fitting(failure, in_env=in_env)
        if failure is not failures[-1] or span.start < len(own) + _WRAPPED
    ]
    if not chain:  # a process that died silently has its last lines in place of a traceback
        meanings[:0] = filter(None, map(explain_line, traceback.splitlines()[-3:]))
    return min(meanings, key=lambda meaning: meaning.cause == "worker_died", default=None)
