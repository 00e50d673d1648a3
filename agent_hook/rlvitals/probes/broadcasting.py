"""A loss in which (n, 1) has met (n,), so that each sample is paired with every other."""

from contextlib import suppress
from itertools import islice

import torch
from torch import Tensor

from rlvitals.probes.graph import SEARCHED_NODES, Node, saved

# A smaller batch may be as large as the number of actions or critics by chance.
FEWEST_SAMPLES = 8
# A table that was made of vectors, as r + γ (1 - done) Q may be, has no higher rank than this.
MOST_VECTORS = 3
_REDUCTIONS = ("MeanBackward0", "SumBackward0")
_SUMS, _PRODUCTS = ("Add", "Sub"), ("Mul", "Div")
_ELEMENTWISE = ("Neg", "Rsub", "ToCopy", "Minimum", "Maximum", "Where", *_SUMS, *_PRODUCTS)
# What makes a size of a difference, and where it keeps the table that tells how that was made.
_SIZES = {"Pow": "self", "Abs": "self"} | dict.fromkeys(
    ("MseLoss", "SmoothL1Loss", "HuberLoss"), "target"
)


def broadcast_in(root: Node) -> list[int] | None:
    """The shape of the vector that became n × n. It looks only at the last, elementwise steps.

    The mean of a sum is right even then, so a sum counts only if it is squared or the like.
    """
    waiting: list[tuple[Node, Node | None]] = [(root, None)] if root else []
    with suppress(AttributeError, RuntimeError):  # an old PyTorch or a nested tensor has no shapes
        for node, size in islice(waiting, SEARCHED_NODES):
            name, inputs = _name(node), [each for each in node.next_functions if each[0]]
            if _spreads_vectors(node, inputs) and _is_accident(node, size):
                return _shape(*inputs[0])
            if name in _SIZES or (name == "Mul" and inputs[:1] == inputs[1:]):
                waiting.append((inputs[0][0], node))
            elif node.name() in _REDUCTIONS or (name == "Sqrt" and not _shape(node)):
                waiting.append((inputs[0][0], None))
            elif name in _ELEMENTWISE and not _weighs_pairs(node):
                waiting += [(below, size) for below, _ in inputs]
    return None


def _name(node: Node) -> str:
    return str(node.name().partition("Backward")[0])


def _shape(node: Node, output: int = 0) -> list[int]:
    return list(node._input_metadata[output].shape)


def _spreads_vectors(node: Node, inputs: list[tuple[Node, int]]) -> bool:
    shape = _shape(node)
    if len(shape) != 2 or not shape[0] == shape[1] >= FEWEST_SAMPLES:
        return False
    # An output that is given an axis just here, or meets itself, is compared in pairs on purpose.
    views = [below for below, _ in inputs if _name(below) in ("Squeeze", "View", "Select")]
    sources = [*(below for below, _ in inputs), *(view.next_functions[0][0] for view in views)]
    is_meant = len({*sources}) < len(sources) or "Unsqueeze" in map(_name, sources)
    return not is_meant and all(_shape(*each) in (shape[:1], [shape[0], 1]) for each in inputs)


def _is_accident(node: Node, size: Node | None) -> bool:
    """What takes no gradient has no shape in the graph, and may be a true table."""
    name, is_whole = _name(node), all(below for below, _ in node.next_functions)
    if name in _PRODUCTS:
        return is_whole or _is_of_vectors(_constant(node))
    if size is None:
        return False
    kept = _SIZES.get(_name(size), "self")
    # PyTorch's own losses expand their arguments first.
    return name in (("Expand",) if kept == "target" else _SUMS) and _is_of_vectors(
        saved(size, kept)
    )


def _constant(product: Node) -> Tensor | None:
    (first, _), *others = product.next_functions
    if not others or (first and others[0][0]):
        return None
    return saved(product, "other" if first else "self")


def _weighs_pairs(node: Node) -> bool:
    """As a quantile loss does."""
    weights = _constant(node) if _name(node) == "Mul" and len(_shape(node)) == 2 else None
    return weights is not None and weights.ndim == 2 and min(weights.shape) > 1


def _is_of_vectors(values: Tensor | None) -> bool:
    """And of more than a mask's two values."""
    if values is None or not values.ndim:
        return False
    values = values.reshape(len(values), -1)
    rows, columns = (max(1, length // FEWEST_SAMPLES) for length in values.shape)
    sample = values[::rows, ::columns].cpu().double()
    rank = torch.linalg.matrix_rank(sample, rtol=1e-5)
    return bool(rank <= MOST_VECTORS) and len({*sample.ravel().tolist()}) > 2
