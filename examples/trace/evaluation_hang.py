"""A pipeline that trains well, and hangs at its first evaluation.

The last stage computes the loss in f32 and broadcasts it. The first stage makes room
for it in the model's type, bf16.
"""

import os

import torch
import torch.distributed as dist

dist.init_process_group("nccl")
rank, last = dist.get_rank(), dist.get_world_size() - 1
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
layer = torch.nn.Linear(64, 64, device="cuda", dtype=torch.bfloat16)

with torch.no_grad():
    x = torch.randn(8, 64, device="cuda", dtype=torch.bfloat16)
    if rank > 0:
        dist.recv(x, src=rank - 1)
    y = layer(x)
    if rank < last:
        dist.send(y, dst=rank + 1)
        loss = torch.empty(1, device="cuda", dtype=y.dtype)
        dist.broadcast(loss, src=last)
    else:
        loss = y.float().square().mean().reshape(1)
        dist.broadcast(loss, src=last)

print(f"rank {rank}: evaluation loss {loss.item():.3f}")
dist.destroy_process_group()
