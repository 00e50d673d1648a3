"""An env whose agents all act at once, as PettingZoo's parallel ones do, read as one agent's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlvitals.probes.arrays import Array, as_array

# Teammates may each have a penalty of their own now and then, as for a collision.
FEWEST_UNEQUAL, UNEQUAL_SHARE = 100, 1 / 3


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
    """Only agents that are paid alike all want their sum to grow."""

    def __init__(self) -> None:
        self.size, self.is_divided = 0, False
        self._paid = self._unequal = 0

    def add(self, shares: Array) -> Array:
        """Returns the largest or a NaN, since one's gain and another's loss cancel in a sum."""
        self.size = len(shares)
        if shares[1:].size and shares.any():
            self._paid += 1
            self._unequal += bool(shares.min() < shares.max())
            self.is_divided |= self._unequal >= max(FEWEST_UNEQUAL, UNEQUAL_SHARE * self._paid)
        largest: Array = shares[np.abs(shares).argmax(), None]
        return largest
