"""The example's loss falls, and it trains as the same network does in NumPy."""
# RUN: %pytest %s

import re

import numpy as np
from environment import ROOT
from reference import AdamW, Muon, Parameter
from running import dtopt_run, run

MODULE = ROOT / "examples/two-stage-pipeline.mlir"
STEPS, LR = 5, 0.01


def test_the_loss_falls():
    output = dtopt_run(MODULE, "--steps=300", "--set=lr=0.01").stdout
    last, first = map(
        float, re.search(r"rank 1: result0 = (\S+) \((\S+) in", output).groups()
    )
    assert last < first / 100, output


def test_against_numpy():
    random = np.random.default_rng(0)
    x, target = random.normal(size=(16, 32)), random.normal(size=(16, 8))
    w1, w2 = (Parameter(random.normal(0, 0.1, shape)) for shape in [(32, 64), (64, 8)])
    inputs = [{"w1": w1.value, "arg0": x}, {"w2": w2.value, "arg0": target}]
    outputs = run(MODULE.read_text(), [inputs] * STEPS, f"--set=lr={LR}")

    for _ in range(STEPS):
        h = np.tanh(x @ w1.value)
        error = h @ w2.value - target
        dw1, dw2 = x.T @ (2 * error @ w2.value.T * (1 - h**2)), h.T @ (2 * error)
        clip = 1 / max(1, np.hypot(np.linalg.norm(dw1), np.linalg.norm(dw2)))
        Muon().step(w1, dw1 * clip, LR)
        AdamW().step(w2, dw2 * clip, LR)
    np.testing.assert_allclose(outputs[0]["w1"], w1.value, atol=1e-5)
    np.testing.assert_allclose(outputs[1]["w2"], w2.value, atol=1e-5)
    np.testing.assert_allclose(outputs[1]["result0"], np.sum(error**2), rtol=1e-4)
