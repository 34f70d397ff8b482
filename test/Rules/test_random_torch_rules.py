"""Random rules in PyTorch equal their eager functions in f64.

On CPUs they go through dtopt.torch.Optimizer on 1, 2 and 3 ranks. Written out as IR,
they run on the stand-ins. The variable SEEDS is the range of seeds, as in 0:4.
"""
# REQUIRES: torch
# RUN: %pytest %s
# RUN: %if cuda-stand-ins %{ %on_cuda_beside_torch SEEDS=4:6 %pytest %s %}
# RUN: %on_xpu SEEDS=6:9 %pytest %s

import os
import random

import pytest
import torch
from eager_rules import Pair, in_ir
from running import TARGET
from sharded import Job, Param
from torch_ranks import on_ranks

import dtopt.torch

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:4").split(":")))
# Each keeps values near 1, so that rounding does not grow.
UNARY = [
    "-{}",
    "({0} * {0} + 1).sqrt()",
    "{}.clone().mul_(0.5)",
    "{} * lr",
    "{} / step",
]
BINARY = ["{} + {}", "{}.sub({}, alpha=beta)", "{} * soft({})", "{}.lerp({}, beta)"]
REDUCTIONS = ["mean", "sum", "norm"]
if TARGET != "xpu":
    UNARY += ["{}.tanh()", "{}.abs()", "{}.clamp(-0.5, beta)", "{}.sigmoid()"]
    BINARY += ["torch.maximum({}, {})", "torch.where({0} > 0.1234, {0}, {1})"]
    REDUCTIONS += ["amax", "amin"]
# By the extents of a value's dimensions.
STATES = ["rc", "rc", "r1", "1c", "r", "c", ""]


def soft(x):
    return x / (1 + x * x).sqrt()


def joined(a, b):
    pairs = list(zip(a.rjust(len(b), "1"), b.rjust(len(a), "1"), strict=True))
    form = "".join(max(pair) for pair in pairs)
    fits = all(x == y or "1" in (x, y) for x, y in pairs)
    return form if fits and form not in ("rr", "cc") else None


def draw_rule(seed):
    draw, lines = random.Random(seed), []
    states = {f"s{n}": draw.choice(STATES) for n in range(draw.randint(1, 3))}
    values = {"w": "rc", "g": "rc"} | {f"state['{k}']": f for k, f in states.items()}
    may_iterate = True

    def add(text, form):
        lines.append(f"{(name := f'v{len(lines)}')} = {text}")
        values[name] = form
        return name

    def pick(fits=lambda form: True):
        return draw.choice([name for name, form in values.items() if fits(form)][-4:])

    for _ in range(draw.randint(8, 16)):
        kind, form = draw.random(), values[a := pick()]
        if kind < 0.2:
            add(draw.choice(UNARY).format(a), form)
        elif kind < 0.55:
            b = pick(lambda other, form=form: joined(form, other) is not None)
            add(draw.choice(BINARY).format(a, b), joined(form, values[b]))
        elif kind < 0.75 and form:
            dim, keeps = draw.randrange(len(form)), draw.random() < 0.5
            text = f"soft({a}.{draw.choice(REDUCTIONS)}(dim={dim}, keepdim={keeps}))"
            add(text, form[:dim] + "1" * keeps + form[dim + 1 :])
        elif kind < 0.85 and len(form) == 2:
            add(f"{a}.T", form[::-1])
        elif kind < 0.95:
            a, b, c = (pick(lambda form: form == "rc") for _ in range(3))
            add(
                f"soft({draw.choice([f'{a} @ {b}.T @ {c}', f'{a} @ ({b}.T @ {c})'])})",
                "rc",
            )
        elif may_iterate:
            may_iterate = False
            add(f"orthogonalize(g + {pick(lambda form: form == 'rc')}, steps=3)", "rc")

    def fitting(wanted):
        """All values count, turned if need be."""
        terms = [
            name
            if joined(form, wanted) == wanted
            else f"{name}.T"
            if len(form) == 2 and joined(form[::-1], wanted) == wanted
            else f"{name}.mean()"
            for name, form in values.items()
        ]
        return f"soft({' + '.join(draw.sample(terms, 3) + terms[-2:])})"

    lines += [f"{key} = {fitting(form)}" for key, form in states.items()]
    lines.append(f"step_size = {fitting('rc')}")
    lines += [f"state['{key}'].mul_(beta).add_({key})" for key in states]
    lines.append("w.sub_(lr * (g + step_size))")
    text = "def drawn(w, g, state, step, *, lr=0.1, beta=0.7):\n    " + "\n    ".join(
        lines
    )
    scope = {"torch": torch, "soft": soft, "orthogonalize": dtopt.torch.orthogonalize}
    exec(text, scope)

    def init(w):
        sizes = {"r": w.shape[0], "c": w.shape[1], "1": 1}
        zeros = {k: w.new_zeros([sizes[e] for e in form]) for k, form in states.items()}
        # An XPU cannot choose a tensor's first value.
        return zeros if TARGET == "xpu" else zeros | {"s0": zeros["s0"] + w.mean()}

    return dtopt.torch.rule(init)(scope["drawn"])


def draw_params(seed):
    """The square matrix leaves only the rule to tell rows from columns."""
    draw = random.Random(seed)
    side, rows, columns = draw.randint(2, 6), draw.randint(2, 4), draw.randint(1, 20)
    return {
        f"square{seed}": {"shape": (side, side)},
        f"stack{seed}": {"shape": (2, 3 * rows, columns), "split": [2 * rows, rows]},
    }


@pytest.fixture(scope="module")
def rules():
    return {seed: draw_rule(seed) for seed in SEEDS}


@pytest.mark.skipif(TARGET != "cpu", reason="PyTorch's tensors are on the CPU")
@pytest.mark.parametrize("ranks", [1, 2, 3], ids="on{}".format)
def test_in_an_optimizer(rules, ranks):
    groups = [
        {"params": {name: form["shape"]}, "rule": rule, "split": form.get("split")}
        for seed, rule in rules.items()
        for name, form in draw_params(seed).items()
    ]
    # The ranks of later cases inherit the traces of the first.
    if ranks == 1:
        Pair(*groups).train()
    else:
        on_ranks(ranks, lambda rank: Pair(*groups).train().steps)


@pytest.mark.skipif(TARGET == "cpu", reason="the optimizer runs them there")
def test_as_ir(rules):
    written = {
        f"r{seed}": in_ir(rule.to_ir(dtype=torch.float64), rule)
        for seed, rule in rules.items()
    }
    params = {
        name: Param(optimizer=f"r{seed}", dtype="f64", **form)
        for seed in rules
        for name, form in draw_params(seed).items()
    }
    Job({"dp": 2}, written, params).check()
