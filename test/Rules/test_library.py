"""Each rule of the library, with each option, equals its eager function in f64."""
# REQUIRES: torch
# RUN: %pytest %s
# RUN: %if cuda-stand-ins %{ %on_cuda_beside_torch %pytest %s %}
# RUN: %on_xpu %pytest %s

import pytest
from eager_library import FUNCTIONS
from eager_rules import in_ir
from running import TARGET
from sharded import Color, Group, Job, Param, PlannedJob, attributes, cut

OPTIONS = {"plain": {}, "cautious": {"cautious": True}, "ball": {"hyperball": True}}
FIXED = {
    "sgd": {"momentum": 0.9},
    "adafactor": {"eps1": 2.0**-52},
    "muon": {"iteration_type": "f64"},
    "normuon": {"iteration_type": "f64"},
}
# XDNN cannot compare.
ON_XPU = {
    f"{kind}_{option}"
    for kind in ("sgd", "adamw", "lamb", "muon", "normuon")
    for option in ("plain", "ball")
}


def library(kind, option, **more):
    keys = {"weight_decay": 0.5, **OPTIONS[option]}
    text = f"dtopt.{kind} @NAME {attributes(**keys, **FIXED.get(kind, {}), **more)}"
    return in_ir(text, FUNCTIONS[kind], **keys)


ALL = {f"{kind}_{o}": library(kind, o) for kind in FUNCTIONS for o in OPTIONS}
RULES = {n: rule for n, rule in ALL.items() if TARGET != "xpu" or n in ON_XPU}


@pytest.mark.parametrize(
    "ranks", [1, 2, 3] if TARGET == "cpu" else [2], ids="on{}".format
)
def test_numbers_of_ranks(ranks):
    forms = [
        {"shape": (9, 20)},
        {"shape": (2, 12, 5), "split": [4, 2]},
        {"shape": (6, 2, 3, 1)},
        {"shape": (1, 7)},
    ]
    # Each number of ranks sees every rule, and each form in turn.
    params = {
        f"w_{name}": Param(optimizer=name, dtype="f64", **forms[(n + ranks) % 4])
        for n, name in enumerate(RULES)
    }
    rules = dict(RULES)
    if TARGET != "xpu":
        rules["vectors"] = library("adafactor", "plain", factored=False)
        params["vector"] = Param((21,), "vectors", "f64")
    Job({"dp": ranks}, rules, params).check()


@pytest.mark.skipif(TARGET != "cpu", reason="test_random_rules.py has these layouts")
def test_cuts_and_slices():
    names = ["normuon_cautious", "adafactor_plain", "lamb_plain", "adamw_ball"]
    params = {}
    for number, name in enumerate(names):
        params[f"cut_{name}"] = Param((7, 12), name, "f64")
        params[f"slice_{name}"] = Param(
            (4, 6), name, "f64", "c", slice_of="tp", slice_dim=number % 2
        )
    PlannedJob(
        {"dp": 2, "tp": 2},
        {name: RULES[name] for name in names},
        params,
        groups={"dp": Group(["dp"]), "tp": Group(["tp"])},
        colors={"c": Color("dp")},
        decisions={f"cut_{name}": cut(3, 1) for name in names},
    ).check()


@pytest.mark.skipif(TARGET != "xpu", reason="only an XPU lacks ops")
@pytest.mark.parametrize("name", ["lion_plain", "adafactor_plain", "muon_cautious"])
def test_the_others_are_refused_by_op(name):
    job = Job({"dp": 1}, {name: ALL[name]}, {"w": Param((4, 4), name)})
    with pytest.raises(AssertionError, match=r"rule's \S+ cannot be made of"):
        job.check()
