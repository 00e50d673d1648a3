"""Losses that pair every sample with every other, and sound ones with tables as wide as long."""

from functools import partial

import pytest
import torch
from torch.distributions import Categorical, Normal
from torch.nn import functional

from rlvitals.probes.broadcasting import broadcast_in

N = 16
BROKEN = (
    "-(column * targets).mean()",
    "-(row * targets[:, None]).sum() / N",
    "(column - targets).pow(2).mean()",
    "((column - (targets + 0.9 * targets[:, None])) ** 2).mean()",
    "functional.mse_loss(column, targets)",
    "functional.smooth_l1_loss(row, targets[:, None])",
    "functional.mse_loss(column.double(), targets)",
    "functional.mse_loss(column, targets).sqrt()",
    "torch.stack([-row[0] for _ in range(200)]).sum() + (column - targets).pow(2).mean()",
    "((error := column - targets) * error).mean()",
    "(functional.huber_loss(column, targets, reduction='none') * targets).mean()",
    "row.mean() + 0.5 * (targets - column).square().mean()",
    "-(row * (targets - column)).mean() + (targets - column).pow(2).mean()",
    "-torch.min(row.exp() * targets[:, None], row.exp().clamp(0.8, 1.2) * targets[:, None]).mean()",
)
SOUND = (
    "-(row * targets).mean() + functional.mse_loss(column, targets[:, None])",
    "(0.2 * column - row).mean()",
    "(0.5 * (column + targets)).mean().pow(2)",
    "(column[:4] * targets[:4]).mean()",
    "functional.mse_loss(column + table - table.mean(1, keepdim=True), table.detach())",
    "(table * targets[:, None]).mean()",
    "(table - table.logsumexp(1, keepdim=True)).pow(2).mean()",
    "functional.cross_entropy(table @ table.T, torch.arange(N))",
    "(row[:, None] - row).pow(2).mean()",
    "(column - column.squeeze(1)).abs().mean()",
    "(column - row[None]).abs().mean()",
    "-(Categorical(logits=table).log_prob(torch.arange(N)) * targets).mean()",
    "-Normal(table, row.exp()).entropy().mean()",
    "-Normal(table, row.exp()).log_prob(table.detach()).sum(1).mean()",
    "(column * targets).sum(1).mean()",
    "torch.nested.as_nested_tensor([row, row[:3]], layout=torch.jagged).mul(2).sum()",
    "(1 - (column - row)).clamp(min=0).mean()",
    "(row * torch.ones(N, 1)).mean()",
    "(column * samples).mean() + (row * (samples > 0)).mean() + (column - samples).pow(2).mean()",
    "functional.mse_loss(column.expand(N, N), samples)",
    "((error := row - targets[:, None]).abs() * (targets - (error < 0).float()).abs()).mean()",
    "targets.sum()",
)


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("loss", BROKEN + SOUND)
def test_a_loss(loss):
    shapes = {"row": (N,), "column": (N, 1), "table": (N, N)}
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    given = {name: draw(shape, requires_grad=True).tanh() for name, shape in shapes.items()}
    given |= {"targets": draw(N), "samples": draw(N, N)}
    tools = {"functional": functional, "Categorical": Categorical, "Normal": Normal}
    built = eval(loss, {**given, **tools, "torch": torch, "N": N})
    assert broadcast_in(built.grad_fn) in (([N], [N, 1]) if loss in BROKEN else (None,))
