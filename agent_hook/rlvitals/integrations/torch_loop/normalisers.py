"""The wrappers of a loop's env that keep running statistics, as Gym's, SB3's and Tianshou's do."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rlvitals.integrations.torch_loop import steps
from rlvitals.probes.arrays import Array
from rlvitals.probes.hub import Hub
from rlvitals.probes.normalisers import Growth, NormaliserProbe, Scale, normalised
from rlvitals.protocol import events

# Of a vectorised env whose envs have a normaliser each.
MOST_ENVS = 64
# For each env, a few resets and the first step.
FIRST_SAMPLES = 4
_OF_OBSERVATIONS, _OF_RETURNS = "obs_rms", ("return_rms", "ret_rms")
_RETURNS = ("returns", "discounted_reward", "accumulated_reward")


def _statistics(layer: Any, name: str) -> Any:
    """None unless they are NumPy's, of which a reading waits for nothing."""
    held = getattr(layer, "__dict__", {}).get(name)
    parts = (getattr(held, "__dict__", {}).get(part) for part in ("mean", "var", "count"))
    is_plain = all(isinstance(part, int | float | np.ndarray | np.generic) for part in parts)
    return held if is_plain else None


class _Normaliser:
    def __init__(self, layer: Any, name: str, rows: slice) -> None:
        self._layer, self._name, self._rows = weakref.ref(layer), name, rows
        self._last, self._scale = _statistics(layer, name), Scale()
        self.is_of_observations = name == _OF_OBSERVATIONS

    @property
    def statistics(self) -> Any:
        """A script may replace them, and the run's end may come after the env's."""
        if (held := _statistics(self._layer(), self._name)) is not None:
            self._last = held
        return self._last

    def growth(self, seen: Array | None) -> Growth | None:
        statistics, held = self.statistics, getattr(self._layer(), "__dict__", {})
        if self.is_of_observations:
            # Unless a wrapper further out has reshaped it, that is the normaliser's own output.
            if seen is None or seen.shape[1:] != np.shape(statistics.var):
                return None
            is_used = held.get("norm_obs", True)
            return Growth(self._scale.growth(statistics, seen[self._rows]), 0) if is_used else None
        returns = next((held[name] for name in _RETURNS if name in held), None)
        if not (isinstance(returns, np.ndarray) and held.get("norm_reward", True)):
            return None
        return Growth(self._scale.growth(statistics, normalised(statistics, returns.ravel())), None)


class Normalisers:
    """Make it at the env's first step, by which a script that resumes has loaded them."""

    def __init__(self, hub: Hub, env: Any, latest: Callable[[], Array | None]) -> None:
        """`latest` gives the env's latest observation, if that is one array."""
        layers = steps.layers(env)
        rows = {id(layer): (layer, slice(None)) for layer in layers}
        for envs in (vars(layer).get("envs") for layer in layers):
            for row, inner in enumerate(envs[:MOST_ENVS] if isinstance(envs, list) else ()):
                own = steps.layers(inner) if hasattr(inner, "__dict__") else []
                rows |= {id(layer): (layer, slice(row, row + 1)) for layer in own}
        found = self._found = [
            _Normaliser(layer, name, own_rows)
            for layer, own_rows in rows.values()
            for name in (_OF_OBSERVATIONS, *_OF_RETURNS)
            if _statistics(layer, name) is not None
        ]

        def growths() -> Iterator[Growth]:
            return filter(None, (each.growth(latest()) for each in found))

        self.probe = NormaliserProbe(hub, growths) if found else None
        hub.probes += [self.probe] if self.probe else []
        self._initial = FIRST_SAMPLES * (steps.width(env) or 1)
        self.first_state = self.state()

    def state(self) -> events.NormaliserState | None:
        """Of the observations alone. The rewards' scale is soon found again."""
        counts = [np.max(each.statistics.count) for each in self._found if each.is_of_observations]
        return events.NormaliserState(int(max(counts)), self._initial) if counts else None
