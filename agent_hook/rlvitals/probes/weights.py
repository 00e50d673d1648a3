"""What a restart is told of a trainer's weights and optimisers."""

import math
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlvitals.probes.tensors import may_be_freed, own_values
from rlvitals.protocol import events

# Of each tensor. Any update changes nearly all of its values.
DIGESTED_VALUES = 4096
CHECKED_AT_ONCE = 2**22  # which takes some of the device's memory
# Fewer biases may lie anywhere by chance. And a multiple of the largest weight that PyTorch starts.
TELLING_BIASES, OWN_START = 32, 1.5


def snapshot(
    parameters: Iterable[Tensor],
    optimizers: Sequence[torch.optim.Optimizer],
    updates: int | None = None,
) -> events.Snapshot:
    """By default its `updates` are the optimisers' steps."""
    counted = gradient_steps(optimizers)
    rate = optimizers[0].param_groups[0].get("lr") if optimizers else None
    return events.Snapshot(
        weights=digested(parameters, counted.steps if updates is None else updates),
        optimizer=counted,
        learning_rate=None if rate is None else float(rate),
    )


def digested(parameters: Iterable[Tensor], updates: int | None) -> events.Weights:
    checksum, finite = 0, True
    for parameter in parameters:
        values = own_values(parameter).detach()
        if values.is_cpu and values.dtype is torch.float32 and not may_be_freed():
            array = values.numpy().ravel()
            with np.errstate(all="ignore"):
                sound = math.isfinite(np.vdot(array, array)) or bool(np.isfinite(array).all())
            sample = array[:: 1 + array.size // DIGESTED_VALUES]
        else:
            flat = values.ravel()
            sound = all(part.isfinite().all() for part in torch.split(flat, CHECKED_AT_ONCE))
            sample = flat[:: 1 + len(flat) // DIGESTED_VALUES].float().to("cpu", copy=True).numpy()
        checksum, finite = zlib.crc32(sample.tobytes(), checksum), finite and sound
    return events.Weights(f"{checksum:08x}", updates, finite)


def looks_untrained(network: Any) -> bool:
    """`load_state_dict` into a new model leaves its counters at 0, so only the values can tell."""
    layers = network.modules() if isinstance(network, nn.Module) else ()
    return sum(_vote(layer) for layer in layers if isinstance(layer, nn.Linear)) >= 0


def _vote(layer: nn.Linear) -> int:
    """For its being untouched. Trainers start biases at zero, and PyTorch spreads all values
    evenly up to 1 / sqrt(inputs).
    """
    # Not `layer.weight`, which under a spectral norm takes a step of its power iteration.
    held = {name: own_values(each).detach() for name, each in layer.named_parameters(recurse=False)}
    weight, bias = held.get("weight"), held.get("bias")
    if weight is None or not weight.numel():
        return 0
    rounding = torch.finfo(weight.dtype).eps if weight.is_floating_point() else 0
    bound = (1 + rounding) / math.sqrt(layer.in_features)
    largest = float(weight.abs().max()) / bound
    if bias is None or bias.numel() < TELLING_BIASES:
        return 1 if largest <= 1 or (bias is not None and not bias.any()) else -1
    if bias.min() == bias.max():
        return 1
    if (reach := float(bias.abs().max()) / bound) > 1:
        return -1
    if largest <= 1:
        return 1
    # Biases that have only just left zero outweigh a head that was started small and still is.
    if reach ** bias.numel() < 1e-6:
        return -2
    # A script's own start has large weights beside biases in bounds. So may a brief training of it.
    return 1 if largest > OWN_START else -1


def gradient_steps(optimizers: Iterable[torch.optim.Optimizer]) -> events.OptimizerState:
    firsts: list[dict[str, Any]] = [next(iter(each.state.values()), {}) for each in optimizers]
    return events.OptimizerState(max((int(first.get("step", 0)) for first in firsts), default=0))
