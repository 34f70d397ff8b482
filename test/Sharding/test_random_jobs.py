"""Drawn meshes, placements, shapes, splits and rules give the result of one device.

Each job is saved, and goes on with another mesh and other placements.
"""
# RUN: %pytest %s
# RUN: %if cuda-stand-ins %{ %on_cuda %pytest %s %}
# RUN: %on_xpu %pytest %s

import os

import numpy as np
import pytest
import reference
from placed import Placed, PlacedJob, draw_form, draw_mesh
from running import TARGET
from written_rules import LAMB, NORMUON, Written

SEEDS = int(os.environ.get("TEST_SEEDS", "3" if TARGET == "cpu" else "1"))

# A product, extremes, and state for each column and for the whole matrix.
WHITENED = """
dtopt.rule @whitened(%w: !T, %g: !T, %lr: f64, %t: f64) {
  %peaks = dtopt.state "peaks" : !C
  %sum = dtopt.state "sum" : f64
  %gt = dtopt.transpose %g : !T
  %gram = dtopt.matmul %g, %gt : !T, !dtopt.tensor<columns, rows>
  %mixed = dtopt.matmul %gram, %g : !S, !T
  %most = dtopt.aggregate max %g per column : !T
  %peaks1 = dtopt.map arith.addf(%peaks, %most) : !C, !C
  %own = dtopt.aggregate sum %mixed : !T
  %sum1 = arith.addf %sum, %own : f64
  %direction = dtopt.map math.fma(%peaks1, %sum1, %mixed) : !C, f64, !T
  %w1 = dtopt.map math.fma(%direction, %lr, %w) : !T, f64, !T
  dtopt.apply %w1, %peaks1, %sum1 : !T, !C, f64
}"""


def whitened(w, g, state, lr, t):
    mixed = g @ g.T @ g
    state["peaks"] = state.get("peaks", 0) + g.max(0)
    state["sum"] = state.get("sum", 0) + mixed.sum()
    return w + lr * (state["peaks"] * state["sum"] + mixed)


RULES = {"muon": reference.Muon(), "adamw": reference.AdamW(), "lamb": LAMB}
RULES |= {"normuon": NORMUON}
if TARGET != "xpu":
    RULES["whitened"] = Written(WHITENED, whitened)


def draw_job(random):
    params = {"frozen": Placed((5, 3), None)}
    for number, rule in enumerate([*RULES, "muon", "normuon"]):
        shape, split = draw_form(random, 1 if rule in ("adamw", "lamb") else 2)
        for twin in range(random.integers(1, 5)):
            params[f"w{number}_{twin}"] = Placed(shape, rule, more=split)
    return PlacedJob({}, RULES, params)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_layouts(seed, tmp_path):
    random, path = np.random.default_rng(seed), tmp_path / "saved"
    job = draw_job(random)
    wholes = job.start(random)
    job = job.moved(random, draw_mesh(random))
    inputs = job.advance(wholes, random, [0.05, 0.04])
    job.compare(job.run(inputs, f"--save={path}"), wholes)

    job = job.moved(random, draw_mesh(random))
    inputs = job.advance(wholes, random, [0.03]) * 3
    job.compare(job.run(inputs, f"--resume={path}"), wholes)
