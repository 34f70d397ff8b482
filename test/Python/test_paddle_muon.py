# REQUIRES: paddle
# RUN: %pytest %s
"""The options, state and flex checkpoints of Paddle's Muon and its sharding."""

import logging
from functools import partial

import numpy as np
import pytest
from forks import refused
from paddle.distributed import fleet
from paddle_ranks import dist, on_ranks, paddle
from paddle_weights import SIMPLE, Weights, on_sphere, orthogonalized

import dtopt
from dtopt.paddle import Muon, MuonParamInfo, MuonShardingOptimizer, Optimizer

SHAPES = {
    "Embed": [12, 8],
    "bias": [20],
    "conv": [4, 3, 2, 2],
    "plain": [6, 20],
    "turned": [20, 6],
    "qkv": [10, 24],
    "experts": [3, 8, 12],
    "head": [12, 10],
}
RATE, DECAY, ADAM_EPS = 0.02, 0.01, 0.1
TABLE = [*SIMPLE, (2.0, -1.5, 0.5)]


def cut(matrix, function, sizes, axis=-1):
    pieces = paddle.split(matrix, sizes, axis)
    return paddle.concat([function(piece) for piece in pieces], axis)


def joined(matrix, function, parts=(2, 1, 1) * 6):
    pieces = paddle.split(matrix, parts, -1)
    wholes = [function(paddle.concat(pieces[n::3], -1)) for n in range(3)]
    again = [paddle.split(whole, 6, -1) for whole in wholes]
    return paddle.concat([kind[n] for n in range(6) for kind in again], -1)


INFOS = {
    "turned": MuonParamInfo(split_concat_func=lambda x, f: f(x.T).T),
    "qkv": MuonParamInfo(split_concat_func=joined),
    "experts": MuonParamInfo(True, True, partial(cut, sizes=[4, 8])),
    "head": MuonParamInfo(False, True, partial(cut, sizes=3, axis=0)),
}
OPTIONS = {
    "muon_exclude_patterns": ["embed"],
    "muon_param_info_map": INFOS,
    "adam_epsilon": ADAM_EPS,
    "ns_coeff_type": "custom",
    "ns_coeffs": TABLE,
    "ns_matmul_dtype": paddle.float32,
}


def by_pieces(name, function, *arrays):
    """Calls the parameter's own split function, as Paddle does."""
    split = getattr(INFOS.get(name), "split_concat_func", None) or (lambda x, f: f(x))

    def apply(places):
        matrices = places.numpy().reshape(-1, *places.shape[-2:])
        results = [function(*(a.flat[at] for a in arrays)) for at in matrices]
        return paddle.to_tensor(np.reshape(results, places.shape))

    return split(paddle.arange(arrays[0].size).reshape(SHAPES[name]), apply).numpy()


def scaled(matrix):
    inputs, outputs = matrix.shape
    scale = 0.2 * max(1, outputs / inputs) ** 0.5
    return scale * orthogonalized(matrix, TABLE, eps=ADAM_EPS)


def reference(steps):
    model = Weights(SHAPES)
    values, moments = model.values(), dict.fromkeys(SHAPES, (0, 0))
    for t in range(1, steps + 1):
        for name, g in model.gradients(t - 1, range(2)).items():
            w, (m, v) = values[name], moments[name]
            if name in ("Embed", "bias", "conv", "head"):
                m, v = 0.9 * m + 0.1 * g, 0.95 * v + 0.05 * g * g
                first, second = (1, 1) if name == "head" else (1 - 0.9**t, 1 - 0.95**t)
                direction = m / first / (np.sqrt(v / second) + ADAM_EPS)
            else:
                m = 0.95 * m + 0.05 * g
                direction = by_pieces(name, scaled, 0.95 * m + 0.05 * g)
            if name in ("experts", "head"):
                w = by_pieces(name, partial(on_sphere, rate=RATE), w, direction)
            else:
                w = w * (1 - RATE * DECAY) - RATE * direction
            values[name], moments[name] = w, (m, v)
    return values


def flattened_experts_are_taken_one_by_one(_):
    model = Weights({"flat": [12, 6], "stack": [3, 4, 6]})
    model.flat.original_shape = model.stack.shape
    model.stack.set_value(model.flat.reshape(model.stack.shape))
    optimizer = Muon(parameters=model.parameters(), **OPTIONS)
    (model.flat.sin().sum() + model.stack.sin().sum()).backward()
    optimizer.step()
    model.assert_near({"flat": model.stack.numpy().reshape(12, 6)})
    model.flat.original_shape = [6, 12]
    with refused("keep the parameter in that shape", ValueError):
        Muon(parameters=model.parameters(), **OPTIONS)


def as_fleet_shards(whole, rank):
    """Matrices are whole on one rank, and AdamW's state is in padded runs."""
    share = {}
    for key, value in whole.items():
        name = key.split("_")[0]
        if "_step_" in key:
            continue
        if f"{name}_moment2_0" not in whole:
            share |= {key: value} if len(name) % 2 == rank else {}
        elif "_pow_" in key:
            share[key] = value
        else:
            share[key] = np.pad(value.numpy().ravel(), (0, 128 - value.size))
            share[key] = share[key].reshape(2, 64)[rank]
    return share


def under_fleet(rank):
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {"dp_degree": 1, "sharding_degree": 2}
    fleet.init(is_collective=True, strategy=strategy, log_level=logging.ERROR)
    model = Weights(SHAPES)
    model.plain.optimize_attr["learning_rate"] = 0.5
    optimizer = MuonShardingOptimizer(Muon(parameters=model.parameters(), **OPTIONS))
    model.descend(optimizer, range(3))
    model.assert_near(reference(3))

    weights = {name: value.numpy() for name, value in model.state_dict().items()}
    whole = optimizer.state_dict()
    share = optimizer.sharded_state_dict(model.sharded_state_dict())
    dist.save_state_dict(share, "flex")
    keys = []
    dist.all_gather_object(keys, set(share))
    assert not keys[0] & keys[1]
    assert keys[0] | keys[1] == {
        key.replace("_", ".", 1) for key in whole if "_step_" not in key
    }
    model.descend(optimizer, range(3, 5))
    wanted = model.values()

    def resume():
        model.set_state_dict(weights)
        model.descend(optimizer, range(3, 5))
        model.assert_near(wanted, 0)

    for asks in False, True:
        share = optimizer.sharded_state_dict(model.sharded_state_dict())
        dist.load_state_dict(share, "flex")
        for key, value in optimizer.state_dict().items() if asks else ():
            assert "_step_" in key or (value == whole[key]).all(), key
        resume()

    share = optimizer.sharded_state_dict(model.sharded_state_dict())
    optimizer.step()
    dist.load_state_dict(share, "flex")
    with refused("from before the last step", dtopt.Error):
        optimizer.step()

    optimizer.set_state_dict(as_fleet_shards(whole, rank))
    with refused("has 64 of its .* elements.*give each of as many", dtopt.Error):
        optimizer.set_state_dict(as_fleet_shards(whole, 0))
    longer = as_fleet_shards(whole, rank) | {"bias_moment2_0": np.ones(64, "float32")}
    with refused("'bias' has more than its 20 elements", dtopt.Error):
        optimizer.set_state_dict(longer)
    resume()
    with refused("the model's sharded_state_dict lacks 'Embed'", dtopt.Error):
        optimizer.sharded_state_dict({})
    with refused("takes a dtopt optimizer or Paddle's Muon, not SGD", TypeError):
        MuonShardingOptimizer(paddle.optimizer.SGD(parameters=model.parameters()))


# By what the error says of each.
UNFIT = {
    "cuts both rows": lambda x, f: cut(x, partial(cut, function=f, sizes=2), 2, 1),
    "joins several matrices": lambda x, f: f(x.reshape([24, 12])).reshape(x.shape),
    "reshapes or changes": lambda x, f: f(x.reshape([3, 12, 8])).reshape(x.shape),
    "leaves out, moves or changes": lambda x, f: f(x) * 2,
    "has elements in two pieces": lambda x, f: (f(x) + f(x)) / 2,
    "cuts the matrices of a stack in different ways": lambda x, f: paddle.stack(
        [cut(x[n], f, n + 1) for n in range(3)]
    ),
    "joins parts that are not": lambda x, f: cut(x.roll(1, -1), f, [2, 3, 7]).roll(
        -1, -1
    ),
    "fails on indices": partial(cut, sizes=5),
}


@pytest.mark.parametrize("message", UNFIT, ids=lambda text: "-".join(text.split()[:3]))
def test_an_unfit_split_function(message):
    def check(_):
        model = Weights(SHAPES)
        infos = {"experts": MuonParamInfo(split_concat_func=UNFIT[message])}
        with refused(f"the split_concat_func of 'experts' {message}", ValueError):
            Optimizer(0.1, [model.experts], muon_param_info_map=infos)

    on_ranks(1, check)


def unfit_infos(_):
    model = Weights(SHAPES)
    for message, infos in {
        "has nothing for 'conv'; add it, or give muon_exclude_patterns": None,
        "a norm for each kernel": {"conv": MuonParamInfo(False, True)},
        "no MuonParamInfo": {"conv": True},
    }.items():
        with refused(message):
            Muon(parameters=[model.conv], muon_param_info_map=infos)


@pytest.mark.parametrize("check", [flattened_experts_are_taken_one_by_one, unfit_infos])
def test_on_one_rank(check):
    on_ranks(1, check)


def test_under_fleet():
    on_ranks(2, under_fleet)
