"""A loss in which (n, 1) has met (n,), so that each sample is paired with every other."""

from contextlib import suppress
from itertools import islice

from rlvitals.probes.graph import SEARCHED_NODES, Node

# A smaller batch may be as large as the number of actions or critics by chance.
FEWEST_SAMPLES = 8
_REDUCTIONS = ("MeanBackward0", "SumBackward0")
_LOSSES = ("MseLoss", "SmoothL1Loss", "HuberLoss")
_SUMS, _PRODUCTS = ("Add", "Sub"), ("Mul", "Div")
_LINEAR = ("Neg", "Rsub", "ToCopy", *_SUMS, *_PRODUCTS)
_BENT = ("Pow", "Abs", "Minimum", "Maximum", "Clamp", "ClampMin", "Where", *_LOSSES)


def broadcast_in(root: Node) -> list[int] | None:
    """The shape of the vector that became n × n. It looks only at the last, elementwise steps.

    The mean of a sum is right even then, so a sum counts only if it is squared or the like.
    """
    waiting: list[tuple[Node, str, bool]] = [(root, "", False)] if root else []
    with suppress(AttributeError, RuntimeError):  # an old PyTorch or a nested tensor has no shapes
        for node, above, is_bent in islice(waiting, SEARCHED_NODES):
            name = node.name().partition("Backward")[0]
            inputs = [each for each in node.next_functions if each[0] is not None]
            # PyTorch's own losses expand their arguments first.
            is_joining = name in _SUMS or (name == "Expand" and above in ("Sub", *_LOSSES))
            if (name in _PRODUCTS or (is_joining and is_bent)) and _pairs_all(node, inputs):
                return _shape(*inputs[0])
            if node.name() in _REDUCTIONS:
                waiting += [(below, name, False) for below, _ in inputs]
            elif name in _LINEAR or name in _BENT:
                waiting += [(below, name, is_bent or name in _BENT) for below, _ in inputs]
    return None


def _shape(node: Node, output: int = 0) -> list[int]:
    return list(node._input_metadata[output].shape)


def _pairs_all(node: Node, inputs: list[tuple[Node, int]]) -> bool:
    shape = _shape(node)
    if len(shape) != 2 or not shape[0] == shape[1] >= FEWEST_SAMPLES:
        return False
    # A vector that meets itself is compared in pairs on purpose.
    sources = [each for below, _ in inputs for each in _itself_and_source(below)]
    is_vectors = all(_shape(*each) in (shape[:1], [shape[0], 1]) for each in inputs)
    return is_vectors and len({*sources}) == len(sources)


def _itself_and_source(node: Node) -> list[Node]:
    is_view = node.name().startswith(("Unsqueeze", "Squeeze", "View", "Slice", "Select"))
    return [node, *_itself_and_source(node.next_functions[0][0])] if is_view else [node]
