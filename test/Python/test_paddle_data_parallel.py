# REQUIRES: paddle
# RUN: %pytest %s
"""In DataParallel, only the optimizer's line differs from a script with a stock one."""

import gc
import math
from functools import partial

import numpy as np
import pytest
from forks import refused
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

import dtopt
from dtopt.paddle import Optimizer

stock = paddle.optimizer


def beside_stock(script, ours=Optimizer, theirs=stock.AdamW, tolerance=2e-5):
    """The script gives its model. Weights and gradients must come out alike."""
    model, twin = script(ours), script(theirs)
    assert_alike(model, twin, tolerance)
    for own, other in zip(model.parameters(), twin.parameters(), strict=True):
        assert (own.grad is None) == (other.grad is None), own.name
        if own.grad is not None and own.grad.is_dense():
            np.testing.assert_allclose(
                own.grad.numpy(), other.grad.numpy(), 0, tolerance
            )


def wrapped_before_or_after(rank):
    def script(kind, is_late):
        model, outside = Model(seed=rank), nn.Linear(2, 2).weight
        model.spare.bias.no_sync = True
        model.spare.bias.set_value(paddle.full([8], float(rank)))
        params = [*model.parameters(), outside]
        outside.name = "outside"
        addresses = [param.data_ptr() for param in params]
        wrapper = None if is_late else paddle.DataParallel(model)
        optimizer = kind(0.01, parameters=params)
        wrapper = wrapper or paddle.DataParallel(model)
        for step in range(4):
            optimizer.clear_grad(step == 1)
            with wrapper.no_sync():
                wrapper(step + 10, rank).backward()
            (wrapper(step, rank) + outside.sum() * rank).backward()
            nn.utils.clip_grad_value_(params, 0.05)
            optimizer.step()
            if step == 1:
                model.set_state_dict(Model(seed=7).state_dict())
        assert [param.data_ptr() for param in params] == addresses
        model.outside = outside
        return model

    for is_late in False, True:
        beside_stock(partial(script, is_late=is_late))


def wrapped_after_some_steps(rank):
    """Another wrapper goes meanwhile, so their number is the same."""
    model, twin, other = Model(), Model(), paddle.DataParallel(Model())
    optimizer = Optimizer(0.01, model.parameters())
    peer = stock.AdamW(0.01, parameters=twin.parameters())
    train(model, optimizer, range(2))
    train(twin, peer, range(2), ranks=2)
    del other
    gc.collect()
    for one, each in (model, optimizer), (twin, peer):
        wrapper = paddle.DataParallel(one)
        wrapper(2, rank).backward()
        nn.utils.clip_grad_norm_(one.parameters(), 0.1)
        each.step()
    assert_alike(model, twin)


def cast_before_the_wrapper(rank):
    """A parameter that turns out to be a rank's own gets its first value back."""
    model, outside = Model(), nn.Linear(40, 40, nn.initializer.Constant(rank + 0.1))
    named = [*model.named_parameters(), ("outside", outside.weight)]
    optimizer = Optimizer(0.01, named)
    outside.to(dtype="float64")
    train(paddle.DataParallel(model), optimizer, [0])
    np.testing.assert_allclose(outside.weight.numpy(), rank + 0.1, 1e-6)


def another_part_is_wrapped(rank):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    wrapper = paddle.DataParallel(model[1])
    optimizer = Optimizer(1.0, model[0].parameters(), rule="sgd", model=model)
    (model[0].bias.sum() * rank + wrapper(paddle.ones([1, 2])).sum()).backward()
    optimizer.step()
    assert model[0].bias.tolist() == [-0.5] * 2


def paddles_own_clipping(rank):
    def script(kind, clip):
        model = Model()
        model.head.bias.need_clip = False
        wrapper = paddle.DataParallel(model, find_unused_parameters=True)
        params = model.parameters()
        groups = [{"params": params[:3]}, {"params": params[3:], "learning_rate": 0.5}]
        optimizer = kind(0.1, parameters=groups, grad_clip=clip)
        for step in range(3):
            optimizer.clear_grad()
            wrapper(step, rank, uses_spare=step == 1 and rank == 1).backward()
            optimizer.step()
        return model

    for clip in nn.ClipGradByGlobalNorm(0.1), nn.ClipGradByValue(0.01):
        ours = partial(Optimizer, rule="momentum")
        beside_stock(partial(script, clip=clip), ours, stock.Momentum)


def with_a_scaler(rank):
    scales = []

    def script(kind):
        model, scaler = Model(), new_scaler()
        wrapper = paddle.DataParallel(model)
        optimizer = kind(0.01, parameters=wrapper.parameters())
        for step in range(3):
            optimizer.clear_grad()
            loss = scaler.scale(wrapper(step, rank))
            (loss * math.inf if (step, rank) == (1, 1) else loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            scaler.step(optimizer)
            scaler.update()
        scales.append(float(scaler._scale))
        return model

    beside_stock(script)
    assert scales == [512, 512]


def cast_after_the_optimizer(rank):
    def in_f64(kind):
        # Paddle's own keeps its rate in the type that the model first had.
        model = Model().to(dtype="float32" if kind is Optimizer else "float64")
        optimizer = kind(0.01, parameters=model.parameters())
        wrapper = paddle.DataParallel(model.to(dtype="float64"))
        train(wrapper, optimizer, range(1, 3))
        return model

    beside_stock(in_f64)

    # Paddle has no 16-bit optimizer on a CPU.
    layer = nn.Linear(10, 30, nn.initializer.Constant(1.0), bias_attr=False)
    layer.forward = lambda: layer.weight.astype("float32").sum() * (1 + 2 * rank)
    optimizer = Optimizer(1e-3, layer.parameters(), rule="sgd")
    with as_if_accelerated():
        paddle.amp.decorate(layer, optimizer, level="O2", dtype="bfloat16")
    wrapper = paddle.DataParallel(layer)
    for _ in range(5):
        optimizer.clear_grad()
        wrapper().backward()
        optimizer.step()
    [master] = optimizer.state_dict()["master_weights"].values()
    np.testing.assert_allclose(master.numpy(), 0.99, 1e-6)
    assert (layer.weight.astype("float32").numpy() == 253 / 256).all()
    assert (layer.weight.grad.astype("float32").numpy() == 2).all()


def state_dict_on_one_rank(rank):
    saved = []

    def script(kind):
        model = Model()
        wrapper = paddle.DataParallel(model)
        with paddle.utils.unique_name.guard():
            optimizer = kind(0.01, parameters=model.parameters())
            for step in range(4):
                train(wrapper, optimizer, [step])
                if rank == step % 2:
                    saved.append(
                        {k: v.numpy() for k, v in optimizer.state_dict().items()}
                    )
        return model

    beside_stock(script)
    for own, other in zip(saved[:2], saved[2:], strict=True):
        for key, value in other.items():
            np.testing.assert_allclose(own[key], value, 1e-4, 1e-7, err_msg=key)


def saved_and_resumed(rank):
    """With a sparse gradient, and with the wrapper only in the first run."""
    model = Model(sparse=True)
    wrapper = paddle.DataParallel(model)
    optimizer = Optimizer(0.01, model.named_parameters(), model=wrapper)
    train(wrapper, optimizer, [1, 2])
    optimizer.save("wrapped")
    train(wrapper, optimizer, [4])
    for wrap in paddle.DataParallel, lambda bare: bare:
        again = Model(seed=1)
        wrapper = wrap(again)
        optimizer = Optimizer(0.01, again.named_parameters(), model=wrapper)
        optimizer.load("wrapped")
        train(wrapper, optimizer, [4])
        assert_alike(again, model)


def under_paddles_own_trainer(rank):
    def script(kind):
        paddle.seed(0)
        network = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1))
        trainer = paddle.Model(network)
        trainer.prepare(kind(0.01, parameters=network.parameters()), nn.MSELoss())
        for step in range(3):
            data = np.random.default_rng([step, rank]).normal(size=(3, 5)).astype("f")
            trainer.train_batch([data[:, :4]], [data[:, 4:]])
        trainer.save("trainer")
        return network

    beside_stock(script)


def gradients_that_were_not_averaged(rank):
    model = Model()
    wrapper = paddle.DataParallel(model)
    optimizer = Optimizer(0.1, wrapper.parameters())
    model(0, rank).backward()
    with refused("the gradient of .* differs.*Call the wrapper", dtopt.Error):
        optimizer.step()
    assert_alike(model, Model(), 0)
    model.up.weight.color = {"color": "experts", "group": None}
    with refused("DataParallel averages the gradient", dtopt.Error):
        optimizer.step()


def wrappers_over_pairs(rank):
    """Each pair trains a model of its own, with its own norm."""
    pair = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]

    def script(kind):
        model = Model()
        clip = nn.ClipGradByGlobalNorm(0.1)
        optimizer = kind(0.01, parameters=model.parameters(), grad_clip=clip)
        train(paddle.DataParallel(model, group=pair), optimizer, range(3))
        if kind is Optimizer:
            kept = optimizer._lifecycle.step.engine.params
            count = sum(piece.count for live in kept for piece in live.pieces)
            assert 0.3 < count / sum(int(p.size) for p in model.parameters()) < 0.7
        return model

    beside_stock(script)


def test_paddles_own_clipping_on_one_rank():
    on_ranks(1, paddles_own_clipping)


@pytest.mark.parametrize(
    "check",
    [
        wrapped_before_or_after,
        wrapped_after_some_steps,
        cast_before_the_wrapper,
        another_part_is_wrapped,
        paddles_own_clipping,
        state_dict_on_one_rank,
        saved_and_resumed,
        under_paddles_own_trainer,
        gradients_that_were_not_averaged,
        cast_after_the_optimizer,
        with_a_scaler,
    ],
)
def test_on_two_ranks(check):
    on_ranks(2, check)


def test_wrappers_over_pairs():
    on_ranks(4, wrappers_over_pairs)
