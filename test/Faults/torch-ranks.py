"""Over PyTorch's groups, a fault on rank 1 of 3 is a dtopt.Error on the others."""
# REQUIRES: torch
# RUN: %python %s %S/Inputs/step.mlir

import multiprocessing
import os
import sys
import tempfile
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from forks import on_forks, refused

import dtopt
from dtopt.torch import Communicator, Optimizer

os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "OPENBLAS_NUM_THREADS": "1"}
MODULE = dtopt.Module.load(sys.argv[1])
SYNC = r"step\.mlir:11:3: sync_grads in [^(]+\(ranks 0-2\)"
LIMIT = timedelta(seconds=2)


def with_fault(fault, pattern, **options):
    compiled = MODULE.compile(**options)
    have_failed = multiprocessing.get_context("fork").Barrier(2)

    def main(rank):
        dist.init_process_group("gloo", f"file://{folder}/store", None, 3, rank)
        job = dtopt.Job(compiled, Communicator())
        for _ in range(2):
            job.call("main", 4, 0)
        dist.barrier()
        dist.group.WORLD.set_timeout(LIMIT)
        if rank == 1:
            fault(job)
            os._exit(0)
        with refused(pattern, dtopt.Error):
            job.call("main", 4, 0)
        with refused(f"an earlier call failed.*{pattern}", dtopt.Error):
            job.call("main", 4, 0)
        have_failed.wait(60)

    with tempfile.TemporaryDirectory() as folder:
        on_forks(3, main)


def stall(job):
    time.sleep(5)


def call_the_twin(job):
    with refused("ranks-disagree", dtopt.Error):
        job.call("twin", 4, 0)


def run_out_of_memory(job):
    with refused("cannot allocate", dtopt.Error):
        job.call("main", 1 << 47, 0)


with_fault(lambda job: None, f"{SYNC}.*rank 1 is missing")
with_fault(stall, f"{SYNC}.*rank 1 is missing", shared_memory=False)
with_fault(call_the_twin, f'{SYNC}.*rank 1 has program "twin"')
with_fault(run_out_of_memory, f"{SYNC}.*rank 1 has failed: cannot allocate")


def checks(rank):
    dist.init_process_group("gloo", f"file://{folder}/store", None, 3, rank)
    job = dtopt.Job(compiled, Communicator())
    job.set_checks(True)
    job.call("main", 4, 0)
    torch.from_dlpack(job.params["matrix"].data)[3, 3] += rank == 1
    with refused("rank 1 has a replica of @matrix", dtopt.Error):
        job.call("main", 4, 0)


compiled = MODULE.compile()
with tempfile.TemporaryDirectory() as folder:
    on_forks(3, checks)


def clip_alone(rank):
    dist.init_process_group("gloo", f"file://{folder}/store", None, 2, rank)
    weight = torch.zeros(9, requires_grad=True)
    optimizer = Optimizer([weight])
    for _ in range(3):
        weight.sum().backward()
        optimizer.step()
    weight.sum().backward()
    with refused('ranks-disagree.*rank 1 has program "measure"', dtopt.Error):
        optimizer.clip_grad_norm_(1.0) if rank == 1 else optimizer.step()


with tempfile.TemporaryDirectory() as folder:
    on_forks(2, clip_alone)
