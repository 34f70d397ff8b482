"""torchrun --nproc-per-node 2 train.py. Run it again, on any ranks, to resume."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from transformer import Transformer, batch

import dtopt.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--checkpoint", type=Path, default=Path("transformer.safetensors"))
args = parser.parse_args()

rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
if ranks > 1:
    dist.init_process_group("gloo")

torch.manual_seed(0)
model = Transformer()
groups = dtopt.torch.param_groups(model, muon={"lr": 0.02}, adamw={"lr": 3e-3})
optimizer = dtopt.torch.Optimizer(groups, max_grad_norm=1.0)
if args.checkpoint.exists():
    optimizer.load(args.checkpoint)

# A group's own keys are saved with it.
first = optimizer.param_groups[0].get("next_step", 0)
for step in range(first, first + args.steps):
    optimizer.zero_grad()
    loss = model(batch(step)[rank::ranks])
    loss.backward()
    optimizer.step()
    if rank == 0 and step % 20 == 0:
        print(f"step {step}: loss {loss.item():.3f}")

optimizer.param_groups[0]["next_step"] = first + args.steps
optimizer.save(args.checkpoint)
if ranks > 1:
    dist.destroy_process_group()
