"""GPT-2 124M's step on two ranks gives the parameters that one device would."""
# RUN: %pytest %s

import re
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
from environment import ROOT
from reference import COEFFICIENTS, AdamW, Muon, Parameter
from running import dtopt_run
from safetensors import safe_open
from safetensors.numpy import save_file

MODULE = ROOT / "examples/gpt2-124m.mlir"
STEPS, RANKS, LR = 2, 2, 0.02
DECLARATION = r'@"(.*)" : tensor<(.*)xf32> {optimizer = @(.*)}'
TENSORS = [
    SimpleNamespace(
        name=name, shape=[*map(int, shape.split("x"))], suits_muon=rule == "muon"
    )
    for name, shape, rule in re.findall(DECLARATION, MODULE.read_text())
]


class SpectralMuon(Muon):
    """The iteration only maps singular values, so one decomposition will do."""

    def orthogonalize(self, matrix):
        if matrix.shape[0] > matrix.shape[1]:
            return self.orthogonalize(matrix.T).T
        x = matrix / np.linalg.norm(matrix)
        squares, vectors = np.linalg.eigh(x @ x.T)
        [(a, b, c)] = COEFFICIENTS[self.coefficients]
        gain = np.ones_like(squares)
        for _ in range(self.steps):
            now = squares * gain**2
            gain *= a + b * now + c * now**2
        return (vectors * gain) @ vectors.T @ x


def check_the_shortcut(random):
    for shape in (48, 192), (192, 48), (48, 48):
        sample = random.normal(size=shape)
        expected = Muon().orthogonalize(sample)
        np.testing.assert_allclose(
            SpectralMuon().orthogonalize(sample), expected, 0, 1e-13
        )


def draw(random, suffix=""):
    return {
        t.name + suffix: (random.random(t.shape, np.float32) - 0.5) / 8 for t in TENSORS
    }


def write_inputs(folder, random):
    start = draw(random)
    for step, rank in np.ndindex(STEPS, RANKS):
        tensors = draw(random, ".grad") | (start if step == 0 else {})
        save_file(tensors, f"{folder}/in-{step}-{rank}")


def step_on_one_device(tensor, inputs):
    """Gives the first value and the last."""
    start = inputs[0][0].get_tensor(tensor.name)
    grads = [[file.get_tensor(f"{tensor.name}.grad") for file in by] for by in inputs]
    rule = SpectralMuon() if tensor.suits_muon else AdamW()
    end = np.empty(start.shape)
    # AdamW can take a few rows at a time, which stay in the cache.
    rows = len(start) if tensor.suits_muon else 32
    for first in range(0, len(start), rows):
        part = slice(first, first + rows)
        param = Parameter(start[part].astype(np.float64))
        for by_rank in grads:
            rule.step(param, np.mean([g[part] for g in by_rank], 0, np.float64), LR)
        end[part] = param.value
    return start, end


def test_number_of_parameters():
    assert sum(np.prod(tensor.shape) for tensor in TENSORS) == 124_439_808


@pytest.fixture
def folder():
    """Its gigabytes go even if the test fails."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder


def test_against_one_device(folder):
    random = np.random.default_rng(0)
    check_the_shortcut(random)
    write_inputs(folder, random)
    result = dtopt_run(
        MODULE,
        f"--steps={STEPS}",
        f"--set=lr={LR}",
        f"--inputs={folder}/in-{{step}}-{{rank}}",
        f"--outputs={folder}/out-{{rank}}",
        time_limit=900,
    )
    assert result.returncode == 0, result.stderr
    assert "step 1 of 2" in result.stderr or "step 2 of 2" in result.stderr, (
        "no progress"
    )

    def opened(stem):
        return [safe_open(f"{folder}/{stem}-{rank}", "np") for rank in range(RANKS)]

    inputs, outputs = [opened(f"in-{step}") for step in range(STEPS)], opened("out")
    worst = 0
    for tensor in TENSORS:
        start, expected = step_on_one_device(tensor, inputs)
        first, second = (output.get_tensor(tensor.name) for output in outputs)
        assert first.tobytes() == second.tobytes(), (
            f"the replicas of {tensor.name} differ"
        )
        error = np.linalg.norm(first - expected) / np.linalg.norm(expected - start)
        assert error < 2e-5, f"{tensor.name} is off by {error} of its change"
        worst = max(worst, error)
    print(f"the largest error of a tensor is {worst:.1e} of its change")
