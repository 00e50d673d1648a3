"""The scales of a `VecNormalize`."""

import math
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rlvitals.probes.arrays import by_key
from rlvitals.probes.normalisers import UNKNOWN_FEATURE, Growth, Scale, normalised

# By the observation's key, and None for the returns. One `learn()` of a loop has too few readings.
_scales: "weakref.WeakKeyDictionary[Any, dict[str | None, Scale]]" = weakref.WeakKeyDictionary()


def growths(normaliser: Any, shapes: list[tuple[str, list[int]]]) -> Iterator[Growth]:
    """`shapes` are those of the observation's parts as the policy gets them."""
    scales, offset = _scales.setdefault(normaliser, defaultdict(Scale)), 0
    if normaliser.norm_reward:
        returns = normalised(normaliser.ret_rms, normaliser.returns)
        yield Growth(scales[None].growth(normaliser.ret_rms, returns), None)
    if not normaliser.norm_obs:
        return
    held, raw = normaliser.obs_rms, by_key(normaliser.old_obs)
    held = held if isinstance(held, dict) else {"": held}
    for key, shape in shapes:
        if key in held and key in raw and raw[key].shape[1:] == held[key].var.shape:
            factors = scales[key].growth(held[key], normalised(held[key], raw[key]))
            # A wrapper further out may have stacked or transposed it.
            yield Growth(factors, offset if list(held[key].var.shape) == shape else UNKNOWN_FEATURE)
        offset += math.prod(shape)
