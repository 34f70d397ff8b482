"""Every rule in every type equals the reference, however it is divided and fused."""
# RUN: %python %s

import itertools
import sys

from reference import SGD, AdamW, Muon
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

params = {
    f"{rule}.{index}": Param(shape, rule, **storage)
    for rule in RULES
    for index, (storage, shape) in enumerate(itertools.product(STORAGE, SHAPES))
}
# Only Muon has owners, so `partition` changes no other bucket. AdamW stays as company.
owned = {name: p for name, p in params.items() if p.optimizer == "muon"}
owned["company"] = Param(SHAPES[0], "adamw")
owned_rules = {name: RULES[name] for name in ["adamw", "muon"]}
FUSION = {1: 0, 2: 64, 3: 0, 6: 64}
chosen = sys.argv[1:] if __name__ == "__main__" else []
for ranks in map(int, chosen or FUSION):
    mesh, option = {"dp": ranks}, f"comm-buffer-mb={FUSION[ranks]}"
    Job(mesh, RULES, params).check(f"partition=cost {option}")
    Job(mesh, owned_rules, owned).check(f"partition=size {option}")
