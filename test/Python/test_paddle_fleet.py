# REQUIRES: paddle
# RUN: %pytest %s
"""Marks on parameters, and fleet's topology, say who the replicas are."""

from unittest import mock

import numpy as np
import pytest
from forks import refused
from paddle.distributed import fleet
from paddle.distributed.fleet.meta_parallel import (
    LayerDesc,
    PipelineLayer,
    SharedLayerDesc,
)
from paddle_ranks import (
    Model,
    assert_alike,
    dist,
    nn,
    on_ranks,
    paddle,
    start_fleet,
    train,
)

import dtopt
from dtopt.paddle import Optimizer

stock = paddle.optimizer


def filled(value, **marks):
    weight = nn.Linear(2, 2, nn.initializer.Constant(float(value))).weight
    for key, mark in marks.items():
        setattr(weight, key, mark)
    return weight


def descend(weights, gradient, wrap=lambda optimizer: optimizer, **options):
    """One step of SGD at a rate of 1. Gives each weight's value, and the norm."""
    optimizer = Optimizer(
        1.0,
        [(f"w{number}", weight) for number, weight in enumerate(weights)],
        **{"rule": "sgd", "grad_clip": nn.ClipGradByGlobalNorm(1e9), **options},
    )
    (sum(weight.sum() for weight in weights) * gradient).backward()
    wrap(optimizer).step()
    return [float(weight.mean()) for weight in weights], float(optimizer.grad_norm)


def norm(*gradients):
    return float(np.linalg.norm(np.repeat(gradients, 4)))


def assert_close(found, wanted):
    np.testing.assert_allclose(np.hstack(found), np.hstack(wanted), 1e-6)


def marks_without_fleet(rank):
    own, both = dist.new_group([0]), dist.new_group([0, 1])
    own = [own, dist.new_group([1])][rank]
    shared = {"color": "tied", "shared_weight_name": "w", "broadcast_group": both}
    weights = [
        filled(10 * rank),
        filled(10 * rank, no_sync=True),
        filled(10 * rank, color={"color": "experts", "group": None}),
        filled(10 * rank, is_distributed=True, color={"color": "tp", "group": own}),
        filled(10 * rank, no_sync=True, color={"color": "pair", "group": both}),
        filled(10 * rank, color={**shared, "group": own}),
    ]
    mine = 10 * rank - (1 + 2 * rank)
    wanted = [-2, mine, mine, mine, -2, -2], norm(2, 2, 2, *[1, 3] * 3)
    assert_close(descend(weights, 1 + 2 * rank), wanted)

    unplaced = filled(rank, is_distributed=rank == 1)
    with refused("tensor-parallel slice.*no mp_degree", dtopt.Error):
        descend([unplaced], 1)
    assert float(unplaced.mean()) == rank


def slices_and_data(rank):
    """Two tensor-parallel ranks see the same data, and two others see other data."""
    hcg = start_fleet(dp_degree=2, mp_degree=2)
    data, part = hcg.get_data_parallel_rank(), hcg.get_model_parallel_rank()
    weights = [filled(rank), filled(10 * part + data, is_distributed=True)]
    assert_close(descend(weights, 1 + 2 * data), ([-2, 10 * part - 2], norm(2, 2, 2)))
    found = descend(weights, 1 + 2 * data, fleet.distributed_optimizer)
    assert_close(found, ([-4, 10 * part - 4], norm(2, 2, 2)))
    with refused("'w0' is a tensor-parallel slice, and Muon needs whole", dtopt.Error):
        descend(weights[1:], 1, rule="muon")
    descend(weights[1:], 1, rule="muon", split=1, split_dim=1)


def segments_are_summed(rank):
    hcg = start_fleet(sep_degree=2, dp_degree=2)
    alone = filled(0, no_sync=True)
    found, _ = descend([filled(0), alone], 1 + hcg.get_data_parallel_rank())
    assert_close(found, [-3, -1 - hcg.get_data_parallel_rank()])
    with refused("without a wrapper such as fleet.distributed_optimizer", dtopt.Error):
        descend([filled(0)], 1, fleet.distributed_optimizer)


def stages_share_a_weight(rank):
    hcg = start_fleet(dp_degree=2, pp_degree=2)
    stage, data = hcg.get_stage_id(), hcg.get_data_parallel_rank()
    mean = 1.5

    def linear(kind, *name, value):
        return kind(
            *name,
            nn.Linear,
            in_features=2,
            out_features=2,
            weight_attr=nn.initializer.Constant(value),
            bias_attr=False,
        )

    for has_color in False, True:
        configs = fleet.fleet._user_defined_strategy.hybrid_configs["pp_configs"]
        configs.sync_param = has_color
        descriptions = [
            linear(SharedLayerDesc, "tied", value=5.0),
            linear(LayerDesc, value=10.0),
            linear(LayerDesc, value=20.0),
            linear(SharedLayerDesc, "tied", value=5.0),
        ]
        # Paddle has no device_id on a CPU.
        with (
            mock.patch.object(dist.ParallelEnv, "device_id", 0),
            paddle.utils.unique_name.guard(),
        ):
            model = PipelineLayer(descriptions, topology=hcg.topology())
        tied = model.shared_layers["tied"].weight
        [own] = [param for param in model.parameters() if param is not tied]
        assert hasattr(tied, "color") == has_color
        clip = nn.ClipGradByGlobalNorm(1e9)
        optimizer = Optimizer(1.0, model.parameters(), rule="sgd", grad_clip=clip)
        ((tied + own).sum() * (1 + stage) * (1 + data)).backward()
        model.allreduce_shared_weight_gradients()
        optimizer.step()
        assert_close(
            [float(tied.mean()), float(own.mean()), float(optimizer.grad_norm)],
            [5 - 3 * mean, (10 - mean) * (1 + stage), mean * norm(3, 1, 2)],
        )


def a_share_of_state_on_each_rank(rank):
    start_fleet(sharding_degree=2)
    model, twin = Model(), Model()
    with paddle.utils.unique_name.guard():
        peer = fleet.distributed_optimizer(
            stock.AdamW(0.01, parameters=twin.parameters())
        )
        train(twin, peer, range(3))
    share = peer.state_dict()
    assert 0 < len(share) < 4 * len(twin.parameters())
    model.set_state_dict(twin.state_dict())
    optimizer = Optimizer(0.01, model.parameters())

    first = []
    dist.all_gather_object(first, {key: one.numpy() for key, one in share.items()})
    optimizer.set_state_dict(first[0])
    with refused("the loaded state_dict had nothing for it", dtopt.Error):
        train(model, optimizer, [3])
    optimizer.clear_grad()
    runs = {key: one.reshape([-1])[:2] for key, one in share.items()}
    with refused("split_param", dtopt.Error):
        optimizer.set_state_dict(runs)

    optimizer.set_state_dict(share)
    train(model, optimizer, range(3, 6))
    train(twin, peer, range(3, 6))
    assert_alike(model, twin)


def fleets_own_wrappers(rank):
    start_fleet(dp_degree=2)
    models = Model(rank), Model(rank)
    for model, kind in zip(models, (Optimizer, stock.AdamW), strict=True):
        clip = nn.ClipGradByGlobalNorm(0.1)
        optimizer = kind(0.01, parameters=model.parameters(), grad_clip=clip)
        wrapper = fleet.distributed_model(model)
        train(wrapper, fleet.distributed_optimizer(optimizer), range(3))
    assert_alike(*models)


@pytest.mark.parametrize(
    "check", [marks_without_fleet, a_share_of_state_on_each_rank, fleets_own_wrappers]
)
def test_on_two_ranks(check):
    on_ranks(2, check)


@pytest.mark.parametrize(
    "check", [slices_and_data, segments_are_summed, stages_share_a_weight]
)
def test_on_four_ranks(check):
    on_ranks(4, check)
