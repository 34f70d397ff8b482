# REQUIRES: torch
# RUN: %pytest %s
"""200 steps follow one process with stock optimizers, across a change of world size."""

import contextlib
import sys
from functools import partial

from environment import ROOT

sys.path.append(str(ROOT / "examples/pytorch"))

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR
from torch_ranks import exact_stock_muon, on_ranks
from torch_twins import stock_for
from transformer import Transformer, batch, make_mlp

import dtopt

STEPS, EXPERTS = 200, 6
# Stock Muon takes fused QKV whole.
KEYS = {"muon": {"lr": 0.01, "split": None}, "adamw": {"lr": 3e-3}}


class Mixture(nn.Module):
    """Each row of the batch has its own expert, which lives on the rank that has the row."""

    def __init__(self, kept):
        super().__init__()
        experts = [make_mlp() for _ in range(EXPERTS)]
        self.experts = nn.ModuleDict({str(number): experts[number] for number in kept})

    def forward(self, x):
        experts = list(self.experts.values())
        rows = x.unflatten(0, (-1, len(experts))).unbind(1)
        return torch.stack(
            [e(r) for e, r in zip(experts, rows, strict=True)], 1
        ).flatten(0, 1)


def make_model(has_experts, rank=0, ranks=1, seed=0):
    torch.manual_seed(seed)
    model = Transformer()
    if has_experts:
        model.blocks[1].mlp = Mixture(range(rank, EXPERTS, ranks))
    return model


def train_stock(has_experts):
    model, losses = make_model(has_experts), []
    groups = dtopt.torch.param_groups(model, **KEYS)
    del groups[0]["split"]
    optimizers = stock_for(groups)
    schedulers = [CosineAnnealingLR(optimizer, STEPS) for optimizer in optimizers]
    for step in range(STEPS):
        model.zero_grad()
        losses.append(model(batch(step)))
        losses[-1].backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        for each in (*optimizers, *schedulers):
            each.step()
    return torch.stack(losses).detach()


def train(has_experts, steps, rank):
    ranks, losses = dist.get_world_size(), []
    path = "run"
    model = make_model(has_experts, rank, ranks, seed=steps.start)
    alone = [dist.new_group([r]) for r in range(ranks)][rank]
    experts = {"color": "experts", "process_group": alone, "divisor": ranks}
    groups = dtopt.torch.param_groups(model, **KEYS, experts=experts)
    assert len(groups) == (4 if has_experts else 2)
    optimizer = dtopt.torch.Optimizer(groups, max_grad_norm=0.5)
    scheduler = CosineAnnealingLR(optimizer, STEPS)
    if steps.start:
        optimizer.load(path)
        scheduler.load_state_dict(torch.load(f"{path}.scheduler"))
    for step in steps:
        optimizer.zero_grad()
        losses.append(model(batch(step)[rank::ranks]))
        losses[-1].backward()
        optimizer.step()
        scheduler.step()
    optimizer.save(path)
    if rank == 0:
        torch.save(scheduler.state_dict(), f"{path}.scheduler")
    return torch.stack(losses).detach()


@pytest.mark.parametrize(
    ("has_experts", "sizes"),
    [(False, (2, 3)), (True, (3, 2))],
    ids=["dense", "experts"],
)
def test_losses_follow_stock_optimizers(has_experts, sizes):
    halves = zip(sizes, (range(100), range(100, STEPS)), strict=True)
    ours = torch.cat(
        [
            torch.stack(on_ranks(n, partial(train, has_experts, steps))).mean(0)
            for n, steps in halves
        ]
    )
    for muon, tolerance in ((exact_stock_muon, 1e-3), (contextlib.nullcontext, 0.05)):
        with muon():
            gap = (ours - train_stock(has_experts)).abs().max().item()
        print(
            f"experts={has_experts} {muon.__name__}: {ours[0]:.3f} to {ours[-1]:.3f}, off by {gap:.1e}"
        )
        assert gap < tolerance
    assert ours[-10:].mean() < 0.6 * ours[0]
