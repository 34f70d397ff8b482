"""Pipeline parallelism. Its argument names a schedule, such as Interleaved1F1B."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import (
    PipelineScheduleSingle,
    get_schedule_class,
)

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}")

for name in sys.argv[1:] or ["1F1B"]:
    kind = get_schedule_class(name)
    is_single = issubclass(kind, PipelineScheduleSingle)
    second = 2 * world - 1 - rank if "V" in name else world + rank
    own = [rank] if is_single else [rank, second]
    total = world * len(own)
    stages = [PipelineStage(nn.Linear(8, 8).to(device), i, total, device) for i in own]
    schedule = kind(stages[0] if is_single else stages, 8, loss_fn=nn.MSELoss())
    for _ in range(2):
        x = torch.randn(16, 8, device=device)
        schedule.step(*[x] * (0 in own), target=x if total - 1 in own else None)

dist.destroy_process_group()
