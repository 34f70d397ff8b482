"""Models under FSDP2, HSDP and tensor parallelism train as on one device."""
# REQUIRES: torch
# RUN: %pytest %s

import tempfile
from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from dtensors import (
    assert_weights,
    backward,
    cut,
    groups_of,
    mesh_of,
    new_model,
    shard,
    train,
    weights_of,
    whole,
)
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_state_dict,
    set_state_dict,
)
from torch.distributed.tensor import DTensor, Partial, Replicate
from torch.distributed.tensor.placement_types import _StridedShard
from torch_ranks import on_ranks, refused

import dtopt.torch
from dtopt.torch.communicator import Communicator

NORMUON = {"rule": "normuon", "lr": 0.02, "iteration_dtype": torch.float64}


def optimizer_for(model, /, **options):
    return dtopt.torch.Optimizer(groups_of(model, NORMUON), lr=0.01, **options)


def unbroken(steps, **options):
    """The weights on one device. Call it where there is no process group."""
    model = new_model()
    train(model, optimizer_for(model, **options), range(steps))
    return weights_of(model)


@pytest.fixture(scope="module")
def plain():
    return unbroken(4)


def follows_one_device(wanted, rank):
    """Norms are on a smaller mesh under 2D, and plain under tensor parallelism."""
    for sizes in {"dp": 4}, {"copy": 2, "dp": 2}, {"dp": 2, "tp": 2}, {"tp": 4}:
        mesh = mesh_of(**sizes)
        model = shard(new_model(), mesh)
        train(model, optimizer_for(model, max_grad_norm=0.3), range(3), mesh)
        assert_weights(model, wanted)


def is_like_stock(rank):
    mesh = mesh_of(copy=2, dp=2)
    ours, theirs = shard(new_model(), mesh), shard(new_model(), mesh)
    optimizer = dtopt.torch.Optimizer(ours.parameters(), lr=0.01)
    stock = torch.optim.AdamW(theirs.parameters(), lr=0.01)
    addresses = [p.to_local().data_ptr() for p in ours.parameters()]
    for step in range(2):
        for model, each in (ours, optimizer), (theirs, stock):
            each.zero_grad()
            backward(model, step, mesh)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            model[2].bias.grad = None if step else model[2].bias.grad
            each.step()
    assert_weights(ours, weights_of(theirs))
    assert addresses == [p.to_local().data_ptr() for p in ours.parameters()]
    for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        if other.grad is not None:
            torch.testing.assert_close(whole(own.grad), whole(other.grad))
        for key, value in stock.state[other].items():
            shown = optimizer.state[own][key]
            assert getattr(shown, "placements", 0) == getattr(value, "placements", 0)
            torch.testing.assert_close(whole(shown), whole(value))

    # Edits of the state count, and either optimizer takes the other's.
    for model, each in (ours, optimizer), (theirs, stock):
        each.state[model[2].weight]["exp_avg"].zero_()
        each.state[model[2].weight]["step"].fill_(7)
        del each.state[model[0].up.weight]
        train(model, each, [2], mesh)
    assert_weights(ours, weights_of(theirs))
    optimizer.load_state_dict(stock.state_dict())
    train(ours, optimizer, [3], mesh)
    train(theirs, stock, [3], mesh)
    assert_weights(ours, weights_of(theirs))


def sums_partial_gradients_and_parts_copies(rank):
    mesh = mesh_of(tp=4)
    ones = torch.ones(5, dtype=torch.float64)
    norm, own = nn.Parameter(cut(ones, mesh, [])), nn.Parameter(ones.clone())
    optimizer = dtopt.torch.Optimizer([norm, own], lr=1, rule="sgd", momentum=0.5)
    for own_gradient, squares in (1, 5 * 36 + 5), (rank, 5 * 36 + 5 * 14):
        norm.grad = DTensor.from_local(ones * rank, mesh, [Partial()])
        own.grad = ones * own_gradient
        assert abs(optimizer.clip_grad_norm_(1e9).item() ** 2 - squares) < 1e-9
        optimizer.step()
    torch.testing.assert_close(norm.to_local(), ones * (1 - 6 - 9))
    torch.testing.assert_close(own, ones * (1 - 1 - (0.5 + rank)))

    with tempfile.TemporaryDirectory() as folder:
        dist.broadcast_object_list(path := [f"{folder}/file"])
        optimizer.save(path[0])
        fresh = nn.Parameter(ones.clone())
        params = [nn.Parameter(cut(ones, mesh, [])), fresh]
        dtopt.torch.Optimizer(params, rule="sgd", momentum=0.5).load(path[0])
        torch.testing.assert_close(fresh, own)
        dist.barrier()


def stages_act_apart_until_they_share_a_norm(rank):
    mesh = mesh_of(pp=2, dp=2)["dp"]
    value = torch.full((3, 2), 1.0 + rank // 2, dtype=torch.float64)
    params = [nn.Parameter(cut(value, mesh, [(0, 0)])) for _ in range(1 + rank // 2)]
    optimizers = [dtopt.torch.Optimizer([p], lr=0.5, rule="sgd") for p in params]
    for param, optimizer in zip(params, optimizers, strict=True):
        param.grad = cut(value, mesh, [(0, 0)])
        optimizer.step()
        torch.testing.assert_close(whole(param), value / 2)
    assert abs(optimizers[0].clip_grad_norm_(1).item() ** 2 - 6 * (1 + 4)) < 1e-9


def collectives_do_not_grow_with_matrices(rank):
    mesh, counts = mesh_of(copy=2, dp=2), []
    for matrices in 8, 64:
        params = [
            nn.Parameter(cut(torch.eye(16), mesh, [(1, 0)])) for _ in range(matrices)
        ]
        optimizer = dtopt.torch.Optimizer(params, rule="muon")
        for param in params:
            param.grad = param.detach().clone()
        start = Communicator._start
        with mock.patch.object(Communicator, "_start", autospec=True) as spy:
            spy.side_effect = start
            optimizer.step()
        counts.append(spy.call_count)
    assert counts[0] == counts[1] > 0, counts


def refuses_by_name(rank):
    mesh, ones = mesh_of(dp=4), torch.ones(2, 4)
    for placement, local, words in (
        (Partial(), ones, "sharded or replicated"),
        (_StridedShard(0, split_factor=2), ones, "several blocks"),
        (torch.distributed.tensor.Shard(0), torch.ones(5 - 4 * bool(rank), 4), "chunk"),
    ):
        tensor = DTensor.from_local(
            local, mesh, [placement], shape=(8, 4), stride=(4, 1)
        )
        with refused(f"'odd' has the placements .*{words}"):
            dtopt.torch.Optimizer([("odd", nn.Parameter(tensor))])
    copies = [DTensor.from_local(torch.eye(64), mesh, [Replicate()]) for _ in range(4)]
    params = [(f"w{n}", nn.Parameter(copy)) for n, copy in enumerate(copies)]
    with refused("'w0' is a DTensor, whose gradient PyTorch syncs"):
        dtopt.torch.Optimizer([{"params": params, "process_group": mesh}])
    optimizer = dtopt.torch.Optimizer(params * 1, rule="muon", ns_steps=50)
    for _, param in params:
        param.grad = DTensor.from_local(torch.eye(64) + rank, mesh, [Replicate()])
    with refused("the gradient of 'w.' differs between rank 0 and rank 1"):
        optimizer.step()
    torch.testing.assert_close(params[0][1].to_local(), torch.eye(64))


def follows_an_evaluation(rank):
    """A forward pass alone leaves the root's gathered copies in the model."""
    mesh, batch = mesh_of(dp=4), torch.ones(1, 7, dtype=torch.float64)
    saved, loaded = (shard(new_model(), mesh) for _ in range(2))
    first, second = (optimizer_for(m, model=m) for m in (saved, loaded))
    train(saved, first, [0], mesh)
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        dist.broadcast_object_list(path := [f"{folder}/file"])
        expected = saved(batch)
        first.save(path[0])
        loaded(batch)
        second.load(path[0])
        torch.testing.assert_close(loaded(batch), expected)
    with refused("'2.weight' is FSDP's gathered copy.*reshard"):
        optimizer_for(loaded)


def sees_gradients_that_follow_the_clipping(wanted, rank):
    mesh = mesh_of(dp=4)
    model = shard(new_model(), mesh)
    optimizer = optimizer_for(model)
    for is_dropped in True, False:
        backward(model, 0, mesh)
        optimizer.clip_grad_norm_(0.1)
        if is_dropped:
            model.zero_grad()
        backward(model, 1, mesh)
        with refused("changed after clip_grad_norm_.*optimizer's zero_grad"):
            optimizer.step()
        optimizer.zero_grad()
    train(model, optimizer, range(4), mesh)
    assert_weights(model, wanted)


def resumed(folder, sizes, steps, how, wanted=None):
    """Goes on from the last call's checkpoint, and leaves the next."""

    def run(rank):
        mesh = mesh_of(**sizes)
        model = shard(new_model(), mesh)
        optimizer = optimizer_for(model)
        options = StateDictOptions(flatten_optimizer_state_dict=how == "flat")
        before, after = (f"{folder}/{how}{n}" for n in (steps[0], steps[-1] + 1))

        def state():
            pair = get_state_dict(model, optimizer, options=options)
            return dict(
                zip(("model_state_dict", "optim_state_dict"), pair, strict=True)
            )

        if steps[0] and how == "file":
            optimizer.load(before)
        elif steps[0]:
            dcp.load(loaded := state(), checkpoint_id=before)
            set_state_dict(model, optimizer, **loaded, options=options)
        train(model, optimizer, steps, mesh)
        optimizer.save(after) if how == "file" else dcp.save(
            state(), checkpoint_id=after
        )
        if wanted:
            assert_weights(model, wanted)

    return run


def test_follows_one_device():
    on_ranks(4, partial(follows_one_device, unbroken(3, max_grad_norm=0.3)))


def test_sees_gradients_that_follow_the_clipping(plain):
    on_ranks(4, partial(sees_gradients_that_follow_the_clipping, plain))


@pytest.mark.parametrize(
    "check",
    [
        is_like_stock,
        sums_partial_gradients_and_parts_copies,
        stages_act_apart_until_they_share_a_norm,
        collectives_do_not_grow_with_matrices,
        refuses_by_name,
        follows_an_evaluation,
    ],
)
def test_on_four_ranks(check):
    on_ranks(4, check)


def test_a_run_moves_between_layouts(tmp_path, plain):
    ways = "nested", "flat", "file"
    hsdp = [resumed(tmp_path, {"copy": 2, "dp": 2}, [0], how) for how in ways]
    both = [resumed(tmp_path, {"dp": 2, "tp": 2}, [1], how) for how in ways]
    on_ranks(4, *hsdp, *both)

    # The file passes through a run on one device.
    model = new_model()
    optimizer = optimizer_for(model)
    optimizer.load(f"{tmp_path}/file2")
    train(model, optimizer, [2])
    optimizer.save(f"{tmp_path}/file3")
    on_ranks(
        3,
        resumed(tmp_path, {"dp": 3}, [2, 3], "nested", plain),
        resumed(tmp_path, {"dp": 3}, [2, 3], "flat", plain),
        resumed(tmp_path, {"dp": 3}, [3], "file", plain),
    )


def test_rounding_depends_on_no_layout():
    def run(mesh=None):
        draws = torch.randn(4, 5, 6, 7, generator=torch.Generator().manual_seed(0))
        cuts = [(1, 2), (0, 1)]
        value, *grads = (cut(t, mesh, cuts) if mesh else t for t in draws.bfloat16())
        param = nn.Parameter(value.clone())
        optimizer = dtopt.torch.Optimizer([param], state_dtype=torch.bfloat16)
        for grad in grads:
            param.grad = grad.clone()
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        state = optimizer.state_dict()["state"][0]
        return {key: whole(value) for key, value in state.items()}

    for state in on_ranks(4, lambda rank: run(mesh_of(a=2, b=2))):
        torch.testing.assert_close(state, run(), rtol=0, atol=0)
