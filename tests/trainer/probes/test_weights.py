from itertools import pairwise

import pytest
import torch
from torch import nn

from rlvitals.probes.weights import looks_untrained


def as_made(layer, is_head):
    pass


def orthogonal(layer, is_head):
    nn.init.orthogonal_(layer.weight, 0.01 if is_head else 2**0.5)
    nn.init.zeros_(layer.bias)


def xavier(layer, is_head):
    nn.init.xavier_uniform_(layer.weight)


def small_head(layer, is_head):
    for values in layer.parameters() if is_head else ():
        nn.init.uniform_(values, -3e-3, 3e-3)


@pytest.mark.parametrize("widths", [(3, 400, 300, 1), (8, 256, 128, 2), (4, 50, 2)])
@pytest.mark.parametrize("start", ["by outputs", "normal"])
def test_a_scripts_own_start_is_no_training(widths, start):
    torch.manual_seed(0)
    layers = [nn.Linear(*pair) for pair in pairwise(widths)]
    for layer in layers[:-1]:
        reach = layer.out_features**-0.5
        layer.weight.data.uniform_(-reach, reach)
    if start == "normal" and len(layers) == 2:
        layers[0].weight.data.normal_(0, 0.1)
        layers[1].weight.data.normal_(0, 0.1)
    else:
        small_head(layers[-1], True)
    assert looks_untrained(nn.Sequential(*layers))


@pytest.mark.parametrize("start", [as_made, orthogonal, xavier])
@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_few_updates_tell_trained_weights_from_fresh_ones(start, depth, dtype):
    torch.manual_seed(depth)
    widths = [4, *[48] * depth, 2]
    layers = [nn.Linear(*pair) for pair in pairwise(widths)]
    for layer in layers:
        start(layer, layer is layers[-1])
    network = nn.Sequential(*(part for layer in layers for part in (layer, nn.Tanh()))).to(dtype)
    assert looks_untrained(network)
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(20):
        optimizer.zero_grad()
        inputs = torch.randn(32, 4, dtype=dtype)
        nn.functional.mse_loss(network(inputs), inputs[:, :2].tanh() / 2 + 0.5).backward()
        optimizer.step()
    assert not looks_untrained(network)
