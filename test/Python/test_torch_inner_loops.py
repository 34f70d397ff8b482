# REQUIRES: torch, pytorch_optimizer
# RUN: %pytest %s
"""Other people's optimizers as rules: their own `step`, unchanged, goes to the tracer."""

import copy
import inspect

import pytest
import pytorch_optimizer
import torch
from eager_rules import draw
from torch_ranks import exact_stock_muon, refused

import dtopt.torch

STOCK = "SGD Adam AdamW Adamax NAdam RMSprop Adagrad Adadelta Rprop Muon"
PUBLIC = (
    "Lion Adan AdaBelief AdEMAMix Tiger LARS NovoGrad CAME SignSGD Yogi DiffGrad QHAdam"
)
TRACED = [getattr(torch.optim, name) for name in STOCK.split()]
TRACED += [getattr(pytorch_optimizer, name) for name in PUBLIC.split()]
BRANCHING = [torch.optim.RAdam, torch.optim.ASGD, torch.optim.Adafactor]
BRANCHING += [pytorch_optimizer.Lamb, pytorch_optimizer.ADOPT, pytorch_optimizer.LaProp]


def after_one_step(kind):
    weight = draw((6, 4), 0).requires_grad_()
    keys = {"lr": 0.01, "foreach": False, "momentum": 0.9, "weight_decay": 0.1}
    known = inspect.signature(kind).parameters
    stock = kind([weight], **{key: keys[key] for key in keys.keys() & known})
    weight.grad = draw((6, 4), 1)
    stock.step()
    return weight, stock


def group_for(weight, stock):
    """The rule goes on from the stock optimizer's present state."""
    stock = copy.deepcopy({"self": stock, "all": vars(stock)})
    probe = stock["self"]
    vars(probe).update(stock["all"])
    [keys], [first] = probe.param_groups, probe.state.values()
    first = {k: torch.as_tensor(v, dtype=torch.float64) for k, v in first.items()}
    counts_steps = first.pop("step", None) is not None

    def update(w, g, state, step, *, lr=0.01):
        own = {**state, "step": step - 1} if counts_steps else dict(state)
        w.grad, probe.state = g, {w: own}
        probe.param_groups = [keys | {"params": [w], "lr": lr, "step": step - 1}]
        with exact_stock_muon():
            inspect.unwrap(type(probe).step)(probe)
        state.update({key: own[key] for key in state})

    rule = dtopt.torch.rule(
        lambda w: {k: w.new_zeros(v.shape) for k, v in first.items()}
    )
    twin = weight.detach().clone().requires_grad_()
    return {"params": [twin], "rule": rule(update)}, {"step": 1, **first}


@pytest.fixture(scope="module")
def differences():
    """By class, after four steps as the groups of one optimizer."""
    pairs = list(map(after_one_step, TRACED))
    groups, states = zip(*(group_for(*pair) for pair in pairs), strict=True)
    optimizer = dtopt.torch.Optimizer(groups)
    for group, state in zip(groups, states, strict=True):
        optimizer.state[group["params"][0]] = state
    for step in range(2, 6):
        for group, (weight, stock) in zip(groups, pairs, strict=True):
            for param in weight, group["params"][0]:
                param.grad = draw((6, 4), step)
            with exact_stock_muon():
                stock.step()
        optimizer.step()
    return {
        kind: (group["params"][0] - weight).abs().max()
        for kind, group, (weight, _) in zip(TRACED, groups, pairs, strict=True)
    }


@pytest.mark.parametrize("kind", TRACED)
def test_a_traced_step_equals_the_original(differences, kind):
    # Some keep their numbers in f32.
    assert differences[kind] < 1e-8


@pytest.mark.parametrize("kind", BRANCHING)
def test_a_step_that_branches_is_refused(kind):
    with refused("branches on a tensor's value"):
        dtopt.torch.Optimizer([group_for(*after_one_step(kind))[0]])
