"""Every rule in every type equals the reference, however it is divided and fused."""
# RUN: %python %s 1
# RUN: %python %s 2
# RUN: %python %s 3
# RUN: %python %s 6

import itertools
import sys

from sharded import Job, Param

from dtopt.reference import SGD, AdamW, Muon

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
job = Job({"dp": int(sys.argv[1])}, RULES, params)
for partition, fusion in itertools.product(["cost", "size"], [64, 0]):
    job.check(f"partition={partition} comm-buffer-mb={fusion}")
