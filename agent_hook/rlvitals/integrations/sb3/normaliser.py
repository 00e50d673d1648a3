"""How abruptly `VecNormalize`'s scales grow. It clips what it puts out, which hides an outlier."""

import weakref
from collections import defaultdict
from typing import Any

import numpy as np

from rlvitals.guest import harmless
from rlvitals.probes.arrays import Array, by_key
from rlvitals.probes.hub import Hub, Schedule, take_all
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer

# The statistics of fewer samples have yet to settle.
FEWEST_SAMPLES = 1000
# A contact force, an object at rest or a sparse reward has no scale to lose. So a value counts only
# if it has been so many standard deviations from its mean, in so many samples and in most.
AWAY, FEWEST_AWAY = 0.25, 3


class _Scale:
    """Of one part of the observation, or of the returns."""

    def __init__(self) -> None:
        self._variances: Any = 0.0
        self._away: Any = 0.0
        self._samples = 0

    def growth(self, statistics: Any, values: Array) -> Array:
        """Of each feature's standard deviation since the last call. `values` are by env."""
        is_lively = self._away >= max(FEWEST_AWAY, self._samples / 2)
        counts = is_lively & (self._variances > 0)
        growth = np.where(counts, np.divide(statistics.var, self._variances), 1)
        if statistics.count >= FEWEST_SAMPLES:
            self._variances = np.array(statistics.var)
            is_away = (values - statistics.mean) ** 2 > AWAY**2 * (statistics.var + 1e-8)
            self._away += is_away.sum(axis=0)
            self._samples += len(values)
        factors: Array = np.sqrt(growth).ravel()
        return factors


# By the observation's key, and None for the returns. One `learn()` of a loop has too few readings.
_scales: "weakref.WeakKeyDictionary[Any, dict[str | None, _Scale]]" = weakref.WeakKeyDictionary()


class NormaliserProbe:
    def __init__(self, hub: Hub, normaliser: Any, shapes: list[tuple[str, list[int]]]) -> None:
        """`shapes` are those of the observation's parts as the policy gets them."""
        self._hub, self._normaliser, self._schedule = hub, normaliser, Schedule(hub)
        self._shapes, self._rows = shapes, Buffer()
        self._scales = _scales.setdefault(normaliser, defaultdict(_Scale))

    @harmless
    def look(self) -> None:
        if not self._schedule.is_due():
            return
        normaliser = self._normaliser
        with np.errstate(all="ignore"):
            of_returns = self._scales[None].growth(normaliser.ret_rms, normaliser.returns).item()
            growth, feature = self._of_observations() if normaliser.norm_obs else (1.0, -1)
        row: dict[str, list[float]] = {
            signals.OBS_STD_GROWTH: [growth],
            signals.OBS_STD_GROWTH_FEATURE: [feature],
            signals.RETURN_STD_GROWTH: [of_returns if normaliser.norm_reward else 1.0],
        }
        self._rows.add_columns([self._hub.counter()], row)

    def _of_observations(self) -> tuple[float, int]:
        held, raw = self._normaliser.obs_rms, by_key(self._normaliser.old_obs)
        held = held if isinstance(held, dict) else {"": held}
        found, offset = [(1.0, -1)], 0
        for key, shape in self._shapes:
            if key in held and key in raw and raw[key].shape[1:] == held[key].var.shape:
                growth = self._scales[key].growth(held[key], raw[key])
                # A wrapper further out may have stacked or transposed it.
                is_same = list(held[key].var.shape) == shape
                found.append((growth.max(), offset + int(growth.argmax()) if is_same else -1))
            offset += int(np.prod(shape))
        return max(found)

    def drain(self, out: Buffer) -> None:
        out.items.extend(take_all(self._rows.items))
