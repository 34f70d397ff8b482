# REQUIRES: torch
# RUN: %pytest %s
"""A model in DDP behaves as under a stock optimizer, with its state sharded."""

import copy
import itertools
from contextlib import suppress
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint import state_dict as dsd
from torch.nn.parallel import DistributedDataParallel as Wrapper
from torch_ranks import on_ranks, refused

from dtopt.optimizer.weights import Weights
from dtopt.torch import Optimizer, ShardedState

STOCK = torch.optim.AdamW


def mlp(seed=0, width=70):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(8, width), nn.Tanh(), nn.Linear(width, 4))


def backward(run, step=0):
    torch.manual_seed(10 * step + dist.get_rank())
    run(torch.randn(6, 8, dtype=next(run.parameters()).dtype)).square().sum().backward()


def train(run, optimizer, steps=range(3)):
    for step in steps:
        optimizer.zero_grad(set_to_none=step % 2)
        backward(run, step)
        nn.utils.clip_grad_norm_(run.parameters(), 1.0)
        optimizer.step()
    return [(p.detach(), p.grad) for p in run.parameters()]


def as_stock(scenario):
    torch.testing.assert_close(scenario(Optimizer), scenario(STOCK), rtol=0, atol=1e-9)


def in_any_order(rank):
    """Ranks 0 and 2 are one set of replicas, and rank 1 another, with other values."""
    group = [dist.new_group([0, 2]), dist.new_group([1])][rank % 2]

    def scenario(kind):
        model, made = mlp(seed=rank), {}
        actions = {
            "make": lambda: kind(model.parameters(), lr=0.01),
            "cast": model.double,
            "load": lambda: model[2].load_state_dict(mlp(seed=9)[2].state_dict()),
            "wrap": lambda: Wrapper(model, process_group=group),
        }
        for action in order:
            made[action] = actions[action]()
        addresses = [p.data_ptr() for p in model.parameters()]
        result = train(made["wrap"], made["make"])
        assert addresses == [p.data_ptr() for p in model.parameters()]
        return result

    for order in itertools.permutations(["make", "cast", "load", "wrap"]):
        if order.index("cast") < order.index("wrap"):
            as_stock(scenario)


def stages_that_are_wrapped_later(rank):
    group = [dist.new_group([0, 2]), dist.new_group([1])][rank % 2]

    def scenario(kind):
        model = mlp(seed=rank, width=20 + rank % 2).double()
        optimizer = kind(model.parameters(), lr=0.01)
        return train(Wrapper(model, process_group=group), optimizer)

    as_stock(scenario)
    with refused("plans differ: the shape of"):
        Optimizer(mlp(width=20 + rank % 2).parameters()).step()


def keeps_its_memory(_):
    model = mlp()
    addresses = [p.data_ptr() for p in model.parameters()]
    optimizer = Optimizer(model.parameters(), grad_dtype=torch.float64)
    run = Wrapper(model, gradient_as_bucket_view=True)
    assert all(p.grad is None for p in model.parameters())
    train(run, optimizer)
    assert addresses == [p.data_ptr() for p in model.parameters()]
    kept = sum(len(x) for state in optimizer.state.values() for x in state["exp_avg"])
    assert 0 < kept < sum(p.numel() for p in model.parameters()) / 2
    assert [bucket["divisor"] for bucket in optimizer.plan["buckets"]] == [1]


def keeps_no_copy_of_the_weights(_):
    def scenario(kind):
        run = Wrapper(mlp(width=20_000).double())
        options = {"pipeline": {"comm_buffer_mb": 0.1}} if kind is Optimizer else {}
        optimizer = kind(run.parameters(), lr=0.01, **options)
        if kind is Optimizer:
            weights = sum(p.nbytes for p in run.parameters())
            # A third of two moments, and one piece of the all-gather.
            assert optimizer._own.lifecycle.step.engine.job.memory < 0.75 * weights
        return train(run, optimizer)

    as_stock(scenario)


def keeps_no_copy_after_a_save(_):
    model = mlp()
    model[0].weight.data = model[0].weight.data.T.contiguous().T
    run = Wrapper(model)
    optimizer = Optimizer(run.parameters())
    train(run, optimizer)
    optimizer.save("strided.safetensors")
    assert not optimizer._own.lifecycle.step.hosted._copies


def resized_with_half_a_master(_):
    run = Wrapper(mlp().bfloat16())
    optimizer = Optimizer(run.named_parameters(), state_dtype=torch.bfloat16)
    train(run, optimizer)
    run.module[2].bias.data = torch.ones(7, dtype=torch.bfloat16)
    with refused("'module.2.bias' has become"):
        optimizer.recompile()


def tied_after_the_optimizer(_):
    run = Wrapper(nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)))
    optimizer = Optimizer(run.parameters())
    train(run, optimizer)
    run.module[1].weight.data = run.module[0].weight.data
    with refused("two parameters in one memory"):
        train(run, optimizer)


def beside_the_wrapper(rank):
    """What DDP does not sync is each rank's own."""

    def scenario(kind):
        model = mlp(seed=rank).double()
        model._ddp_params_and_buffers_to_ignore = ["2.bias"]
        own = nn.Parameter(torch.full([3], float(rank), dtype=torch.float64))
        optimizer = kind([*model.parameters(), own], lr=0.01)
        run = Wrapper(model)
        for step in range(2):
            optimizer.zero_grad()
            backward(run, step)
            (own * (rank - 1)).sum().backward()
            optimizer.step()
        return [*model.parameters(), own, own.grad]

    as_stock(scenario)


def written_before_the_wrapper(rank):
    """A parameter that turns out to be a rank's own keeps a write to one element."""
    model, own = mlp(), nn.Parameter(torch.full([1000], float(rank)))
    optimizer = Optimizer([*model.parameters(), own])
    own.data[1] = 7
    train(Wrapper(model), optimizer, [0])
    assert own[1] == 7


def written_between_steps(_):
    def scenario(kind):
        run = Wrapper(mlp(width=301).double())
        optimizer, weight = kind(run.parameters()), run.module[0].weight
        train(run, optimizer, [0])
        before = weight.detach().clone()
        train(run, optimizer, [1])
        weight.data.copy_(before)
        train(run, optimizer, [2])
        run.module[0].bias.data[-1] *= -1
        weight.data = weight.data.T.contiguous().T
        return train(run, optimizer, [3, 4])

    as_stock(scenario)


def interrupted_before_the_copy_back(_):
    """Weights that are not row-major are stepped in a copy, which is not kept."""
    model = mlp()
    for layer in model[::2]:
        layer.weight.data = layer.weight.data.T.contiguous().T
        layer.bias.requires_grad_(False)
    check_interrupted(Wrapper(model))


def interrupted_with_weights_that_cannot_move(_):
    """The next step starts from the model's weights, not from the buckets'."""
    model = mlp()
    _views = [param.detach() for param in model.parameters()]
    check_interrupted(model, local_gradients=True)


def check_interrupted(run, **options):
    optimizer = Optimizer(run.parameters(), **options)
    before = copy.deepcopy([weight for weight, _ in train(run, optimizer)])
    interrupt = mock.patch.object(Weights, "copy_out", side_effect=KeyboardInterrupt)
    with interrupt, suppress(KeyboardInterrupt):
        train(run, optimizer, [3])
    optimizer.param_groups[0]["lr"] = 0.0
    after = [weight for weight, _ in train(run, optimizer, [4])]
    torch.testing.assert_close(after, before, rtol=0, atol=0)


def gradients_of_other_forms(rank):
    def scenario(kind):
        run = Wrapper(mlp().double())
        optimizer, layer = kind(run.parameters()), run.module[0]
        backward(run)
        layer.weight.grad = layer.weight.grad.T.contiguous().T
        layer.bias.grad = None
        optimizer.step()
        return train(run, optimizer)

    as_stock(scenario)
    run = Wrapper(mlp())
    optimizer = Optimizer(run.named_parameters())
    backward(run)
    if rank == 1:
        run.module[2].bias.grad = None
    with refused("gradient of 'module.2.bias' differs between rank 0 and rank 1"):
        optimizer.step()


def wrapped_anew_with_its_state(_):
    def scenario(kind):
        model = mlp().double()
        model[0].requires_grad_(False)
        optimizer = kind(model.parameters(), lr=0.01)
        train(Wrapper(model), optimizer)
        model.requires_grad_(True)
        return train(Wrapper(model), optimizer, range(3, 5))

    as_stock(scenario)


def one_rank_saves(rank):
    def scenario(kind):
        run, saved = Wrapper(mlp().double()), []
        optimizer = kind(run.parameters(), lr=0.01)
        train(run, optimizer, [0])
        first = copy.deepcopy(optimizer.state_dict())
        for step in range(1, 6):
            train(run, optimizer, [step])
            if rank == step % 3:
                saved.append(copy.deepcopy(optimizer.state_dict()["state"]))
            if step == 3:
                # The others may load while rank 0 still reads.
                optimizer.load_state_dict(first)
        return saved

    as_stock(scenario)


def edits_of_the_state(_):
    def scenario(kind):
        run = Wrapper(mlp().double())
        optimizer = kind(run.parameters(), lr=0.01)
        train(run, optimizer)
        first, second, third, _ = run.parameters()
        optimizer.state[first]["exp_avg"] = torch.ones_like(first)
        optimizer.state[second]["step"] = torch.tensor(0.0)
        optimizer.state[third]["note"] = "the script's own"
        train(run, optimizer, [3])
        assert optimizer.state[third].pop("note")
        stock = STOCK(run.parameters(), lr=0.01)
        train(run, stock, [4])
        optimizer.state = stock.state
        return train(run, optimizer, [5])

    as_stock(scenario)
    run = Wrapper(mlp())
    optimizer = Optimizer(run.parameters())
    optimizer.state = Optimizer(run.parameters()).state
    with refused("cannot be assigned; use load_state_dict"):
        optimizer.step()
    optimizer.close()
    with refused("has been closed"):
        optimizer.state_dict()


def other_ways_to_save(_):
    def make():
        model = mlp().double()
        optimizer = Optimizer(model.named_parameters(), lr=0.01)
        return Wrapper(model), optimizer

    run, optimizer = make()
    train(run, optimizer)
    flat = dsd.StateDictOptions(flatten_optimizer_state_dict=True)
    weights = copy.deepcopy(run.state_dict())
    flattened = dsd.get_optimizer_state_dict(run, optimizer, options=flat)
    optimizer.save("run.safetensors")
    dcp.save({"o": ShardedState(optimizer)}, checkpoint_id="run")
    wanted = train(run, optimizer, range(3, 5))
    for load in (
        lambda _, new: new.load("run.safetensors"),
        lambda _, new: dcp.load({"o": ShardedState(new)}, checkpoint_id="run"),
        lambda *made: dsd.set_optimizer_state_dict(*made, flattened, options=flat),
    ):
        run, optimizer = make()
        load(run, optimizer)
        if torch.equal(run.module[0].weight, mlp()[0].weight.double()):
            run.load_state_dict(weights)
        got = train(run, optimizer, range(3, 5))
        # A new wrapper sums in another order.
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-12)


def masters(_):
    """Updates too small for bf16 add up, and a write reaches the master copy."""
    run = Wrapper(nn.Linear(300, 1, bias=False).bfloat16())
    weight, optimizer = run.module.weight, Optimizer(run.parameters(), 2**-12, rule="sgd")  # fmt: skip
    for start in 2, 1.5:
        weight.data.fill_(start)
        for _ in range(32):
            optimizer.zero_grad()
            run(torch.ones(300, dtype=torch.bfloat16)).backward()
            optimizer.step()
        assert weight.eq(start - 2**-7).all()


def replicas_that_differ(rank):
    run = Wrapper(mlp())
    optimizer = Optimizer(run.named_parameters())
    train(run, optimizer)
    before = copy.deepcopy(run.state_dict())
    with run.no_sync():
        backward(run)
    with refused("gradient of 'module.0.weight' differs between rank 0 and rank 1"):
        optimizer.step()
    torch.testing.assert_close(run.state_dict(), before, rtol=0, atol=0)
    optimizer.zero_grad()
    backward(run)
    # As other processors may round.
    run.module[0].weight.grad.mul_(1 + rank * 2**-23)
    run.module[0].weight.data.add_(rank / 7).sub_(rank / 7)
    optimizer.step()
    with refused("join.*same number of batches"), run.join():
        train(run, optimizer)
    train(run, optimizer)
    with refused("another process_group or divisor than the DDP wrapper"):
        Optimizer(run.parameters(), divisor=2)


@pytest.mark.parametrize(
    "check",
    [
        in_any_order,
        stages_that_are_wrapped_later,
        keeps_its_memory,
        keeps_no_copy_of_the_weights,
        keeps_no_copy_after_a_save,
        resized_with_half_a_master,
        tied_after_the_optimizer,
        beside_the_wrapper,
        written_before_the_wrapper,
        written_between_steps,
        interrupted_before_the_copy_back,
        interrupted_with_weights_that_cannot_move,
        gradients_of_other_forms,
        wrapped_anew_with_its_state,
        one_rank_saves,
        edits_of_the_state,
        other_ways_to_save,
        masters,
        replicas_that_differ,
    ],
)
def test_on_three_ranks(check):
    on_ranks(3, check)
