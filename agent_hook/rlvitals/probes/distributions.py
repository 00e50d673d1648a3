"""A policy's outputs and probability ratios, for a trainer that shows only its distributions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import torch
from torch import Tensor

from rlvitals.probes.hub import Hub, take_all
from rlvitals.probes.mismatch import FirstRatioProbe
from rlvitals.probes.outputs import GaussianProbe, LogitProbe, Reduced, TensorProbe
from rlvitals.protocol import events, signals
from rlvitals.recording.buffer import Buffer

Node = Any  # of the autograd graph

# How much of the graph is searched for the ratio, and how far it may be from `log_prob`.
SEARCHED_NODES, HOPS_TO_LOG_PROB = 100, 8
# Beyond these logarithms, float32 has no finite ratio above 0.
LEAST_LOG_RATIO, MOST_LOG_RATIO = -104.0, 88.8
ROUNDING = 1e-4
_EXP = "ExpBackward0"
_KEEP_A_DIFFERENCE = ("Sum", "View", "Squeeze", "Unsqueeze", "Clamp", "ToCopy")


@dataclass(slots=True)
class Draw:
    """A distribution that was sampled from. Its tensors are detached."""

    kind: Literal["categorical", "binary", "gaussian"]
    output: Tensor  # logits or means
    std: Tensor | None
    sample: Tensor | None  # None if PyTorch refused the parameters


class DistributionProbes:
    """Adds itself and its probes to the hub."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._logits: LogitProbe | None = None
        self._layout: object = None
        self._gaussians, self._ratios = GaussianProbe(hub), _RatioProbe(hub)
        self._first_ratio = FirstRatioProbe(hub)
        self._fresh_steps = 0
        self._path: list[int] = []
        self._events, self._has_broadcast = Buffer(), False
        hub.probes.append(self)

    def add(self, step: int, draws: Sequence[Draw], envs: int) -> None:
        """All that was drawn for one action of each env."""
        if gaussians := [draw for draw in draws if draw.std is not None]:
            means = _side_by_side([draw.output for draw in gaussians], envs)
            self._gaussians.add(step, means, _side_by_side([d.std for d in gaussians], envs))
        if not (discrete := [draw for draw in draws if draw.std is None]):
            return
        layout = [(d.kind, d.output.shape[-1], d.output.numel() // envs) for d in discrete]
        if self._logits is None:
            branches = [width for _, width, size in layout for _ in range(size // width)]
            is_binary = layout[0][0] == "binary"
            sizes = [] if is_binary else branches
            self._logits = LogitProbe(self._hub, sizes, is_binary, infers_masks=True)
            # One choice may have another number of actions at each step.
            self._layout = layout if branches[1:] else None
        if self._layout in (None, layout):
            self._logits.add(step, _side_by_side([d.output for d in discrete], envs))

    def add_usual(self, step: int, draw: Draw, envs: int) -> bool:
        """The short way, for one row of outputs for each env."""
        output, std = draw.output, draw.std
        if output.shape[:-1] != (envs,):
            return False
        if std is not None and std.shape == output.shape:
            self._gaussians.add(step, output, std)
        elif std is None and self._logits and not self._layout:
            self._logits.add(step, output)
        else:
            return False
        return True

    def begin_update(self, fresh_steps: int) -> None:
        """With the env steps that the present weights have taken."""
        self._fresh_steps = fresh_steps
        self._first_ratio.begin_update()

    def before_backward(self, loss: Tensor, log_probs: Sequence[Node]) -> None:
        """`log_probs` are the nodes of those that were worked out with a gradient."""
        first, is_first = self._first_ratio, self._first_ratio.wanted
        first.wanted = False
        if (node := self._find_ratio(loss.grad_fn, log_probs, is_first)) is None:
            return
        ratio = node._saved_result.detach()
        self._ratios.add(self._hub.counter(), ratio)
        # A larger batch holds older data. And a few ratios that differ may be those of padding.
        if is_first and ratio.numel() <= self._fresh_steps:
            sizes = _log_sizes(ratio)
            typical = torch.where(sizes.median() > ROUNDING, sizes.mean(), sizes.median())
            first.dtypes.add(ratio.dtype)
            first.add(typical, torch.zeros_like(typical))

    def note_dtype(self, dtype: torch.dtype) -> None:
        """One in which the policy's output was worked out."""
        self._first_ratio.dtypes.add(dtype)

    def note_broadcast(self, shapes: events.Broadcast) -> None:
        if not self._has_broadcast:
            self._has_broadcast = True
            self._events.add_event(shapes, self._hub.counter())

    def _find_ratio(self, root: Node, log_probs: Sequence[Node], is_first: bool) -> Node | None:
        """The trainer's own exp(new - old). Its loss is built the same way each time."""
        node = root
        for index in self._path:
            below = node.next_functions if node else ()
            node = below[index][0] if index < len(below) else None
        if self._path and not is_first and type(node).__name__ == _EXP:
            return node
        paths: dict[Node, list[int]] = {root: []}
        waiting = [root] if root else []
        for node in islice(waiting, SEARCHED_NODES):
            if _is_ratio(node, log_probs):
                self._path = paths[node]
                return node
            for index, (below, _) in enumerate(() if node in log_probs else node.next_functions):
                if below is not None and below not in paths:
                    paths[below] = [*paths[node], index]
                    waiting.append(below)
        return None

    def drain(self, out: Buffer) -> None:
        out.items.extend(take_all(self._events.items))
        for probe in (self._logits, self._gaussians, self._first_ratio, self._ratios):
            if probe:
                probe.drain(out)


class _RatioProbe(TensorProbe):
    """Rows are (step, ratios)."""

    def reduce(self, tables: list[Tensor]) -> Reduced:
        ratios = tables[0].reshape(len(tables[0]), -1)
        return {signals.LOG_RATIO_MAX: _log_sizes(ratios).amax(1)}


def _log_sizes(ratios: Tensor) -> Tensor:
    return ratios.float().log().clamp(LEAST_LOG_RATIO, MOST_LOG_RATIO).abs()


def _side_by_side(parts: list[Any], envs: int) -> Tensor:
    rows: list[Tensor] = [
        part if part.shape[:-1] == (envs,) else part.reshape(envs, -1) for part in parts
    ]
    return rows[0] if len(rows) == 1 else torch.cat(rows, 1)


def _is_ratio(node: Node | None, log_probs: Sequence[Node]) -> bool:
    if node is None or node.name() != _EXP:
        return False
    difference = node.next_functions[0][0]
    while difference.name().startswith(_KEEP_A_DIFFERENCE) and difference not in log_probs:
        difference = difference.next_functions[0][0]
    if difference.name() != "SubBackward0" or difference in log_probs:
        return False
    (new, _), (old, _) = difference.next_functions
    for _ in range(HOPS_TO_LOG_PROB):
        if old is not None or new is None or new in log_probs:
            break
        new = new.next_functions[0][0] if new.next_functions else None
    return old is None and new is not None and new in log_probs
