"""The Gram form, cut matrices and slices that stay give the one-device result."""
# RUN: %pytest %s

import json

import numpy as np
import pytest
from plans import dtopt_opt
from reference import AdamW, Muon
from running import TARGET, run
from sharded import Color, Group, Job, Param, PlannedJob, cut, planned

KEPT = "dtopt.keeps_slices, dtopt.owners = array<i64: {}>".format


def hard_matrices():
    random = np.random.default_rng(0)
    left = np.linalg.qr(random.normal(size=(48, 48)))[0]
    right = np.linalg.qr(random.normal(size=(160, 48)))[0]
    steep = (left * np.exp(-np.arange(48) / 3)) @ right.T
    rank_one = np.outer(left[:, 0], right[:, 0])
    return {"steep": steep, "tall": steep.T, "one": rank_one, "zero": 0 * steep}


def orthogonalize(params, rules, ranks, edit):
    """params[name] is a rule's name and a gradient. Gives Muon's directions."""
    lines = [f"dtopt.mesh [dp = {ranks}]"]
    lines += [
        f"dtopt.muon @{name} {{weight_decay = 0, momentum = 0, {attributes}}}"
        for name, attributes in rules.items()
    ]
    inputs = {"arg0": np.float32(1)}
    for name, (rule, grad) in params.items():
        shape = "x".join(map(str, grad.shape))
        lines.append(
            f"dtopt.param @{name} : tensor<{shape}xf32> {{optimizer = @{rule}}}"
        )
        inputs[name] = np.zeros(grad.shape, np.float32)
        inputs[f"{name}.grad"] = grad.astype(np.float32)
    lines += [
        'func.func @main(%lr: f32 {dtopt.uniform = "lr"})',
        "attributes {dtopt.ranks = #dtopt.ranks<>} {\ndtopt.sync_grads",
        *(f"dtopt.step @{name} lr %lr : f32" for name in rules),
        "return }",
    ]
    outputs = run(edit("\n".join(lines)), [[inputs] * ranks])
    return {name: -outputs[-1][name] for name in params}


def error_of(actual, grad, rule):
    expected = rule.orthogonalize(grad.astype(np.float32).astype(np.float64))
    expected *= max(1, grad.shape[0] / grad.shape[1]) ** 0.5
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("form", "buffer_mb"), [("gram", 64), ("plain", 0)])
def test_teams_that_overlap(form, buffer_mb):
    # Rows and columns that do not divide evenly are padded.
    cuts = {
        "tall": ((23, 6), "f32", cut(4, 0)),
        "wide": ((7, 31), "f32", cut(3, 1)),
        "even": ((6, 20), "bf16", cut(2, 1)),
        "square": ((9, 9), "f16", cut(2, 2)),
        "few_columns": ((4, 5), "f32", cut(4, 0)),
        "filter": ((6, 2, 3, 3), "f32", cut(3, 0)),
        "stack": ((4, 5, 12), "f32", cut(2, 2, 0, 1, 0)),
    }
    params = {n: Param(s, "muon", t, "near") for n, (s, t, _) in cuts.items()}
    params |= {
        "whole": Param((3, 8, 5), "muon", color="near"),
        "bias": Param((70,), "adamw", color="near"),
        "paired": Param((10, 17), "muon", color="pairs"),
        "later": Param((2, 5, 4), "muon", color="last"),
    }
    PlannedJob(
        {"node": 2, "gpu": 2},
        {"muon": Muon(), "adamw": AdamW()},
        params,
        groups={"all": Group(["gpu", "node"]), "gpus": Group(["gpu"])},
        colors={
            "near": Color("all"),
            "pairs": Color("all", shard="gpus"),
            "last": Color("all"),
        },
        rates=(0.05, 0.5, 0.04),
        decisions={n: d for n, (*_, d) in cuts.items()} | {"paired": cut(2, 0)},
        form=form,
    ).check(f"comm-buffer-mb={buffer_mb}")


def test_slices_that_stay():
    def sliced(shape, dim, **rest):
        return Param(shape, "muon", "f64", "c", slice_of="tp", slice_dim=dim, **rest)

    params = {
        "rows": sliced((5, 7), 0),
        "columns": sliced((6, 3), 1),
        "stack": sliced((3, 4, 9), 1),
        "split": sliced((12, 5), 1, split=[4, 2]),
        "joined": sliced((4, 12), 0, split=[2, 4], split_dim=1, split_join=True),
        "gathered": sliced((2, 9), 0),
    }
    decisions = {name: KEPT(1) for name in list(params)[:-1]}
    PlannedJob(
        {"dp": 2, "tp": 2},
        {"muon": Muon(steps=7, scale="spectral")},
        params,
        groups={"dp": Group(["dp"]), "tp": Group(["tp"])},
        colors={"c": Color("dp")},
        rates=(0.05, 0.5, 0.04),
        decisions=decisions | {"stack": KEPT("0, 0, 1"), "rows": KEPT(0)},
    ).check()


def test_hard_matrices():
    rules = {
        "five": Muon(),
        "ten": Muon(steps=10),
        "polar": Muon(steps=8, coefficients="polar_express"),
    }
    params = {
        f"{rule}_{name}_{owners}": (rule, grad)
        for rule in rules
        for name, grad in hard_matrices().items()
        for owners in (1, 2)
    }
    cuts = {name: cut(2, 0) for name in params if name.endswith("2")}
    found = orthogonalize(
        params,
        {
            name: f"steps = {rule.steps}, iteration_type = f32,"
            f" coefficients = {json.dumps(rule.coefficients)}"
            for name, rule in rules.items()
        },
        2,
        lambda text: planned(text, cuts, "cut-matrices=false newton-schulz=gram"),
    )
    # Each step multiplies the rounding of the input as well, in any form.
    bounds = {"five": 2e-4, "ten": 4e-2, "polar": 2e-3}
    for name, (rule, grad) in params.items():
        if grad.any():
            error = error_of(found[name], grad, rules[rule])
            assert error < bounds[rule], name
        else:
            np.testing.assert_array_equal(found[name], 0)


@pytest.mark.skipif(TARGET != "cpu", reason="other targets cut only larger matrices")
def test_a_cut_that_the_planner_chooses():
    params = {"w": Param((160, 3000), "muon")}
    job = Job({"dp": 3}, {"muon": Muon()}, params, rates=(0.05,))
    plan = dtopt_opt(job.module(), "--dtopt-pipeline=plan=-", "-o", "/dev/null")
    assert json.loads(plan.stdout)["matrices"][0]["owners"] == [0, 1, 2]
    job.check()


@pytest.mark.skipif(TARGET.startswith("xpu"), reason="it makes whole products")
def test_products_that_are_made_in_parts():
    # The CUDA stand-in's two multiprocessors make this enough for two strips.
    grad = np.random.default_rng(0).normal(size=(3, 300, 301))
    found = orthogonalize(
        {"w": ("o", grad)}, {"o": "steps = 2, iteration_type = f32"}, 1, str
    )
    for actual, layer in zip(found["w"], grad, strict=True):
        assert error_of(actual, layer, Muon(steps=2)) < 1e-5
