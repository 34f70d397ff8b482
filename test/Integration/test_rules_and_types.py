"""Every rule in every type equals the reference, however it is divided and fused."""
# RUN: %pytest %s

import itertools

import pytest
from reference import SGD, AdamW, Muon
from running import TARGET
from sharded import Job, Param

RULES = {
    "plain_sgd": SGD(),
    "sgd": SGD(momentum=0.9, weight_decay=0.1),
    "nesterov": SGD(momentum=0.8, nesterov=True),
    "adamw": AdamW(beta2=0.9999, weight_decay=0.1),
    "muon": Muon(),
}
STORAGE = [
    {"dtype": "f16"},
    {"dtype": "bf16"},
    {"dtype": "f32"},
    {"dtype": "f64"},
    {"dtype": "f16", "grad_type": "f16", "master": False},
    {"dtype": "bf16", "grad_type": "bf16", "master": False},
    {"dtype": "bf16", "grad_type": "bf16"},
    {"dtype": "f32", "grad_type": "f64"},
    {"dtype": "f64", "grad_type": "f32"},
]
SHAPES = [(13, 37), (41, 7)]
PARAMS = {
    f"{rule}.{index}": Param(shape, rule, **storage)
    for rule in RULES
    for index, (storage, shape) in enumerate(itertools.product(STORAGE, SHAPES))
}
# Only Muon has owners, so `partition` changes no other bucket. AdamW stays as company.
OWNED = {name: p for name, p in PARAMS.items() if p.optimizer == "muon"}
OWNED["company"] = Param(SHAPES[0], "adamw")
OWNED_RULES = {name: RULES[name] for name in ["adamw", "muon"]}
FUSION = {1: 0, 2: 64, 3: 0, 6: 64}
# The two XPU targets share the cases between them.
RANKS = {"xpu": [1, 2, 3], "xpu-legacy": [6]}.get(TARGET, list(FUSION))


@pytest.mark.parametrize(
    ("partition", "rules", "params"),
    [("cost", RULES, PARAMS), ("size", OWNED_RULES, OWNED)],
    ids=["cost", "size"],
)
@pytest.mark.parametrize("ranks", RANKS, ids="on{}".format)
def test_all_pairs(ranks, partition, rules, params):
    job = Job({"dp": ranks}, rules, params)
    job.check(f"partition={partition} comm-buffer-mb={FUSION[ranks]}")
