"""How a script turns what its policy drew into the action that the env gets."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from rlvitals.probes.arrays import Array, centre_and_half_width, on_host

if TYPE_CHECKING:
    from torch import Tensor

Mapping = Literal["direct", "scaled", "squashed", "unknown"]
STEPS_TO_TELL = 32


def bounds_of(space: Any) -> tuple[Array, Array] | None:
    """The centre and half the width of each dimension, if the space is a bounded box."""
    if type(space).__name__ != "Box" or not space.is_bounded():
        return None
    return centre_and_half_width(space.low, space.high)


def _rows(action: Any, envs: int) -> Array:
    return np.asarray(on_host(action), float).reshape(envs, -1)


class ActionMapping:
    """Found by trying the usual ones on the first steps."""

    def __init__(self, bounds: tuple[Array, Array]) -> None:
        self._centre, self._half = bounds
        self._possible: list[Mapping] = ["direct", "scaled", "squashed"]
        self._tries = STEPS_TO_TELL
        self.kind, self.is_settled = self._possible[0], False

    def raw(self, action: Any, sample: "Tensor | None", envs: int) -> Array:
        """The action as it would be without clipping, in the env's units, with a row for each."""
        if sample is None:
            return _rows(action, envs)
        if self.is_settled and not sample.is_cpu:  # it need only be fetched if it was clipped
            taken = _rows(action, envs)
            if not (abs(abs(taken - self._centre) / self._half - 1) < 1e-4).any():
                return taken
        drawn: Array = sample.float().numpy(force=True).reshape(envs, -1)
        if not self.is_settled:
            self._tries -= 1
            if np.isfinite(drawn).all():
                taken = _rows(action, envs)
                with np.errstate(all="ignore"):  # a box may be as wide as a float
                    self._possible = [k for k in self._possible if self._fits(k, taken, drawn)]
            self.kind, self.is_settled = (*self._possible, "unknown")[0], not self._tries
        if self.kind == "direct":
            return drawn
        return self._centre + self._half * drawn if self.kind == "scaled" else _rows(action, envs)

    def _fits(self, kind: Mapping, action: Array, drawn: Array) -> bool:
        centre, half = self._centre, self._half
        candidates = {
            "direct": (drawn, drawn.clip(centre - half, centre + half)),
            "scaled": (centre + half * drawn, centre + half * drawn.clip(-1, 1)),
            "squashed": (centre + half * np.tanh(drawn), np.tanh(drawn)),
        }
        return any(np.allclose(action, each, 1e-4, 1e-4 * half.max()) for each in candidates[kind])
