"""param_groups: its options, wrappers, the step that it gives, and earlier states."""
# REQUIRES: torch
# RUN: %pytest %s

import numpy as np
import pytest
import reference
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import (
    checkpoint_wrapper,
)
from torch_ranks import on_ranks, refused

from dtopt.torch import Optimizer, ShardedState, param_groups

QKV, UP, DOWN = "attn.qkv.weight", "experts.gate_up_proj", "experts.down_proj"


def make(is_wide=False):
    torch.manual_seed(0)
    stacks = {"gate_up_proj": (2, 8, 12), "gate_up_proj_bias": (2, 12)}
    stacks["down_proj"] = 2, 6, 8
    layers = {
        "embed": nn.Embedding(13, 8),
        "attn": nn.ModuleDict({"qkv": nn.Linear(8, 24), "proj": nn.Linear(8, 8)}),
        "norm": nn.LayerNorm([2, 8]),
        "experts": nn.ParameterDict({k: torch.randn(v) for k, v in stacks.items()}),
        "module": nn.Conv1d(8, 8, 3, bias=False),
        "head": nn.Linear(8, 13, bias=False),
    }
    if is_wide:
        expert = nn.ModuleDict({"gate_up_proj": nn.Linear(8, 12)})
        layers["moe"] = nn.ModuleDict({"experts": nn.ModuleList([expert])})
        layers["last"] = nn.Linear(8, 8)
    return nn.ModuleDict(layers).double()


def named(groups):
    return [g | {"params": sorted(name for name, _ in g["params"])} for g in groups]


def step(model, optimizer, seed):
    torch.manual_seed(seed)
    gradients = {name: torch.randn_like(p) for name, p in model.named_parameters()}
    for name, parameter in model.named_parameters():
        parameter.grad = gradients[name].clone()
    optimizer.step()
    return gradients


def options(_):
    model = make()
    dense, stacks, rest = named(param_groups(model))
    assert dense == {
        "params": ["attn.proj.weight", QKV],
        "rule": "muon",
        "split": {QKV: [8, 8, 8]},
        "split_dim": 0,
        "split_join": False,
    }
    assert stacks == {
        "params": [DOWN, UP],
        "rule": "muon",
        "input_major": True,
        "split": {UP: [1, 1]},
        "split_dim": 1,
        "split_join": True,
    }

    # The user's keys win.
    first, second, _ = named(param_groups(model, muon={"split": {QKV: 4}}))
    assert (first["split"], second["split"]) == ({QKV: 4}, {})
    assert "split_dim" not in second and second["input_major"]
    first, _ = named(param_groups(model, muon={"input_major": False}))
    assert first["split"] == {QKV: [8, 8, 8]} and UP in first["params"]
    first, _ = named(param_groups(model, muon={"rule": "sgd"}))
    assert first.keys() == {"params", "rule"}
    first, *_ = named(param_groups(model, include="head.*", exclude="*.qkv.*"))
    assert first == {"params": ["attn.proj.weight", "head.weight"], "rule": "muon"}
    with refused("no matrix matches 'norm.*'"):
        param_groups(model, include="norm.*")

    keys = {"weight_decay": 0.5, "lr": 0.1}
    *_, decayed, spared = named(
        param_groups(model, adamw=keys, decay_norms_and_biases=False)
    )
    assert decayed["params"] == ["embed.weight", "head.weight", "module.weight"]
    assert sorted(decayed["params"] + spared["params"]) == rest["params"]
    assert (decayed["weight_decay"], spared["weight_decay"]) == (0.5, 0)
    assert spared["lr"] == 0.1


def test_options():
    on_ranks(1, options)


def wrappers(_):
    bare, ddp = named(param_groups(make())), nn.parallel.DistributedDataParallel
    for model in ddp(make()), torch.compile(ddp(make())), ddp(torch.compile(make())):
        assert named(param_groups(model)) == bare
    model = make()
    for layers, name in (model, "head"), (model["attn"], "qkv"):
        layers[name] = checkpoint_wrapper(layers[name])
    found = repr(named(param_groups(model)))
    assert found.replace("_checkpoint_wrapped_module.", "") == repr(bare)


def test_wrappers():
    on_ranks(1, wrappers)


def each_matrix_alone(_):
    model = make()
    before = {name: p.numpy(force=True).copy() for name, p in model.named_parameters()}
    gradients = step(model, Optimizer(param_groups(model, muon={"lr": 0.1})), 1)
    blocks = [(QKV, np.s_[first : first + 8], False) for first in (0, 8, 16)]
    blocks += [(UP, np.s_[1, :, first::2], True) for first in (0, 1)]
    for name, block, input_major in [*blocks, (DOWN, 0, True)]:
        wanted = reference.Parameter(before[name][block])
        rule = reference.Muon(weight_decay=0.1, input_major=input_major)
        rule.step(wanted, gradients[name].numpy()[block], 0.1)
        got = model.get_parameter(name).numpy(force=True)[block]
        np.testing.assert_allclose(got, wanted.value, atol=1e-6, err_msg=name)


def test_each_matrix_alone():
    on_ranks(1, each_matrix_alone)


def resumes(before, after):
    """It goes on as it began, though the groups are now divided otherwise."""
    model = make(is_wide=True)
    old = Optimizer(param_groups(model, **before))
    step(model, old, 1)
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    state = old.state_dict()
    old.save("run.safetensors")
    dcp.save({"optimizer": ShardedState(old)}, checkpoint_id="run")
    step(model, old, 2)
    for load in (
        lambda new: new.load_state_dict(state),
        lambda new: new.load("run.safetensors"),
        lambda new: dcp.load({"optimizer": ShardedState(new)}, checkpoint_id="run"),
    ):
        again = make(is_wide=True)
        again.load_state_dict(weights)
        new = Optimizer(param_groups(again, **after))
        assert len(new.param_groups) != len(old.param_groups)
        load(new)
        step(again, new, 2)
        torch.testing.assert_close(again.state_dict(), model.state_dict())


REGROUPED = {
    "from-one-layout": ({"muon": {"input_major": False, "split": None}}, {}),
    "to-experts-apart": ({}, {"experts": {}}),
    "from-experts-apart": ({"experts": {}}, {}),
}


@pytest.mark.parametrize(("before", "after"), REGROUPED.values(), ids=REGROUPED)
def test_regrouped(before, after):
    on_ranks(1, lambda _: resumes(before, after))


def as_in_torchtitan(_):
    """QKV lies group by group, and gate and up are a stack."""

    def linear(*shape):
        layer = nn.Linear(1, 1, bias=False)
        layer.weight = nn.Parameter(torch.ones(shape))
        return layer

    attention = nn.ModuleDict({"wqkv": linear(24, 16), "wo": linear(16, 16)})
    attention.heads_per_kv, attention.head_dim = 4, 2
    experts = nn.ModuleDict({"w13": linear(4, 2, 6, 16)})
    layers = {"attention": attention, "w13": linear(2, 6, 16), "experts": experts}
    muon, adamw = named(param_groups(nn.ModuleDict(layers)))
    assert muon["split"] == {"attention.wqkv.weight": [8, 2, 2]} and muon["split_join"]
    assert "w13.weight" in muon["params"] and adamw["params"] == ["experts.w13.weight"]


def test_as_in_torchtitan():
    on_ranks(1, as_in_torchtitan)
