"""What the autograd graph of a loss shows: its probability ratios, and the policy's logits."""

import math
import weakref
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from torch import Tensor

Node = Any

# How much of the graph is searched, and how far apart the nodes of one calculation may be.
SEARCHED_NODES, HOPS_TO_LOG_PROB, NODES_TO_WEIGHT = 100, 8, 16
# Of a node that stacks a whole rollout, the first few parts stand for all.
MOST_BRANCHES = 3
# A clipped objective keeps its ratio within this of 1.
WIDEST_CLIP = 0.5
_EXP, _CLIP = "ExpBackward0", "ClampBackward1"
_LOG_SOFTMAX, _SOFTMAX = "LogSoftmaxBackward0", "SoftmaxBackward0"
_KEEP_A_DIFFERENCE = ("Sum", "View", "Squeeze", "Unsqueeze", "Clamp", "ToCopy")
_MARK = "rlvitals_log_prob"


def mark_log_prob(node: Node, gaussian_actions: Tensor | None) -> None:
    """To hold the node instead would keep all the activations below it alive."""
    node.metadata[_MARK] = None if gaussian_actions is None else weakref.ref(gaussian_actions)


def _is_log_prob(node: Node) -> bool:
    return _MARK in node.metadata


def _walk(
    root: Node, most: int, ends_at_log_probs: bool = False
) -> Iterator[tuple[Node, list[int]]]:
    """Nearest first, each with the way to it."""
    paths: dict[Node, list[int]] = {root: []}
    waiting = [root] if root else []
    for node in islice(waiting, most):
        yield node, paths[node]
        is_end = ends_at_log_probs and _is_log_prob(node)
        branches = () if is_end else node.next_functions[:MOST_BRANCHES]
        for index, (below, _) in enumerate(branches):
            if below is not None and below not in paths:
                paths[below] = [*paths[node], index]
                waiting.append(below)


class RatioFinder:
    """A trainer's own new / old. Its loss is built the same way each time, so the way is kept."""

    def __init__(self) -> None:
        self.path: list[int] = []

    def samples_in(self, root: Node, ratio: Tensor) -> int:
        """Log-probabilities of shapes (n, 1) and (n,) give n × n ratios."""
        node = self._follow(root)
        difference = _difference_in(node.next_functions[0][0] if node.name() == _CLIP else node)
        new, output = difference.next_functions[0] if difference else (None, 0)
        known = getattr(new, "_input_metadata", None)
        count = math.prod(known[output].shape) if known else 0
        return count if count**2 == ratio.numel() else ratio.numel()

    def _follow(self, node: Node) -> Node:
        for index in self.path:
            below = node.next_functions if node else ()
            node = below[index][0] if index < len(below) else None
        return node

    def find(self, root: Node, has_log_probs: bool, afresh: bool) -> Tensor | None:
        """With no marked nodes to go by, a new way is sought only `afresh`."""
        node = self._follow(root)
        if self.path and has_log_probs and not afresh and type(node).__name__ == _EXP:
            return saved(node, "result")
        if self.path and node and _clips_a_ratio(node):
            return saved(node, "self")
        for node, path in _walk(root, SEARCHED_NODES, True) if has_log_probs or afresh else ():
            if (is_clip := _clips_a_ratio(node)) or _is_ratio(node):
                self.path = path
                return saved(node, "self" if is_clip else "result")
        return None


def saved(node: Node, name: str) -> Tensor | None:
    """Not what a checkpoint has dropped, since to read that runs the script's layers again."""
    if getattr(getattr(node, f"_raw_saved_{name}"), "unpack_hook", None):
        return None
    tensor: Tensor = getattr(node, f"_saved_{name}")
    return tensor.detach()


def _clips_a_ratio(node: Node) -> bool:
    """By this, a ratio is known however its probabilities were worked out."""
    if node.name() != _CLIP:
        return False
    low, high, clipped = node._saved_min or 0, node._saved_max or 0, node.next_functions[0][0]
    if not 1 - WIDEST_CLIP <= low < 1 < high <= 1 + WIDEST_CLIP:
        return False
    return clipped.name() == "DivBackward0" or _difference_in(clipped) is not None


def _difference_in(node: Node) -> Node | None:
    """Of exp(a - b)."""
    if node.name() != _EXP:
        return None
    while (node := node.next_functions[0][0]) is not None and not _is_log_prob(node):
        if not node.name().startswith(_KEEP_A_DIFFERENCE):
            return node if node.name() == "SubBackward0" else None
    return None


def _is_ratio(node: Node) -> bool:
    if (difference := _difference_in(node)) is None:
        return False
    (new, _), (old, _) = difference.next_functions
    for _ in range(HOPS_TO_LOG_PROB):
        if old is not None or new is None or _is_log_prob(new):
            break
        new = new.next_functions[0][0] if new.next_functions else None
    return old is None and new is not None and _is_log_prob(new)


def gaussian_actions(root: Node) -> Tensor | None:
    """Those whose log-probabilities are nearest to a loss."""
    marks = (node.metadata.get(_MARK) for node, _ in _walk(root, SEARCHED_NODES, True))
    return next((actions() for actions in marks if actions), None)


def log_probabilities(root: Node, heads: Sequence[Tensor]) -> Tensor | None:
    """Of all actions, from the softmax that follows one of these weights, and so any mask too."""
    for node, _ in _walk(root, SEARCHED_NODES):
        if node.name() in (_LOG_SOFTMAX, _SOFTMAX):
            below = [getattr(each, "variable", None) for each, _ in _walk(node, NODES_TO_WEIGHT)]
            widths = [len(head) for head in heads if any(head is weight for weight in below)]
            result = saved(node, "result") if widths else None
            if result is not None and result.shape[-1] in widths:
                return result if node.name() == _LOG_SOFTMAX else result.log()
    return None
