"""An env whose agents all act at once, as PettingZoo's parallel ones do, read as one agent's."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlvitals.probes.arrays import Array, as_array

# Teammates may each have a penalty of their own now and then, as for a collision.
FEWEST_UNEQUAL, UNEQUAL_SHARE = 30, 1 / 3


def as_one(result: Any) -> tuple[Any, Array | None]:
    """A step with its agents' rewards added up, and each one's. Any other stays as it is."""
    if not isinstance(result, tuple | list) or len(result) not in (4, 5):
        return result, None
    observations, rewards, *ends, _ = result
    if not all(isinstance(part, Mapping) for part in (rewards, *ends)):
        return result, None
    try:
        shares = np.array([float(as_array(each).item()) for each in rewards.values()] or [0.0])
    except (TypeError, ValueError):
        return result, None
    agents = ["__all__"] if "__all__" in ends[0] else ends[0]
    is_over = bool(agents) and all(any(end.get(agent) for end in ends) for agent in agents)
    is_cut = is_over and not all(ends[0][agent] for agent in agents)
    return (observations, sum(shares.tolist()), is_over and not is_cut, is_cut, {}), shares


class Team:
    """Only agents that are paid about alike all want their sum to grow."""

    def __init__(self) -> None:
        self.size = 0  # at its largest
        self.is_divided = False
        self._unequal_steps, self._paid, self._differences = 0, 0.0, 0.0

    def add(self, shares: Array) -> Array:
        """Returns the largest or a NaN, since one's gain and another's loss cancel in a sum."""
        self.size = max(self.size, len(shares))
        low, high = float(shares.min()), float(shares.max())
        if shares[1:].size and math.isfinite(high - low):
            self._unequal_steps += low < high
            self._paid += max(high, -low)
            self._differences += high - low
            is_often = self._unequal_steps >= FEWEST_UNEQUAL
            self.is_divided |= is_often and self._differences >= UNEQUAL_SHARE * self._paid
        return np.array([high if high >= -low else low])
