"""Data parallelism with DistributedDataParallel, in mixed precision."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

local_rank = int(os.environ["LOCAL_RANK"])
device = torch.device("cuda", local_rank)
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)

layers = nn.Sequential(nn.Linear(32, 64), nn.BatchNorm1d(64), nn.Linear(64, 1))
model = DistributedDataParallel(layers.to(device), device_ids=[local_rank])
optimizer = torch.optim.AdamW(model.parameters(), fused=True)

for _ in range(3):
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(torch.randn(8, 32).cuda()).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

sums = [None] * dist.get_world_size()
dist.all_gather_object(sums, layers[0].weight.sum().item())
assert len(set(sums)) == 1, "the replicas have drifted apart"
dist.barrier(device_ids=[local_rank])
dist.destroy_process_group()
