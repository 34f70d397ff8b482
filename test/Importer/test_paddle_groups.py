"""param_groups finds fused matrices in Paddle's layout, which is [in, out]."""
# REQUIRES: paddle
# RUN: %pytest %s

from types import SimpleNamespace

import numpy as np
import paddle
import pytest
import reference
from paddle import nn

from dtopt.paddle import Optimizer, param_groups

QKV, UP = "attn.qkv_proj.weight", "experts.gate_up_proj"


def make(up, down):
    experts = nn.Layer()
    experts.gate_up_proj = experts.create_parameter(up)
    experts.down_proj = experts.create_parameter(down)
    attn = {"qkv_proj": nn.Linear(8, 16), "o_proj": nn.Linear(8, 8)}
    layers = {"lookup": nn.Embedding(13, 8), "attn": nn.LayerDict(attn)}
    layers |= {"experts": experts, "conv": nn.Conv2D(8, 8, 2), "last": nn.Linear(8, 13)}
    return nn.LayerDict(layers)


def named(groups):
    return [g | {"params": [name for name, _ in g["params"]]} for g in groups]


def test_groups():
    model = make([2, 8, 12], [2, 6, 8])
    matrices, rest, spared = named(param_groups(model, decay_norms_and_biases=False))
    assert matrices == {
        "params": [QKV, "attn.o_proj.weight", UP, "experts.down_proj", "conv.weight"],
        "rule": "muon",
        "split": {QKV: [8, 4, 4], UP: [6, 6]},
        "split_dim": 1,
        "split_join": False,
    }
    assert rest == {"params": ["lookup.weight", "last.weight"], "rule": "adamw"}
    assert spared["weight_decay"] == 0 and len(spared["params"]) == 4


@pytest.fixture
def model():
    """These experts are [out, in], and this attention goes head by head."""
    model = make([2, 12, 8], [2, 8, 6])
    model.config = SimpleNamespace(fuse_attention_qkv=True, num_attention_heads=4)
    return model


def test_other_layouts(model):
    dense, stacks, _ = groups = param_groups(model)
    assert (dense["split"], dense["split_join"]) == ({QKV: [4, 2, 2]}, True)
    assert (stacks["input_major"], stacks["split_dim"]) == (False, 0)
    assert named(param_groups(paddle.DataParallel(model))) == named(groups)


def test_each_matrix_steps_alone(model):
    params = dict(model.named_parameters())
    before = {name: p.numpy().astype(np.float64) for name, p in params.items()}
    gradients = {name: paddle.randn(p.shape) for name, p in params.items()}
    optimizer = Optimizer(0.1, param_groups(model))
    sum((p * gradients[name]).sum() for name, p in params.items()).backward()
    optimizer.step()
    for name, block, input_major in [
        (QKV, np.s_[:, [4, 5, 12, 13]], True),
        (UP, np.s_[1, 6:], False),
    ]:
        wanted = reference.Parameter(before[name][block])
        rule = reference.Muon(
            weight_decay=0.01, eps=1e-9, extra_scale=0.2, input_major=input_major
        )
        rule.step(wanted, gradients[name].numpy()[block].astype(np.float64), 0.1)
        np.testing.assert_allclose(params[name].numpy()[block], wanted.value, 0, 2e-5)
