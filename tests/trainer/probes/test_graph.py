"""What is read from the graph of a loss, and what only looks like it."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from rlvitals.probes.graph import RatioFinder, log_probabilities

OLD = torch.tensor([0.5, 0.25])


@pytest.mark.parametrize(
    ("loss_of", "ratios"),
    [
        (lambda new: (new / OLD).clamp(0.8, 1.2), [1, 2]),
        (lambda new: (new.log() - OLD.log()).exp().clamp(0.9, 1.3), [1, 2]),
        (lambda new: (new / OLD).clamp(-1, 1), None),
        (lambda new: (new / OLD).clamp(min=0.9), None),
        (lambda new: new.exp().clamp(0.5, 1.5), None),  # a σ
    ],
)
def test_a_ratio_is_known_by_its_clip(loss_of, ratios):
    new = torch.full((2,), 0.5, requires_grad=True)
    found = RatioFinder().find(loss_of(new).mean().grad_fn, False, afresh=True)

    assert (found is None) if ratios is None else found.tolist() == pytest.approx(ratios)


def test_only_the_softmax_after_the_policys_head_counts_however_long_the_rollout():
    head, other, seen = nn.Linear(3, 2), nn.Linear(3, 2), torch.ones(1, 3)
    loss = other(seen).softmax(1).sum()
    assert log_probabilities(loss.grad_fn, [head.weight]) is None

    loss = loss + torch.stack([head(seen).softmax(1)[0, 0] for _ in range(500)]).sum()
    found = log_probabilities(loss.grad_fn, [head.weight])
    assert torch.allclose(found, head(seen).log_softmax(1))


def test_a_checkpointed_network_is_not_run_again():
    network = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2), nn.Softmax(1))
    loss = checkpoint(network, torch.eye(3), use_reentrant=False).sum()

    assert log_probabilities(loss.grad_fn, [network[1].weight]) is None
    assert network[0].num_batches_tracked == 1
