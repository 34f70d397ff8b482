"""Runs a function on several gloo ranks, which are forks so that PyTorch loads once."""

import contextlib
import multiprocessing
import os
import re
import tempfile
import time
from datetime import timedelta
from multiprocessing.connection import wait

import torch
import torch._dynamo  # Each rank's first optimizer would import it.
import torch.distributed as dist

os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "OPENBLAS_NUM_THREADS": "1"}
torch.set_num_threads(1)
TIME_LIMIT = 240


def on_ranks(count, *functions):
    """Calls each function(rank) in turn, and gives each rank's last result."""
    with tempfile.TemporaryDirectory() as folder:

        def main(rank):
            dist.init_process_group(
                "gloo",
                f"file://{folder}/store",
                timedelta(seconds=TIME_LIMIT),
                world_size=count,
                rank=rank,
            )
            results = [function(rank) for function in functions]
            torch.save(results[-1], f"{folder}/{rank}")
            dist.barrier()

        context = multiprocessing.get_context("fork")
        ranks = [context.Process(target=main, args=[rank]) for rank in range(count)]
        for process in ranks:
            process.start()
        deadline = time.monotonic() + TIME_LIMIT
        try:
            while running := [p.sentinel for p in ranks if p.exitcode is None]:
                assert wait(running, deadline - time.monotonic()), "the ranks hang"
                assert not any(p.exitcode for p in ranks), "a rank has failed"
            assert not any(p.exitcode for p in ranks), "a rank has failed"
        finally:
            for process in ranks:
                process.kill()
                process.join()
        return [torch.load(f"{folder}/{r}", weights_only=False) for r in range(count)]


@contextlib.contextmanager
def refused(pattern, kind=Exception):
    try:
        yield
    except kind as problem:
        assert re.search(pattern, str(problem)), f"{problem!r} lacks {pattern!r}"
    else:
        raise AssertionError(f"nothing was refused with {pattern!r}")


@contextlib.contextmanager
def exact_stock_muon():
    """torch.optim.Muon iterates in bf16, which would hide small errors."""
    narrow = torch.Tensor.bfloat16
    torch.Tensor.bfloat16 = torch.Tensor.clone
    try:
        yield
    finally:
        torch.Tensor.bfloat16 = narrow
