"""A script's end is clean, whatever the optimizer still has under way."""
# REQUIRES: torch
# RUN: %pytest %s

import gc
import os
import subprocess
import sys
import weakref

import torch
import torch.distributed as dist
from torch_ranks import on_ranks

import dtopt.torch


def drop_on_one_rank(rank):
    params = [torch.nn.Parameter(torch.ones(64)) for _ in range(2)]
    optimizer = dtopt.torch.Optimizer(params)
    sum(map(torch.sum, params)).backward()
    optimizer.step()
    host = weakref.ref(optimizer._binding.lifecycle.step.host)
    if rank == 0:
        optimizer.close()
        del optimizer, params
        gc.collect()
        assert host() is None
    dist.barrier()
    if rank == 1:
        assert optimizer.state_dict()["state"][0]["exp_avg"].all()


def test_no_background_thread_is_left_to_destroy_the_process_groups():
    on_ranks(2, drop_on_one_rank)


OVERLAPS = """
import sys, torch, torch.distributed as dist, dtopt.torch
dist.init_process_group("gloo", "file://" + sys.argv[1], world_size=2, rank=int(sys.argv[2]))
model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(6)))
optimizer = dtopt.torch.Optimizer(model.parameters(), overlap=True, pipeline={"shared_memory": False})
for _ in range(3):
    model(torch.ones(1024)).sum().backward()
    optimizer.step()
"""


def test_a_script_may_end_with_parameters_in_flight():
    command = [
        "timeout",
        "100",
        sys.executable,
        "-c",
        OVERLAPS,
        os.path.abspath("store"),
    ]
    ranks = [subprocess.Popen([*command, str(rank)]) for rank in range(2)]
    assert [rank.wait() for rank in ranks] == [0, 0]
