"""One rank of the PyTorch peers. step.py starts it."""

import argparse
import math
import os
import statistics
import time
from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch.distributed.optim import ZeroRedundancyOptimizer

from dtopt.models import MODELS

BUCKET_ELEMENTS = 25 * 2**20 // 4


class Muon(torch.optim.Optimizer):
    """dtopt.muon's defaults in f32.

    torch.optim.Muon iterates in bf16, which most processors only emulate.
    """

    def __init__(self, params: Iterable[torch.Tensor], lr: float) -> None:
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:
        for group in self.param_groups:
            for param in group["params"]:
                if "momentum" not in self.state[param]:
                    self.state[param]["momentum"] = torch.zeros_like(param)
                momentum = self.state[param]["momentum"].lerp_(param.grad, 0.05)
                update = self.orthogonalize(param.grad.lerp(momentum, 0.95))
                scale = math.sqrt(max(1, param.shape[0] / param.shape[1]))
                param.mul_(1 - group["lr"] * 0.1)
                param.add_(update, alpha=-group["lr"] * scale)

    @staticmethod
    def orthogonalize(matrix: torch.Tensor) -> torch.Tensor:
        is_tall = matrix.shape[0] > matrix.shape[1]
        x = matrix.T if is_tall else matrix
        x = x / x.norm().clamp(min=1e-7)
        for _ in range(5):
            gram = x @ x.T
            polynomial = torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
            x = torch.addmm(x, polynomial, x, beta=3.4445)
        return x.T if is_tall else x


def bucket_gradients(params: list[torch.Tensor]) -> list[torch.Tensor]:
    """Makes gradients views of flat buckets, as DDP's gradient_as_bucket_view does."""
    groups: list[list[torch.Tensor]] = [[]]
    for param in reversed(params):
        if sum(member.numel() for member in groups[-1]) >= BUCKET_ELEMENTS:
            groups.append([])
        groups[-1].append(param)
    buckets = []
    for group in groups:
        sizes = [param.numel() for param in group]
        buckets.append(torch.zeros(sum(sizes)))
        for param, view in zip(group, buckets[-1].split(sizes), strict=True):
            param.grad = view.view_as(param)
    return buckets


def make_optimizers(
    setup: str, params: list[torch.Tensor], suits_muon: list[bool]
) -> list[torch.optim.Optimizer]:
    if setup == "adamw":
        return [torch.optim.AdamW(params, lr=1e-3, fused=True)]
    pairs = list(zip(params, suits_muon, strict=True))
    matrices = [param for param, suits in pairs if suits and setup == "muon-zero"]
    rest = [param for param, suits in pairs if not (suits and setup == "muon-zero")]
    optimizers: list[torch.optim.Optimizer] = [
        ZeroRedundancyOptimizer(rest, torch.optim.AdamW, lr=1e-3, fused=True)
    ]
    if matrices:
        optimizers.append(ZeroRedundancyOptimizer(matrices, Muon, lr=1e-3))
    return optimizers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("setup", choices=["adamw", "adamw-zero", "muon-zero"])
    parser.add_argument("steps", type=int)
    parser.add_argument("rendezvous", help="a path for the ranks to meet at")
    args = parser.parse_args()
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(
        "gloo", init_method=f"file://{args.rendezvous}", rank=rank, world_size=ranks
    )

    tensors = list(MODELS[args.model]())
    torch.manual_seed(0)
    params = [
        torch.empty(t.shape).uniform_(-0.1, 0.1).requires_grad_() for t in tensors
    ]
    buckets = bucket_gradients(params)
    optimizers = make_optimizers(args.setup, params, [t.suits_muon for t in tensors])
    torch.manual_seed(1 + rank)

    seconds = []
    for _ in range(args.steps):
        for bucket in buckets:
            bucket.uniform_(-0.01, 0.01)
        dist.barrier()
        start = time.perf_counter()
        for work in [dist.all_reduce(b.div_(ranks), async_op=True) for b in buckets]:
            work.wait()
        for optimizer in optimizers:
            optimizer.step()
        slowest = torch.tensor(time.perf_counter() - start)
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        seconds.append(slowest.item())
    if rank == 0:
        print(statistics.median(seconds))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
