# REQUIRES: torch
# RUN: %pytest %s
"""A rule that is written in PyTorch gets all that the library's rules have."""

import gc
import inspect
import math
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from eager_rules import Pair, adamw, init_row_scaled, row_scaled_muon, zeros
from forks import on_forks
from torch.nn import functional
from torch_ranks import on_ranks, refused

import dtopt.torch
from dtopt.torch import orthogonalize, rule

SHAPES = [(), (7,), (1, 6), (5, 1), (6, 6), (9, 4), (2, 4, 3), (4, 2, 3, 1), (0, 3)]


def group(function, *shapes, **keys):
    params = {f"{function.name} {shape}": shape for shape in shapes}
    return {"params": params, "rule": function, **keys}


@rule(lambda w: {"m": torch.zeros_like(w), "first": w.clone(), "count": 0.0})
def elementwise(w, g, state, step, *, lr=0.1, power=-0.8, nesterov=True, cap=math.inf):
    m = state["m"]
    m.data.mul_(0.9).add_(g.clamp(min=-1.0, max=cap), alpha=step**power)
    state["count"] = state["count"] + 1
    x = g.add(m, alpha=0.9) if nesterov else m.clone()
    x[x.abs() > 2] = 0.5
    size = x.abs() + math.sqrt(1 - math.pow(0.9, step.item())) * math.log(lr + 2, 3)
    terms = [
        x.sign() * size.log() + size.log1p() - x.neg().exp() + x.expm1() / 9,
        x.tanh() + x.sigmoid() + torch.atan2(x, size) + functional.softplus(x),
        size.rsqrt() + size.reciprocal() + size**1.5 + 2**x + x**3 + size**-2,
        torch.where((x > 0) & ~(w <= 0) | (g == 0), x, 0.25) + (x * w >= 0).to(w.dtype),
        torch.maximum(x, w) + torch.min(x, w) + x.relu() + x.masked_fill(w < 0, lr),
        (x / (x - x)).nan_to_num(1.0, 2.0, 3.0) + x.isfinite() + x.copysign(w),
        x.floor() + x.remainder(0.7) + x.div(0.3, rounding_mode="trunc") + x.long(),
        x.bfloat16() * 3 + x.half() + torch.tensor(0.5) + torch.full_like(x, lr),
        torch._foreach_sqrt([size])[0] + (state["first"] - w) / state["count"],
    ]
    torch._foreach_add_([w], [sum(terms)], alpha=-lr / 20)


@rule(lambda w: {"size": w.norm(), "peak": torch.ones(1, dtype=w.dtype)})
def of_all(w, g, state, step, *, lr=0.1):
    state["peak"].copy_(torch.maximum(state["peak"], g.abs().max()))
    flat = g.reshape(-1)
    numbers = [flat.dot(w.flatten()), g.mean(), g.amin(), g.norm(1), g.norm(math.inf)]
    numbers += [g.norm(3), g.var(correction=0), (g > 1).any(), torch.ones_like(g).sum()]
    scale = sum(numbers) / w.numel() ** 0.5 + state["size"] + state["peak"][0]
    w.view(-1).sub_(lr * flat * scale.tanh())


@torch.compile(backend="eager")
def normalized(x):
    return functional.rms_norm(x, x.shape[1:], eps=0.1)


def init_lines(w):
    rows, columns = w.shape
    return {"r": w.new_zeros(rows), "c": w.new_ones(columns), "t": w.T.clone()}


@rule(init_lines)
def of_lines(w, g, state, step, *, lr=0.1):
    state["r"].lerp_(g.square().sum(dim=-1) + g.amax(1).abs(), 0.5)
    state["c"].add_(g.norm(dim=0) + g.min(0).values.abs() + (g.T @ state["r"]).tanh())
    state["t"].mul_(0.5).add_(g.t())
    spread = torch.outer(state["r"], state["c"]).abs().sqrt() + 1
    w -= lr * (state["t"].mT / spread + functional.normalize(g, dim=1))
    w -= lr * w.mean(0)[None, :].expand_as(w)
    w -= lr * functional.cosine_similarity(w, g)[:, None] * normalized(g)


@rule(lambda w: {"gram": w.new_zeros(w.shape[1], w.shape[1])})
def of_products(w, g, state, step, *, lr=0.1):
    state["gram"].addmm_(g.T, g, beta=0.5, alpha=lr)
    x = g / g.norm()
    x = x.T if len(x) > x.size(1) else x
    x = 1.5 * x - 0.5 * torch.einsum("ij,kj->ik", x, x) @ x
    x = x.T if x.shape != w.shape else x
    w.sub_(lr * (x + g @ state["gram"] / 50))


@rule(zeros("m"))
def muon(w, g, state, step, *, lr=0.1, eps=1e-7, triple=(1.5, -0.5, 0.0), steps=4):
    m = state["m"].lerp_(g, 0.1)
    if w.ndim < 2:
        w.sub_(lr * m)
        return
    o = orthogonalize(m, steps=steps, coefficients=triple, eps=eps)
    w.sub_(o, alpha=lr * max(1, len(w) / w[0].numel()) ** 0.5)


def ops_equal_the_eager_function(rank):
    Pair(
        group(elementwise, (), (37,), (2, 4, 3)),
        group(of_all, (7,), (1, 6), (4, 2, 3, 1), (0, 3)),
        group(of_lines, (6, 6), (5, 1), (2, 4, 3)),
        group(of_products, (6, 6), (9, 4)),
        group(muon, (7,), (1, 6), (4, 2, 3, 1)),
        group(muon, (12, 4), split=[8, 2, 2]),
        group(adamw, *SHAPES),
    ).train()


def mixed(**options):
    return Pair(
        group(row_scaled_muon, (9, 4), (3, 4, 6), lr=0.01),
        group(row_scaled_muon, (12, 5), split=[4, 2]),
        group(adamw, (50,), (3, 3)),
        **options,
    )


def schedulers_compile_nothing_and_unused_parameters_wait(rank):
    pair = mixed()
    scheduler = torch.optim.lr_scheduler.OneCycleLR(pair.optimizer, 0.1, total_steps=9)
    assert pair.optimizer.plan
    with mock.patch.object(dtopt.Module, "compile", side_effect=AssertionError):
        for step in range(4):
            keys = pair.optimizer.param_groups[2]
            keys |= {"betas": (keys["momentum"], 0.5 + step / 10), "weight_decay": step}
            pair.step(unused=["row_scaled_muon (9, 4)", "adamw (50,)"] * (step == 1))
            scheduler.step()
    pair.compare()


def constants_are_followed(rank):
    @rule()
    def on_floats(w, g, state, step, *, lr=0.1, betas=(0.25, 0.5)):
        w.sub_(lr * max(betas) * g)

    pair = Pair(group(muon, (4, 6)), group(on_floats, (3,))).train(1)
    pair.optimizer.param_groups[0]["eps"] = 5.0
    pair.train(1)
    pair.optimizer.param_groups[0]["steps"] = 2
    pair.optimizer.param_groups[1]["betas"] = (4.0, 0.5)
    pair.train(1)

    @rule(lambda w: {"count": 0})
    def clipped(w, g, state, step, *, lr=0.1):
        w.sub_(lr * g.clamp(max=limit) / state["count"].add_(1))

    for limit in 1, 0.01:  # noqa: B007
        pair = Pair(group(clipped, (5,))).train(1)
    limit = -1
    pair.optimizer.recompile()
    pair.train(1)


def momentum_is_cycled_among_mixed_rules(_):
    for other in "muon", "adafactor":
        params = [torch.ones(2, 2, requires_grad=True) for _ in range(3)]
        groups = zip(params, (other, adamw, "adamw"), strict=True)
        optimizer = dtopt.torch.Optimizer([{"params": p, "rule": r} for p, r in groups])
        torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, 9, max_momentum=0.75)
        sum(params).sum().backward()
        optimizer.step()
        for number in 1, 2:
            assert optimizer.state_dict()["state"][number]["exp_avg"].eq(0.25).all()


def state_of_other_optimizers_needs_its_count(_):
    @rule(lambda w: {"z": w.clone()})
    def uncounted(w, g, state, step, *, lr=1.0):
        w.copy_(state["z"].sub_(g))

    def loaded(function, state, **keys):
        w = torch.zeros(2, requires_grad=True)
        optimizer = dtopt.torch.Optimizer([w], rule=function)
        groups = [{"params": [0], **keys}]
        optimizer.load_state_dict({"state": {0: state}, "param_groups": groups})
        w.sum().backward()
        optimizer.step()
        return optimizer.state_dict()["state"][0]

    moments = {"exp_avg": torch.ones(2), "exp_avg_sq": torch.ones(2)}
    assert loaded(uncounted, {"z": torch.full((2,), 7.0)})["z"].tolist() == [6, 6]
    for function in adamw, "lamb":
        assert loaded(function, moments, step=200)["step"] == 201
        with refused("'param0' has no 'step', which its rule needs"):
            loaded(function, moments)


def a_filter_is_seen_whole(_):
    layer = torch.nn.Conv1d(3, 4, 2, bias=False, dtype=torch.float64)
    weight, expected = layer.weight, layer.weight.detach().clone()
    gc.freeze()
    optimizer = dtopt.torch.Optimizer([weight], rule=of_all)
    gc.unfreeze()
    weight.grad = expected.cos()
    of_all(expected, weight.grad, of_all.init(expected), 1)
    optimizer.step()
    torch.testing.assert_close(weight, expected, rtol=0, atol=1e-14)
    with refused("orthogonalize takes a matrix with the weight's rows"):
        dtopt.torch.Optimizer([weight], rule=muon)


def masters_keep_small_steps(rank):
    pair = Pair(group(adamw, (40,), lr=1e-4), dtype=torch.bfloat16).train(3, 2**-8)
    master = pair.optimizer.state_dict()["state"][0]["master"].double()
    torch.testing.assert_close(master, pair.twins["adamw (40,)"], rtol=0, atol=1e-6)


def test_checkpoints_load_on_any_world_size(tmp_path):
    def save(rank):
        pair = mixed().train(2)
        pair.optimizer.save(f"{tmp_path}/one")
        dcp.save(
            {"o": dtopt.torch.ShardedState(pair.optimizer)}, checkpoint_id=str(tmp_path)
        )
        torch.save(pair.optimizer.state_dict(), f"{tmp_path}/dict{rank}")
        return pair.eager_side()

    def load(rank):
        saved = torch.load(f"{tmp_path}/dict0")
        assert saved["state"][1]["rows"].shape == (3, 4, 1)
        for way in "load", "dcp", "state_dict":
            pair = mixed()
            pair.follow(eager_side)
            if way == "load":
                pair.optimizer.load(f"{tmp_path}/one")
            else:
                for name, param in pair.params.items():
                    param.data.copy_(pair.twins[name])
            if way == "dcp":
                state = {"o": dtopt.torch.ShardedState(pair.optimizer)}
                dcp.load(state, checkpoint_id=str(tmp_path))
            if way == "state_dict":
                pair.optimizer.load_state_dict(saved)
            pair.train(1)

    def refuse(rank):
        def init(w):
            return init_row_scaled(w) | {"rows": w.new_zeros(1, w.shape[1])}

        @rule(init)
        def row_scaled_muon(w, g, state, step, *, lr=0.1):
            w.sub_(lr * g)

        pair = mixed()
        pair.optimizer.param_groups[0]["rule"] = row_scaled_muon
        with refused(r"'row_scaled_muon \(3, 4, 6\)/state/rows' is F64 \[3, 4, 1\] in"):
            pair.optimizer.load(f"{tmp_path}/one")
        with refused(
            r"rows of 'row_scaled_muon \(9, 4\)' should have the shape \(1, 4"
        ):
            pair.optimizer.load_state_dict(torch.load(f"{tmp_path}/dict0"))

    eager_side = on_ranks(3, save)[0]
    on_ranks(2, load, refuse)


def the_rule_can_be_written_out(_):
    read = dtopt.Rule.parse(
        f"// A comment\n{row_scaled_muon.to_ir(dtype=torch.float64)}"
    )
    assert read.settings == {"momentum": 0.95, "beta": 0.95}
    shaped = muon.to_ir((9, 4), (4, 6), dtype=torch.float64)
    Pair(
        {"params": {"a": (9, 4)}, "rule": read, "eager": row_scaled_muon, "beta": 0.5},
        {"params": {"b": (9, 4), "c": (4, 6)}, "rule": shaped, "eager": muon},
    ).train()
    with refused(r"only for matrices of the shapes \[\[9, 4\], \[4, 6\]\]"):
        Pair({"params": {"d": (5, 4)}, "rule": dtopt.Rule.parse(str(shaped))})

    @rule()
    def tall_ones(w, g, state, step):
        w.sub_(g * 3 if len(w) == 3 * w.size(1) else g)

    @rule(lambda w: {"rows" if w.ndim > 1 else "all": 0})
    def matrices(w, g, state, step):
        w.sub_(g * 3 if "rows" in state else g)

    for function in muon, tall_ones, matrices:
        with refused("this rule depends on the weight's shape"):
            function.to_ir()
    with refused("give lr to the optimizer", TypeError):
        adamw.to_ir(lr=0.5)


FILE, OUTSIDE = Path(__file__).name, torch.ones(())
MISTAKES = {
    "if": ("branches on a tensor's value", lambda w, g, s: g if g.norm() > 1 else -g),
    "max": ("branches.*torch.maximum", lambda w, g, s: g / max(1, g.norm())),
    "item": (r"item\(\) needs a tensor's value", lambda w, g, s: g * g.sum().item()),
    "math": (r"x.sqrt\(\) for math.sqrt", lambda w, g, s: g * math.sqrt(g.norm())),
    "numpy-sqrt": ("NumPy.*needs a tensor's value", lambda w, g, s: g * np.sqrt(s)),
    "numpy-norm": ("NumPy.*Keep it", lambda w, g, s: g / np.linalg.norm(g)),
    "diagonal": (r"cannot use diagonal.*'wrong \(4, 4\)'", lambda w, g, s: g * g.diagonal()),
    "argument": ("an argument of this call needs", lambda w, g, s: g.nan_to_num(s)),
    "cumsum": ("cannot use cumsum; use elementwise", lambda w, g, s: g.cumsum(0)),
    "svd": ("linalg_svd.*orthogonalize", lambda w, g, s: torch.linalg.svd(g).U),
    "random": ("randn_like; random numbers", lambda w, g, s: torch.randn_like(g)),
    "select": ('cannot use select.*"split"', lambda w, g, s: g[0]),
    "blocks": ("into blocks", lambda w, g, s: g.view(2, 2, 4).sum(0).sum()),
    "mask": ("shape of this depends", lambda w, g, s: g[g > 0].sum()),
    "transpose": ("rows with its columns", lambda w, g, s: g + g.T),
    "indices": ("indices of a maximum", lambda w, g, s: g.max(0).indices),
    "outside": ("tensor from outside", lambda w, g, s: g * OUTSIDE),
    "name": ("NameError", lambda w, g, s: h),  # noqa: F821
    "twice": ("unplaceable.*second", lambda w, g, s: orthogonalize(orthogonalize(g))),
}  # fmt: skip


@pytest.mark.parametrize(("message", "direction"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_names_its_line(message, direction):
    def check(_):
        @rule()
        def wrong(w, g, state, step, *, direction=direction):
            w.sub_(direction(w, g, step))

        line = direction.__code__.co_firstlineno
        with refused(f"{FILE}:{line}:1: error: .*{message}"):
            Pair(group(wrong, (4, 4)))

    on_forks(1, check)


def mistakes_in_state_and_keys(_):
    def init(w):
        return {"m": w.new_zeros(2)}

    def line_of(function):
        return f"{FILE}:{inspect.getsourcelines(function)[1]}:"

    def rebinds(w, g, state, step):
        w = w - g

    def grows(w, g, state, step):
        state["m"] = state["m"] + g

    with refused(line_of(init) + r".*'m' has the shape \(2,\) for a weight of \(4, 4"):
        Pair(group(rule(init)(grows), (4, 4)))
    with refused(line_of(rebinds) + ".*never changes `w`"):
        Pair(group(rule()(rebinds), (4, 4)))
    with refused(line_of(grows) + r".*init gives, \{'m': \(\)\}, not \{'m': \(4, 4"):
        Pair(group(rule(lambda w: {"m": 0})(grows), (4, 4)))
    with refused("does other things for the shape"):
        Pair(group(of_products, (10, 4), split=[8, 2]))
    with refused("a group with rule 'adamw' has no 'momentum'", ValueError):
        Pair(group(adamw, (4,), momentum=0.5))
    for keys in {"momentum": 0.5}, {"hyperball": True}:
        with refused("none of the optimizer's rules has the option", TypeError):
            Pair(group(adamw, (4,)), **keys)
    with refused(r"write @dtopt.torch.rule\(init\)", TypeError):
        rule(grows)


@pytest.mark.parametrize(
    "check",
    [
        ops_equal_the_eager_function,
        schedulers_compile_nothing_and_unused_parameters_wait,
        masters_keep_small_steps,
    ],
)
def test_on_two_ranks(check):
    on_ranks(2, check)


@pytest.mark.parametrize(
    "check",
    [
        constants_are_followed,
        a_filter_is_seen_whole,
        momentum_is_cycled_among_mixed_rules,
        state_of_other_optimizers_needs_its_count,
        the_rule_can_be_written_out,
        mistakes_in_state_and_keys,
    ],
)
def test_without_a_process_group(check):
    on_forks(1, check)
