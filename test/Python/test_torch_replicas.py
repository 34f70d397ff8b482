# REQUIRES: torch
# RUN: %pytest %s
"""Without a wrapper, a script's habits give the right result or an error on all ranks."""

import contextlib
import gc
import os
import time
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage
from torch_ranks import on_ranks, refused

import dtopt
from dtopt.torch import Optimizer, param_groups

clip = nn.utils.clip_grad_norm_


def descending(dtype=torch.float32, lr=1.0, **options):
    weight = nn.Parameter(torch.ones(1000, dtype=dtype))
    return weight, Optimizer([("w", weight)], lr, rule="sgd", **options)


def is_replicated(tensors):
    gathered = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, [tensor.tolist() for tensor in tensors])
    return gathered.count(gathered[0]) == len(gathered)


def local_gradients(rank):
    for change in (
        lambda w: clip(w, 1e9),
        lambda w: nn.utils.clip_grad_value_(w, 1.5),
        lambda w: w.grad.data.clamp_(max=1.5),
        lambda w: setattr(w, "grad", w.grad / 2),
        lambda w: rank == 1 and w.grad.mul_(2),
    ):
        for dtype in torch.float32, torch.float16:
            weight, optimizer = descending(dtype)
            (weight * (rank + 1)).sum().backward()
            change(weight)
            with refused("'w' was changed.*DistributedDataParallel.*local_gradients"):
                optimizer.step()
            assert weight.eq(1).all()

    for change, options, wanted in (
        (lambda w: w.grad.clamp_(max=1.5), {"local_gradients": True}, -0.25),
        (lambda w: dist.all_reduce(w.grad.data), {}, -2),
        (lambda w: rank == 1 and w.grad.zero_(), {}, 0.5),
    ):
        weight, optimizer = descending(**options)
        (weight * (rank + 1)).sum().backward()
        change(weight)
        optimizer.step()
        assert weight.eq(wanted).all()

    for change in lambda w: clip(w, 1), lambda w: w.grad.data.clamp_(max=1.5):
        weight, optimizer = descending()
        scaler = torch.amp.GradScaler("cpu")
        scaler.scale(weight.sum() * (rank + 1)).backward()
        scaler.unscale_(optimizer)
        change(weight)
        with refused("'w' was changed"):
            scaler.step(optimizer)

    # Clipping that first has an effect at a spike, or that a further pass follows.
    weight, optimizer = descending()
    with refused("'w' was changed"):
        for size in range(8):
            (weight.sum() * (size + rank)).backward()
            weight.grad.data.clamp_(max=6.5)
            optimizer.step()
    assert size == 6
    for clear in None, lambda w: w.grad.zero_(), lambda w: setattr(w, "grad", None):
        weight, optimizer = descending()
        weight.sum().backward()
        clear(weight) if clear else clip(weight, 1)
        weight.sum().backward()
        with contextlib.nullcontext() if clear else refused("'w' was changed"):
            optimizer.step()


def cast_later(rank):
    layer = nn.Linear(4, 4)
    optimizer = Optimizer(layer.parameters(), 1.0, rule="sgd")
    layer.double().bias.data.zero_()
    (layer.bias * (rank + 1)).sum().backward()
    clip(layer.parameters(), 1e9)
    with refused("was changed"):
        optimizer.step()
    optimizer.zero_grad()
    (layer.bias * (rank + 1)).sum().backward()
    optimizer.step()
    assert layer.bias.eq(-1.5).all()


def differences(rank):
    def load(weight, optimizer):
        state = optimizer.state_dict()
        state["state"][0]["momentum_buffer"] += 1
        optimizer.load_state_dict(state)

    for differ, message in (
        (lambda w, o: o.param_groups[0].update(lr=0.5), "lr of the group of 'w' is 1.0 on rank 0 and 0.5 on rank 1"),
        (lambda w, o: o.param_groups[0].update(momentum=0.5), "momentum of the group"),
        (lambda w, o: w.data[700].neg_(), "'w' differs between rank 0 and rank 1"),
        (load, "the state of 'w' was loaded or deleted differently"),
    ):  # fmt: skip
        weight, optimizer = descending()
        for differs in False, True:
            weight.grad = torch.full([1000], 0.25)
            if not differs:
                optimizer.step()
        if rank == 1:
            differ(weight, optimizer)
        with refused(message, dtopt.Error):
            optimizer.step()
        assert weight.abs().eq(0.75).all()
    weight, optimizer = descending()
    with refused("max_norm is 1.0 on rank 0 and 2.0"):
        optimizer.clip_grad_norm_(1 + rank)
    weight.data[700] = rank
    with refused("'w' differs"):
        optimizer.save("never")


def stages(rank):
    for is_early in True, False:
        layer = nn.Linear(4, 4)
        stage = is_early and PipelineStage(layer, rank, 2, torch.device("cpu"))
        with refused("'weight' belongs to a pipeline stage"):
            optimizer = Optimizer(layer.named_parameters())
            stage = stage or PipelineStage(layer, rank, 2, torch.device("cpu"))
            optimizer.step()


def normed(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 4))
    model[0].requires_grad_(False)
    model.register_buffer("mask", torch.rand(7) > 0.5, persistent=False)
    return model


def given_the_model(rank):
    for make in (
        lambda model: Optimizer(param_groups(model)),
        lambda model: Optimizer(model[1:].named_parameters(), model=model),
    ):
        model = normed(seed=rank)
        optimizer = make(model)
        for _ in range(2):
            assert is_replicated([*model.parameters(), *model.buffers()])
            model(torch.randn(5, 8)).square().sum().backward()
            optimizer.step()
        assert is_replicated(model.state_dict().values())
        optimizer.save("run.safetensors")

        resumed = normed(seed=7)
        optimizer = make(resumed)
        with refused("'0.weight' is missing.*load it into the model first"):
            optimizer.load("run.safetensors")
        assert resumed[1].num_batches_tracked == 0
        resumed[0].load_state_dict(model[0].state_dict())
        optimizer.load("run.safetensors")
        torch.testing.assert_close(resumed.state_dict(), model.state_dict())

    without = Optimizer(normed(0)[1:].named_parameters())
    with refused("holds the buffer '1.num_batches_tracked'.*model=model"):
        without.load("run.safetensors")
    without.save("run.safetensors")
    with warnings.catch_warnings(record=True) as heard:
        optimizer.load("run.safetensors")
    assert "lacks 5 of the model's buffers" in str(heard[0].message)

    model = normed(0)
    first, second = param_groups(model.requires_grad_())
    optimizer = Optimizer([first])
    with refused("'0.bias' requires a gradient, but no dtopt optimizer has it"):
        optimizer.step()
    other = Optimizer([second])
    optimizer.step(), other.step()


def experts_keep_their_own(rank):
    alone = [dist.new_group([0]), dist.new_group([1])][rank]

    def make(seed):
        model = nn.ModuleDict({"dense": nn.Linear(2, 2), "expert": normed(seed)})
        model.expert[1].running_mean += seed
        groups = [
            {"params": model.dense.named_parameters(), "divisor": 2},
            {"params": model.expert.named_parameters(), "process_group": alone},
        ]
        return model, Optimizer(groups, model=model)

    model, optimizer = make(rank)
    optimizer.step()
    assert model.expert[0].weight.equal(normed(rank)[0].weight)
    assert model.expert[1].running_mean.eq(rank).all()
    optimizer.save("run.safetensors")
    model.expert[1].running_mean.fill_(9)
    optimizer.load("run.safetensors")
    assert model.expert[1].running_mean.eq(rank).all()


def writes_to_16_bits(_):
    for dtype in torch.bfloat16, torch.float16:
        weight, optimizer = descending(dtype, 2**-20)
        for value in 1, 0.25:
            weight.data[::2] = value
            weight.grad = torch.ones_like(weight)
            optimizer.step()
            assert weight[::2].eq(value).all()
        weight.data[::2] = 3
        optimizer.save("run.safetensors")
        other, resumed = descending(dtype)
        resumed.load("run.safetensors")
        for one in optimizer, resumed:
            master = one.state_dict()["state"][0]["master"]
            assert master[::2].eq(3).all() and master[1::2].eq(1 - 2**-19).all()
        assert other[::2].eq(3).all()


def f16_sums(_):
    for overlap in False, True:
        weight, optimizer = descending(torch.float16, 2**-17, overlap=overlap)
        for _ in range(2):
            weight.backward(torch.full_like(weight, 2**15))
            optimizer.step()
        assert weight.eq(0.5).all() and weight.grad.dtype == torch.float16


def aliases(_):
    flat = torch.ones(20)
    a, b = nn.Parameter(flat[:10]), nn.Parameter(flat[10:])
    optimizer = Optimizer([a, b], 1.0, rule="sgd")
    flat[:5] = 3
    (a.sum() + 2 * b.sum()).backward()
    optimizer.step()
    assert flat.tolist() == [2] * 5 + [0] * 5 + [-1] * 10
    with refused("two parameters in one memory"):
        Optimizer([a, nn.Parameter(flat[9:])])


def tied_later(_):
    a, b = (nn.Parameter(torch.ones(4)) for _ in range(2))
    optimizer = Optimizer([a, b])
    b.data = a.data
    with refused("two parameters in one memory"):
        optimizer.step()
    assert a.data_ptr() == b.data_ptr()


def frozen_in_a_file(_):
    def make(seed):
        torch.manual_seed(seed)
        model = nn.Linear(4, 4)
        model.view = nn.Parameter(model.weight.data[2:], requires_grad=False)
        return model, Optimizer(model.named_parameters(), model=model)

    model, optimizer = make(0)
    optimizer.save("run.safetensors")
    other, optimizer = make(1)
    optimizer.load("run.safetensors")
    assert other.view.equal(model.weight[2:])
    other.added = nn.Parameter(torch.ones(2, 2), requires_grad=False)
    with refused("lacks 1 of .* 'added'; it was saved from another model"):
        optimizer.load("run.safetensors")


def quantized_weights(rank):
    def make(seed):
        torch.manual_seed(seed)
        model = nn.Linear(4, 4)
        for dtype in torch.float8_e4m3fn, torch.float8_e8m0fnu, torch.uint8:
            bits = torch.randint(256, (4, 4), dtype=torch.uint8)
            weight = nn.Parameter(bits.view(dtype), requires_grad=False)
            setattr(model, str(dtype).removeprefix("torch."), weight)
        return model, Optimizer(param_groups(model))

    model, optimizer = make(rank)
    (model(torch.ones(4)) * model.uint8).sum().backward()
    optimizer.step()
    assert is_replicated([p.data.view(torch.uint8) for p in model.parameters()])
    optimizer.save("run.safetensors")
    other, optimizer = make(0)
    optimizer.load("run.safetensors")
    assert other.weight.equal(model.weight)
    other.float8_e4m3fn.requires_grad_()
    with refused("'float8_e4m3fn' is not a dense tensor of 16-, 32- or 64-bit floats"):
        Optimizer(other.named_parameters())


def frozen_before_and_after_the_start(_):
    saved, layer = nn.Linear(4, 4), nn.Linear(4, 4)
    Optimizer(saved.named_parameters()).save("run.safetensors")
    layer.bias.requires_grad_(False)
    optimizer = Optimizer(layer.named_parameters())
    layer.weight.requires_grad_(False)
    optimizer.load("run.safetensors")
    torch.testing.assert_close(layer.state_dict(), saved.state_dict())


def refused_until_fixed(rank):
    layer = nn.Linear(4, 4)
    optimizer = Optimizer(layer.named_parameters(), model=layer)
    layer.double().register_buffer("uneven", torch.zeros(2 + rank), persistent=False)
    for _ in range(2):
        with refused("'uneven' has another shape"):
            optimizer.step()
    layer.uneven = None
    layer.bias.sum().backward()
    optimizer.step()
    layer.bias.data, layer.bias.grad = torch.zeros(5).double(), None
    with refused(r"'bias' has become \[5\], and its state is \[4\]"):
        optimizer.step()
    del optimizer.state[layer.bias]
    optimizer.step()


def forks(_):
    weight, optimizer = descending()
    view, children = weight.detach(), []
    for step in range(1, 3):
        weight.sum().backward()
        read, write = os.pipe()
        if (child := os.fork()) == 0:
            os.read(read, 1)
            is_as_it_was = view.eq(2 - step).all() and weight.grad.eq(1).all()
            view.fill_(7), weight.grad.fill_(7)
            os._exit(not is_as_it_was)
        optimizer.step()
        children.append((child, write))
    for child, write in children:
        os.write(write, b".")
        assert os.waitpid(child, 0)[1] == 0
    assert weight.eq(-1).all() and not weight.grad.any()


def skips(_):
    weight, optimizer = descending(max_grad_norm=1.0)

    def take(steps, gradient):
        for _ in range(steps):
            weight.grad = torch.full([1000], gradient)
            optimizer.step()

    with warnings.catch_warnings(record=True) as heard:
        take(24, torch.nan), take(1, 1.0), take(24, torch.nan)
        assert not heard
        take(75, torch.nan)
    assert "the last 25 steps were all skipped" in str(heard[0].message)
    with refused("the last 100 steps were all skipped", dtopt.Error):
        take(1, torch.inf)


def unnamed(_):
    def layers(seed):
        torch.manual_seed(seed)
        return nn.Sequential(nn.Linear(4, 4, False), nn.Linear(4, 4, False))

    def loose(seed):
        return [nn.Parameter(p.detach()) for p in layers(seed).parameters()]

    model, other = layers(0), layers(1)
    in_modules = [*model.parameters()], [*other.parameters()]
    for saved, same in in_modules, (loose(0), loose(0)):
        optimizer = Optimizer(saved, 1.0)
        (saved[0] * saved[1]).sum().backward()
        optimizer.step()
        optimizer.save("run.safetensors")
        with refused("param0.* was saved as param1, so loading would swap"):
            Optimizer(same[::-1]).load("run.safetensors")
        Optimizer(same).load("run.safetensors")
        assert all(map(torch.equal, saved, same))


def joined_groups(_):
    a, b, c = [(name, nn.Parameter(torch.zeros(4))) for name in "abc"]
    Optimizer([{"params": [a, c]}, {"params": [b], "lr": 0.1}]).save("run.safetensors")
    with refused("joins parameters that were saved with other settings"):
        Optimizer([a, b, c]).load("run.safetensors")


def dropped_optimizers(_):
    def count_threads():
        gc.collect()
        dist.barrier()
        time.sleep(0.5)
        return len(os.listdir("/proc/self/task"))

    # Threads that a process starts only once do not count.
    descending()[1].step()
    kept = descending()
    before, weights = count_threads(), []
    for _ in range(4):
        weight, optimizer = descending()
        optimizer.step()
        weights.append(weight)
    del optimizer
    assert count_threads() <= before
    kept[1].step()


@pytest.mark.parametrize(
    "check",
    [
        local_gradients,
        cast_later,
        differences,
        stages,
        given_the_model,
        experts_keep_their_own,
        writes_to_16_bits,
        f16_sums,
        aliases,
        tied_later,
        frozen_in_a_file,
        quantized_weights,
        frozen_before_and_after_the_start,
        refused_until_fixed,
        forks,
        skips,
        unnamed,
        joined_groups,
        dropped_optimizers,
    ],
)
def test_on_two_ranks(check):
    on_ranks(2, check)
