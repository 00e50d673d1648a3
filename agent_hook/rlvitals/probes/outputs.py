"""What the networks put out: logits, Gaussians, values and log-ratios."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from rlvitals.probes.hub import HELD_BYTES, Hub, take_all, take_columns
from rlvitals.probes.tensors import own_values, waiting_for
from rlvitals.protocol import events, signals
from rlvitals.recording.buffer import Buffer

Reduced = dict[str, Tensor]

# Trainers give masked actions a logit below this. Nothing that is learnt sinks so low unnoticed.
MASKED_LOGIT = -1e8
# Or they set or add a lesser power of ten, or float16's lowest, far from the others' sizes.
LEAST_MASK, MASK_DECADES, HALF_LOWEST = 1e3, 0.01, torch.finfo(torch.float16).min
UNDERFLOW_NEARS, UNDERFLOWS = 50.0, 104.0  # gaps between logits
# So few are reduced sooner on the CPU than a GPU's kernels are launched, let alone first loaded.
FETCHED_VALUES = 2**16
_OF_MASKS = (signals.MASK_SPARSITY, signals.LEGAL_ACTIONS_MIN, "poorest_env")


class TensorProbe:
    """Reduces on the tensors' own device, and waits for that device only when it is drained."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._pending: list[Any] = []  # rows, end to end
        # Of each part of those rows: its shape, and its type if it is there as bytes.
        self._layout: list[Any] = []
        self._reduced: deque[tuple[list[int], Reduced]] = deque()
        self._most_cells, self._copies = 0, True
        self._wait: Callable[[], object] = bool

    def add(self, step: int, *parts: Any) -> None:
        """Detached tensors or arrays. The last may be None."""
        layout: list[Any] = []
        row: list[Any] = [step]
        for part in parts:
            # Small tensors that are held split up the heap, which slows the trainer's own.
            if type(part) is Tensor and self._copies:
                try:
                    part = part.numpy()
                except (TypeError, RuntimeError):  # on a GPU, or of a type that NumPy lacks
                    self._copies = False
            if type(part) is ndarray:
                layout += part.shape, part.dtype
                row.append(part.tobytes())
            elif part is not None:
                held = own_values(torch.as_tensor(part))
                row.append(held.clone() if self._hub.outputs_may_change else held)
                layout += held.shape, None
                if not self._pending and not held.is_cpu:
                    self._wait = waiting_for(held)
        if layout != self._layout:
            with self._hub.lock:
                self._reduce_pending()
                self._layout = layout
            self._most_cells = len(row) * (HELD_BYTES // max(1, 4 * math.prod(layout[0])))
        self._pending += row
        if len(self._pending) >= self._most_cells:
            with self._hub.lock:
                self._reduce_pending()

    def _reduce_pending(self, may_wait: bool = False) -> None:
        if self._pending:
            shapes, types = self._layout[::2], self._layout[1::2]
            steps, *columns = take_columns(self._pending, 1 + len(shapes))
            if may_wait:
                self._wait()
            tables = [*map(_table, columns, shapes, types)]
            if may_wait and tables[0].numel() <= FETCHED_VALUES:
                tables = [table.cpu() for table in tables]
            self._reduced.append((steps, self.reduce(tables)))

    def reduce(self, tables: list[Tensor]) -> Reduced:
        """One value for each row, for each series. Each part has the rows on a new first axis."""
        raise NotImplementedError

    def drain(self, out: Buffer) -> None:
        self._reduce_pending(may_wait=True)
        for steps, reduced in take_all(self._reduced):
            if not next(iter(reduced.values())).is_cpu:
                self._wait()
            table = torch.stack([values.float() for values in reduced.values()]).cpu().numpy()
            # An action is recorded at the step that it leads to, unless that has not come.
            reached = np.minimum(steps, self._hub.counter())
            self.emit(out, reached, dict(zip(reduced, table, strict=True)))

    def emit(self, out: Buffer, steps: Any, columns: dict[str, Any]) -> None:
        bad = columns.get(signals.NONFINITE_LOGITS)
        if bad is not None and bad.any():
            first = int((bad > 0).argmax())
            self._hub.describe_nonfinite(out, int(steps[first]), events.Nonfinite("logits"))
        out.add_columns(steps, columns)


def _table(column: list[Any], shape: tuple[int, ...], dtype: Any) -> Tensor:
    if dtype is None:
        return torch.stack(column)
    table = np.frombuffer(bytearray().join(column), dtype)
    return torch.from_numpy(table.reshape(len(column), *shape))


def _by_env(table: Tensor) -> Tensor:
    """Rows by envs by width."""
    return table.reshape(len(table), -1, table.shape[-1])


def _look_masked(logits: Tensor) -> Tensor:
    masked = logits <= MASKED_LOGIT
    if logits.is_cpu and not (logits < -LEAST_MASK / 2).logical_xor(masked).any():
        return masked
    decades = (logits / -LEAST_MASK).log10()
    is_round = (decades - decades.round().clamp(min=0)).abs() < MASK_DECADES
    stands_apart = logits < -10 * logits.amax(-1, keepdim=True).abs()
    return masked | (stands_apart & (is_round | (logits == HALF_LOWEST)))


class LogitProbe(TensorProbe):
    """Rows are (step, logits before masking, mask or None).

    `branches` are the sizes of a multi-discrete action's parts. With `binary`, each logit is an
    action of its own, on or off. Logits that come masked are left out, and if it `infers_masks`
    they are reported as a mask.
    """

    def __init__(
        self,
        hub: Hub,
        branches: Sequence[int] = (),
        binary: bool = False,
        infers_masks: bool = False,
    ) -> None:
        super().__init__(hub)
        self._infers_masks, self._has_masks, self._widest_gap = infers_masks, False, 0.0
        self._branches, self._binary = list(branches), binary

    def reduce(self, tables: list[Tensor]) -> Reduced:
        logits = _by_env(tables[0]).float()
        reduced: Reduced = {}
        if not tables[1:]:
            legal = ~_look_masked(logits)
        else:
            legal = tables[1].to(logits.device, torch.bool, non_blocking=True).reshape(logits.shape)
        choices = self._by_branch(legal, False).sum(-1, dtype=torch.float32)
        if tables[1:] or self._infers_masks:
            reduced[signals.MASK_SPARSITY] = 1 - choices.sum((1, 2)) / legal[0].numel()
            reduced[signals.LEGAL_ACTIONS_MIN], reduced["poorest_env"] = choices.amin(-1).min(1)
        if self._infers_masks and not self._has_masks:
            reduced["has_zeros"] = logits.isneginf().flatten(1).any(1)
        # Looking first saves work on the CPU, and would mean waiting for any other device.
        if not (logits.is_cpu and choices.all()):
            legal = legal | ~legal.any(-1, keepdim=True)  # an empty mask hides nothing
            choices = self._by_branch(legal, False).sum(-1, dtype=torch.float32)
        if logits.is_cpu and logits.sum().isfinite():
            reduced[signals.NONFINITE_LOGITS] = logits.new_zeros(len(logits))
        else:
            bad = logits.isnan() | (logits.isinf() & legal)
            reduced[signals.NONFINITE_LOGITS] = bad.sum((1, 2))
        masked = self._by_branch(logits.where(legal, -torch.inf), -torch.inf)
        low = self._by_branch(logits.where(legal, torch.inf), torch.inf).amin(-1)
        high = masked.amax(-1)
        reduced[signals.LOGIT_MIN], reduced[signals.LOGIT_MAX] = low.amin((1, 2)), high.amax((1, 2))

        if self._binary:
            masked = torch.stack([logits, torch.zeros_like(logits)], -1)
            low, high, choices = masked.amin(-1), masked.amax(-1), torch.full_like(logits, 2)
        reduced[signals.LOGIT_GAP] = (high - low).masked_fill(choices < 2, 0).amax((1, 2))
        # Lower ones add nothing, and -inf would make the product NaN.
        below = (masked - high[..., None]).clamp_(min=-80)
        odds = below.exp()
        total = odds.sum(-1)
        entropy = (total.log() - odds.mul_(below).sum(-1) / total).masked_fill(choices < 2, 0)
        reduced["most_entropy"] = choices.clamp(min=1).log().sum((1, 2))
        reduced[signals.ENTROPY_SHARE] = entropy.sum((1, 2)) / reduced["most_entropy"]
        return reduced

    def _by_branch(self, values: Tensor, padding: float) -> Tensor:
        """Rows by envs by branches by the widest branch."""
        if len(set(self._branches)) <= 1:
            return values.reshape(*values.shape[:2], max(1, len(self._branches)), -1)
        widest = max(self._branches)
        parts = values.split_with_sizes(self._branches, -1)
        pad = torch.nn.functional.pad
        return torch.stack([pad(p, (0, widest - p.shape[-1]), value=padding) for p in parts], 2)

    def emit(self, out: Buffer, steps: Any, columns: dict[str, Any]) -> None:
        has_zeros = columns.pop("has_zeros", 0) > 0
        if self._infers_masks and not self._has_masks:
            # Logits that have exploded are low too, but beside others that are large.
            is_masked = (columns[signals.MASK_SPARSITY] > 0) & (
                columns[signals.LEGAL_ACTIONS_MIN] > 0
            )
            is_masked &= abs(columns[signals.LOGIT_MAX]) < LEAST_MASK
            # And a probability that has been seen on its way to 0 is no mask when it gets there.
            gaps = np.fmax.accumulate([self._widest_gap, *columns[signals.LOGIT_GAP]])
            self._has_masks = (is_masked & (gaps[:-1] < UNDERFLOW_NEARS)).any()
            self._widest_gap = gaps[-1]
            if not self._has_masks:
                _count_as_underflow(columns, is_masked & has_zeros)
        if (envs := columns.pop("poorest_env", None)) is not None:
            for index in (columns[signals.LEGAL_ACTIONS_MIN] == 0).nonzero()[0][:1]:
                out.add_event(events.EmptyMask(int(envs[index])), int(steps[index]))
        # With one legal action there is no choice, and so no entropy to judge.
        entropy, had_choice = columns.pop(signals.ENTROPY_SHARE), columns.pop("most_entropy") > 0
        super().emit(out, steps, columns)
        if had_choice.any():
            out.add_columns(steps[had_choice], {signals.ENTROPY_SHARE: entropy[had_choice]})


def _count_as_underflow(columns: dict[str, Any], rows: Any) -> None:
    """What looked masked in these rows was a choice, and its gap is too wide to be read."""
    for name in _OF_MASKS:
        del columns[name]
    gaps = columns[signals.LOGIT_GAP]
    gaps[rows] = np.maximum(gaps[rows], UNDERFLOWS)
    columns[signals.LOGIT_MIN][rows] = (columns[signals.LOGIT_MAX] - gaps)[rows]
    is_certain = rows & (columns["most_entropy"] == 0)
    columns[signals.ENTROPY_SHARE][is_certain], columns["most_entropy"][is_certain] = 0, 1


class GaussianProbe(TensorProbe):
    """Rows are (step, means, standard deviations)."""

    def reduce(self, tables: list[Tensor]) -> Reduced:
        means, stds = map(_by_env, tables)
        if means.is_cpu and (means.sum() + stds.sum()).isfinite():
            bad = means.new_zeros(len(means))
        else:
            bad = (~(means.isfinite() & stds.isfinite())).sum((1, 2))
        return {
            signals.NONFINITE_LOGITS: bad,
            signals.STD_MIN: stds.amin((1, 2)),
            signals.STD_MAX: stds.amax((1, 2)),
            signals.STD_MIN_ACTION: stds[-1].amin(0).argmin().expand(len(stds)),
            signals.STD_MAX_ACTION: stds[-1].amax(0).argmax().expand(len(stds)),
        }

    def emit(self, out: Buffer, steps: Any, columns: dict[str, Any]) -> None:
        which = (signals.STD_MIN_ACTION, signals.STD_MAX_ACTION)
        out.add_columns(steps[:1], {name: columns.pop(name)[-1:] for name in which})
        super().emit(out, steps, columns)


class ValueProbe(TensorProbe):
    """Rows are (step, values from one critic, values from the next, ...)."""

    def __init__(self, hub: Hub, quantile_axis: int | None = None) -> None:
        super().__init__(hub)
        self._quantile_axis, self._scale = quantile_axis, 1.0

    def rescale(self, scale: float) -> None:
        """Those that are added from now on are in this unit of reward."""
        with self._hub.lock:
            self._reduce_pending()
            self._scale = scale

    def reduce(self, tables: list[Tensor]) -> Reduced:
        values = torch.cat(tables, 1).flatten(0, 1)
        if self._quantile_axis is not None:
            values = values.mean(self._quantile_axis)
        values = values.reshape(len(tables[0]), -1) * self._scale
        return {signals.VALUE_MIN: values.amin(1), signals.VALUE_MAX: values.amax(1)}


class LogRatioProbe(TensorProbe):
    """Rows are (step, new log-probabilities, old ones, and which are not padding or None)."""

    def reduce(self, tables: list[Tensor]) -> Reduced:
        new, old, *unpadded = map(_by_env, tables)
        sizes = (new - old).abs()
        if unpadded:
            sizes = sizes.masked_fill(unpadded[0] <= 1e-8, 0)
        return {signals.LOG_RATIO_MAX: sizes.amax((1, 2))}
