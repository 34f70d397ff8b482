"""Sharded data parallelism with fully_shard, replicated over pairs of ranks."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

dist.init_process_group("nccl")
shape = (dist.get_world_size() // 2, 2)
mesh = init_device_mesh("cuda", shape, mesh_dim_names=("replicate", "shard"))
policy = MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=torch.float32)

model = nn.Sequential(*(nn.Linear(33, 33, device="cuda") for _ in range(3)))
for module in [*model, model]:
    fully_shard(module, mesh=mesh, mp_policy=policy)
optimizer = torch.optim.AdamW(model.parameters())

for _ in range(2):
    model(torch.randn(8, 33, device="cuda")).square().mean().backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()

assert norm.full_tensor().isfinite()
dist.destroy_process_group()
