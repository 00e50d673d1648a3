"""Observations and boxes of any shape, as the plain arrays that the probes read."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlvitals.recording.buffer import PLAIN_NUMBERS

Array = NDArray[Any]
# Each array has the envs on its first axis. A plain observation has the one key "", and one that
# holds no numbers has none.
Observation = dict[str, Array]
NUMERIC = "biuf"  # kinds of dtype
# A nest of single numbers that is larger than both of these, such as a board of tuples, is read as
# one array. One for each number would take milliseconds.
FEW_PARTS, MOST_NAMED_NUMBERS = 8, 64
_SCALARS, _IGNORED = PLAIN_NUMBERS | {np.bool_}, (str, type(None))


def on_host(value: Any) -> Any:
    """A tensor is copied, since PyTorch will not resize one that NumPy has seen."""
    return value.detach().to("cpu", copy=True) if hasattr(value, "detach") else value


def viewed(value: Any) -> Any:
    """A tensor of our own as an array, and anything else as it is."""
    if not hasattr(value, "is_cpu"):
        return value
    is_narrow = value.is_floating_point() and value.element_size() < 4  # NumPy has no bfloat16
    return (value.float() if is_narrow else value).numpy()


def as_array(value: Any) -> Array:
    return np.asarray(viewed(on_host(value)) if hasattr(value, "is_cpu") else value)


def by_key(observation: Any, copy: bool = False) -> Observation:
    convert: Any = _copied if copy else np.asarray
    if isinstance(observation, dict):
        return {key: convert(part) for key, part in observation.items()}
    return {"": convert(observation)}


def _copied(part: Any) -> Array:
    return np.array(as_array(part))  # `np.array` alone warns of a tensor


def leaves(
    value: Any, to_array: Callable[[Any], Array] = np.asarray, key: str = ""
) -> Iterator[tuple[str, Array]]:
    """The parts of a nested observation, by their paths. Text and the like are left out."""
    if isinstance(value, dict | tuple) and len(value) > FEW_PARTS:
        numbers: list[Any] = []
        value = numbers if _gather(value, numbers) and len(numbers) > MOST_NAMED_NUMBERS else value
    if isinstance(value, Mapping | tuple):
        for name, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(part, to_array, f"{key}/{name}".lstrip("/"))
        return
    try:
        if (array := to_array(value)).dtype == object and array.ndim:
            array = np.array(array.tolist())
    except ValueError:  # a list of things of several shapes
        return
    if array.dtype.kind in NUMERIC and array.size:
        yield key, array


def _gather(nest: Any, numbers: list[Any]) -> bool:
    """False if it holds more than single numbers and text. A list may be one for each env."""
    for part in nest.values() if isinstance(nest, dict) else nest:
        if (kind := type(part)) in _SCALARS:
            numbers.append(part)
        elif not (_gather(part, numbers) if kind in (dict, tuple) else kind in _IGNORED):
            return False
    return True


def centre_and_half_width(low: Array, high: Array) -> tuple[Array, Array]:
    """Of each dimension of a box, as `InputProbe` takes them. One with no width counts as 1."""
    low, high = (np.ravel(each).astype(float) / 2 for each in (low, high))
    return low + high, np.where(high > low, high - low, 1.0)
