"""Scripts that choose their own devices: `on_gpus.py BACKEND CASE [WAY] FOLDER`."""

import copy
import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.nn.parallel import DistributedDataParallel

backend, case, *way, folder = sys.argv[1:]
rank = int(os.environ["RANK"])
gpu, cpu = torch.device("cuda", rank), torch.device("cpu")


def join(**options):
    torch.cuda.set_device(gpu)
    dist.init_process_group(backend, **options)


def reload(tensor, device):
    torch.save(tensor, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), map_location=device)


def tracking():
    assert torch.cuda.current_device() == 0
    join()
    host = torch.ones(2)
    x = host.to(gpu)
    assert (host.device, x.is_cuda, x.get_device()) == (cpu, True, rank)
    assert x.cuda() is x and x.to("cuda") is x and host.cpu() is host
    with torch.cuda.device(1 - rank):
        assert host.cuda().device.index == 1 - rank
    with gpu:
        layer = nn.Linear(2, 2)
    model = DistributedDataParallel(nn.BatchNorm1d(2).to(x), device_ids=[rank])
    y = model(torch.randn(3, 2))
    y.register_hook(lambda g: dist.all_reduce(torch.ones(1, device=g.device)))
    layer(y).sum().backward()
    optimizer = torch.optim.Adam(layer.parameters())
    optimizer.step()
    mesh = dist.device_mesh.init_device_mesh("cuda", (2,))
    for tensor in [
        y.detach(),
        x[:1] * torch.tensor(2.0),
        x.new_zeros(1),
        torch.cat([x, x]).half(),
        torch.zeros_like(host, device=x.device.type),
        torch.zeros(1, device=str(x.device)),
        torch.zeros(1, device=mesh.device_type),
        torch.as_tensor(host, device=rank),
        torch.cuda.LongTensor([1]),
        host.type(torch.cuda.FloatTensor),
        host.type_as(x),
        copy.deepcopy(x),
        host.to(model.device_type),
        reload(host, gpu),
        layer.weight.grad,
        optimizer.state[layer.bias]["exp_avg"],
        nn.Linear(1, 1, device="meta").to_empty(device=gpu).bias.data,
        ThreadPoolExecutor(1).submit(host.to, gpu).result(),
        host.to(tensor=x),
        reload(x, None),
    ]:
        assert tensor.device == gpu, tensor
        dist.all_reduce(tensor)
    assert x.type() == "torch.cuda.FloatTensor"
    assert host.device == cpu and host.tolist() == [1, 1]
    assert layer.to("cpu").weight.device == cpu
    dist.all_reduce(host, group=dist.new_group(backend="gloo"))


def cpu_tensors():
    join()
    x, world = torch.ones(2, device=gpu), dist.group.WORLD
    dist.broadcast(torch.empty(2) if rank else x, 0)  # cpu new
    dist.all_reduce(torch.tensor([x.sum(), x.max()]))  # cpu list
    dist.all_reduce(x.cpu()[:1] + 1)  # cpu copied
    dist.all_reduce(torch.LongTensor([1]))  # cpu legacy
    dist.all_reduce(torch.from_numpy(x.cpu().numpy()))  # cpu numpy
    dist.all_reduce(reload(x, "cpu"))  # cpu loaded
    dist.all_reduce(x.type(torch.FloatTensor))  # cpu typed
    dist.all_reduce(torch.Tensor([1]))  # cpu listed
    dist.all_gather([torch.empty(2), torch.empty(2)], x)  # cpu part
    dist.all_reduce(torch.normal(0.0, 1.0, (2,)))  # cpu drawn
    dist.broadcast(torch.cuda.get_rng_state(), 0)  # cpu state
    dist.broadcast(torch.frombuffer(bytearray(2), dtype=torch.uint8), 0)  # cpu buffer
    dist.all_reduce(*torch.utils.data.DataLoader([1.0], num_workers=1))  # cpu worker
    functional.all_reduce(torch.ones(1), "sum", world).sum()  # cpu functional
    DistributedDataParallel(nn.Linear(1, 1))  # cpu ddp


def shared_gpu(way):
    bound = torch.device("cuda:0") if way == "bound" else None
    dist.init_process_group(backend, device_id=bound)  # shared bound
    x = torch.ones(1, device="cuda")
    if way == "tensor":
        dist.all_reduce(x)  # shared tensor
    elif way == "objects":
        dist.all_reduce(x.to(gpu))
        dist.broadcast_object_list([1])  # shared objects
    elif way == "ddp":
        DistributedDataParallel(nn.Linear(1, 1).cuda())  # shared ddp
    elif way == "late":
        torch.cuda.set_device(rank)
        dist.all_reduce(x * 2)  # shared late
    elif way == "send":
        (dist.recv if rank else dist.send)(x, 1 - rank)  # shared send
    elif way == "loaded":
        torch.cuda.set_device(rank)
        dist.all_reduce(reload(x, None))  # shared loaded
    elif way == "thread":
        torch.cuda.set_device(rank)
        dist.all_reduce(ThreadPoolExecutor(1).submit(x.cuda).result())  # shared thread
    elif way == "hidden":
        os.environ["CUDA_VISIBLE_DEVICES"] = str(rank)
        dist.all_reduce(x.cuda())  # shared hidden
    elif way == "fsdp":
        from torch.distributed.fsdp import fully_shard

        fully_shard(nn.Linear(2, 2))(x.expand(2))  # shared fsdp
    dist.barrier()


def own_gpu(way):
    if way == "visible":
        os.environ["CUDA_VISIBLE_DEVICES"] = str(rank)
        dist.init_process_group(backend)
    else:
        dist.device_mesh.init_device_mesh("cuda", (2,))
    dist.all_reduce(torch.ones(1).cuda())


def in_backward():
    dist.init_process_group(backend)
    x = torch.ones(1, device=gpu, requires_grad=True)
    x.register_hook(lambda _: dist.all_reduce(torch.ones(1).cuda()))
    (2 * x).backward()


def numbered(way):
    if way == "visible":
        os.environ["CUDA_VISIBLE_DEVICES"] = str(rank)
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) if way == "local" else rank)
    dist.init_process_group(backend)
    dist.all_reduce(torch.ones(1).cuda())  # numbered


def fsdp1():
    from torch.distributed.fsdp import CPUOffload, FullyShardedDataParallel

    join()
    for model in [
        FullyShardedDataParallel(nn.Linear(2, 2), device_id=gpu),
        FullyShardedDataParallel(nn.Linear(2, 2).cuda()),
        FullyShardedDataParallel(nn.Linear(2, 2), cpu_offload=CPUOffload(True)),
    ]:
        model(torch.ones(2, device=gpu)).sum().backward()


def two_machines():
    dist.init_process_group(backend)
    dist.all_reduce(torch.ones(1, device=rank % 4))


def only_saves():
    join()
    torch.save(rank, f"{folder}/state{rank}")


def first_batch(way):
    join(device_id=gpu if way == "bound" else None)
    x, group = torch.ones(1, device=gpu), None
    if way == "new_group":
        dist.barrier()
        group = dist.new_group()
    if rank < 2:
        op = dist.P2POp(dist.irecv if rank else dist.isend, x, 1 - rank, group)
        dist.batch_isend_irecv([op])[0].wait()  # first batch


def swapped(way):
    join()
    a, b = torch.ones(2, 1, device=gpu)

    def total(tensor):
        dist.all_reduce(tensor)

    def first():
        total(a)  # swapped helper

    def second():
        total(b)

    if way == "helper":
        for step in [second, first] if rank else [first, second]:
            step()
    elif way == "keys":
        for _, value in sorted({"a": a, "b": b}.items(), reverse=rank == 1):
            dist.all_reduce(value)  # swapped keys
    elif way == "lookups":
        metrics = {"b": b, "a": a} if rank else {"a": a, "b": b}
        [dist.all_reduce(metrics[key]) for key in metrics]  # swapped lookups
    elif rank == 0:
        dist.broadcast(a, 0)  # swapped branches
        dist.broadcast(b, 0)
    else:
        dist.broadcast(b, 0)
        dist.broadcast(a, 0)


def taking_turns():
    join()
    own, room = torch.ones(2, 1, device=gpu)
    for turn in range(2):
        is_mine = turn == rank
        if is_mine:
            dist.broadcast(own, turn)
        else:
            dist.broadcast(room, turn)
        if turn == rank:
            dist.all_reduce(own)
        else:
            dist.all_reduce(room.zero_())
        if is_mine:
            dist.reduce(own, 0)
            continue
        dist.reduce(room, 0)
    # Nothing is looked up by these.
    for file in ["a", "b"] if rank else ["b", "a"]:
        dist.all_reduce(own * len(file))


def saves_alone(way):
    from torch.distributed import checkpoint

    join()
    x = torch.ones(1, device=gpu)
    if rank == 0:
        checkpoint.save({"x": x}, checkpoint_id=f"{folder}/alone")  # save
    elif way == "reduces":
        dist.all_reduce(x)


globals()[case](*way)
