"""One rank of a step in PyTorch, with its own optimizers or dtopt's."""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence

import torch
import torch.distributed as dist
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from workloads import tensors_of

import dtopt.torch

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
    has_muon = setup in ("muon-zero", "bf16-muon-zero")
    matrices = [param for param, suits in pairs if suits and has_muon]
    rest = [param for param, suits in pairs if not (suits and has_muon)]
    optimizers: list[torch.optim.Optimizer] = [
        ZeroRedundancyOptimizer(rest, torch.optim.AdamW, lr=1e-3, fused=True)
    ]
    if matrices:
        kind = Muon if setup == "muon-zero" else torch.optim.Muon
        optimizers.append(ZeroRedundancyOptimizer(matrices, kind, lr=1e-3))
    return optimizers


def make_stock(
    setup: str, params: list[torch.Tensor], suits_muon: list[bool]
) -> Callable[[], None]:
    buckets = bucket_gradients(params)
    optimizers = make_optimizers(setup, params, suits_muon)

    def step() -> None:
        ranks = dist.get_world_size()
        for work in [dist.all_reduce(b.div_(ranks), async_op=True) for b in buckets]:
            work.wait()
        for optimizer in optimizers:
            optimizer.step()

    return step


def make_dtopt(
    setup: str, params: list[torch.Tensor], suits_muon: list[bool]
) -> Callable[[], None]:
    by_rule: dict[str, list[torch.Tensor]] = {}
    for param, suits in zip(params, suits_muon, strict=True):
        rule = "muon" if suits and setup.endswith("-muon") else "adamw"
        by_rule.setdefault(rule, []).append(param)
    groups = [{"rule": rule, "params": members} for rule, members in by_rule.items()]
    for group in groups:
        if setup == "dtopt-bf16-muon" and group["rule"] == "muon":
            group["iteration_dtype"] = torch.bfloat16
    step: Callable[[], None] = dtopt.torch.Optimizer(groups, lr=1e-3).step
    return step


def make_wrapped(
    setup: str, params: list[torch.Tensor], _: list[bool]
) -> Callable[[], None]:
    """The step alone, as after DDP's sync."""
    wrapper = DistributedDataParallel(torch.nn.ParameterList(params))
    for param in params:
        param.grad = torch.zeros_like(param)
    kind = dtopt.torch.Optimizer if setup == "ddp-dtopt" else torch.optim.AdamW
    step: Callable[[], None] = kind(wrapper.parameters(), fused=True).step
    return step


def slowest_seconds(step: Callable[[], object]) -> float:
    dist.barrier()
    start = time.perf_counter()
    step()
    slowest = torch.tensor(time.perf_counter() - start)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return float(slowest)


def time_step(
    step: Callable[[], object],
    params: Sequence[torch.Tensor],
    gradients: Sequence[torch.Tensor],
) -> float:
    """The slowest rank's seconds, without the filling of the gradients."""
    for param, gradient in zip(params, gradients, strict=True):
        param.grad.copy_(gradient)
    return slowest_seconds(step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    setups = ["adamw", "adamw-zero", "muon-zero", "bf16-muon-zero"]
    setups += ["dtopt-adamw", "dtopt-muon", "ddp-adamw", "ddp-dtopt"]
    setups += ["dtopt-bf16-muon"]
    parser.add_argument("setup", choices=setups)
    parser.add_argument("steps", type=int)
    args = parser.parse_args()
    dist.init_process_group("gloo")

    tensors = tensors_of(args.model)
    torch.manual_seed(0)
    params = [
        torch.nn.Parameter(torch.empty(t.shape).uniform_(-0.1, 0.1)) for t in tensors
    ]
    family = args.setup.partition("-")[0]
    make = {"dtopt": make_dtopt, "ddp": make_wrapped}.get(family, make_stock)
    step = make(args.setup, params, [tensor.suits_muon for tensor in tensors])
    torch.manual_seed(1 if family == "ddp" else 1 + dist.get_rank())
    gradients = [torch.empty_like(param).uniform_(-0.01, 0.01) for param in params]

    seconds = [time_step(step, params, gradients) for _ in range(args.steps)]
    if dist.get_rank() == 0:
        print(statistics.median(seconds))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
