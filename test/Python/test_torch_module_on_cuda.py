# REQUIRES: cuda-stand-ins, torch
# RUN: %pytest %s
"""The optimizer's own module, on the stand-ins, follows each call that it gets on a CPU."""

import os
import sys

import environment

os.environ |= environment.cuda_beside_torch()
sys.path.append(str(environment.ROOT / "test/Gpu"))

import numpy as np
import torch
import torch.distributed as dist
from driver import DriverHost
from staged import Staged
from torch_ranks import on_ranks, refused

import dtopt.torch


def mirrored(rank):
    host = DriverHost(rank, rank, has_own_stream=False)
    host.communicator = Staged(host, 2, dist.distributed_c10d._get_default_store())
    params = {"w": torch.zeros(6, 10), "b": torch.zeros(700)}
    pairs = [[(name, param.requires_grad_())] for name, param in params.items()]
    muon = {"params": pairs[0], "rule": "muon", "iteration_dtype": torch.float32}
    optimizer = dtopt.torch.Optimizer([muon, {"params": pairs[1], "lr": 0.1}])
    engine, programs = optimizer._own.lifecycle.step.engine, []
    compiled = engine.module.compile(target="cuda")
    with refused("this communicator is for cpu, and the job is not"):
        dtopt.Job(compiled, dtopt.torch.Communicator(), device=rank)
    job, on_cpu = host.job(compiled), engine.job.call
    job.set_tunings({"w": 0, "b": 1})
    job.tune([(0, "weight_decay", 0.1), (1, "weight_decay", 0.01)])
    job.scale_rates(host.upload(np.array([1e-3, 0.1])))

    def call(program, *arguments):
        programs.append(program)
        for name, param in params.items() if program in ("step", "measure") else ():
            host.write(job.params[name].gradient, param.grad)
        job.call(program, *(host.upload(np.from_dlpack(x)) for x in arguments))
        return on_cpu(program, *arguments)

    engine.job.call = call
    torch.manual_seed(rank)
    for clips, factor, steps in (0, 1, 1), (1, torch.inf, 1), (1, 1, 0), (2, 1, 1):
        for param in params.values():
            param.grad = factor * torch.randn_like(param)
        for limit in range(clips):
            optimizer.clip_grad_norm_(2 - limit)
        if steps:
            optimizer.step()
        optimizer.zero_grad()
    assert set(programs) == {"step", "measure", "remeasure", "finish", "discard"}
    for name, param in params.items():
        np.testing.assert_allclose(
            host.read(job.params[name].data), param.data, 0, 1e-6
        )


def test_each_call_is_mirrored():
    on_ranks(2, mirrored)
