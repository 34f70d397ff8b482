# REQUIRES: torch
# RUN: %pytest %s
"""A module's own communication, and shared memory, over PyTorch's process groups."""

import os
import resource
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch_ranks import on_ranks, refused

import dtopt
from dtopt.torch import Communicator, Optimizer
from dtopt.torch.connections import Connections


def transfers(rank):
    b = dtopt.Builder(dp=4)
    order = [2, 0, 3, 1]
    group, alone = b.group("g", ranks=[order]), b.group("alone", axes=[])
    f, vector = b.entry("main"), dtopt.TensorType([4], "f32")
    x = f.argument(vector)
    own, one = f.rank(group), f.constant(1, "index")
    peer = f.op(f"arith.xori {own}, {one} : index", "index")
    with f.start() as batch:
        f.send(x, peer, group)
        f.recv(vector, peer, group)
        f.send(x, 0, alone)
        f.recv(vector, 0, alone)
    f.returns(
        *f.wait(batch),
        f.all_reduce(x, group, "mean"),
        f.reduce(x, 1, group, "sum"),
        f.broadcast(x, 0, group),
        f.all_gather(x, group, dtopt.TensorType([16], "f32")),
        f.reduce_scatter(x, group, dtopt.TensorType([1], "f32"), "max"),
        f.all_to_all(x, group),
        f.all_gather(x, alone, vector),
    )
    f.barrier(group)
    job = dtopt.Job(b.module().compile(), Communicator())
    values = torch.arange(16.0).view(4, 4)[order]
    at = order.index(rank)
    results = list(map(torch.from_dlpack, job.call("main", values[at])))
    expected = [values[at ^ 1], values[at], values.mean(0)]
    expected += [values.sum(0) if at == 1 else values[at], values[0], values.flatten()]
    expected += [values.amax(0)[at : at + 1], values[:, at], values[at]]
    torch.testing.assert_close(results, expected)


def narrow_types(rank):
    b = dtopt.Builder(dp=4)
    group, f = b.group("g", axes=["dp"]), b.entry("main")
    values = torch.arange(4.0)[:, None] * torch.tensor([0.5, 14]) + 1
    counts = (values * 1500).int()
    given = [values[rank].to(torch.float8_e4m3fn), counts[rank].to(torch.uint16)]
    x, n = (f.argument(dtopt.TensorType([2], tensor.dtype)) for tensor in given)
    f.returns(
        f.all_reduce(x, group), f.all_reduce(n, group, "max"), f.broadcast(x, 1, group)
    )
    job = dtopt.Job(b.module().compile(), Communicator())
    results = list(map(torch.from_dlpack, job.call("main", *given)))
    assert [r.dtype for r in results] == [given[k].dtype for k in (0, 1, 0)]
    assert [r.tolist() for r in results] == [[7, 88], [3750, 64500], [1.5, 15]]


def extremes(rank):
    """A NaN wins, whichever rank has it. A mean leaves the other members' values."""
    b = dtopt.Builder(dp=4)
    group, f = b.group("g", axes=["dp"]), b.entry("main")
    x = f.argument(dtopt.TensorType([8], "bf16"))
    f.returns(
        f.all_reduce(x, group, "max"),
        f.reduce(x, 1, group, "min"),
        f.reduce_scatter(x, group, dtopt.TensorType([2], "bf16"), "min"),
        f.reduce(x, 1, group, "mean"),
    )
    values = (torch.arange(32.0).view(4, 8) * 5 % 13 - 6).bfloat16()
    values.fill_diagonal_(torch.nan)
    job = dtopt.Job(b.module().compile(), Communicator())
    results = list(map(torch.from_dlpack, job.call("main", values[rank])))
    least, own = values.amin(0), values[rank]
    expected = [values.amax(0), least if rank == 1 else own, least.view(4, 2)[rank]]
    expected.append(values.mean(0) if rank == 1 else own)
    torch.testing.assert_close(results, expected, equal_nan=True)


def twins(rank):
    """Two groups of the same ranks keep their data apart, and sums round once."""
    b = dtopt.Builder(dp=4)
    groups, kind = [b.group(name, axes=["dp"]) for name in "gh"], "bf16"
    f = b.entry("batched", program="main", ranks=b.ranks(dp=0))
    terms = [f.argument(dtopt.TensorType([64], kind)) for _ in groups]
    with f.start() as batch:
        for term, group in zip(terms, groups, strict=True):
            f.all_reduce(term, group, "sum")
    f.returns(*f.wait(batch))
    f = b.entry("reversed", program="main", ranks=b.ranks(dp=[1, 2, 3]))
    terms = [f.argument(dtopt.TensorType([64], kind)) for _ in groups]
    second = f.all_reduce(terms[1], groups[1], "sum")
    f.returns(f.all_reduce(terms[0], groups[0], "sum"), second)
    job = dtopt.Job(b.module().compile(), Communicator())
    own = torch.full([64], 256.0 if rank == 0 else 0.875, dtype=torch.bfloat16)
    results = [torch.from_dlpack(r).tolist() for r in job.call("main", own, -own)]
    assert results == [[258] * 64, [-258] * 64], results


def mapped():
    return Path("/proc/self/maps").read_text().count("dtopt-buckets")


def sharing(rank):
    """With two nodes, with hybrid sharding, and where one rank can share nothing."""
    for per_node, shard, is_limited, segments in [
        (4, ["a", "b"], False, 4),
        (2, ["a", "b"], False, 2),
        (4, ["b"], False, 2),
        (4, ["a", "b"], True, 0),
    ]:
        b = dtopt.Builder(a=2, b=2, ranks_per_node=per_node)
        color = b.color("c", b.group("all", ["a", "b"]), shard=b.group("shard", shard))
        b.param("w", [100_000], optimizer=(sgd := b.rule("sgd")), color=color)
        f = b.entry("main")
        f.sync_grads()
        f.step(sgd, f.constant(1))
        compiled, communicator = b.module().compile(), Communicator()
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        if is_limited and rank == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
        job = dtopt.Job(compiled, communicator)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert mapped() == segments, (per_node, shard, mapped())
        gradient = torch.from_dlpack(job.params["w"].gradient)
        for _ in range(2):
            gradient += torch.arange(100_000) * (rank + 1)
            job.call("main")
        assert torch.from_dlpack(job.params["w"].data).equal(
            torch.arange(100_000) * -5.0
        )
        del job, gradient
        assert mapped() == 0
        communicator.close()


def dropped(rank):
    """Groups whose end is collective, as NCCL's is, wait until all have let go."""

    def make():
        optimizer = Optimizer([torch.zeros(9, requires_grad=True)])
        optimizer.step()
        return optimizer

    with (
        mock.patch.object(Connections, "ends_together", return_value=True),
        mock.patch.object(Connections, "close", autospec=True) as close,
    ):
        first, kept = make(), []
        for turn, closed in enumerate([0, 1]):
            if turn == rank:
                first.close()
            assert close.call_count == 0
            kept.append(make())
            assert close.call_count == closed


def killed(rank):
    """The shared loop notices a dead neighbour."""
    optimizer = Optimizer(
        [torch.zeros(9, requires_grad=True)], find_unused_parameters=False
    )
    optimizer.step()
    assert mapped() == 2
    if rank == 1:
        os._exit(0)
    with refused("Connection (closed|reset)|Broken pipe|Read error"):
        optimizer.step()
    os._exit(0)


@pytest.mark.parametrize("check", [transfers, narrow_types, extremes, twins, sharing])
def test_on_four_ranks(check):
    on_ranks(4, check)


@pytest.mark.parametrize("check", [dropped, killed])
def test_on_two_ranks(check):
    on_ranks(2, check)
