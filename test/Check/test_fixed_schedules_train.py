"""The installed PyTorch runs what --fix writes, and gets the gradients of one process."""

# REQUIRES: torch
# RUN: timeout 200 %pytest %s

import sys
from pathlib import Path

import pytest
import torch
from checking import expect
from environment import ROOT
from torch import nn
from torch.distributed.pipelining import PipelineStage, schedules
from torch_ranks import on_ranks

sys.path.append(str(ROOT / "benchmarks"))

from pipeline_stages import first_ranks_stages

RANKS, STAGES, MICROBATCHES = 2, 4, 4

KINDS = ["Interleaved1F1B", "InterleavedZeroBubble"]
# As it sets a V up, PyTorch 2.11 has a rank send to itself, which gloo refuses.
if torch.__version__ >= "2.16":
    KINDS += ["ZBVZeroBubble", "DualPipeV"]


def train(rank, kind, file):
    torch.manual_seed(0)
    layers = [nn.Linear(8, 8) for _ in range(STAGES)]
    x, target = torch.randn(2, 2 * MICROBATCHES, 8)
    loss = nn.MSELoss()
    whole = loss(nn.Sequential(*layers)(x), target)
    wanted = torch.autograd.grad(whole, [layer.weight for layer in layers])

    own = [rank, STAGES - 1 - rank if "V" in kind else RANKS + rank]
    stages = [PipelineStage(layers[at], at, STAGES, torch.device("cpu")) for at in own]
    schedule = schedules.get_schedule_class(kind)(stages, MICROBATCHES, loss_fn=loss)
    schedule._load_csv(file, "compute_comms")
    schedule.step(*[x] * (0 in own), target=target if STAGES - 1 in own else None)
    for at in own:
        torch.testing.assert_close(layers[at].weight.grad, wanted[at])


@pytest.mark.parametrize("form", ["compute_only", "compute_comms"])
@pytest.mark.parametrize("kind", KINDS)
def test_trains(kind, form):
    stages = first_ranks_stages(RANKS, STAGES // RANKS)
    schedule = schedules.get_schedule_class(kind)(stages, MICROBATCHES, loss_fn=min)
    name = f"{kind}-{form}.csv"
    schedule._dump_csv(name, form)
    if form == "compute_comms":
        # With all its receives last, a row needs every transfer placed anew.
        rows = [row.split(",") for row in Path(name).read_text().split()]
        if kind == KINDS[0]:
            rows = [[cell for cell in row if "REDUCE" not in cell] for row in rows]
        rows = [sorted(row, key=lambda cell: "RECV" in cell) for row in rows]
        Path(name).write_text("\n".join(map(",".join, rows)))
        expect(1, "check", name)
    expect(0, "check", name, "--fix", "fixed.csv")
    on_ranks(RANKS, lambda rank: train(rank, kind, "fixed.csv"))
