"""One rank of whole training iterations. It prints each set-up's median seconds."""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import dtopt.torch

WIDTH, LAYERS, TOKENS, ROUNDS, WARM_UP = 512, 8, 256, 7, 2
# DDP's default.
BUCKET_MB = 25


def make_iteration(setup: str) -> Callable[[], None]:
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, 0.0) for _ in range(LAYERS))
    )
    if setup == "ddp":
        model = DistributedDataParallel(model, gradient_as_bucket_view=True)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    else:
        pipeline = {"comm_buffer_mb": BUCKET_MB, "shared_memory": setup == "shared"}
        optimizer = dtopt.torch.Optimizer(
            model.parameters(), overlap=setup == "overlap", pipeline=pipeline
        )
    batch = torch.randn(TOKENS, 1, WIDTH)

    def iterate() -> None:
        optimizer.zero_grad()
        (model(batch) - batch).square().mean().backward()
        optimizer.step()

    return iterate


def main() -> None:
    dist.init_process_group("gloo")
    iterations = {setup: make_iteration(setup) for setup in sys.argv[1:]}
    seconds: dict[str, list[float]] = {setup: [] for setup in iterations}
    for _ in range(WARM_UP + ROUNDS):
        for setup, iterate in iterations.items():
            dist.barrier()
            start = time.perf_counter()
            iterate()
            dist.barrier()
            seconds[setup].append(time.perf_counter() - start)
    if dist.get_rank() == 0:
        medians = {s: statistics.median(all[WARM_UP:]) for s, all in seconds.items()}
        print(json.dumps(medians))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
