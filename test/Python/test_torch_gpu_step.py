"""What dtopt.torch.Optimizer asks of a GPU, counted on the stand-ins."""
# REQUIRES: cuda-stand-ins, torch
# RUN: %pytest %s

import copy
import os
import tempfile
from unittest import mock

import environment

os.environ |= environment.cuda_beside_torch()

import pytest
import torch
import torch.distributed as dist
from pretend_gpu import Gpu
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import exact_stock_muon, on_ranks, refused

import dtopt.torch

# Fused AdamW reads w, g, m and v, and writes w, m and v.
FUSED_BYTES = 28


def on_gpus(count):
    """Makes a test of body(gpu, rank)."""

    def decorate(body):
        def main(rank):
            with tempfile.TemporaryDirectory() as folder:
                body(Gpu(f"{folder}/log"), rank)

        def test():
            on_ranks(count, main)

        return test

    return decorate


def make_model(gpu, width=32):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(width, width) for _ in range(3)))
    for param in model.parameters():
        gpu.take(param)
    return model


def give_gradients(gpu, params, seed):
    """As a backward pass does, with no work of its own to count."""
    torch.manual_seed(seed)
    gradients = [gpu.take(torch.randn(param.shape)) for param in params]

    class HandOver(torch.autograd.Function):
        @staticmethod
        def forward(_, *params):
            return torch.zeros(())

        @staticmethod
        def backward(*_):
            return tuple(gradient.detach() for gradient in gradients)

    HandOver.apply(*params).backward()


def loss_of(model, step, rank):
    torch.manual_seed(10 * step + rank)
    return model(torch.randn(4, 32)).square().mean()


def train_alone(model, optimizer, steps, ranks, after=lambda: None):
    for step in steps:
        for rank in range(ranks):
            (loss_of(model, step, rank) / ranks).backward()
        optimizer.step()
        optimizer.zero_grad()
        after()


def expect_close(model, twin, tolerance=1e-6):
    for own, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(own, theirs, rtol=0, atol=tolerance)


def count_steps(gpu, rank, *, is_wrapped, most_launches, **options):
    """The host runs ahead, and a scheduler changes the rate and a beta."""
    model, gpu.lag = make_model(gpu, 128), 2
    params = list(model.parameters())
    wrapper = DistributedDataParallel(model) if is_wrapped else None
    optimizer = dtopt.torch.Optimizer(params, **options)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=9)
    for step in range(5):
        gpu.time += 1
        optimizer.zero_grad()
        # DDP's own copies and sums are not the optimizer's.
        for param in params if wrapper else ():
            param.grad = gpu.take(torch.full_like(param, step + 1.0))
        with gpu:
            if not wrapper:
                give_gradients(gpu, params, 10 * step + rank)
            optimizer.step()
        scheduler.step()
        if step:
            assert not gpu.waits, gpu.waits
            assert gpu.launches <= most_launches, gpu.launches
    return gpu.bytes / sum(param.numel() for param in params)


@on_gpus(1)
def test_one_gpu(gpu, rank):
    for is_wrapped in False, True:
        moved = count_steps(gpu, rank, is_wrapped=is_wrapped, most_launches=6)
        # The rest is a table of addresses.
        assert FUSED_BYTES <= moved < FUSED_BYTES * 1.01, moved


@on_gpus(2)
def test_two_gpus(gpu, rank):
    for is_wrapped in False, True:
        moved = count_steps(gpu, rank, is_wrapped=is_wrapped, most_launches=22)
        assert 20 < moved < FUSED_BYTES, moved


@on_gpus(2)
def test_clipping_does_not_wait(gpu, rank):
    count_steps(gpu, rank, is_wrapped=False, most_launches=45, max_grad_norm=1.0)


@on_gpus(2)
def test_a_parameter_that_stays_unused_is_agreed_on_once(gpu, rank):
    model = make_model(gpu)
    optimizer = dtopt.torch.Optimizer(model.parameters())
    before = copy.deepcopy(model)
    for step, layers in enumerate([2, 2, 2, 3, 2, 1]):
        optimizer.zero_grad()
        last = model[2].weight.detach().clone()
        with gpu:
            give_gradients(gpu, list(model[:layers].parameters()), step + rank)
            optimizer.step()
        assert bool(gpu.waits) == (step in (0, 5)), (step, gpu.waits)
        assert torch.equal(last, model[2].weight) == (layers < 3)
    assert not torch.equal(before[1].weight, model[1].weight)


def check_training(gpu, rank, wrap, make_own, make_stock, tolerance=1e-6):
    model, ranks, gpu.lag = make_model(gpu), dist.get_world_size(), 1
    twin, wrapper = copy.deepcopy(model), wrap(model)
    optimizer = make_own(model)
    for step in range(4):
        gpu.time += 1
        loss_of(wrapper, step, rank).backward()
        optimizer.step()
        # Without a wrapper, the step leaves zeros.
        if step % 2 or wrapper is not model:
            optimizer.zero_grad()
    stock = make_stock(twin)
    with exact_stock_muon():
        train_alone(twin, stock, range(4), ranks)
    expect_close(model, twin, tolerance)
    return optimizer, stock


def check_adamw(gpu, rank):
    for wrap in (lambda model: model), DistributedDataParallel:
        own, stock = check_training(
            gpu,
            rank,
            wrap,
            lambda model: dtopt.torch.Optimizer(model.parameters()),
            lambda model: torch.optim.AdamW(model.parameters()),
        )
        torch.testing.assert_close(
            own.state_dict()["state"], stock.state_dict()["state"]
        )
        dist.barrier()


def check_muon(gpu, rank):
    def weights(model):
        return [layer.weight for layer in model]

    def make_own(model):
        options = {"rule": "muon", "iteration_dtype": torch.float32}
        return dtopt.torch.Optimizer(
            weights(model), pipeline={"comm_buffer_mb": 0}, **options
        )

    for wrap in (lambda model: model), DistributedDataParallel:
        check_training(
            gpu, rank, wrap, make_own, lambda m: torch.optim.Muon(weights(m)), 1e-5
        )


test_adamw_on_one = on_gpus(1)(check_adamw)
test_adamw_on_two = on_gpus(2)(check_adamw)
test_muon_on_one = on_gpus(1)(check_muon)
test_muon_on_three = on_gpus(3)(check_muon)


@on_gpus(1)
def test_gradients_are_zero_afterwards_and_the_scripts_own_stay(gpu, _):
    model = make_model(gpu)
    twin, given = copy.deepcopy(model), torch.ones(32, 32)
    optimizer = dtopt.torch.Optimizer(model.parameters())
    stock = torch.optim.AdamW(twin.parameters())
    held = model[1].weight.grad
    for _ in range(3):
        model[0].weight.grad = given
        held.add_(2)
        model[2].weight.grad.data.add_(3)
        optimizer.step()
        for number, layer in enumerate(twin, 1):
            layer.weight.grad = number * torch.ones(32, 32)
        stock.step()
    expect_close(model, twin)
    assert given.eq(1).all() and not held.any() and model[0].bias.grad is None
    assert not model[0].weight.grad.any()


@on_gpus(1)
def test_a_gradient_that_the_script_holds_stays_the_gradient(gpu, _):
    model = make_model(gpu)
    optimizer = dtopt.torch.Optimizer(model.parameters())
    optimizer.zero_grad()
    loss_of(model, 0, 0).backward()
    held = model[0].weight.grad
    optimizer.step()
    assert model[0].weight.grad is held and not held.any()


@on_gpus(1)
def test_replays_follow_a_load(gpu, _):
    model = make_model(gpu)
    optimizer, weight = dtopt.torch.Optimizer(model.parameters()), model[0].weight
    train_alone(model, optimizer, [0], 1)
    saved = copy.deepcopy(optimizer.state_dict())
    saved["state"][0]["exp_avg"].fill_(-100)
    for param in model.parameters():
        param.grad = torch.ones_like(param)
    replay = gpu.capture(optimizer.step)
    captured = gpu.live_memory()
    optimizer.load_state_dict(saved)
    assert captured <= gpu.live_memory()
    before = weight.detach().clone()
    replay()
    assert (weight > before).all()
    optimizer.param_groups[0] |= {"lr": 0.0}
    before = weight.detach().clone()
    replay()
    assert torch.equal(weight, before)


@on_gpus(1)
def test_a_load_that_replays_cannot_follow_is_refused(gpu, _):
    model = make_model(gpu)
    optimizer = dtopt.torch.Optimizer(model.parameters())
    train_alone(model, optimizer, [0], 1)
    saved = copy.deepcopy(optimizer.state_dict())
    saved["state"][0]["step"] += 5
    for param in model.parameters():
        param.grad = torch.ones_like(param)
    gpu.capture(optimizer.step)
    with refused("call recompile"):
        optimizer.load_state_dict(saved)
    assert optimizer.state_dict()["state"][0]["step"] == 1
    optimizer.recompile()
    optimizer.load_state_dict(saved)
    assert optimizer.state_dict()["state"][0]["step"] == 6


@on_gpus(1)
def test_a_dropped_optimizer_leaves_zeros(gpu, _):
    model = make_model(gpu)
    optimizer = dtopt.torch.Optimizer(model.parameters())
    loss_of(model, 0, 0).backward()
    optimizer.step()
    del optimizer
    twin = make_model(gpu)
    twin.load_state_dict(model.state_dict())
    for one in model, twin:
        loss_of(one, 1, 0).backward()
    assert torch.equal(model[0].weight.grad, twin[0].weight.grad)


@on_gpus(2)
def test_hosts_connect_without_a_chosen_interface(gpu, rank):
    gloo = dist.ProcessGroupGloo
    del os.environ["GLOO_SOCKET_IFNAME"]
    with mock.patch.object(gloo, "create_device", wraps=gloo.create_device) as make:
        model = make_model(gpu)
        optimizer = dtopt.torch.Optimizer(model.parameters())
        loss_of(model, 0, rank).backward()
        optimizer.step()
    make.assert_called_once_with(hostname="127.0.0.1")


@on_gpus(2)
def test_buffers_follow_the_first_rank(gpu, rank):
    model = nn.Sequential(make_model(gpu), nn.BatchNorm1d(32))
    optimizer = dtopt.torch.Optimizer(model.parameters(), model=model)
    for step in range(3):
        loss_of(model, step, rank).backward()
        own = gpu.take(model[1].running_mean).clone()
        with gpu:
            optimizer.step()
        assert not step or not gpu.waits, gpu.waits
        dist.broadcast(own, 0)
        assert torch.equal(own, model[1].running_mean)


def train_with(gpu, rank, wrap, mishap, at):
    """It gives the number of steps that were taken, and the error."""
    model, gpu.lag = make_model(gpu), 2
    wrapper, optimizer = wrap(model), dtopt.torch.Optimizer(model.parameters())
    for step in range(8):
        gpu.time += 1
        optimizer.zero_grad()
        loss_of(wrapper, step, rank).backward()
        if step == at:
            mishap(model[1].weight)
        try:
            optimizer.step()
        except dtopt.Error as problem:
            return step, str(problem)
    return 8, ""


@on_gpus(2)
def test_faults_are_found(gpu, rank):
    def bare(model):
        return model

    def write_one_element(weight):
        with torch.no_grad():
            weight[3, 4] += rank

    def scale_weight(weight):
        weight.data.mul_(1 + rank)

    def scale_gradient(weight):
        weight.grad.data.mul_(2 + rank)

    ddp = DistributedDataParallel
    for wrap, mishap, at, is_late, text in [
        (bare, write_one_element, 3, False, "'param2' differs between"),
        (ddp, write_one_element, 3, False, "'param2' differs between"),
        (bare, scale_weight, 3, True, "'param2' differs between"),
        (ddp, scale_weight, 3, True, "'param2' differs between"),
        (bare, scale_gradient, 0, False, "'param2' was changed after"),
        (bare, scale_gradient, 3, True, "'param2' was changed after"),
        (ddp, scale_gradient, 0, False, "gradient of 'param2' differs"),
        (ddp, scale_gradient, 3, True, "gradient of 'param2' differs"),
    ]:
        step, message = train_with(gpu, rank, wrap, mishap, at)
        assert step == at + 2 * is_late and text in message, (step, message)
        assert ("already been taken" in message) == is_late, message


@on_gpus(2)
def test_checks_compare_every_element(gpu, rank):
    def write(weight):
        weight.data[-1, -1] += rank

    os.environ["DTOPT_CHECK"] = "1"
    step, message = train_with(gpu, rank, DistributedDataParallel, write, 3)
    assert step == 3 and "'param2' differs between" in message, message


@on_gpus(2)
def test_what_replicas_do_alike_is_accepted(gpu, rank):
    for mishap in (
        lambda weight: weight.data.mul_(2),
        lambda weight: weight.grad.data.zero_(),
        lambda weight: dist.all_reduce(weight.grad.data),
    ):
        assert train_with(gpu, rank, lambda model: model, mishap, 3) == (8, "")


@on_gpus(2)
def test_a_save_first_looks_at_the_last_samples(gpu, rank):
    model, gpu.lag = make_model(gpu), 5
    optimizer = dtopt.torch.Optimizer(model.parameters())
    for step in range(2):
        loss_of(model, step, rank).backward()
        model[0].bias.data.add_(rank * step)
        optimizer.step()
    with refused("already been taken"):
        optimizer.save("unwritten.safetensors")


@on_gpus(1)
def test_skipped_steps_are_noticed(gpu, _):
    param, gpu.lag = nn.Parameter(torch.ones(4)), 2
    optimizer = dtopt.torch.Optimizer([param], max_grad_norm=1.0)
    with pytest.warns(RuntimeWarning, match="last 25 steps"):
        for gpu.time in range(27):
            param.grad = torch.full([4], torch.nan)
            optimizer.step()


@on_gpus(1)
def test_replays_follow_a_scheduler(gpu, _):
    model = make_model(gpu)
    twin, params = copy.deepcopy(model), list(model.parameters())
    optimizers = (
        dtopt.torch.Optimizer([{"params": params[:2]}, {"params": params[2:]}]),
        torch.optim.AdamW(twin.parameters()),
    )
    cycle = torch.optim.lr_scheduler.OneCycleLR
    own, theirs = (cycle(one, 0.01, total_steps=9) for one in optimizers)
    train_alone(twin, optimizers[1], range(6), 1, theirs.step)
    with refused("take one before the capture"):
        gpu.capture(optimizers[0].step)
    train_alone(model, optimizers[0], [0], 1, own.step)

    static = [torch.zeros_like(param) for param in params]
    for param, gradient in zip(params, static, strict=True):
        param.grad = gradient
    replay = gpu.capture(optimizers[0].step)
    for step in range(1, 6):
        found = torch.autograd.grad(loss_of(model, step, 0), params)
        # One step between the replays has its gradients elsewhere.
        for param, gradient, new in zip(params, static, found, strict=True):
            param.grad = new if step == 3 else gradient.copy_(new)
        optimizers[0].step() if step == 3 else replay()
        own.step()
    expect_close(model, twin)
