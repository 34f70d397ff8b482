"""Scripts to trace: `cases.py BACKEND CASE`. A comment names a line for the test."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn

backend, case, *rest = sys.argv[1:]
dist.init_process_group(backend)
rank, world = dist.get_rank(), dist.get_world_size()
after, before = (rank + 1) % world, (rank - 1) % world
if backend != "gloo" and torch.cuda.is_available():
    torch.cuda.set_device(rank)
    torch.set_default_device("cuda")
x = torch.full((4,), rank + 1.0)


def values():
    """Every kind of call gives what the real one would, on 3 ranks."""

    def got(call, tensor, *args, **kwargs):
        call(tensor, *args, **kwargs)
        return (
            torch.cat(tensor).tolist() if isinstance(tensor, list) else tensor.tolist()
        )

    def own():
        return torch.tensor([rank + 1.0])

    def room(*sizes):
        return [torch.empty(size) for size in sizes]

    op, row = dist.ReduceOp, torch.arange(3.0) + 10 * rank
    for reduction, total in [
        (op.SUM, 6),
        (op.AVG, 2),
        (op.PRODUCT, 6),
        (op.MIN, 1),
        (op.MAX, 3),
    ]:
        assert got(dist.all_reduce, own(), reduction) == [total]
    assert got(dist.all_reduce, torch.tensor(1 << rank, dtype=torch.uint8), op.BOR) == 7
    assert got(dist.all_reduce, own().bfloat16()) == [6]
    assert got(dist.all_reduce, torch.tensor([rank == 1])) == [True]
    assert got(dist.all_reduce, torch.empty(0)) == []
    assert got(dist.all_reduce, torch.eye(2).T[:, :1]) == [[3], [0]]
    assert got(dist.reduce, own(), 1) == [6 if rank == 1 else rank + 1]
    assert got(dist.broadcast, own(), 2) == [3]
    assert got(dist.all_gather, room(1, 1, 1), own()) == [1, 2, 3]
    assert got(dist.all_gather, room(1, 2, 3), own().repeat(rank + 1)) == [
        1,
        2,
        2,
        3,
        3,
        3,
    ]
    assert got(dist.all_gather_into_tensor, torch.empty(3), own()) == [1, 2, 3]
    assert got(dist.reduce_scatter_tensor, own(), row) == [30 + 3 * rank]
    assert got(dist.reduce_scatter, own(), list(row.split(1))) == [30 + 3 * rank]
    assert got(dist.all_to_all_single, torch.empty(3), row) == [
        rank,
        10 + rank,
        20 + rank,
    ]
    uneven = got(
        dist.all_to_all_single,
        torch.empty(6),
        own().repeat(3 * rank + 3),
        [1, 2, 3],
        [rank + 1] * 3,
    )
    assert uneven == [1, 2, 2, 3, 3, 3]
    assert got(dist.scatter, own(), list(row.split(1)) if rank == 1 else None, 1) == [
        10 + rank
    ]
    parts = room(1, 1, 1)
    dist.gather(own(), parts if rank == 2 else None, 2)
    assert rank != 2 or torch.cat(parts).tolist() == [1, 2, 3]
    sparse = torch.eye(2).to_sparse()
    dist.all_reduce(sparse)
    assert sparse.to_dense().trace() == 6

    objects = [{"from": rank, "padding": "x" * 100 * rank}]
    dist.broadcast_object_list(objects, 1)
    assert objects[0]["from"] == 1
    everyone = [None] * 3
    dist.all_gather_object(everyone, "x" * rank)
    assert everyone == ["", "x", "xx"]
    dist.gather_object(rank, everyone if rank == 0 else None)
    dist.scatter_object_list(objects, everyone)
    assert objects == [rank]

    group = dist.group.WORLD
    assert functional.all_reduce(own(), "sum", group).tolist() == [6]
    assert functional.all_gather_tensor(own(), 0, group).tolist() == [1, 2, 3]
    assert functional.reduce_scatter_tensor(row, "sum", 0, group).tolist() == [
        30 + 3 * rank
    ]
    assert dist.all_reduce(own(), async_op=True).get_future().wait()[0] == 6
    work = dist.all_reduce(polled := own(), async_op=True)
    while not work.is_completed():
        time.sleep(0.001)
    assert polled == 6
    with dist._coalescing_manager():
        dist.all_reduce(one := own())
        dist.all_reduce(two := own().repeat(2))
    assert one.tolist() + two.tolist() == [6, 6, 6]

    y = torch.empty(4)
    batch = [dist.P2POp(dist.isend, x, after), dist.P2POp(dist.irecv, y, before)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    assert y[0] == before + 1

    # Rank 2 is position 1 of this group.
    ends = dist.new_group([0, 2])
    if rank != 1:
        assert got(dist.broadcast, own(), 2, ends) == [3]
    store = dist.TCPStore("localhost", 1, world, rank == 0)
    store.set(f"key {rank}", "value")
    assert store.get(f"key {after}") == b"value" and 0 < store.add("count", 1) <= 3
    assert dist.get_backend() == backend


def tags():
    if rank == 0:
        works = [dist.isend(x * tag, 1, tag=tag) for tag in (1, 2)]
        assert dist.recv(x) == 1
        [work.wait() for work in works]
    else:
        for tag in (2, 1):
            dist.recv(x, 0, tag=tag)
            assert x[0] == tag
        dist.send(x, 0)
    dist.monitored_barrier()


def gpu():
    assert torch.cuda.is_available() and torch.cuda.device_count() == world
    torch.set_default_device(None)
    start, end = (
        torch.cuda.Event(enable_timing=True),
        torch.cuda.Event(enable_timing=True),
    )
    start.record()
    noise = torch.randn(4, device=rank, generator=torch.Generator("cuda"))
    with torch.cuda.stream(torch.cuda.Stream()), torch.device("cuda"):
        layer = nn.Linear(4, 4).to(rank).cuda()
    with torch.Stream(device="cuda") as side:
        torch.Event(device=f"cuda:{rank}").record(side)
        torch.accelerator.current_stream().wait_stream(side)
    with torch.autocast("cuda"):
        y = torch.utils.checkpoint.checkpoint(
            lambda t: layer(t + torch.ones(4, device="cuda")),
            noise.pin_memory().to(f"cuda:{rank}", non_blocking=True),
            use_reentrant=False,
        )
    assert y.dtype == torch.float16
    torch.amp.GradScaler().scale(y.sum()).backward()
    dist.all_reduce(layer.weight.grad)
    torch.save(x, file := Path(rest[0], f"x{rank}"))
    assert torch.load(file, map_location=f"cuda:{rank}").equal(x)
    torch.cuda.synchronize()
    end.record()
    assert start.elapsed_time(end) > 0 and torch.cuda.max_memory_allocated() == 0
    assert torch.cuda.memory_stats()["allocated_bytes.all.peak"] == 0
    kind = torch.accelerator.current_accelerator(check_available=True)
    for device in [kind, "cuda", torch.device(f"{kind}:{rank}")]:
        assert dist.get_default_backend_for_device(device) == "nccl"
    assert dist.get_default_backend_for_device(torch.device("cpu")) == "gloo"
    with torch.random.fork_rng(devices=[rank]):
        assert x.type("torch.cuda.HalfTensor").dtype == torch.float16


def other_tags():
    if rank == 0:
        dist.send(x, 1, tag=1)
    else:
        dist.recv(x, 0, tag=2)


def outlived_by_thread():
    threading.Timer(0.2 * rank, dist.barrier).start()
    sys.exit()


def position_as_root():
    group = dist.new_group([1, 2])
    if rank:
        dist.broadcast(x, 0, group)


def batch_norm():
    torch.manual_seed(0)
    whole, plain = torch.randn(6, 3, 5), nn.BatchNorm1d(3)
    synced = nn.parallel.DistributedDataParallel(nn.SyncBatchNorm(3).cuda())
    own = synced(whole.chunk(2)[rank])
    torch.testing.assert_close(own, plain(whole).chunk(2)[rank])
    torch.testing.assert_close(synced.module.running_var, plain.running_var)
    own.sum().backward()


def scalar_as_vector():
    dist.recv(torch.empty(1), 0) if rank else dist.send(torch.tensor(1.0), 1)


def mesh():
    whole = dist.device_mesh.init_device_mesh(
        "cuda", (2, 1, 2), mesh_dim_names=("a", "b", "c")
    )
    dist.all_reduce(x, group=whole["a", "b"]._flatten().get_group())
    dist.all_reduce(x, group=whole["c"].get_group())
    assert x[0] == 10
    dist.barrier(dist.split_group(split_ranks=[[0, 3], [1, 2]]))
    dist.barrier(dist.new_subgroups(2)[0])
    dist.destroy_process_group()
    dist.init_process_group("gloo")
    dist.barrier()


def only_on_rank_0():
    if rank == 0:
        dist.all_reduce(x)  # lonely


def kinds():
    if rank == 2:
        dist.barrier()  # barrier
    else:
        dist.all_reduce(x)  # not barrier


def roots():
    group = dist.new_group([1, 2])
    if rank:
        dist.broadcast(x, rank, group)  # own root


def reductions():
    dist.all_reduce(x, dist.ReduceOp.MAX if rank else dist.ReduceOp.SUM)  # reduction


def shapes():
    for _ in range(3):
        dist.all_reduce(torch.ones(3 if rank == 1 else 4))  # shape


def bytes_signed():
    dist.all_reduce(x.to(torch.uint8 if rank else torch.int8))  # signed


def splits():
    dist.all_to_all_single(torch.empty(4), x, [2, 2], [1, 3])  # splits


def send_first():
    dist.send(x, after)  # send first
    dist.recv(x, before)  # then receive


def recv_first():
    dist.recv(x, before)  # receive first
    dist.send(x, after)  # then send


def unbatched():
    for work in [dist.isend(x, after), dist.irecv(x.clone(), before)]:  # unbatched
        work.wait()


def two_groups(**options):
    groups = [dist.new_group(), dist.new_group()]
    own, other = groups[rank], groups[1 - rank]
    first = dist.all_reduce(x, group=own, **options)  # first group
    second = dist.all_reduce(x.clone(), group=other, **options)  # second group
    return first, second


def two_groups_at_once():
    for work in two_groups(async_op=True):
        work.wait()


def uneven_batches():
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 1))
    for _ in range(3 + rank):
        model(x).backward()  # backward


def objects_on_one():
    if rank == 0:
        dist.broadcast_object_list(["settings"])  # objects
    else:
        objects = [None]
        dist.all_gather_object(objects * world, 1)
    dist.barrier()


def functional_types():
    own = x.double() if rank else x
    functional.all_reduce(own, "sum", dist.group.WORLD).sum()  # functional


def steered():
    group = dist.new_group()
    dist.broadcast(flag := torch.ones(1, dtype=torch.int64 if rank else torch.int32), 0)
    if flag.item():
        dist.barrier(group)  # steered


def overwrites():
    dist.recv(x, before)
    if rank:
        Path(rest[0], "checkpoint").write_text("garbage")
    torch.save(x, Path(rest[0], "checkpoint"))


def overwrites_with_safetensors():
    dist.recv(x, before)
    from safetensors.torch import save_file

    save_file({"x": x}, Path(rest[0], "checkpoint"))


def serves_forever():
    while rank == 0:
        dist.recv(x, 1)  # serve


def exits_at_once():
    if rank == 1:
        os._exit(0)  # at once
    [dist.barrier() for _ in range(1)]  # comprehension


def exits():
    if rank == 1:
        sys.exit()  # exit
    dist.barrier()  # left alone


def store_wait():
    store = dist.distributed_c10d._get_default_store()
    if rank == 0:
        store.get("ready")  # store
    dist.barrier()
    store.set("ready", "yes")


def any_source():
    if rank == 0:
        dist.recv(x)  # anyone


def own_groups():
    group = dist.new_group([rank, after])  # own group
    dist.barrier(group)


def raises():
    if rank == 1:
        raise RuntimeError("out of data")  # raise
    dist.barrier()  # orphan


def raises_beside_hang():
    assert rank < 2
    dist.recv(x, 1 - rank)


def killed():
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()


def spins():
    while rank == 1: pass  # spin  # noqa: E701  # fmt: skip
    dist.barrier()


def endless():
    while True:
        dist.all_reduce(x)


globals()[case]()
dist.destroy_process_group()
