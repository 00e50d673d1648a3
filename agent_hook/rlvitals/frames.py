"""Read the variables of a script's running functions, and leave them as they were."""

import dis
import functools
import inspect
import re
import sys
from types import CodeType, FrameType
from typing import Any

# The frame's own, ours, and that of the call which counts them.
_REFERENCES_IF_UNSHARED = 3
# A call of `locals()` or `vars()`, other than in `dict(...)`, after `**` or for one of its methods.
_KEPT = re.compile(
    r"(?<!LOAD_GLOBAL:dict )LOAD_GLOBAL:(locals|vars) (PRECALL:0 )?CALL(_FUNCTION)?:0 "
    r"(?!DICT_|LOAD_METHOD|LOAD_ATTR)"
)


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, to read `f_locals` fills the very dict that `locals()` gives out.

    What it is filled with stays alive until the function returns, even if the script deletes it.
    """
    code = frame.f_code
    if sys.version_info >= (3, 13) or not code.co_flags & inspect.CO_OPTIMIZED:
        return dict(frame.f_locals)
    if _keeps_its_locals(code):
        return {}
    filled = frame.f_locals
    variables = dict(filled)
    # A debugger copies the dict back into the frame.
    if frame.f_trace is None and sys.getrefcount(filled) <= _REFERENCES_IF_UNSHARED:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            filled.pop(name, None)
    return variables


@functools.lru_cache(64)
def _keeps_its_locals(code: CodeType) -> bool:
    if not {"locals", "vars"} & {*code.co_names}:
        return False
    steps = (f"{each.opname}:{each.argval} " for each in dis.get_instructions(code))
    return _KEPT.search("".join(steps)) is not None
