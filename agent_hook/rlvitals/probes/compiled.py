"""Watch a network from outside whatever `torch.compile` has made of it.

Compiled code checks the class of every module that it runs, and is compiled anew if a shadow has
changed one. What calls that code is an attribute of the module, which is checked by nothing.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from rlvitals.probes.hub import Hub
from rlvitals.probes.shadow import Direct, Method

_is_compiling: Callable[[], bool] = getattr(
    getattr(torch, "compiler", None), "is_compiling", lambda: False
)


def is_traced() -> bool:
    """In an export or a compilation tensors are stand-ins, and a probe's work would be recorded."""
    # Every module's call asks this, and so it is in the CPU's cache, as `_is_tracing` is not.
    return _is_compiling() or Hub.is_capturing or torch._C._get_tracing_state() is not None


def has_compiled() -> bool:
    counters = getattr(getattr(vars(torch).get("_dynamo"), "utils", None), "counters", {})
    return bool(counters.get("frames") or counters.get("stats"))


def eager(module: Any) -> Any:
    """The module within the wrapper that `torch.compile(module)` returns."""
    return getattr(module, "_orig_mod", module)


def entries(module: object) -> dict[str, str]:
    """For each compiled method, the attribute that holds it."""
    held = vars(module) if isinstance(module, nn.Module) else {}
    return {
        "forward" if attribute == "_compiled_call_impl" else attribute: attribute
        for attribute, value in held.items()
        if hasattr(value, "_torchdynamo_orig_callable")
    }


class Entry:
    """As a `Shadow`, for one compiled method."""

    def __init__(self, module: nn.Module, method: str, ours: Method | Direct) -> None:
        self._held, self._attribute = vars(module), entries(module)[method]
        self._compiled = compiled = self._held[self._attribute]
        if isinstance(ours, Direct):
            ours = ours.make(lambda call, /, *args, **kwargs: call(*args, **kwargs))
        self._ours = functools.update_wrapper(functools.partial(ours, compiled), compiled)
        self._held[self._attribute] = self._ours

    def remove(self) -> None:
        if self._held.get(self._attribute) is self._ours:
            self._held[self._attribute] = self._compiled
