"""The installed PyTorch runs what --fix writes, and gets the gradients of one process."""

# REQUIRES: torch
# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: env PYTHONPATH=$PYTHONPATH:%root/benchmarks GLOO_SOCKET_IFNAME=lo timeout 200 %python %s

import itertools
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from checking import expect
from pipeline_stages import first_ranks_stages
from torch import nn
from torch.distributed.pipelining import PipelineStage, schedules

RANKS, STAGES, MICROBATCHES = 2, 4, 4
torch.set_num_threads(1)

KINDS = ["Interleaved1F1B", "InterleavedZeroBubble"]
# As it sets a V up, PyTorch 2.11 has a rank send to itself, which gloo refuses.
if torch.__version__ >= "2.16":
    KINDS += ["ZBVZeroBubble", "DualPipeV"]

files = []
for kind, form in itertools.product(KINDS, ["compute_only", "compute_comms"]):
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
    files.append((kind, f"mended-{name}"))
    expect(0, "check", name, "--fix", files[-1][1])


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


processes = []
for rank in range(RANKS):
    if process := os.fork():
        processes.append(process)
        continue
    try:
        signal.alarm(100)
        store = f"file://{Path.cwd()}/store"
        dist.init_process_group("gloo", store, rank=rank, world_size=RANKS)
        for kind, file in files:
            train(rank, kind, file)
        dist.barrier()
        os._exit(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
assert [os.waitpid(process, 0)[1] for process in processes] == [0] * RANKS
