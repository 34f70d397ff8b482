# REQUIRES: paddle
# RUN: %pytest %s
"""Gradients that a script clips or scales, and training in 16 bits."""

import math

import ml_dtypes  # noqa: F401 (safetensors then reads bf16)
import numpy as np
import pytest
from forks import refused
from paddle.distributed.fleet.utils.mix_precision_utils import MixPrecisionLayer
from paddle_ranks import (
    Model,
    as_if_accelerated,
    assert_alike,
    dist,
    new_scaler,
    nn,
    on_ranks,
    paddle,
    train,
)
from safetensors.numpy import load_file

import dtopt
from dtopt.paddle import Optimizer

stock = paddle.optimizer
size = dist.get_world_size


def gradients_are_zero_after_a_step(rank):
    """So a script that never clears them steps as one that does."""
    model, twin = Model(sparse=True), Model()
    optimizer = Optimizer(0.1, model.parameters(), rule="sgd")
    for step in range(2):
        model(step, rank).backward()
        optimizer.step()
        assert not any(p.grad.numpy().any() for p in model.parameters()[1:])
    train(twin, stock.SGD(0.1, twin.parameters()), range(2), size())
    assert_alike(model, twin)


def clipping_a_ranks_own_gradients(rank):
    model, twin = Model(), Model()
    optimizer = Optimizer(0.1, model.parameters(), rule="sgd")
    for clip in nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_:
        model(0, rank).backward()
        if rank == 1:
            clip(model.parameters(), 0.01)
        with refused(
            "was changed after.*grad_clip=.*local_gradients=True", dtopt.Error
        ):
            optimizer.step()
        optimizer.clear_grad()
    # Dropping a batch, and writing a gradient with no backward pass, are meant.
    model(0, rank).backward()
    for param in model.parameters():
        with paddle.no_grad():
            param.grad.zero_()
    optimizer.step()
    assert_alike(model, twin, 0)
    with paddle.no_grad():
        model.up.bias.grad.fill_(rank + 0.5)
    optimizer.step()
    np.testing.assert_allclose(model.up.bias.numpy(), -0.1, 1e-6)

    optimizer = Optimizer(1.0, [twin.up.bias], rule="sgd", local_gradients=True)
    (twin.up.bias.sum() * (0.5 + 9 * rank)).backward()
    nn.utils.clip_grad_value_(twin.up.bias, 1.5)
    optimizer.step()
    np.testing.assert_array_equal(twin.up.bias.numpy(), -1)


def clip_of(param):
    return param.grad.clip(-0.01, 0.01)


UNSEEN_BY_AUTOGRAD = [
    lambda param: setattr(param, "grad", clip_of(param)),
    lambda param: param.grad.set_value(clip_of(param)),
    lambda param: param.grad.copy_(clip_of(param), True),
    lambda param: setattr(param, "grad", param.grad / param.grad.norm()),
]


def clipping_that_leaves_no_trace(rank):
    model, twin = Model(), Model()
    optimizer = Optimizer(0.1, model.parameters(), rule="sgd")
    for clip in UNSEEN_BY_AUTOGRAD:
        for when in "last", "unscaled", "between":
            scaler = new_scaler()
            scaler.scale(model(0, rank)).backward()
            if when == "unscaled":
                scaler.unscale_(optimizer)
            with paddle.no_grad():
                clip(model.up.weight)
            if when == "between":
                scaler.scale(model(1, rank)).backward()
            with refused("'linear_0.w_0' was changed after", dtopt.Error):
                optimizer.step() if when == "last" else scaler.step(optimizer)
            optimizer.clear_grad()

    # A dropped batch, one factor on all ranks as in a pipeline, and a mean by hand.
    model(5, rank).backward()
    model.clear_gradients()
    for step in range(3):
        model(step, rank, uses_spare=rank == 0).backward()
    for param in model.parameters():
        if param.grad is not None:
            param.grad = param.grad.scale(1 / 3)
    dist.all_reduce(mean := model.up.weight.grad / 2)
    model.up.weight.grad = mean.clip(-0.01, 0.01)
    optimizer.step()
    for step in range(6):
        (twin(step // 2, step % 2, uses_spare=step % 2 == 0) / 6).backward()
    twin.up.weight.grad = clip_of(twin.up.weight)
    stock.SGD(0.1, twin.parameters()).step()
    assert_alike(model, twin)


def f16_near_its_limits(rank):
    layer = nn.Linear(2, 8, nn.initializer.Constant(0.0), bias_attr=False)
    weight = layer.to(dtype="float16").weight
    optimizer = Optimizer(2**-10, [weight], rule="sgd")
    for step in 1, 2:
        (weight.astype("float32").sum() * (40960 + 20480 * rank)).backward()
        optimizer.step()
        np.testing.assert_array_equal(weight.numpy(), -50 * step)
    # Underflow gives each rank's unscaling another effect on the norm.
    (weight.astype("float32").sum() * 2**-14 * (1.3 + rank)).backward()
    weight.grad = weight.grad.scale(2**-10)
    optimizer.step()


def a_scaler_skips_on_all_ranks(rank):
    model, twin = Model(), Model()
    optimizer = Optimizer(0.01, model.parameters())
    scaler = new_scaler()
    for step in range(4):
        loss = scaler.scale(model(step, rank))
        (loss * math.inf if step in (1, 2) and rank == size() - 1 else loss).backward()
        if step == 2:
            scaler.minimize(optimizer, loss)
        else:
            scaler.step(optimizer)
            scaler.update()
        optimizer.clear_grad()
    train(twin, stock.AdamW(0.01, parameters=twin.parameters()), [0, 3], size())
    assert_alike(model, twin)
    assert float(scaler._scale) == 256


WRITES = [
    lambda layer, value: layer.weight.set_value(value),
    lambda layer, value: layer.set_state_dict({"weight": value}),
    lambda layer, value: layer.weight.detach().copy_(value, True),
    lambda layer, value: paddle.assign(value, layer.weight.data),
    lambda layer, value: setattr(layer.weight, "data", value),
]


def masters_keep_small_updates(rank):
    for dtype in "bfloat16", "float16":
        layer = nn.Linear(10, 30, nn.initializer.Constant(1.0), bias_attr=False)
        optimizer = Optimizer(1e-4, layer.parameters(), rule="sgd")
        # It casts the model, and turns multi_precision on.
        with as_if_accelerated():
            paddle.amp.decorate(layer, optimizer, level="O2", dtype=dtype)
        weight = layer.weight
        assert weight.dtype == getattr(paddle, dtype)

        def descend(steps, weight=weight, optimizer=optimizer):
            for _ in range(steps):
                weight.astype("float32").sum().backward()
                optimizer.step()
                optimizer.clear_grad()
            return optimizer.state_dict()["master_weights"][weight.name].numpy()

        np.testing.assert_allclose(descend(45), 1 - 45e-4, 1e-5)
        assert (weight.astype("float32").numpy() < 1).all()
        for number, write in enumerate(WRITES, 2):
            with paddle.no_grad():
                write(layer, paddle.full([10, 30], float(number)).astype(dtype))
            optimizer.save("written")
            assert (load_file("written")[f"{weight.name}/master"] == number).all()
            np.testing.assert_allclose(descend(1), number - 1e-4, 1e-6)


def a_long_run_of_skips(rank):
    weight = nn.Linear(2, 2).weight
    optimizer = Optimizer(0.1, [weight], grad_clip=nn.ClipGradByGlobalNorm(1))
    with refused("steps were all skipped", dtopt.Error):
        for _ in range(200):
            (weight.sum() * math.nan).backward()
            optimizer.step()


def gradients_in_f32(rank):
    """Each pass adds less than bf16 could."""
    layer = nn.Linear(2, 2, nn.initializer.Constant(0.0), bias_attr=False)
    MixPrecisionLayer(layer.to(dtype="bfloat16"), "bfloat16")
    optimizer = Optimizer(1.0, layer.parameters(), rule="sgd", multi_precision=True)
    for _ in range(2):
        for factor in 512, 1, 1:
            (layer.weight.astype("float32").sum() * factor).backward()
        optimizer.step()
        optimizer.clear_grad()
    [master] = optimizer.state_dict()["master_weights"].values()
    np.testing.assert_array_equal(master.numpy(), -2 * 514)


def sums_round_once(rank):
    """Over gloo, whose own sum would lose both small terms."""
    layer = nn.Linear(16, 16, nn.initializer.Constant(0.0), bias_attr=False)
    optimizer = Optimizer(
        3.0,
        layer.to(dtype="bfloat16").parameters(),
        rule="sgd",
        multi_precision=True,
        pipeline={"shared_memory": False},
    )
    (layer.weight.astype("float32").sum() * (0.875 if rank else 256)).backward()
    optimizer.step()
    [master] = optimizer.state_dict()["master_weights"].values()
    np.testing.assert_allclose(master.numpy(), -258, rtol=1e-6)


@pytest.mark.parametrize("check", [a_scaler_skips_on_all_ranks, a_long_run_of_skips])
def test_on_one_rank(check):
    on_ranks(1, check)


@pytest.mark.parametrize(
    "check",
    [
        gradients_are_zero_after_a_step,
        clipping_a_ranks_own_gradients,
        clipping_that_leaves_no_trace,
        f16_near_its_limits,
        a_scaler_skips_on_all_ranks,
        masters_keep_small_updates,
        gradients_in_f32,
    ],
)
def test_on_two_ranks(check):
    on_ranks(2, check)


def test_sums_round_once():
    on_ranks(3, sums_round_once)
