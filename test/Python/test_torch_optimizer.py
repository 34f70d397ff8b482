# REQUIRES: torch
# RUN: %pytest %s
"""Whatever a training loop does, the result is that of the stock optimizers."""

import gc
import random
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from forks import on_forks
from torch.optim.lr_scheduler import OneCycleLR
from torch_ranks import on_ranks, refused
from torch_twins import Model, Twins, mixed

import dtopt

HIDDEN = "up.weight", "side.weight", "down.weight"


def every_option(_):
    def groups(model):
        def of(*names):
            return [(name, model.get_parameter(name)) for name in names]

        return [
            {"params": of("up.weight"), "rule": "muon", "lr": 0.02, "nesterov": False, "ns_steps": 3, "adjust_lr_fn": "match_rms_adamw"},
            {"params": of("side.weight"), "rule": "muon", "ns_coefficients": (2, -1.5, 0.5)},
            {"params": of("down.weight"), "rule": "sgd", "lr": 0.1, "momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1},
            {"params": of("up.bias"), "rule": "sgd", "lr": 0.1, "momentum": 0.5, "nesterov": True},
            {"params": of("down.bias"), "rule": "sgd", "lr": 0.1, "dampening": 0.5, "maximize": True},
            {"params": of("embed.weight"), "rule": "adamw", "lr": 0.05, "betas": (0.5, 0.3), "amsgrad": True},
            {"params": of("norm.weight", "norm.bias", "side.bias"), "rule": "adamw", "lr": torch.tensor(0.25, dtype=torch.float64), "eps": 0.1, "fused": False},
        ]  # fmt: skip

    Twins(groups).train(4)


def schedules(_):
    twins = Twins()
    compiled = twins.optimizer._own.lifecycle.step
    options = {"max_lr": 0.05, "total_steps": 8}
    schedulers = [OneCycleLR(o, **options) for o in (twins.optimizer, *twins.stock)]
    for step in range(6):
        for optimizer in (twins.optimizer, *twins.stock):
            for group in optimizer.param_groups:
                group["weight_decay"] = step / 10
                if "betas" in group:
                    group["betas"] = group["betas"][0], 0.9 + step / 100
        twins.train(1)
        for scheduler in schedulers:
            scheduler.step()
    assert twins.optimizer._own.lifecycle.step is compiled


def a_group_for_each(_):
    def groups(model):
        return [
            {"params": [pair], "rule": "muon" if pair[0] in HIDDEN else "adamw"}
            for pair in model.named_parameters()
        ]

    for shares in True, False:
        twins = Twins(groups, pipeline={"shared_memory": shares})
        assert len(twins.optimizer.plan["buckets"]) == 2 and gc.isenabled()
        names = {
            p: n for m in (twins.model, twins.twin) for n, p in m.named_parameters()
        }
        for step, users in enumerate(([0], [], [1], [0, 1])):
            for optimizer in (twins.optimizer, *twins.stock):
                for group in optimizer.param_groups:
                    random.seed(f"{step} {names[group['params'][0]]}")
                    group["lr"] = random.random() / 20
                    group["weight_decay"] = random.random()
                    if "betas" in group:
                        group["betas"] = random.random(), random.random()
            twins.backward(uses_side=users.__contains__)
            twins.step()
            if step == 2:
                twins.optimizer.load_state_dict(twins.optimizer.state_dict())

    first, *rest = groups(Model())
    with refused("some parameters appear in more than one parameter group"):
        dtopt.torch.Optimizer([first, *rest, {"params": rest[-1]["params"]}])
    # A bucket of its own does not wait for the other group's gradients.
    for overlap, count in (False, 1), (True, 2):
        pair = [{"params": [torch.zeros(n, requires_grad=True)]} for n in (2**22, 1)]
        optimizer = dtopt.torch.Optimizer(pair, overlap=overlap)
        assert len({row["optimizer"] for row in optimizer.plan["buckets"]}) == count


def gradients(_):
    twins = Twins()
    model, optimizer = twins.model, twins.optimizer
    views = [(p.data_ptr(), p.grad.data_ptr()) for p in model.parameters()]
    for set_to_none in (True, False, True):
        twins.backward()
        twins.backward()
        assert views == [(p.data_ptr(), p.grad.data_ptr()) for p in model.parameters()]
        twins.step(set_to_none)
        assert (model.up.weight.grad is None) == set_to_none

    for clear in (optimizer.zero_grad, model.zero_grad):
        model(0).backward()
        clear()
        twins.backward(uses_side=lambda rank: rank == 0)
        twins.step()

    twins.backward()
    for each in (model, twins.twin):
        each.up.weight.grad = torch.ones(8, 24, dtype=torch.float64).T
        each.down.bias.grad = None
    twins.step()

    values = {k: v.flip(0) for k, v in twins.twin.state_dict().items()}
    for each in (model, twins.twin):
        each.load_state_dict(values)
        each.norm.bias.data = torch.ones(8, dtype=torch.float64)
    twins.train(1)

    stale = model(0)
    optimizer.step()
    with refused("modified by an inplace operation"):
        stale.backward()


def moved_behind_its_back(_):
    twins = Twins()
    both = twins.model, twins.twin
    for disturb in (
        lambda model: setattr(
            model.up.weight.grad, "data", model.up.weight.grad * 0 + 1
        ),
        lambda model: model.float().double(),
        lambda model: model.share_memory(),
    ):
        twins.backward()
        for model in both:
            disturb(model)
            for param in model.parameters():
                param.grad.data.fill_(0.5)
        twins.step(set_to_none=False)
        twins.model.up.bias.grad.data.add_(1)
        twins.optimizer.zero_grad(set_to_none=False)
        twins.train(1)

    for model in both:
        a, b, square = model.side.bias, model.down.bias, model.side.weight
        a.data, b.data, square.data = b.data, a.data, square.data.T
    twins.train(1)

    weight, average = twins.model.up.weight, torch.zeros(24, 8, dtype=torch.float64)
    weight.data, average = average, weight.data
    twins.optimizer.state_dict()
    weight.data = average
    for model, optimizer in zip(both, (twins.optimizer, twins.stock[1]), strict=True):
        del optimizer.state[model.up.bias]
    twins.train(1)
    for model, optimizer in zip(both, (twins.optimizer, twins.stock[0]), strict=True):
        model.up.weight = torch.nn.Parameter(model.up.weight * 2)
        optimizer.param_groups[0]["params"][0] = model.up.weight
    twins.train(1)
    twins.optimizer.close()
    twins.compare()


def unused_and_frozen(_):
    twins = Twins(prepare=lambda model: model.down.requires_grad_(False))
    last = twins.size - 1
    for users in ([], [last], [], [], [0, last], [0]):
        twins.backward(uses_side=users.__contains__)
        twins.step()
    for each in (twins.model, twins.twin):
        each.down.requires_grad_(True)
        each.up.requires_grad_(False)
    twins.train(2)
    for each in (twins.model, twins.twin):
        each.up.requires_grad_(True)
    twins.train(1)


def added_group(_):
    def first(model):
        return [{"params": [model.up.bias], "rule": "adamw"}]

    twins = Twins(first)
    twins.model.up.weight.data -= twins.rank
    twins.train(2)
    for each, optimizer in (
        (twins.model, twins.optimizer),
        (twins.twin, twins.stock[0]),
    ):
        each.zero_grad()
        optimizer.add_param_group({"params": each.down.parameters(), "lr": 0.1})
    twins.train(2)


def clipping(_):
    for limit in (None, 0.3):
        twins = Twins(max_grad_norm=limit)
        for _ in range(2):
            twins.backward()
            norm = torch.nn.utils.clip_grad_norm_(twins.twin.parameters(), 0.3)
            torch.testing.assert_close(twins.optimizer.clip_grad_norm_(1e9), norm)
            if not limit:
                twins.optimizer.clip_grad_norm_(0.3)
            twins.model.down.bias.grad = twins.twin.down.bias.grad = None
            twins.step()
            torch.testing.assert_close(twins.optimizer.grad_norm, norm)
    twins.model(0).backward()
    twins.optimizer.clip_grad_norm_(1)
    twins.model.up.bias.grad.add_(1)
    with refused("'up.bias' was changed after clip_grad_norm_"):
        twins.optimizer.step()
    twins.optimizer.zero_grad()
    twins.backward()
    torch.nn.utils.clip_grad_norm_(twins.twin.parameters(), 0.3)
    twins.step()


def loss_scaling(_):
    """One rank overflows. All skip, and all halve their scale."""
    twins = Twins()
    scaler = torch.amp.GradScaler("cpu", init_scale=1024.0)
    for step in range(5):
        overflows = step in (1, 2)

        def scale(loss, rank, overflows=overflows):
            return scaler.scale(loss) * (torch.inf if overflows and rank == 0 else 1)

        twins.backward(scale=scale)
        if step in (2, 3):
            scaler.unscale_(twins.optimizer)
            twins.optimizer.clip_grad_norm_(0.3)
            torch.nn.utils.clip_grad_norm_(twins.twin.parameters(), 0.3)
        scaler.step(twins.optimizer)
        scaler.update()
        if not overflows:
            twins.step_stock()
        for optimizer in (twins.optimizer, *twins.stock):
            optimizer.zero_grad()
        twins.compare()
    assert scaler.get_scale() == 256


def over_messages(_):
    for limit in (None, 1e9):
        twins = Twins(max_grad_norm=limit, pipeline={"shared_memory": False})
        for users in ([1], [], [0, 2]):
            twins.backward(uses_side=users.__contains__)
            twins.step()


def masters(_):
    """Updates too small for bf16 add up, and a write reaches the master copy."""
    for grad_dtype in (None, torch.float32):
        param = torch.nn.Parameter(torch.ones(300, dtype=torch.bfloat16))
        optimizer = dtopt.torch.Optimizer(
            [param], 2**-12, rule="sgd", grad_dtype=grad_dtype
        )

        def descend(steps, param=param, optimizer=optimizer):
            for _ in range(steps):
                optimizer.zero_grad()
                param.sum().backward()
                optimizer.step()

        param.data.fill_(2)
        descend(8)
        assert param.grad.dtype == (grad_dtype or torch.bfloat16)
        assert param.eq(2).all()
        with torch.no_grad():
            param[::2] = 0.5
        descend(24)
        assert (
            param[::2].eq(0.5 - 24 * 2**-12).all() and param[1::2].eq(2 - 2**-7).all()
        )
        param.data.fill_(2**-6)
        optimizer.params_written()
        descend(1)
        assert param.eq(2**-6 - 2**-12).all()


def overlap(_):
    for shares in (True, False):
        twins = Twins(
            overlap=True, pipeline={"comm_buffer_mb": 0, "shared_memory": shares}
        )
        job = twins.optimizer._own.lifecycle.step.engine.job
        twins.train(1)
        job.start_profile()
        with twins.optimizer.no_sync():
            twins.backward()
        assert not job.finish_profile()["traceEvents"][1:]
        job.start_profile()
        twins.backward()
        started = [
            e
            for e in job.finish_profile()["traceEvents"]
            if "reduce" in e.get("name", "")
        ]
        assert len(started) == (9 if twins.size > 1 and not shares else 0), started
        twins.step()
        for users in ([0], []):
            twins.backward(uses_side=users.__contains__)
            dist.all_reduce(torch.zeros(1))
            twins.step()
        twins.model(0).backward()
        twins.optimizer.zero_grad()
        twins.train(1)

    twins.backward()
    twins.model.up.weight.grad.mul_(2)
    with refused("'up.weight' was changed after the backward pass"):
        twins.optimizer.step()
    with refused("no_sync"):
        twins.model(0).backward()
    twins.optimizer.zero_grad()


def outlives_its_optimizer(_):
    model = Model()
    dtopt.torch.Optimizer(mixed(model))
    before = [param.clone() for param in model.parameters()]
    gc.collect()
    model(0).backward()
    assert all(map(torch.equal, before, model.parameters()))


def frees_its_buckets(_):
    """At once, since a GPU may have no room for two sets."""

    def mapped():
        return Path("/proc/self/maps").read_text().count("dtopt-buckets")

    gc.collect()
    gc.disable()
    before, weight = mapped(), torch.zeros(5, requires_grad=True)
    optimizer, log = dtopt.torch.Optimizer([weight], overlap=True), []
    for amsgrad in False, True:
        optimizer.param_groups[0]["amsgrad"] = amsgrad
        optimizer.recompile()
        weight.sum().backward()
        log.append(optimizer.clip_grad_norm_(1.0))
        optimizer.step()
        assert mapped() == before + 3
    weight.sum().backward()
    optimizer.close()
    assert mapped() == before
    with refused("has been closed"):
        optimizer.step()
    gc.enable()


def stages(rank):
    """Ranks 0 and 1 are one stage and rank 2 another, with one name for two tensors."""
    groups = [dist.new_group([0, 1]), dist.new_group([2])]
    shape, factor = ((4, 6), 1.0) if rank < 2 else ((5,), 3.0)
    own, tied = (
        torch.zeros(shape, requires_grad=True),
        torch.zeros(2, requires_grad=True),
    )
    optimizer = dtopt.torch.Optimizer(
        [
            {"params": [("w", own)], "process_group": groups[rank // 2], "divisor": 1},
            {"params": [("tied", tied)], "color": "tied", "divisor": 2},
        ],
        1.0,
        rule="sgd",
    )
    (own.sum() * factor + tied.sum() * rank).backward()
    norm = optimizer.clip_grad_norm_(1e9).item()
    assert abs(norm**2 - (24 * 2**2 + 5 * 3**2 + 2 * 1.5**2)) < 1e-9
    optimizer.step()
    assert own.eq(-2 if rank < 2 else -3).all() and tied.eq(-1.5).all()

    if rank < 2:
        optimizer.recompile()
    else:
        optimizer.param_groups[0]["maximize"] = True
    own.sum().backward()
    optimizer.step()
    assert own.eq(-4 if rank < 2 else -2).all()


def device_mesh(_):
    mesh = dist.init_device_mesh("cpu", (1, 3), mesh_dim_names=("pp", "dp"))
    for group in (mesh, mesh["dp"]):
        Twins(process_group=group).train(1)


def compiled_step(_):
    twins = Twins()
    twins.optimizer.step = torch.compile(twins.optimizer.step, backend="eager")
    twins.train(1)


@pytest.mark.parametrize(
    "check",
    [
        every_option,
        schedules,
        a_group_for_each,
        gradients,
        moved_behind_its_back,
        unused_and_frozen,
        added_group,
        clipping,
        loss_scaling,
        over_messages,
        masters,
        overlap,
        outlives_its_optimizer,
        frees_its_buckets,
        stages,
        device_mesh,
    ],
)
def test_on_three_ranks(check):
    on_ranks(3, check)


@pytest.mark.parametrize(
    "check", [gradients, unused_and_frozen, loss_scaling, compiled_step]
)
def test_without_a_process_group(check):
    on_forks(1, check)
