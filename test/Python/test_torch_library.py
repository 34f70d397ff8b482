# REQUIRES: torch, pytorch_optimizer, muonium
# RUN: %pytest %s
"""The library on two ranks, beside other people's optimizers on one."""

import copy
import os
import sys

os.environ["TORCHDYNAMO_DISABLE"] = "1"

import pytest
import pytorch_optimizer
import torch
import torch.distributed as dist
from eager_rules import draw
from muonium import Muon
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import exact_stock_muon, on_ranks, refused
from torch_twins import Model

import dtopt.torch

# Its default iteration needs a GPU.
ITERATIONS = sys.modules["muonium.orthogonalize.orthogonalize"]
ITERATIONS.ns_loop_triton = ITERATIONS.ns_loop
WIDE, ALL = [(6, 6), (3, 9)], [(7,), (6, 6), (12, 4), (1, 5)]


def normuon(params, lr, weight_decay, cautious):
    return Muon(
        [{"params": params, "algorithm": "normuon"}],
        lr,
        weight_decay,
        cautious,
        orthogonalization_strategy="newton_schulz",
        foreach=False,
    )


def lamb(params, **keys):
    """It leaves out the bias corrections, which cancel without eps and decay."""
    return pytorch_optimizer.Lamb([{"params": params, "adam_debias": True}], **keys)


DECAYING = {"lr": 0.05, "weight_decay": 0.3}
# The rule, its keys, the other optimizer, the shapes, and the tolerance.
CASES = [
    ("lion", DECAYING, pytorch_optimizer.Lion, ALL, 1e-12),
    ("lamb", {"lr": 0.05, "eps": 1e-14, "weight_decay": 0}, lamb, ALL, 1e-10),
    ("adafactor", {}, torch.optim.Adafactor, ALL, 1e-12),
    (
        "adafactor",
        DECAYING | {"eps": (2.0, 0.5), "d": 1.2},
        torch.optim.Adafactor,
        ALL,
        1e-12,
    ),
    # It computes in f32, and scales the decay of tall matrices too.
    (
        "normuon",
        {"lr": 0.05, "weight_decay": 0, "cautious": False},
        normuon,
        ALL[2:],
        1e-5,
    ),
    ("normuon", DECAYING | {"cautious": False}, normuon, WIDE, 1e-5),
    ("normuon", DECAYING | {"cautious": True}, normuon, WIDE, 1e-5),
]


def each_rule_equals_another_implementation(rank):
    groups, others = [], []
    for rule, keys, make, shapes, _ in CASES:
        params = [draw(shape, len(groups)).requires_grad_() for shape in shapes]
        groups.append({"params": params, "rule": rule, **keys})
        others.append(make(copy.deepcopy(params), **keys))
    optimizer = dtopt.torch.Optimizer(groups)
    pairs = [
        list(zip(group["params"], other.param_groups[0]["params"], strict=True))
        for group, other in zip(groups, others, strict=True)
    ]
    for step in range(6):
        for ours, theirs in (pair for some in pairs for pair in some):
            grads = [draw(ours.shape, step, r, 1) for r in range(2)]
            ours.grad, theirs.grad = grads[rank], sum(grads) / 2
        optimizer.step()
        for other in others:
            with exact_stock_muon():
                other.step()
    for some, (rule, *_, tolerance) in zip(pairs, CASES, strict=True):
        for ours, theirs in some:
            torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance, msg=rule)

    stock, saved = others[2], optimizer.state_dict()["state"]
    for number, theirs in enumerate(stock.state_dict()["state"].values()):
        ours = saved[2 * len(ALL) + number]
        torch.testing.assert_close(ours, theirs, check_dtype=False)
    resumed = dtopt.torch.Optimizer(stock.param_groups[0]["params"], rule="adafactor")
    resumed.load_state_dict(stock.state_dict())
    assert resumed.state_dict()["state"][1]["row_var"].equal(
        stock.state_dict()["state"][1]["row_var"]
    )


def groups_that_share_buckets_get_the_bits_of_their_own(rank):
    """A color of its own gives a group its own buckets."""

    def train(are_apart):
        groups = [
            {
                "params": [draw((6, 8), n, k).float().requires_grad_() for k in (0, 1)],
                "rule": rule,
                "lr": 0.01 * (1 + n),
                "weight_decay": 0.1 * n,
                "color": f"{rule} {n}" if are_apart else None,
            }
            for rule in ("sgd", "adamw", "lion", "lamb", "adafactor", "normuon")
            for n in range(3)
        ]
        optimizer = dtopt.torch.Optimizer(groups, pipeline={"cut_matrices": False})
        assert len(optimizer.plan["buckets"]) == (18 if are_apart else 6)
        params = [param for group in groups for param in group["params"]]
        for step in range(3):
            for number, param in enumerate(params):
                param.grad = draw(param.shape, step, rank, number).float()
            optimizer.step()
        return params

    torch.testing.assert_close(train(False), train(True), rtol=0, atol=0)


def a_filter_is_no_stack(rank):
    torch.manual_seed(0)
    layer = nn.Conv1d(3, 4, 2, dtype=torch.float64)
    told, experts = (draw((4, 3, 2), n).requires_grad_() for n in range(2))
    ours = [layer.weight, told, experts]
    theirs = [p.detach().clone().requires_grad_() for p in (*ours[:2], *experts)]
    keys = {"lr": 0.05, "eps": 1e-14, "weight_decay": 0}
    optimizers = [
        dtopt.torch.Optimizer([layer.weight, experts], rule="lamb", **keys),
        dtopt.torch.Optimizer([told], rule="lamb", stack=False, **keys),
        lamb(theirs, **keys),
    ]
    for step in range(3):
        grads = [draw((4, 3, 2), step, n) for n in range(3)]
        for params, some in (ours, grads), (theirs, [*grads[:2], *grads[2]]):
            for param, grad in zip(params, some, strict=True):
                param.grad = grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    wanted = [*theirs[:2], torch.stack(theirs[2:])]
    torch.testing.assert_close(ours, wanted, rtol=0, atol=1e-10)


def less_memory_resumes_to_the_same_bits(rank):
    def make(wraps=False):
        torch.manual_seed(0)
        model = Model().bfloat16()
        groups = dtopt.torch.param_groups(model, muon={"rule": "normuon", "lr": 0.02})
        optimizer = dtopt.torch.Optimizer(groups, state_dtype=torch.bfloat16)
        return model, DistributedDataParallel(model) if wraps else model, optimizer

    def train(_, wrapper, optimizer, steps):
        for step in steps:
            # With one batch for all ranks, no sum rounds.
            wrapper(step).backward()
            optimizer.step()
            optimizer.zero_grad()

    straight = make()
    train(*straight, range(2))
    saved = copy.deepcopy((straight[0].state_dict(), straight[2].state_dict()))
    sharded = dtopt.torch.ShardedState(straight[2]).state_dict()
    train(*straight, range(2, 4))
    assert {b["state_bytes_per_element"] for b in straight[2].plan["buckets"]} == {4, 6}
    for way in "state_dict", "ddp", "sharded", "recompile":
        resumed = model, _, optimizer = make(wraps=way == "ddp")
        if way == "recompile":
            train(*resumed, range(2))
            optimizer.recompile()
        elif way == "sharded":
            dtopt.torch.ShardedState(optimizer).load_state_dict(sharded)
        else:
            optimizer.load_state_dict(saved[1])
        model.load_state_dict(saved[0])
        train(*resumed, range(2, 4))
        for ours, theirs in zip(resumed[::2], straight[::2], strict=True):
            found, wanted = ours.state_dict(), theirs.state_dict()
            torch.testing.assert_close(
                found.get("state", found), wanted.get("state", wanted), rtol=0, atol=0
            )
    return straight[0].state_dict()


def qk_clip_scales_heads_and_their_masters(rank):
    """Four heads of two outputs; the second layer is fused, and the third shares keys."""
    torch.manual_seed(0)
    q, k, grouped = (nn.Linear(5, 8).bfloat16() for _ in range(3))
    fused, shared = torch.randn(5, 24), torch.randn(4, 5)
    named = {"q": q.weight, "qb": q.bias, "k": k.weight, "grouped": grouped.weight}
    named |= {"fused": fused.requires_grad_(), "shared": shared.requires_grad_()}
    twins = copy.deepcopy(named)
    attention = dtopt.torch.Attention
    clip = dtopt.torch.QKClip(
        [
            attention([q.weight, q.bias], k.weight, heads=4),
            attention(fused, fused, 4, None, range(8), slice(8, 16), input_major=True),
            attention(grouped.weight, shared, heads=4, key_heads=2),
        ]
    )

    def make(params, **options):
        matrices = [(n, p) for n, p in params.items() if n not in ("qb", "k")]
        rest = [(name, params[name]) for name in ("qb", "k")]
        groups = [{"params": matrices, "rule": "muon"}, {"params": rest}]
        return dtopt.torch.Optimizer(groups, lr=0.01, **options)

    def values_of(optimizer, params):
        names = [n for group in optimizer.param_groups for n in group["param_names"]]
        states = optimizer.state_dict()["state"].values()
        return {
            n: s.get("master", params[n].detach().clone())
            for n, s in zip(names, states, strict=True)
        }

    def step():
        for params, optimizer in (named, clipped), (twins, plain):
            for number, param in enumerate(params.values()):
                param.grad = draw(param.shape, number, rank).to(param.dtype)
            optimizer.step()
        return values_of(clipped, named), values_of(plain, twins)

    clipped, plain = make(named, qk_clip=clip), make(twins)
    for layer in range(3):
        logits = torch.zeros(2, 4, 3, 3)
        logits[1, :, 2, 0] = torch.tensor(
            [[400, 50, 101, torch.inf], [-1, 99, 0, 0]][rank]
        )
        clip.observe(layer, logits)
        clip.observe(layer, torch.tensor([0, 0, 900.0 * rank, 0]))
    found, wanted = step()
    assert clip.largest == [[400, 99, 900, 0]] * 3
    gains = torch.tensor([1 / 2, 1, 1 / 3, 1]).repeat_interleave(2)
    factors = {"q": gains[:, None], "qb": gains, "k": gains[:, None], "shared": 1}
    factors["fused"] = torch.cat([gains, gains, torch.ones(8)])
    factors["grouped"] = gains[:, None] ** 2
    scaled = {name: value * factors[name] for name, value in wanted.items()}
    torch.testing.assert_close(found, scaled, rtol=2e-7, atol=0)
    assert all(named[n].equal(found[n].to(named[n].dtype)) for n in named)
    # Nothing is observed now, so the weights move only by the step.
    torch.testing.assert_close(step()[0], found, rtol=0, atol=0.03)

    # The logits of a step that is skipped count in the next.
    clip.observe(2, torch.tensor([0, 200.0 * rank, 0, 0]))
    q.bias.grad = torch.full_like(q.bias, torch.inf)
    clipped.clip_grad_norm_(1)
    clipped.step()
    for logits in [0, 200, 0, 0], [-torch.inf] * 4:
        step()
        assert clip.largest[2] == logits

    with refused("differ in their outputs.*give key_heads", ValueError):
        dtopt.torch.QKClip([attention(grouped.weight, shared, heads=4)])
    with refused("is a layer's weight", TypeError):
        dtopt.torch.QKClip([attention(q, k, heads=4)])
    with refused(r"has 4 heads, so its logits have the shape \[4\]", ValueError):
        clip.observe(0, torch.zeros(4, 3, 3))
    with refused("layer 0 has a parameter that this optimizer does not train"):
        make(twins, qk_clip=clip)
    dist.barrier()


@pytest.mark.parametrize(
    "check",
    [
        each_rule_equals_another_implementation,
        groups_that_share_buckets_get_the_bits_of_their_own,
        a_filter_is_no_stack,
        qk_clip_scales_heads_and_their_masters,
    ],
)
def test_on_two_ranks(check):
    on_ranks(2, check)


def test_less_memory_resumes_to_the_same_bits_on_any_world_size():
    [alone], [first, _] = (
        on_ranks(n, less_memory_resumes_to_the_same_bits) for n in (1, 2)
    )
    torch.testing.assert_close(first, alone, rtol=0, atol=0)
