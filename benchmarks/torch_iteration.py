"""One rank of whole training iterations. It prints each set-up's median seconds."""

import itertools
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

WIDTH, LAYERS = 512, 8
ROUNDS, IN_A_ROW = 5, 3


def make_run(setup: str, tokens: int) -> Callable[[], list[float]]:
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, 0.0) for _ in range(LAYERS))
    )
    if setup == "ddp":
        model = DistributedDataParallel(model, gradient_as_bucket_view=True)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    else:
        pipeline = {"shared_memory": setup == "shared"}
        optimizer = dtopt.torch.Optimizer(
            model.parameters(), overlap=setup == "overlap", pipeline=pipeline
        )
    batch = torch.randn(tokens, 1, WIDTH)

    def run() -> list[float]:
        ends = []
        for _ in range(1 + IN_A_ROW):
            optimizer.zero_grad()
            (model(batch) - batch).square().mean().backward()
            optimizer.step()
            ends.append(time.perf_counter())
        # Or the last parameters would return in another set-up's time.
        model.state_dict()
        # Each timed iteration follows another, whose parameters it may wait for.
        return [end - start for start, end in itertools.pairwise(ends)]

    return run


def main() -> None:
    dist.init_process_group("gloo")
    tokens, *setups = sys.argv[1:]
    runs = {setup: make_run(setup, int(tokens)) for setup in setups}
    seconds: dict[str, list[float]] = {setup: [] for setup in runs}
    for number in range(1 + ROUNDS):
        for setup, run in runs.items():
            dist.barrier()
            times = run()
            seconds[setup] += times if number else []
    if dist.get_rank() == 0:
        print(json.dumps({s: statistics.median(all) for s, all in seconds.items()}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
