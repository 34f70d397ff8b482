# REQUIRES: torch
# RUN: %pytest %s
"""The module says which ranks share a machine. Here the ranks only believe they do."""

from unittest import mock

import torch
import torch.distributed as dist
from torch_ranks import exact_stock_muon, on_ranks

from dtopt.optimizer import machines
from dtopt.torch import Optimizer

SHAPE = 256, 2048


def gradient(step, rank):
    seeded = torch.Generator().manual_seed(10 * step + rank)
    return torch.randn(SHAPE, dtype=torch.float64, generator=seeded)


def on_layouts(rank):
    """Each step resumes from the one before, on another layout."""
    odd = dist.new_group([1, 2, 3])
    twin = torch.nn.Parameter(torch.zeros(SHAPE, dtype=torch.float64))
    stock = torch.optim.Muon([twin], lr=0.1)
    for step, (layout, ranks, mesh, group) in enumerate(
        [
            ("abab", range(4), "nodes = [0, 1, 0, 1]", "ranks [[0, 2, 1, 3]]"),
            ("abbb", range(4), "nodes = [0, 1, 1, 1]", "axes [rank]"),
            ("abbb", [1, 2, 3], "ranks_per_node = 3", "axes [rank]"),
        ]
    ):
        if rank not in ranks:
            return
        weight = torch.nn.Parameter(torch.zeros_like(twin))
        # One host name, as containers may have, and each machine's own boot id.
        boot_id = mock.Mock(**{"return_value.read_text.return_value": layout[rank]})
        with mock.patch.object(machines, "Path", boot_id):
            optimizer = Optimizer(
                [("w", weight)],
                0.1,
                rule="muon",
                process_group=odd if len(ranks) == 3 else None,
            )
        text = optimizer._own.lifecycle.step.engine.module.text
        assert mesh in text and group in text, text
        assert len(optimizer.plan["matrices"][0]["owners"]) > 1, layout
        if step:
            optimizer.load("run.safetensors")
        weight.grad = gradient(step, rank)
        twin.grad = sum(gradient(step, other) for other in ranks) / len(ranks)
        optimizer.step()
        with exact_stock_muon():
            stock.step()
        torch.testing.assert_close(weight, twin, rtol=0, atol=1e-9)
        optimizer.save("run.safetensors")
        optimizer.close()


def test_a_run_moves_between_layouts():
    on_ranks(4, on_layouts)
