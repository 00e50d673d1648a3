"""See gradients before `clip_grad_norm_` does.

An optimiser only sees clipped gradients, and clipping spreads one NaN to every layer. The function
is global, so there is one patch, in place only while something listens.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

Listener = Callable[[list[torch.Tensor]], object]

_listeners: tuple[Listener, ...] = ()
_patch: Any = None
_lock = threading.Lock()


def listen(listener: Listener) -> None:
    global _listeners, _patch
    with _lock:
        _listeners += (listener,)
        if _patch is None:
            _patch = torch.nn.utils.clip_grad_norm_ = _patched(torch.nn.utils.clip_grad_norm_)


def stop_listening(listener: Listener) -> None:
    global _listeners, _patch
    with _lock:
        _listeners = tuple(other for other in _listeners if other != listener)
        # If someone has patched over ours, it stays beneath theirs, where it only passes calls on.
        if not _listeners and torch.nn.utils.clip_grad_norm_ is _patch:
            torch.nn.utils.clip_grad_norm_, _patch = _patch.__wrapped__, None


def _patched(original: Callable[..., Any]) -> Any:
    @functools.wraps(original)
    def clip_grad_norm_(parameters: Any, *args: Any, **kwargs: Any) -> Any:
        parameters = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        for listener in _listeners:
            listener(parameters)
        return original(parameters, *args, **kwargs)

    return clip_grad_norm_
