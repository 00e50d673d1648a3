"""How abruptly a normaliser's scales grow. What it puts out is small, which hides an outlier."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from rlvitals.guest import harmless
from rlvitals.probes.arrays import Array
from rlvitals.probes.hub import Hub, Schedule, take_all
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer

# The statistics of fewer samples have yet to settle.
FEWEST_SAMPLES = 1000
# A contact force, an object at rest or a sparse reward has no scale to lose. So a value counts only
# if it has been so many standard deviations from its mean, in so many samples and in most.
AWAY, FEWEST_AWAY = 0.25, 3
UNKNOWN_FEATURE = -1


def normalised(statistics: Any, values: Array) -> Array:
    deviations: Array = (values - statistics.mean) / np.sqrt(statistics.var + 1e-8)
    return deviations


class Scale:
    """Of one part of the observation, or of the returns."""

    def __init__(self) -> None:
        self._variances: Any = 0.0
        self._away: Any = 0.0
        self._samples = 0

    def growth(self, statistics: Any, values: Array) -> Array:
        """Of each feature's standard deviation since the last call. `values` are normalised."""
        is_lively = self._away >= max(FEWEST_AWAY, self._samples / 2)
        counts = is_lively & (self._variances > 0)
        growth = np.where(counts, np.divide(statistics.var, self._variances), 1)
        if statistics.count >= FEWEST_SAMPLES:
            self._variances = np.array(statistics.var)
            self._away += (abs(values) > AWAY).sum(axis=0)
            self._samples += len(values)
        factors: Array = np.sqrt(growth).ravel()
        return factors


class Growth(NamedTuple):
    factors: Array
    # Where the first is among the observation's features. None if they are those of the returns.
    offset: int | None


class NormaliserProbe:
    def __init__(self, hub: Hub, growths: Callable[[], Iterable[Growth]]) -> None:
        self._hub, self._growths = hub, growths
        self._schedule, self._rows = Schedule(hub), Buffer()

    @harmless
    def look(self) -> None:
        if not self._schedule.is_due():
            return
        of_returns, of_observations = [1.0], [(1.0, UNKNOWN_FEATURE)]
        with np.errstate(all="ignore"):
            for factors, offset in self._growths():
                if offset is None:
                    of_returns.append(factors.max())
                else:
                    within = 0 if offset == UNKNOWN_FEATURE else int(factors.argmax())
                    of_observations.append((factors.max(), offset + within))
        growth, feature = max(of_observations)
        row: dict[str, list[float]] = {
            signals.OBS_STD_GROWTH: [growth],
            signals.OBS_STD_GROWTH_FEATURE: [feature],
            signals.RETURN_STD_GROWTH: [max(of_returns)],
        }
        self._rows.add_columns([self._hub.counter()], row)

    def drain(self, out: Buffer) -> None:
        out.items.extend(take_all(self._rows.items))
