"""The size of a set of tensors and their non-finite values, taken before they change in place."""

import inspect
import math
from collections.abc import Callable, Sequence
from itertools import compress
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch._utils import _flatten_dense_tensors

from rlvitals.probes.tensors import may_be_freed, own_values, waiting_for

# Enough for a few hundred steps of a small network between reductions.
HELD_DEVICE_BYTES = 16 * 2**20
# A larger network is not copied, since the training may need all of the device's memory.
COPIED_VALUES = 2**20


class Measure(NamedTuple):
    square: float  # of the norm
    nonfinite: int = 0
    first_bad: int = 0  # the index of the first tensor with a non-finite value
    counts_tensors: bool = False  # and not their values


class Deferred:
    """A measure that is still on its device."""

    def __init__(self, sizes: list[int], counts_tensors: bool) -> None:
        self.sizes, self.counts_tensors = sizes, counts_tensors
        self.figures: Tensor | None = None  # shared with those reduced together
        self.row = 0


# A float is the square of a finite norm. Nearly all are, and so they are given no more.
Reading = float | Measure | Deferred
# Without its search for other libraries' arrays, which costs more than a small product.
_dot = inspect.unwrap(np.vdot)
_layout = attrgetter("layout")


def as_arrays(tensors: list[Tensor]) -> list[Any] | None:
    """Views of the same memory, or None where NumPy cannot see it."""
    if not (tensors and tensors[0].is_cpu) or may_be_freed():
        return None
    try:
        return [(each.detach() if each.requires_grad else each).numpy() for each in tensors]
    except (TypeError, RuntimeError, ValueError):  # bfloat16, sparse, sharded or yet to be made
        return None


def measure_now(arrays: list[Any]) -> float | Measure:
    """Only a sum that is not finite needs a closer look."""
    if math.isfinite(square := sum(map(float, map(abs, map(_dot, arrays, arrays))))):
        return square
    with np.errstate(all="ignore"):
        counts = [array.size - np.count_nonzero(np.isfinite(array)) for array in arrays]
        square = float(sum(np.square(abs(array), dtype=np.float64).sum() for array in arrays))
    return Measure(square, int(sum(counts)), int(np.argmax(np.array(counts) > 0)))


def _dense(tensor: Tensor) -> Tensor:
    return (tensor.coalesce().values() if tensor.is_sparse else own_values(tensor)).detach()


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    if len({*map(Tensor.get_device, tensors)}) > 1:
        tensors = [each.to(tensors[0].device) for each in tensors]
    flat: Tensor = _flatten_dense_tensors(tensors)  # type: ignore[no-untyped-call]
    return flat if tensors[1:] else flat.clone()


def _norms(tensors: list[Tensor]) -> Tensor:
    """Where a norm overflows, the largest value stands in, so that it is finite if they all are."""
    norms, largest = (_joined(torch._foreach_norm(tensors, order)) for order in (2, math.inf))
    return largest.where(norms.isinf(), norms)


class DeviceMeter:
    """Copies tensors into one flat tensor, which is a single launch, and reduces many at once."""

    def __init__(self) -> None:
        self._held: list[tuple[Deferred, Tensor]] = []
        self._held_bytes = 0
        self._wait: Callable[[], object] = bool

    def measure(self, tensors: list[Tensor]) -> Reading:
        # Gradients nearly always are, and to ask each one more costs several times the copy.
        is_plain = {*map(type, tensors)} == {Tensor} and {*map(_layout, tensors)} == {torch.strided}
        dense = tensors if is_plain else [*map(_dense, tensors)]
        sizes = list(map(Tensor.numel, dense))
        if not (total := sum(sizes)):  # another rank has them all
            return 0.0
        if is_large := total > COPIED_VALUES:
            dense, sizes = list(compress(dense, sizes)), [min(1, size) for size in sizes]
        flat = (_norms(dense) if is_large else _joined(dense)).detach()
        deferred = Deferred(sizes, is_large)
        if not self._held:
            self._wait = waiting_for(flat)
        self._held.append((deferred, flat))
        self._held_bytes += flat.numel() * flat.element_size()
        if self._held_bytes >= HELD_DEVICE_BYTES:
            self._reduce()
        return deferred

    def _reduce(self) -> None:
        groups: dict[object, list[tuple[Deferred, Tensor]]] = {}
        for deferred, flat in self._held:
            groups.setdefault((flat.numel(), flat.device), []).append((deferred, flat))
        self._held, self._held_bytes = [], 0
        for group in groups.values():
            table = torch.stack([flat for _, flat in group]) if group[1:] else group[0][1][None]
            bad = ~table.isfinite()
            # Scaled, because float32 squares overflow long before the values do.
            largest = table.abs().amax(1).float().clamp(min=1e-30)
            scaled = torch.linalg.vector_norm(table / largest[:, None], dim=1)
            figures = torch.stack([largest, scaled, bad.sum(1), bad.byte().argmax(1)], 1)
            for row, (deferred, _) in enumerate(group):
                deferred.figures, deferred.row = figures, row

    def settle(self, measures: list[Reading]) -> list[Measure]:
        """This waits for the device."""
        self._wait()
        self._reduce()
        fetched: dict[int, list[list[float]]] = {}
        settled = []
        for measure in measures:
            if not isinstance(measure, Deferred):
                settled.append(measure if isinstance(measure, Measure) else Measure(measure))
                continue
            assert measure.figures is not None
            if id(measure.figures) not in fetched:
                fetched[id(measure.figures)] = measure.figures.tolist()
            largest, scaled, count, position = fetched[id(measure.figures)][measure.row]
            norm = largest if math.isinf(largest) else largest * scaled
            first_bad = np.cumsum(measure.sizes).searchsorted(position, "right") if count else 0
            settled.append(Measure(norm * norm, int(count), int(first_bad), measure.counts_tensors))
        return settled
