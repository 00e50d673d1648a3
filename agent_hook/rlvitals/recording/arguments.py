"""What users pass as a configuration, a step or a last step, in all the forms that they use."""

import contextlib
import dataclasses
import functools
import inspect
import math
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlvitals.guest import say_once
from rlvitals.protocol import wire

# Those of named tuples, Pydantic 2, and most other libraries of settings.
_AS_DICT = ("_asdict", "model_dump", "to_dict", "as_dict")
_RESOLVER = re.compile(r"\$\{[^:}]*:")
_COMPUTED = (property, functools.cached_property)


def as_config(given: Any) -> dict[str, Any]:
    """Raises `TypeError` for what has no named values."""
    return {name: _inert(value) for name, value in _named_values(_inert(given)).items()}


def _inert(value: Any) -> Any:
    """To read an OmegaConf calls its resolvers, which may draw random numbers, or raise."""
    library = sys.modules.get("omegaconf")
    if not (library and library.OmegaConf.is_config(value)):
        return value
    to_container = library.OmegaConf.to_container
    if not _RESOLVER.search(str(to_container(value._get_root()))):
        with contextlib.suppress(library.errors.OmegaConfBaseException):
            return to_container(value, resolve=True)
    return to_container(value)


def _named_values(given: Any) -> dict[str, Any]:
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    if dataclasses.is_dataclass(given):
        names = [each.name for each in dataclasses.fields(given) if each.repr]
        return {name: getattr(given, name, None) for name in names}
    for name in _AS_DICT:
        if callable(getattr(type(given), name, None)):
            return dict(getattr(given, name)())
    if hasattr(given, "keys") or (hasattr(given, "__iter__") and not isinstance(given, str)):
        with contextlib.suppress(TypeError, ValueError):  # its items are no pairs
            return dict(given)
    elif hasattr(given, "__dict__") or hasattr(given, "__slots__"):
        # A namespace, or a class of constants. A property could do anything, and is not read.
        kind = given if isinstance(given, type) else type(given)
        names = [n for n in dir(given) if not isinstance(getattr(kind, n, None), _COMPUTED)]
        values = {name: getattr(given, name, None) for name in names if name[:1] != "_"}
        if values or hasattr(given, "__dict__"):
            return {name: value for name, value in values.items() if not inspect.isroutine(value)}
    raise TypeError(
        f"config must be a dict, a namespace or a dataclass, not {type(given).__name__}"
    )


def as_total_steps(given: Any) -> int | None:
    """`sys.maxsize`, infinity and -1 all say that there is no end."""
    return int(float(given)) if given is not None and 0 <= float(given) < wire.MAX_STEP else None


def as_step(given: Any) -> int | None:
    """None, and a word to the user, for what is no step."""
    try:
        exact = math.nan if np.ma.is_masked(given) else float(given)
    except Exception:  # another library's array may refuse in any way
        exact = math.nan
    if not 0 <= exact <= wire.MAX_STEP:
        say_once("step", f"not recorded: a step must be from 0 to 2**50, not {given!r}")
        return None
    if math.isclose(exact, round(exact), rel_tol=1e-12):  # such as 0.29 * 100
        return round(exact)
    say_once(
        "step-fraction",
        f"steps are whole numbers, so {given!r} is recorded at {int(exact)}, and the like too. "
        "Count env steps or updates to keep such points apart.",
    )
    return int(exact)
