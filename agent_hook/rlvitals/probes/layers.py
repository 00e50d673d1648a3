"""Samples of what passes through a policy: its features, last hidden layer and mean actions."""

import statistics
from collections import deque
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from rlvitals.guest import harmless
from rlvitals.probes.arrays import Array
from rlvitals.probes.hub import Hub, take_all
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer

# Where tanh reaches 0.99.
SQUASHED_EDGE = 2.65


def has_normalising_layer(network: nn.Module) -> bool:
    """By name, since libraries bring their own, such as batch renormalisation."""
    return any("norm" in type(layer).__name__.lower() for layer in network.modules())


class SampleProbe:
    """Looks at a sample of one layer's values, at most once for each drain."""

    FEWEST_ROWS, MOST_ROWS = 32, 64
    # It sits out one more drain after every so many samples, up to the most.
    SAMPLES_PER_REST, MOST_RESTS = 8, 3

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._pending: deque[Tensor] = deque()
        self.wanted = self.MOST_ROWS
        self._samples = self._rests = 0

    @harmless
    def add(self, values: Tensor) -> None:
        """Call only while `wanted` is positive."""
        rows = values
        if rows.requires_grad or rows.ndim != 2:
            rows = rows.detach().reshape(-1, rows.shape[-1])
        count = rows.shape[0]
        # A copy, since they may be a view of much more, or be written over.
        self._pending.append((rows if count <= self.wanted else rows[: self.wanted]).clone())
        self.wanted -= count

    def figures(self, sample: Array) -> dict[str, float]:
        """From samples by units."""
        raise NotImplementedError

    def drain(self, out: Buffer) -> None:
        if self._rests:
            self._rests -= 1
            self.wanted = 0 if self._rests else self.MOST_ROWS
        if self.MOST_ROWS - self.wanted < self.FEWEST_ROWS or not self._pending:
            return
        # Those of another width are another layer's, in a policy that takes more than one way.
        parts = take_all(self._pending)
        width = statistics.mode(part.shape[1] for part in parts)
        sample = torch.cat([part for part in parts if part.shape[1] == width]).float().cpu().numpy()
        self._samples += 1
        self._rests = min(self.MOST_RESTS, self._samples // self.SAMPLES_PER_REST)
        self.wanted = 0 if self._rests else self.MOST_ROWS
        if len(sample) >= self.FEWEST_ROWS and (figures := self.figures(sample)):
            out.add_columns([self._hub.counter()], {k: [value] for k, value in figures.items()})


class FeatureProbe(SampleProbe):
    """Observations after whatever the policy itself does to prepare them."""

    SAMPLES_PER_REST, MOST_RESTS = 2, 11

    def figures(self, sample: Array) -> dict[str, float]:
        return {
            signals.FEATURE_ABS_MAX: np.abs(sample).max(),
            signals.FEATURE_SPREAD: np.ptp(sample, axis=0).max(),
        }


class HiddenProbe(SampleProbe):
    def __init__(self, hub: Hub) -> None:
        super().__init__(hub)
        self.inputs_vary: Callable[[], bool] = lambda: True

    def figures(self, sample: Array) -> dict[str, float]:
        sizes = np.abs(sample)
        figures = {signals.HIDDEN_ABS_MAX: sizes.max()}
        if not self.inputs_vary():  # which makes a sound unit constant too
            return figures
        inactive = sample.min(axis=0) == sample.max(axis=0)
        if sizes.max() <= 1:  # a bounded activation, such as tanh
            inactive |= (sizes > 0.99).mean(axis=0) >= 0.95
        return figures | {signals.HIDDEN_INACTIVE: inactive.mean()}


class SaturationProbe(SampleProbe):
    """Mean actions, without their noise and before they are clipped or squashed.

    `bounds` are a box's centre and half its width, or None if tanh squashes actions into it.
    """

    SAMPLES_PER_REST, MOST_RESTS = 24, 3

    def __init__(self, hub: Hub, bounds: tuple[Array, Array] | None) -> None:
        super().__init__(hub)
        self._bounds: tuple[Array, Array] = bounds or (np.zeros(1), np.full(1, SQUASHED_EDGE))

    def figures(self, sample: Array) -> dict[str, float]:
        centre, edge = self._bounds
        if len(edge) not in (1, sample.shape[1]):  # a head that puts out more than means
            return {}
        places = (sample - centre) / edge
        sides = np.sign(places) * (np.abs(places) >= 1)
        return {
            signals.ACTION_SATURATION: np.abs(sides).mean(),
            signals.ACTION_ONE_SIDED: np.abs(sides.mean(axis=0)).mean(),
            # `np.median` would import `numpy.ma`, which takes as long as many samples.
            signals.ACTION_DEPTH: statistics.median(np.abs(places).ravel().tolist()),
        }
