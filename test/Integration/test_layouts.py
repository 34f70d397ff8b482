"""Each way of spreading parameters over ranks gives the one-device result."""
# RUN: %pytest %s

import itertools

from reference import AdamW, Muon
from sharded import Color, Group, Job, Param

RULES = {"muon": Muon(), "adamw": AdamW()}


def check(mesh, params, rules=RULES, **rest):
    job = Job(mesh, rules, params, **rest)
    job.check("partition=cost comm-buffer-mb=0.01")
    job.check("partition=size")


def test_four_colors_with_experts():
    colors = {
        "dense": Color("all", divisor=6),
        "experts": Color("dp", divisor=6),
        "routers": Color("all", shard="ep", divisor=2.5),
        "personal": Color("alone", divisor=1),
    }
    shapes = {"muon": [(24, 10), (5, 9, 14), (9, 9)], "adamw": [(301,), (7, 3)]}
    check(
        {"dp": 3, "ep": 2},
        {
            f"{color}.{rule}{index}": Param(shape, rule, "bf16", color)
            for color, rule in itertools.product(colors, shapes)
            for index, shape in enumerate(shapes[rule])
        },
        groups={
            "all": Group(["ep", "dp"]),
            "dp": Group(["dp"]),
            "ep": Group(["ep"]),
            "alone": Group([]),
        },
        colors=colors,
    )


def test_stages_with_tied_and_frozen_weights():
    params = {
        "embedding": Param((50, 8), "adamw", "f16", "tied", {"pp": [0, 2]}),
        "frozen": Param((33, 4), None, "bf16", ranks={"pp": [1]}),
        "no color": Param((6, 9), "muon", ranks={"pp": [1, 2]}),
    }
    for stage in range(3):
        params[f"w{stage}"] = Param((8, 12), "muon", "f32", "layers", {"pp": [stage]})
        params[f"b{stage}"] = Param((8,), "adamw", "f32", "layers", {"pp": [stage]})
    check(
        {"pp": 3, "dp": 2},
        params,
        groups={"dp": Group(["dp"]), "ends": Group(["pp", "dp"], {"pp": [0, 2]})},
        colors={"layers": Color("dp"), "tied": Color("ends", divisor=2)},
    )


def test_shards_of_listed_groups():
    check(
        {"dp": 6},
        {
            "w": Param((3, 12, 7), "muon", color="c"),
            "b": Param((517,), "adamw", "bf16", "c", grad_type="bf16"),
        },
        groups={
            "all": Group(lists=[[4, 2, 0, 5, 3, 1]]),
            "pairs": Group(lists=[[5, 0], [1, 4], [3, 2]]),
        },
        colors={"c": Color("all", shard="pairs")},
    )


def test_ranks_that_own_nothing_and_odd_shapes():
    shapes = {
        "muon": [(4, 3, 2, 5), (1, 9), (0, 4), (0, 3, 3)],
        "adamw": [(3,), (), (0,)],
    }
    check(
        {"dp": 6},
        {f"{rule}{s}": Param(s, rule) for rule in shapes for s in shapes[rule]},
    )


def test_splits_and_slices():
    params = {"bias": Param((12,), "adamw", color="c")}
    splits = [
        (None, 0, False),
        *itertools.product([[3, 1, 2]], [0, 1], [False, True]),
    ]
    cuts = [(None, 0), ("tp", 0), ("tp", 1)]
    for shape, split, cut in itertools.product([(12, 18), (2, 6, 12)], splits, cuts):
        params[f"w{len(params)}"] = Param(
            shape, "muon", "f32", "c", {}, None, True, *split, *cut
        )
    # Blocks that straddle two slices.
    params["across"] = Param((8, 5), "muon", color="c", split=[5, 7], slice_of="tp")
    check(
        {"dp": 2, "tp": 3},
        params,
        groups={"dp": Group(["dp"]), "tp": Group(["tp"])},
        colors={"c": Color("dp")},
    )


def test_blocks_of_columns():
    wide = {"split": [300, 1, 299], "split_dim": 1}
    check(
        {"dp": 1},
        {
            "strips": Param((5, 600), "muon", **wide),
            "doubles": Param((5, 600), "muon", "f64", **wide),
            "row": Param((1, 600), "muon", **wide),
            "whole": Param((3, 9), "muon", split=[3], split_dim=1, split_join=True),
            "columns": Param((3, 260), "muon", split=[1], split_dim=1),
        },
    )


def test_options_of_muon():
    rules = {
        "quintic": Muon(coefficients="quintic", steps=7, scale="spectral"),
        "polar": Muon(coefficients="polar_express", steps=8, scale="match_adamw"),
        "listed": Muon(coefficients=[(2.0, -1.5, 0.5), (1.5, -0.5, 0.0)], steps=3),
        "paddle": Muon(input_major=True, extra_scale=0.2, eps=1e-9),
        "heavy_ball": Muon(nesterov=False, momentum=0.5, eps=10.0),
    }
    check(
        {"dp": 2},
        {f"{r}{s}": Param(s, r, "f64") for r in rules for s in [(6, 20), (20, 6)]},
        rules,
    )


def test_buckets_of_many_pieces():
    check(
        {"dp": 3},
        {
            "table": Param((1001, 499), "adamw"),
            "half": Param((1001, 499), "adamw", "bf16", grad_type="bf16"),
            "wide": Param((40, 4001), "muon"),
        },
    )
