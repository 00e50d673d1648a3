"""Give every `learn()` of Stable-Baselines3 the callback."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from rlvitals.guest import harmless
from rlvitals.integrations import patching
from rlvitals.integrations.patching import patch

Method = Callable[..., Any]


def on_algorithms(module: ModuleType) -> None:
    if _uses_gymnasium():
        patch(module.BaseAlgorithm, "_init_callback", _init_callback)
    else:
        patch(module.BaseAlgorithm, "__init__", _make_old_model)


def on_maskable(module: ModuleType) -> None:
    """Its older releases do not call the method that they inherit."""
    if "_init_callback" in vars(module.MaskablePPO) and _uses_gymnasium():
        patch(module.MaskablePPO, "_init_callback", _init_callback)


def _uses_gymnasium() -> bool:
    """As it has since 2.0."""
    return bool(sys.modules["stable_baselines3.common.base_class"].gym.__name__ == "gymnasium")


def _init_callback(init: Method, model: Any, /, callback: Any, *args: Any, **kwargs: Any) -> Any:
    patching.leave_to_framework()
    return init(model, _with_ours(callback) or callback, *args, **kwargs)


@harmless
def _with_ours(callback: Any) -> Any:
    from rlvitals.integrations.sb3.callback import Beside, among, with_ours

    if any(among(callback)):
        return None
    callbacks = with_ours(callback)
    return Beside(callbacks) if callbacks[0] is callback else callbacks


def _make_old_model(make: Method, /, *args: Any, **kwargs: Any) -> None:
    from stable_baselines3 import __version__

    patching.leave_to_plain_loop("stable_baselines3", f"Stable-Baselines3 {__version__}")
    make(*args, **kwargs)
