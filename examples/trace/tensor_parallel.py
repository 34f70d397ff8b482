"""Tensor parallelism with DTensor, held to the result of one rank alone."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    parallelize_module,
)

mesh = init_device_mesh("cuda", (int(os.environ["WORLD_SIZE"]),))
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16)).to("cuda")
x = torch.randn(8, 16, device="cuda", requires_grad=True)
expected = model(x)

parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
y = model(x)
torch.testing.assert_close(y + 0, expected)
y.sum().backward()
torch.optim.SGD(model.parameters(), lr=0.1).step()
dist.destroy_process_group()
