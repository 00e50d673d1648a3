"""Where in a script something is called, and whether that looks like an evaluation."""

import linecache
import re
import traceback
from dataclasses import dataclass
from types import CodeType, FrameType

CALLERS, MOST_PLACES = 10, 1000
# Not "latest", "retrieval" or "render=False".
EVALUATION = re.compile(
    r"(?<![a-z])(?i:eval|test|valid|enjoy|video|render)(?!\w*\s*=\s*(False|None))"
)


@dataclass(frozen=True, eq=False)
class Place:
    """Evaluation steps another env, or steps from another place, and mostly both."""

    # Equal for two lines of one function that was called in the same way.
    callers: tuple[int, ...]
    # How many functions on the stack, and the line itself, have a name such as "evaluate".
    signs: int
    # How many of the callers' lines have such a word, which may be a mere argument.
    hints: int
    codes: tuple[CodeType, ...]  # held so that their ids are not given out again


_places: dict[tuple[int, ...], Place] = {}


def place_of(frame: FrameType) -> Place:
    # By id, since hashing code goes through all of its constants.
    caller, code = frame, frame.f_code
    key: tuple[int, ...] = (frame.f_lasti, id(code))
    # Whatever runs a script or a notebook's cell is no part of it.
    while code.co_name != "<module>" and len(key) < 2 * CALLERS and (back := caller.f_back):
        caller, code = back, back.f_code
        key += (back.f_lasti, id(code))
    if (place := _places.get(key)) is None:
        if len(_places) >= MOST_PLACES:
            del _places[next(reversed(_places))]
        place = _places[key] = _read(frame, key[1:])
    return place


def _read(frame: FrameType, callers: tuple[int, ...]) -> Place:
    stack = [(each.f_code, line) for each, line in traceback.walk_stack(frame)]
    lines = [linecache.getline(code.co_filename, n or 0).partition("#")[0] for code, n in stack]
    names = [lines[0], *(code.co_name for code, _ in stack)]
    signs, hints = (sum(bool(EVALUATION.search(t)) for t in texts) for texts in (names, lines[1:]))
    return Place(callers, signs, hints, tuple(code for code, _ in stack))
