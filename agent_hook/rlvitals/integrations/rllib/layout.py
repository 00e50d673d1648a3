"""Where each part of a policy's spaces lies in RLlib's arrays."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlvitals.probes.arrays import Array

Path = tuple[Any, ...]

_SQUASHED = "SquashedGaussian"
_READABLE = ("Categorical", "MultiCategorical", "DiagGaussian", "MultiDistribution", _SQUASHED)


def leaves(nest: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Of a space or of its values, in RLlib's order."""
    if isinstance(nest, spaces.Dict | spaces.Tuple):
        nest = nest.spaces
    if isinstance(nest, dict | tuple):
        for key in sorted(nest) if isinstance(nest, dict) else range(len(nest)):
            yield from leaves(nest[key], (*path, key))
    else:
        yield path, nest


def columns(batch: Any) -> dict[str, Array]:
    """The numbers of some steps, by key. An episode that is still running has them in a list."""
    if isinstance(batch, list) and batch and type(batch[0]) is np.ndarray:
        batch = np.array(batch)
    if isinstance(batch, list):
        steps = [columns(step) for step in batch]
        return {key: np.stack([step[key] for step in steps]) for key in (steps[0] if steps else ())}
    arrays = {_key(path): np.asarray(leaf) for path, leaf in leaves(batch)}
    return {key: array for key, array in arrays.items() if array.dtype.kind in "biuf"}


def _key(path: Path) -> str:
    return "/".join(map(str, path))


def kind_of(distribution: type | None) -> str:
    """Empty unless its inputs are logits, means and log σ. A Beta's have the same size."""
    for cls in distribution.__mro__ if distribution else ():
        if not cls.__name__.endswith("Partial"):
            is_rllibs = cls.__module__.startswith("ray.rllib.")
            kind = cls.__name__.removeprefix("Torch")
            return kind if is_rllibs and kind in _READABLE else ""
    return ""


class Part(NamedTuple):
    key: str
    shape: tuple[int, ...]
    # Its size in a flattened observation, where a discrete part is one-hot.
    width: int
    is_discrete: bool


def observation_parts(space: Any) -> list[Part]:
    parts = []
    for path, leaf in leaves(space):
        if (shape := getattr(leaf, "shape", None)) is not None:
            sizes = _branches(leaf)
            parts.append(Part(_key(path), shape, sum(sizes) or math.prod(shape), bool(sizes)))
    return parts


def _branches(space: Any) -> list[int]:
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else []


@dataclass
class Layout:
    observation: list[Part]
    branches: list[int] = field(default_factory=list)
    # For each continuous action: its name, its bounds as the policy's output has them, and its
    # column among all of the actions.
    names: list[str] = field(default_factory=list)
    bounds: list[tuple[float, float]] = field(default_factory=list)
    places: list[int] = field(default_factory=list)
    # Columns of the distribution's inputs. Their number is 0 if they cannot be read.
    width: int = 0
    logits: list[int] = field(default_factory=list)
    means: list[int] = field(default_factory=list)
    log_stds: list[int] = field(default_factory=list)
    is_squashed: bool = False
    # A run counts features and continuous actions through all of its policies.
    first_feature: int | None = None
    first_action: int | None = None

    @classmethod
    def of(cls, observed: Any, actions: Any, is_normalised: bool, kind: str) -> "Layout":
        """With `is_normalised`, RLlib stretches an output of -1 to 1 over a bounded box."""
        layout, place = cls(observation_parts(observed), is_squashed=kind == _SQUASHED), 0
        readable = bool(kind)
        for path, leaf in leaves(actions):
            start, size = layout.width, math.prod(leaf.shape or ())
            if sizes := _branches(leaf):
                layout.branches += sizes
                layout.width += sum(sizes)
                layout.logits += range(start, layout.width)
            elif isinstance(leaf, spaces.Box):
                stem = "action" + "".join(f"[{key!r}]" for key in path)
                is_stretched = is_normalised and leaf.is_bounded()
                for index, (low, high) in enumerate(
                    zip(leaf.low.flat, leaf.high.flat, strict=True)
                ):
                    layout.names.append(f"{stem}[{index}]")
                    own = float(low), float(high)
                    layout.bounds.append((-1.0, 1.0) if is_stretched and low < high else own)
                layout.places += range(place, place + size)
                layout.width += 2 * size
                layout.means += range(start, start + size)
                layout.log_stds += range(start + size, layout.width)
            else:
                readable = False
            place += size
        layout.width *= readable
        return layout

    @property
    def bounded(self) -> list[int]:
        """The continuous actions that have bounds."""
        return [index for index, pair in enumerate(self.bounds) if all(map(math.isfinite, pair))]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {part.key: part.shape for part in sorted(self.observation)}

    def by_key(self, observations: dict[str, Array]) -> dict[str, Array]:
        """Give flattened observations their keys back."""
        flat, widths = observations.get(""), [part.width for part in self.observation]
        if flat is None or flat.shape[1:] != (sum(widths),):
            return observations
        pieces = np.split(flat, np.cumsum(widths)[:-1], axis=1)
        return {
            part.key: np.zeros((len(flat), *part.shape), np.int8)
            if part.is_discrete
            else piece.reshape(len(flat), *part.shape)
            for part, piece in zip(self.observation, pieces, strict=True)
        }


def number_through(layouts: Mapping[str, Layout]) -> None:
    features = actions = 0
    for layout in layouts.values():
        layout.first_feature, layout.first_action = features, actions
        features += sum(map(math.prod, layout.shapes.values()))
        actions += len(layout.names)


def space_behind(seen: Any, own_spaces: list[Any]) -> Any:
    """Of the env's spaces, the one that a policy sees as it is or flattened. Else its own."""
    for space in [] if seen in own_spaces else own_spaces:
        if getattr(seen, "shape", None) == (sum(part.width for part in observation_parts(space)),):
            return space
    return seen
