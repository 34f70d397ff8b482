"""What differs between Kunlun's SDKs, and what their inexact products must not spoil."""
# RUN: %on_legacy %pytest %s
# RUN: %on_xpu %pytest %s
# RUN: %on_xre5 MUON_ERROR=3e-4 %pytest %s

import os
import re
import tempfile
from pathlib import Path
from unittest import mock

import environment
import numpy as np
import pytest

if "TEST_TARGET" not in os.environ:
    os.environ |= environment.stand_ins("xpu")

from reference import AdamW, Muon
from running import DTYPES, run, tensor_type
from sharded import Job, Param

# Of Muon on a random matrix. With 16-bit integers it is 1e-3 or more.
ERROR = float(os.environ.get("MUON_ERROR", "3e-5"))
KEEP = "steps = 1, coefficients = [[1.0, 0.0, 0.0]]"


def step_muon(grads, options="steps = 5", attributes="", form="gram", dtype="f32"):
    """Gives the direction for each gradient, and the calls that were made."""
    lines = [
        "dtopt.mesh [dp = 1]",
        f"dtopt.muon @o {{weight_decay = 0, momentum = 0, {options}}}",
    ]
    inputs = {"arg0": np.float32(1)}
    for index, grad in enumerate(grads):
        given = tensor_type(grad.shape, dtype)
        lines.append(f"dtopt.param @w{index} : {given} {{optimizer = @o {attributes}}}")
        inputs[f"w{index}"] = np.zeros(grad.shape, DTYPES[dtype])
        inputs[f"w{index}.grad"] = grad.astype(DTYPES[dtype])
    lines.append("""func.func @main(%lr: f32 {dtopt.uniform = "lr"})
        attributes {dtopt.ranks = #dtopt.ranks<>} {
      dtopt.sync_grads
      dtopt.step @o lr %lr : f32
      return
    }""")
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, STAND_IN_LOG=f"{folder}/log"),
    ):
        [output] = run("\n".join(lines), [[inputs]], pipeline=f"newton-schulz={form}")
        calls = Path(folder, "log.0").read_text()
    return [-output[f"w{index}"] for index in range(len(grads))], calls


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("form", ["plain", "gram"])
def test_muon_is_as_exact_as_the_products(form):
    grad = normal(48, 96)
    expected = Muon().orthogonalize(grad)
    [found], calls = step_muon([grad], form=form)
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    assert error < ERROR
    # A product that shifts a diagonal would have a side of 1.
    sides = re.findall(r"fc_fusion m=(\d+) n=(\d+) k=(\d+)", calls)
    assert {side for one in sides for side in one} == {"48", "96"}


def test_columns_are_copied_exactly():
    # The second has more rows than one slice may, and both span 24 decades.
    grads = [normal(rows, 600) * np.logspace(0, -24, 600) for rows in (5, 3600)]
    for grad in grads:
        grad[:, 300:] = grad[:, 299::-1] * 3
    found, _ = step_muon(grads, KEEP, ", split = [300], split_dim = 1")
    for directions, grad in zip(found, grads, strict=True):
        for block, given in zip(
            np.hsplit(directions, 2), np.hsplit(grad, 2), strict=True
        ):
            scale = max(1, len(given) / 300) ** 0.5 / np.linalg.norm(given)
            np.testing.assert_allclose(block, given * scale, 1e-6)


def test_f64_columns_cost_in_proportion():
    def copied(columns):
        _, calls = step_muon(
            [normal(16, columns)], KEEP, ", split = [2], split_dim = 1", dtype="f64"
        )
        return sum(map(int, re.findall(r"xpu_memcpy bytes=(\d+)", calls)))

    assert copied(256) < 4.5 * copied(64)


@pytest.mark.parametrize("form", ["plain", "gram"])
def test_a_gradient_that_is_not_finite_shows(form):
    grads = [normal(8, 20), normal(20, 8), normal(8, 8), normal(8, 20)]
    for grad, value in zip(grads, [np.nan, np.nan, np.nan, np.inf], strict=True):
        grad[3, 5] = value
    found, _ = step_muon(grads, form=form)
    assert [np.isnan(each[3, 5]) for each in found] == [True] * 4


def test_adamw():
    Job({"dp": 2}, {"o": AdamW()}, {"w": Param((301,), "o")}).check()
