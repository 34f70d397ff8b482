"""Two rules that dtopt does not know give the result of one device."""
# RUN: %pytest %s
# RUN: %if cuda-stand-ins %{ %on_cuda %pytest %s %}
# RUN: %on_xpu %pytest %s

import pytest
from running import TARGET
from sharded import Color, Group, Job, Param, PlannedJob, cut
from written_rules import LAMB, NORMUON

RULES = {"lamb": LAMB, "normuon": NORMUON}
KEPT = "dtopt.keeps_slices, dtopt.owners = array<i64: 1>"


def test_each_is_short():
    for rule in RULES.values():
        assert len(rule.source.splitlines()) < 40


@pytest.mark.parametrize(
    "ranks", [1, 2, 3, 6] if TARGET == "cpu" else [3], ids="on{}".format
)
def test_numbers_of_ranks(ranks):
    params = {
        "vector": Param((70,), "lamb"),
        "number": Param((), "lamb", "f64"),
        "table": Param((37, 130), "lamb", "bf16"),
        "filter": Param((6, 2, 3, 3), "lamb", "f16", grad_type="bf16"),
        "empty": Param((3, 0), "normuon"),
        "tall": Param((33, 8), "normuon"),
        "wide": Param((9, 40), "normuon", "bf16"),
        "stack": Param((4, 6, 10), "normuon"),
        "fused": Param((24, 7), "normuon", split=[8, 2, 2]),
        "heads": Param((5, 18), "normuon", split=[4, 2], split_dim=1),
    }
    Job({"dp": ranks}, RULES, params).check()


def test_cut_matrices():
    cuts = {
        "tall": ((23, 6), "normuon", cut(3, 0)),
        "wide": ((7, 31), "normuon", cut(2, 1)),
        "stack": ((3, 5, 12), "normuon", cut(2, 1, 0, 1)),
        "table": ((40, 60), "lamb", cut(3, 0)),
        "vector": ((45,), "lamb", cut(2, 0)),
    }
    PlannedJob(
        {"dp": 3},
        RULES,
        {name: Param(shape, rule) for name, (shape, rule, _) in cuts.items()},
        decisions={name: decision for name, (*_, decision) in cuts.items()},
    ).check()


def test_slices():
    def sliced(shape, rule, dim, **rest):
        return Param(shape, rule, color="c", slice_of="tp", slice_dim=dim, **rest)

    params = {
        "kept_rows": sliced((8, 7), "normuon", 0),
        "kept_columns": sliced((6, 5), "normuon", 1),
        "gathered": sliced((2, 9), "normuon", 0),
        "ragged": sliced((7, 6), "normuon", 0, split=[9, 5]),
        "lamb_rows": sliced((3, 11), "lamb", 0),
        "lamb_ragged": sliced((4, 6), "lamb", 1, split=[1, 2], split_dim=1),
    }
    PlannedJob(
        {"dp": 2, "tp": 2},
        RULES,
        params,
        groups={"dp": Group(["dp"]), "tp": Group(["tp"])},
        colors={"c": Color("dp")},
        decisions={"kept_rows": KEPT, "kept_columns": KEPT},
    ).check()
