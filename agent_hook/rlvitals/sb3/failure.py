"""What SB3 was doing when an exception was raised."""

import traceback
from typing import Any


def details(model: Any, error: BaseException) -> dict[str, Any]:
    phase = "rollout"
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module.endswith("common.callbacks"):
            phase = "callback"
            break
        if ".vec_env." in module:
            phase = "env"
            break
        if function == "train":
            phase = "update"
    finite = all(bool(weights.isfinite().all()) for weights in model.policy.parameters())
    return {"phase": phase, "weights_finite": finite}
