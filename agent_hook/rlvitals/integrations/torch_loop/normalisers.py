"""What keeps running statistics in a loop: a wrapper of its env, or a layer of its networks."""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from rlvitals.guest import harmless
from rlvitals.integrations.torch_loop import steps
from rlvitals.integrations.torch_loop.envs import SAMPLED_ENVS, EnvTaps
from rlvitals.probes.arrays import Observation, as_array
from rlvitals.probes.hub import Hub
from rlvitals.probes.normalisers import Growth, NormaliserProbe, Scale, normalised
from rlvitals.protocol import events

# For each env, a few resets and the first step.
FIRST_SAMPLES = 4
MOST_LAYERS = 8  # a reading of each waits for its device
# A feature that is so many standard deviations from a layer's mean was rescaled on its way there.
FOREIGN = 100
_OF_RETURNS = ("return_rms", "ret_rms")
_RETURNS = ("returns", "discounted_reward", "accumulated_reward")


class _Statistics(NamedTuple):
    mean: Any
    var: Any
    count: Any


def _of_wrapper(name: str, wrapper: Any) -> _Statistics | None:
    held = getattr(getattr(wrapper, "__dict__", {}).get(name), "__dict__", {})
    parts = [*map(held.get, _Statistics._fields)]
    is_plain = all(isinstance(part, int | float | np.ndarray | np.generic) for part in parts)
    return _Statistics(*parts) if is_plain else None


def _of_layer(layer: Any) -> _Statistics | None:
    """Batch normalisation, which forgets, has no such count. One number is a value's scale."""
    buffers = getattr(layer, "__dict__", {}).get("_buffers")
    held = {name.rpartition("_")[2]: each for name, each in buffers.items()} if buffers else {}
    parts = [held.get("mean"), held.get("var", held.get("variance")), held.get("count")]
    if any(type(part).__name__ != "Tensor" or getattr(part, "is_meta", False) for part in parts):
        return None
    mean, variance, count = (as_array(part).ravel() for part in parts)
    return _Statistics(mean, variance, count.max()) if mean.size == variance.size > 1 else None


class _Normaliser:
    """Of observations. A wrapper has normalised the `rows` of them that we see, and a layer not."""

    def __init__(self, holder: Any, read: Callable[[Any], Any], rows: slice | None = None) -> None:
        self._holder, self._read, self._rows = weakref.ref(holder), read, rows
        self.last, self._scale = read(holder), Scale()

    def refreshed(self) -> Any:
        """The run's end may come after the holder's."""
        self.last = self._read(self._holder()) or self.last
        return self.last

    def growth(self, sample: Observation, offsets: dict[str, int]) -> Growth | None:
        statistics = self.refreshed()
        shape = np.shape(statistics.var)
        for key, part in sample.items():
            if self._rows is None and part[0].size == math.prod(shape):
                values = normalised(statistics, part.reshape(len(part), -1))
                values[abs(values) > FOREIGN] = 0
            elif self._rows and part.shape[1:] == shape:  # or a wrapper further out reshaped it
                values = part[self._rows]
            else:
                continue
            return Growth(self._scale.growth(statistics, values), offsets[key])
        return None


class _OfReturns(_Normaliser):
    def growth(self, sample: Observation, offsets: dict[str, int]) -> Growth | None:
        statistics, held = self.refreshed(), getattr(self._holder(), "__dict__", {})
        returns = next((held[name] for name in _RETURNS if name in held), None)
        if not (isinstance(returns, np.ndarray) and held.get("norm_reward", True)):
            return None
        return Growth(self._scale.growth(statistics, normalised(statistics, returns.ravel())), None)


def _wrappers(env: Any) -> Iterable[tuple[Any, slice]]:
    """Each with the envs that it is around."""
    layers = steps.layers(env)
    found = {id(layer): (layer, slice(None)) for layer in layers}
    for envs in (vars(layer).get("envs") for layer in layers):
        for row, inner in enumerate(envs[:SAMPLED_ENVS] if isinstance(envs, list) else ()):
            own = steps.layers(inner) if hasattr(inner, "__dict__") else []
            found |= {id(layer): (layer, slice(row, row + 1)) for layer in own}
    return found.values()


class Normalisers:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._of_observations: list[_Normaliser] = []
        self._first: events.NormaliserState | None = None
        self._initial = 0
        self.probe: NormaliserProbe | None = None
        self.has_searched = self.has_layers = False

    @harmless
    def search(self, env: Any, layers: Iterable[Any], taps: EnvTaps) -> None:
        """Call at the env's first step."""
        self.has_searched = True
        tried = (_Normaliser(layer, _of_layer) for layer in layers)
        found = [*islice((each for each in tried if each.last), MOST_LAYERS)]
        self.has_layers = bool(found)
        of_returns: list[_Normaliser] = []
        for wrapper, rows in _wrappers(env):
            if (read := partial(_of_wrapper, "obs_rms"))(wrapper):
                found.append(_Normaliser(wrapper, read, rows))
            reads = (partial(_of_wrapper, name) for name in _OF_RETURNS)
            of_returns += [_OfReturns(wrapper, read) for read in reads if read(wrapper)]
        self._of_observations, self._initial = found, FIRST_SAMPLES * (steps.width(env) or 1)
        self._first = self.state()
        if found or of_returns:
            taps.want_sample()
            self.probe = NormaliserProbe(self._hub, partial(_growths, found + of_returns, taps))
            self._hub.probes.append(self.probe)

    @harmless
    def state(self) -> events.NormaliserState | None:
        """Of the observations alone. The rewards' scale is soon found again."""
        counts = [np.max(each.refreshed().count) for each in self._of_observations]
        finite = [int(count) for count in counts if math.isfinite(count)]  # 16 bits overflow
        return events.NormaliserState(max(finite), self._initial) if finite else None

    def opening(self, taken: int) -> events.NormaliserState | None:
        """Their state from before so many steps were `taken`, each perhaps with a reset."""
        first, now = self._first, self.state()
        if not (first and now) or (now.count or 0) > (first.count or 0) + 2 * taken + now.initial:
            return now  # they have been loaded since
        # Statistics that were loaded and frozen need no count, and then it says nothing.
        is_frozen = first == now and (first.count or 0) <= first.initial
        is_loaded = any(np.any(each.last.mean) for each in self._of_observations)
        return None if is_frozen and is_loaded else first


def _growths(normalisers: list[_Normaliser], taps: EnvTaps) -> Iterator[Growth]:
    offsets, offset = {}, 0
    for key, shape in taps.observation_shapes:
        offsets[key], offset = offset, offset + math.prod(shape)
    sample = {key: part for key, part in taps.sample.items() if key in offsets}
    taps.want_sample()
    return filter(None, (each.growth(sample, offsets) for each in normalisers))
