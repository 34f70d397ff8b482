# REQUIRES: paddle
# RUN: %pytest %s
"""Given a bare model, the optimizer looks after the tensors that it does not train."""

import numpy as np
import pytest
from forks import refused
from paddle_ranks import nn, on_ranks, paddle

import dtopt
from dtopt.paddle import Optimizer, param_groups


def make(seed, frozen_seed=None):
    paddle.seed(seed if frozen_seed is None else frozen_seed)
    frozen = nn.Linear(4, 6)
    frozen.weight.stop_gradient = frozen.bias.stop_gradient = True
    paddle.seed(seed)
    model = nn.Sequential(frozen, nn.BatchNorm1D(6), nn.Linear(6, 6), nn.Linear(6, 2))
    model.register_buffer("table", paddle.randn([2, 3]))
    model.register_buffer("count", paddle.to_tensor(seed, "int16"))
    model.register_buffer("cache", paddle.randn([3]), persistable=False)
    model[1].register_buffer("own", paddle.randn([3]))
    model[1].own.no_sync = True
    return model


def values(model):
    named = [*model.named_parameters(), *model.named_buffers()]
    return {name: tensor.numpy() for name, tensor in named}


def batch(*seed):
    return paddle.to_tensor(np.random.default_rng(seed).normal(size=(5, 4)), "float32")


def descend(model, optimizer, steps, rank):
    for step in steps:
        model(batch(step, rank)).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()


def starts_as_in_data_parallel(rank):
    twin = make(rank)
    # Paddle's own gloo cannot send it.
    twin.count = None
    paddle.DataParallel(twin)
    for start in (
        lambda model: Optimizer(0.1, param_groups(model)),
        lambda model: Optimizer(0.1, model.parameters(), model=model),
    ):
        start(model := make(rank))
        np.testing.assert_equal(values(model), values(twin) | {"count": 0})
    assert (model[1].own.numpy() == make(rank)[1].own.numpy()).all()

    model.register_buffer("uneven", paddle.zeros([2 + rank]))
    with refused("'uneven' has another shape.*no_sync", dtopt.Error):
        Optimizer(0.1, param_groups(model))


def parameters_that_nothing_syncs(rank):
    model = make(0)
    body = Optimizer(0.1, model[:3].parameters(), model=model)
    with refused("'3.weight' requires a gradient.*paddle.DataParallel", dtopt.Error):
        descend(model, body, [0], rank)
    head = Optimizer(0.1, model[3].parameters())
    body.step()
    head.step()


def tied(seed):
    """Each kind of tie has a parameter of its own, so that none hides another."""
    model = make(seed)
    model[0].bias.data = model[2].bias.detach()
    model[0].weight.data = model[2].weight.detach()[2:]
    model.views = {"turned": model[3].weight.detach().T}
    return model


def ties_hold(rank):
    twin = tied(0)
    stock = paddle.optimizer.SGD(0.1, twin.parameters())
    for step in range(3):
        for own in range(2):
            (twin(batch(step, own)).square().mean() / 2).backward()
        stock.step()
        stock.clear_grad()
    model = tied(0)
    local = model[3].bias.detach()
    optimizer = Optimizer(0.1, model.named_parameters(), rule="sgd", model=model)
    descend(model, optimizer, [0], rank)
    model.views["late"] = model[1].bias.detach()[1:]
    optimizer.recompile()
    descend(model, optimizer, [1, 2], rank)
    for own, wanted in [
        (model[0].bias, twin[2].bias),
        (model[0].weight, twin[2].weight[2:]),
        (model.views["turned"], twin[3].weight.T),
        (model.views["late"], twin[1].bias[1:]),
        (local, twin[3].bias),
    ]:
        np.testing.assert_allclose(own.numpy(), wanted.numpy(), 0, 1e-5)
    optimizer.save("tied")
    again = tied(1)
    Optimizer(0.1, again.named_parameters(), rule="sgd", model=again).load("tied")
    np.testing.assert_array_equal(again[0].weight.numpy(), model[0].weight.numpy())

    model[1].weight.data = model[2].weight.detach()[1]
    for use in optimizer.step, lambda: Optimizer(0.1, model.parameters()):
        with refused("two parameters in one memory", dtopt.Error):
            use()


def resumes_to_the_same_outputs(rank):
    model = make(0)
    optimizer = Optimizer(0.01, param_groups(model))
    descend(model, optimizer, range(3), rank)
    model[1].own.set_value(paddle.full([3], float(rank)))
    optimizer.save("run")
    again = make(1, frozen_seed=0)
    Optimizer(0.01, param_groups(again)).load("run")
    np.testing.assert_equal(values(again) | {"cache": 0}, values(model) | {"cache": 0})
    np.testing.assert_array_equal(
        again.eval()(batch(9)).numpy(), model.eval()(batch(9)).numpy()
    )

    other = make(1)
    optimizer = Optimizer(0.01, param_groups(other))
    before = values(other)
    with refused("'0.weight' is missing", dtopt.Error):
        optimizer.load("run")
    np.testing.assert_equal(values(other), before)
    other = make(0)
    groups = param_groups(other)
    other.register_buffer("added", paddle.zeros([1]))
    with refused("lacks 1 of .* 'added'", dtopt.Error):
        Optimizer(0.01, groups).load("run")
    with refused("make it with model=model", dtopt.Error):
        Optimizer(0.01, make(0).named_parameters()).load("run")


@pytest.mark.parametrize(
    "check",
    [
        starts_as_in_data_parallel,
        parameters_that_nothing_syncs,
        ties_hold,
        resumes_to_the_same_outputs,
    ],
)
def test_on_two_ranks(check):
    on_ranks(2, check)
