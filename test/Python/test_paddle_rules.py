# REQUIRES: paddle
# RUN: %pytest %s
"""The library, rules in IR, bf16 state and QK-clip, on two ranks and then on one."""

import numpy as np
from forks import refused
from paddle_ranks import on_ranks, paddle
from paddle_weights import RULE, Weights, on_sphere, orthogonalized

import dtopt
from dtopt.paddle import Attention, Optimizer, QKClip

SHAPES = {
    "normuon": [6, 20],
    "lion": [7, 5],
    "sphere": [5, 9],
    "adafactor": [6, 10],
    "vector": [11],
    "written": [4, 9],
    "query": [5, 8],
    "short": [9, 30],
    "lamb": [6, 7],
    "undecayed": [7],
    "filter": [4, 3, 2],
}
RATE, DECAY = 0.02, 0.25
LAMB = {
    "lamb_weight_decay": 0.1,
    "exclude_from_weight_decay_fn": lambda param: param.ndim == 1,
}


def start():
    model = Weights(SHAPES, halves=["short"])
    convolution = paddle.nn.Conv1D(3, 4, 2)
    convolution.weight = model.filter
    groups = [
        {"params": [model.normuon], "rule": "normuon", "split": 10, "split_dim": 1},
        {"params": [model.lion], "rule": "lion", "cautious": True},
        {"params": [model.sphere], "rule": "lion", "hyperball": True},
        {"params": [model.adafactor, model.vector], "rule": "adafactor"},
        {"params": [model.written], "rule": RULE},
        {"params": [model.query], "rule": "sgd", "learning_rate": 0},
        {"params": [model.short], "rule": "lion", "state_dtype": "bfloat16"},
        {"params": [model.lamb, model.undecayed, model.filter], "rule": "lamb", **LAMB},
    ]
    places = {"query_outputs": range(4), "key_outputs": range(4, 8)}
    clip = QKClip([Attention(model.query, model.query, heads=2, **places)])
    options = {"weight_decay": DECAY, "gain": 3.0, "multi_precision": True}
    return model, Optimizer(RATE, groups, qk_clip=clip, **options), clip


def normuon(w, g, state, t):
    m = state["m"] = 0.95 * state.get("m", 0) + 0.05 * g
    blocks = []
    for key, u in enumerate(np.hsplit(0.95 * m + 0.05 * g, 2)):
        x = orthogonalized(u)
        state[key] = 0.95 * state.get(key, 0) + 0.05 * (x * x).mean(0)
        n = x / (np.sqrt(state[key]) + 1e-8)
        blocks.append(n * np.linalg.norm(x) / np.linalg.norm(n))
    return w * (1 - RATE * DECAY) - RATE * 0.2 * (10 / 6) ** 0.5 * np.hstack(blocks)


def sign(g, state):
    m = state.get("m", 0)
    state["m"] = 0.99 * m + 0.01 * g
    return np.sign(0.9 * m + 0.1 * g)


def lion(w, g, state, t):
    direction = sign(g, state)
    return w - RATE * (direction + DECAY * w * (w * direction >= 0))


def adafactor(w, g, state, t):
    def average(key, value):
        state[key] = (1 - t**-0.8) * state.get(key, 0) + t**-0.8 * value
        return state[key]

    if w.ndim == 1:
        v = average("v", g * g)
    else:
        rows = average("rows", (g * g).mean(1, keepdims=True))
        v = rows * average("columns", (g * g).mean(0)) / rows.mean()
    u = g / np.maximum(np.sqrt(v), 2**-23)
    size = RATE * np.sqrt((w * w).mean()) / max(1, np.sqrt((u * u).mean()))
    return w * (1 - RATE * DECAY) - size * u


def written(w, g, state, t):
    state["total"] = state.get("total", 0) + np.linalg.norm(g)
    return w - 3 * RATE * g / state["total"]


RULES = {
    "normuon": normuon,
    "lion": lion,
    "sphere": lambda w, g, state, t: on_sphere(w, sign(g, state), RATE),
    "adafactor": adafactor,
    "vector": adafactor,
    "written": written,
}


def reference(steps):
    twin = Weights(SHAPES)
    values, states = twin.values(), {name: {} for name in RULES}
    for step in range(steps):
        gradients = twin.gradients(step, range(2))
        for name, rule in RULES.items():
            values[name] = rule(values[name], gradients[name], states[name], step + 1)
    own = [twin.lamb, twin.undecayed, twin.filter]
    lamb = paddle.optimizer.Lamb(RATE, parameters=own, **LAMB)
    twin.descend(lamb, range(steps), range(2))
    values |= {param.name: twin.values()[param.name] for param in own}
    # Each head is clipped once, by the largest logit on either rank.
    values["query"] *= np.tile([0.5, 0.5, 0.25, 0.25], 2)
    del values["short"]
    return values


def on_two(rank):
    model, optimizer, clip = start()
    logits = paddle.to_tensor([[[400.0, 0], [0, 1]], [[0, 1], [1600, 0]]][rank])
    clip.observe(0, logits[None].astype("bfloat16"))
    model.descend(optimizer, range(3))
    model.assert_near(reference(3))

    state = optimizer.state_dict()
    shapes = {key: list(value.shape) for key, value in state.items() if "_0" in key}
    assert shapes["normuon_neuron_variance[columns 10]_0"] == [20]
    assert shapes["adafactor_row_var_0"] == [6, 1]
    assert shapes["vector_variance_0"] == [11]
    assert shapes["written_total_0"] == []
    moment, master = state["short_fp32_master_0_moment1_0"], state["master_weights"]
    assert not (moment.numpy().view("uint32") & 0xFFFF).any()
    assert (master["short"].numpy().view("uint32") & 0xFFFF).any()
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    optimizer.save("file")
    share = optimizer.sharded_state_dict(model.sharded_state_dict())
    paddle.distributed.save_state_dict(share, "flex")
    if rank == 0:
        paddle.save([state, weights], "dicts")
    model.descend(optimizer, range(3, 5))
    wanted = model.values()
    np.savez(f"wanted-{rank}", **wanted)

    model.set_state_dict(weights)
    optimizer.set_state_dict(state if rank else {})
    model.descend(optimizer, range(3, 5))
    model.assert_near(wanted, 0)


def on_one(rank):
    model, optimizer, _ = start()
    state, weights = paddle.load("dicts")
    with refused(r"row_var of 'adafactor' should have the shape \(6, 1\)", dtopt.Error):
        optimizer.set_state_dict(state | {"adafactor_row_var_0": np.ones([6, 10])})
    with refused("'vector' has 'row_var', which its rule has not", dtopt.Error):
        optimizer.set_state_dict(state | {"vector_row_var_0": np.ones([6, 1])})

    def from_flex():
        share = optimizer.sharded_state_dict(model.sharded_state_dict())
        paddle.distributed.load_state_dict(share, "flex")

    moments = []
    for load in from_flex, lambda: optimizer.set_state_dict(state), None:
        model.set_state_dict(weights)
        load() if load else optimizer.load("file")
        model.descend(optimizer, range(3, 5), range(2))
        model.assert_near(np.load("wanted-0.npz"))
        moments.append(optimizer.state_dict()["short_fp32_master_0_moment1_0"].numpy())
    assert (moments == moments[0]).all()

    sliced = model.sharded_state_dict()
    for name in "lamb", "adafactor":
        sliced[name].global_shape, sliced[name].global_offset = (12, 10), (6, 0)
    share = optimizer.sharded_state_dict(sliced)
    assert share["lamb.moment2_0"].global_offset == (6, 0)
    assert share["adafactor.col_var_0@[6, 0][6, 10]"].global_shape == (1, 10)


def bad_options(_):
    model = Weights(SHAPES)
    taken = dtopt.Rule.parse(str(RULE).replace('"gain"', '"color"'))
    for message, options in {
        "is 'bfloat16' or 'float32', not 'float16'": {"state_dtype": "float16"},
        "or a dtopt.Rule, such as to_ir": {"rule": print},
        "has the setting 'color', which the optimizer heeds": {"rule": taken},
        "no option 'gains'; did you mean 'gain'": {"rule": RULE, "gains": 1},
        "none of .* has the option 'cautious'": {"rule": RULE, "cautious": True},
        "qk_clip must be a dtopt.paddle.QKClip": {"qk_clip": 100},
    }.items():
        with refused(message):
            Optimizer(0.1, [model.lion], **options)


def test_a_run_goes_from_two_ranks_to_one(tmp_path):
    on_ranks(2, on_two, folder=tmp_path)
    on_ranks(1, on_one, folder=tmp_path)


def test_bad_options():
    on_ranks(1, bad_options)
