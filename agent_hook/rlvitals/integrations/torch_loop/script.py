"""What a script's own variables tell: its settings, and its names for networks and optimisers."""

import dataclasses
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from rlvitals.frames import variables_of
from rlvitals.protocol.aliases.settings import SEED_SPELLINGS, SPELLINGS
from rlvitals.protocol.facts import Setting
from rlvitals.recording import arguments, schedules

TOTAL_STEPS = ("total_timesteps", "total_steps", "total_env_steps", "num_env_steps")
_CONFIG_NAME = re.compile(r"(?i)(\w+_)?(args|cfg|conf|config|flags|hparams|hps|opts?|params)")
_CONSTANT = re.compile(r"[A-Z][A-Z\d_]+")  # one capital is a return or a matrix
_RPO = re.compile(r"(?i)(?<![a-z])rpo(?![a-z])")
_SETTINGS = {*TOTAL_STEPS, *SEED_SPELLINGS, *(name for each in SPELLINGS.values() for name in each)}
# Its other attributes may be counters, as `total_steps` often is.
_OF_AN_AGENT = {*SPELLINGS[Setting.DISCOUNT], *SPELLINGS[Setting.ENTROPY_BONUS]}
MOST_SETTINGS, MOST_LISTED, DEPTH = 300, 64, 2


def _scopes() -> list[Mapping[str, Any]]:
    """Outermost first."""
    return [vars(sys.modules["__main__"]), *reversed([*_function_scopes()])]


def innermost_scope() -> Mapping[str, Any]:
    return next(_function_scopes(), {})


def current_line() -> str:
    lines = (f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" for frame in _frames())
    return next(lines, "the script")


def _function_scopes() -> Iterator[Mapping[str, Any]]:
    return map(variables_of, _frames())


def _frames() -> Iterator[FrameType]:
    """The script's, innermost first."""
    # Not our own frame, which would then hold itself, and with it all of the script's variables.
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names and package not in _PASSING_THROUGH:
            yield frame


_PASSING_THROUGH = ("rlvitals", "torch", "IPython", "ipykernel", "tornado", "hydra", "absl")


def settings() -> dict[str, Any]:
    """Its parsed arguments or object of settings, or else its agent's, or else its constants."""
    own = [item for scope in _scopes() for item in list(scope.items())]
    agents = [part for name, value in own if name == "self" for part in _parts("", value)]
    found: dict[str, Any] = {}
    for named in (own, agents):
        for name, value in () if found else named:
            if _holds_settings(str(name).strip("._"), value):
                found = arguments.as_config(value) | found
    for name, value in () if found else own:
        if type(value) in (int, float, bool) and (_CONSTANT.fullmatch(name) or name in _SETTINGS):
            found.setdefault(name.lower(), value)
    for name, value in agents:
        if type(value) is float and (bare := name.strip("._")) in _OF_AN_AGENT:
            found.setdefault(bare, value)
    described = schedules.in_words(dict(list(found.items())[:MOST_SETTINGS]))
    return {str(name): _plain(value, DEPTH) for name, value in described.items()}


def names_rpo(settings: Iterable[str]) -> bool:
    """Robust Policy Optimisation adds noise to the mean in updates, and not in rollouts."""
    frames = traceback.walk_stack(sys._getframe(1))
    files = (Path(frame.f_code.co_filename).stem for frame, _ in frames)
    return any(_RPO.search(name) for name in (*settings, *files))


def rank() -> str | None:
    """What sets all but the first apart, so that each goes on with its own run after a restart."""
    group = sys.modules.get("torch.distributed")
    is_joined = group and group.is_available() and group.is_initialized()
    return f"rank{number}" if group and is_joined and (number := group.get_rank()) else None


def _holds_settings(name: str, value: Any) -> bool:
    kind = type(value)
    if kind.__name__ == "Namespace":
        return True
    is_record = dataclasses.is_dataclass(kind) or kind.__name__ in ("SimpleNamespace", "DictConfig")
    is_table = issubclass(kind, dict) and all(isinstance(key, str) for key in value)
    return (is_record or is_table) and _CONFIG_NAME.fullmatch(name) is not None


def _plain(value: Any, depth: int) -> Any:
    """No `repr` of what may be a network or a buffer."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if depth and isinstance(value, Mapping):
        items = [*arguments.as_config(value).items()][:MOST_LISTED]
        return {str(key): _plain(each, depth - 1) for key, each in items}
    if depth and isinstance(value, list | tuple):
        return [_plain(each, depth - 1) for each in value[:MOST_LISTED]]
    if isinstance(value, np.generic | np.ndarray) and not value.shape:
        return value.item()
    return str(value) if type(value).__name__ in _PRINTABLE else type(value).__name__


_PRINTABLE = ("PosixPath", "WindowsPath", "device", "dtype")


def variables(*kinds: type, scope: Mapping[str, Any] | None = None) -> dict[int, tuple[str, Any]]:
    """By id, each object of these kinds that the script holds, under the shortest name for it."""
    found: dict[int, tuple[str, Any]] = {}
    level = [item for each in ([scope] if scope else _scopes()) for item in list(each.items())]
    seen: set[int] = set()
    for _ in range(DEPTH + 1):
        below: list[tuple[str, Any]] = []
        for name, value in level:
            if id(value) in seen or str(name).startswith("__"):
                continue
            seen.add(id(value))
            if issubclass(type(value), kinds):
                found[id(value)] = str(name).removeprefix("self."), value
            below += _parts(str(name), value)
        level = below
    return found


def _parts(name: str, value: Any) -> list[tuple[str, Any]]:
    kind = type(value)
    if kind in (list, tuple) and len(value) <= MOST_LISTED:
        return [(f"{name}[{index}]", part) for index, part in enumerate(value)]
    if kind is not dict:
        if not kind.__dictoffset__ or issubclass(kind, type | type(sys)):
            return []
        value = object.__getattribute__(value, "__dict__")  # past any proxy
    is_small = len(value) <= MOST_SETTINGS
    return [(f"{name}.{key}", part) for key, part in list(value.items())] if is_small else []
