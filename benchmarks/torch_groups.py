"""One rank of optimizers with many groups of small tensors."""

import argparse
import statistics
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch_step import bucket_gradients, slowest_seconds, time_step
from workloads import tensors_of

import dtopt.torch


def make_groups(tensors: int, count: int) -> list[dict[str, object]]:
    """No two have the same rate or weight decay."""
    torch.manual_seed(0)
    shape, size = tensors_of("small-tensors")[0].shape, tensors // count
    return [
        {
            "params": [torch.randn(shape).requires_grad_() for _ in range(size)],
            "lr": 1e-3 * (1 + number / count),
            "weight_decay": 0.01 * (1 + number / count),
        }
        for number in range(count)
    ]


def step_after_sync(optimizer: torch.optim.AdamW, buckets: list[torch.Tensor]) -> None:
    ranks = dist.get_world_size()
    for work in [dist.all_reduce(b.div_(ranks), async_op=True) for b in buckets]:
        work.wait()
    optimizer.step()


def make_timer(is_peer: bool, count: int, has_backward: bool) -> Callable[[], float]:
    """Neither the schedule is timed, nor the making of the gradients."""
    groups = make_groups(len(tensors_of("small-tensors")), count)
    kind = partial(torch.optim.AdamW, fused=True) if is_peer else dtopt.torch.Optimizer
    optimizer = kind(groups)
    params = [param for group in optimizer.param_groups for param in group["params"]]
    step = optimizer.step
    if is_peer:
        step = partial(step_after_sync, optimizer, bucket_gradients(params))
    torch.manual_seed(1 + dist.get_rank())
    gradients = [torch.empty_like(param).uniform_(-0.01, 0.01) for param in params]

    def time_next() -> float:
        for group in optimizer.param_groups:
            group["lr"] *= 0.99
            group["weight_decay"] *= 0.99
        if not has_backward:
            return time_step(step, params, gradients)
        optimizer.zero_grad(set_to_none=False)
        torch.autograd.backward(params, gradients)
        return slowest_seconds(step)

    return time_next


def time_steps(count: int, has_backward: bool, steps: int = 40) -> list[float]:
    """The medians of the peer and of dtopt, which take turns."""
    timers = [make_timer(is_peer, count, has_backward) for is_peer in (True, False)]
    rounds = [[timer() for timer in timers] for _ in range(2 + steps)]
    return [statistics.median(seconds) for seconds in zip(*rounds[2:], strict=True)]


def time_making(count: int) -> list[float]:
    groups = make_groups(count, count)
    # The first optimizer of a process imports much of PyTorch.
    torch.optim.AdamW(make_groups(1, 1))
    return [slowest_seconds(partial(dtopt.torch.Optimizer, groups))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["step", "step-after-backward", "make"])
    parser.add_argument("groups", type=int)
    args = parser.parse_args()
    dist.init_process_group("gloo")
    if args.what == "make":
        seconds = time_making(args.groups)
    else:
        seconds = time_steps(args.groups, args.what == "step-after-backward")
    if dist.get_rank() == 0:
        print(*seconds)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
