"""Optimisers and ways of clipping that are less usual."""

from itertools import count

import pytest
import torch

from rlvitals.probes import norms
from rlvitals.probes.gradients import GradientProbe
from rlvitals.probes.hub import Hub
from rlvitals.protocol import signals
from rlvitals.recording.buffer import Buffer
from support.models import DEVICE


def measured(weight, optimizers, step):
    """Three steps on a gradient of 100."""
    probe, out = GradientProbe(Hub(Buffer(), count().__next__)), Buffer()
    for number, optimizer in enumerate(optimizers):
        probe.watch(str(number), optimizer, [])
    for _ in range(3):
        weight.grad = torch.tensor([100.0])
        step()
    probe.drain(out)
    probe.remove()
    return {name: [*values] for item in out.items for name, values in item.block.columns.items()}


@pytest.fixture
def weight():
    return torch.zeros(1, requires_grad=True)


@pytest.mark.parametrize("ways", [["value"], ["value", "norm"], ["norm", "value"]])
def test_a_gradient_is_measured_before_its_first_clip(weight, ways):
    optimizer = torch.optim.SGD([weight], 0.1)

    def step():
        for way in ways:
            getattr(torch.nn.utils, f"clip_grad_{way}_")([weight], 0.5)
        optimizer.step()

    assert measured(weight, [optimizer], step)[signals.GRAD_NORM] == [100] * 3


def test_a_step_that_calls_its_parents_counts_once_and_from_its_start(weight):
    class Clipping(torch.optim.SGD):
        def step(self):
            weight.grad.clamp_(max=0.5)
            super().step()

    torch.optim.SGD([weight], 0.1)  # which makes PyTorch run hooks around the parent's step too
    optimizer = Clipping([weight], 0.1)
    assert measured(weight, [optimizer], optimizer.step)[signals.GRAD_NORM] == [100] * 3


def test_a_rate_that_is_a_tensor_is_taken_as_it_was(weight):
    optimizer = torch.optim.SGD([weight], torch.tensor(1.0))
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    series = measured(weight, [optimizer], lambda: (optimizer.step(), schedule.step()))
    assert series[signals.LEARNING_RATE] == [1, 0.5, 0.25]


def test_the_rate_does_not_leap_between_optimisers_that_take_turns(weight):
    slow, quick = (torch.optim.SGD([weight], rate) for rate in (0.1, 0.5))
    series = measured(weight, [slow, quick], lambda: (slow.step(), quick.step()))
    assert set(series[signals.LEARNING_RATE]) == {0.1}


def test_weights_count_once_however_many_optimisers_hold_them(weight):
    weight.data += 3
    optimizers = [torch.optim.SGD([weight], 0.0) for _ in range(3)]
    series = measured(weight, optimizers, lambda: [each.step() for each in optimizers])
    assert set(series[signals.WEIGHT_NORM]) == {3}


def test_weights_count_once_where_one_optimiser_wraps_another(weight):
    weight.data += 3
    inner, outer = torch.optim.SGD([weight], 0.0), torch.optim.SGD([weight, torch.tensor(4.0)], 0.0)
    series = measured(weight, [inner, outer], lambda: (inner.step(), outer.step()))
    assert set(series[signals.WEIGHT_NORM]) == {5}


def test_an_optimiser_that_is_never_stepped_does_not_take_the_main_series(weight):
    idle, used = (torch.optim.SGD([weight], 0.1) for _ in range(2))
    assert measured(weight, [idle, used], used.step)[signals.GRAD_NORM] == [100] * 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("most_copied", [10, 1000])
def test_a_network_too_large_to_copy_is_measured_by_its_tensors(monkeypatch, dtype, most_copied):
    monkeypatch.setattr(norms, "COPIED_VALUES", most_copied)
    meter, readings = norms.DeviceMeter(), []
    for value in (0.0, 2.0**100, torch.inf, torch.nan):
        tensors = [torch.ones(size, dtype=dtype, device=DEVICE) for size in (16, 0, 11)]
        tensors[2][:2] = value
        readings.append(meter.measure(tensors))
        tensors[2].zero_()
    usual, huge, *bad = meter.settle(readings)
    assert (usual.square, usual.nonfinite) == (pytest.approx(25), 0)
    assert 2.0**199 < huge.square < 2.0**202 and not huge.nonfinite
    is_large = most_copied == 10
    assert [each[1:] for each in bad] == [(1 if is_large else 2, 2, is_large)] * 2
