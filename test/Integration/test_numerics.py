"""Cases in which a careless rounding or an edge would show."""
# RUN: %pytest %s

import numpy as np
import pytest
import reference
from running import DTYPES, TARGET, run


def module(declarations, body, ranks=2, results=""):
    return f"""
        dtopt.mesh [dp = {ranks}]
        {declarations}
        func.func @main(%lr: f32 {{dtopt.uniform = "lr"}}) {results}
            attributes {{dtopt.ranks = #dtopt.ranks<>}} {{
          {body}
          {"" if results else "return"}
        }}"""


STEP = "dtopt.sync_grads\ndtopt.step @o lr %lr : f32"


def step_muon(grad, options=""):
    """The direction that Muon takes from `grad`."""
    rows, columns = grad.shape
    text = module(
        f"""dtopt.muon @o {{weight_decay = 0, momentum = 0 {options}}}
        dtopt.param @w : tensor<{rows}x{columns}xf32> {{optimizer = @o}}""",
        STEP,
        ranks=1,
    )
    inputs = {"w": np.zeros_like(grad), "w.grad": grad, "arg0": np.float32(1)}
    return -run(text, [[inputs]])[0]["w"]


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_a_master_copy_keeps_small_updates():
    text = module(
        """dtopt.sgd @o
        dtopt.param @kept : tensor<40xbf16> {optimizer = @o}
        dtopt.param @lost : tensor<40xbf16> {optimizer = @o, master = false}""",
        STEP,
    )
    ones = np.ones(40, np.float32)
    inputs = dict.fromkeys(["kept", "lost", "kept.grad", "lost.grad"], ones)
    for output in run(text, [[inputs] * 2] * 16, "--set=lr=0.0009765625"):
        np.testing.assert_array_equal(output["kept"].astype(float), 1 - 1 / 64)
        np.testing.assert_array_equal(output["lost"].astype(float), 1)


@pytest.mark.parametrize(
    ("dtype", "spacing"), [("bf16", 2**-7), ("f16", 2**-10)], ids=["bf16", "f16"]
)
def test_parameters_round_to_nearest_even(dtype, spacing):
    text = module(
        f"dtopt.sgd @o\ndtopt.param @w : tensor<35x{dtype}> {{optimizer = @o}}",
        STEP,
        ranks=1,
    )
    grad = np.arange(35, dtype=np.float32) * np.float32(-spacing / 4)
    [output] = run(text, [[{"w": np.ones(35), "w.grad": grad}]], "--set=lr=1")
    assert output["w"].tobytes() == (1 - grad).astype(DTYPES[dtype]).tobytes()


def test_factors_are_not_rounded_to_the_gradient_type():
    text = module(
        """dtopt.sgd @o
        dtopt.param @w : tensor<64xf32> {optimizer = @o, grad_type = f16}""",
        """dtopt.sync_grads
        %tiny = arith.constant 1.0e-9 : f32
        dtopt.scale_grads %tiny : f32
        dtopt.step @o lr %lr : f32""",
        ranks=3,
    )
    inputs = [{"w": np.zeros(64), "w.grad": np.full(64, g)} for g in (1.0, 0.0, 0.0)]
    output = run(text, [inputs], "--set=lr=1")[0]
    np.testing.assert_allclose(output["w"], -1e-9 / 3, rtol=1e-6)


@pytest.mark.parametrize(
    ("value", "norm"),
    [(1e30, 1e31), (np.nan, np.nan), (1e-30, 1e-29)],
    ids=["huge", "nan", "tiny"],
)
def test_the_norm_of_large_finite_gradients_is_finite(value, norm):
    text = module(
        "dtopt.sgd @o\ndtopt.param @w : tensor<100xf32> {optimizer = @o}",
        "dtopt.sync_grads\n%norm = dtopt.grad_norm : f32\nreturn %norm : f32",
        results="-> f32",
    )
    inputs = {"w": np.zeros(100), "w.grad": np.full(100, value)}
    for output in run(text, [[inputs] * 2], "--set=lr=1"):
        np.testing.assert_allclose(output["result0"], norm, rtol=1e-6)


def test_muon_on_hard_matrices():
    random = np.random.default_rng(0)
    left = np.linalg.qr(random.normal(size=(128, 128)))[0]
    right = np.linalg.qr(random.normal(size=(512, 128)))[0]
    steep = (left * np.exp(-np.arange(128) / 8)) @ right.T
    for matrix, in_f16 in ((steep, 0.03), (np.outer(left[:, 0], right[:, 0]), 0.2)):
        grad = matrix.astype(np.float32)
        expected = reference.Muon().orthogonalize(grad.astype(np.float64))
        in_f32 = step_muon(grad, ", iteration_type = f32")
        assert relative_error(in_f32, expected) < 2e-4
        error = relative_error(step_muon(grad), expected)
        assert error < (in_f16 if TARGET == "cuda" else 2e-4)
    for options in ("", ", eps = 0"):
        np.testing.assert_array_equal(
            step_muon(np.zeros((8, 9), np.float32), options), 0
        )


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("f64", 0, 1e-7), ("f32", 1e-7, 1e-5), ("f16", 1e-4, 4e-3), ("bf16", 4e-3, 4e-2)],
)
def test_the_iteration_type_sets_the_precision(dtype, low, high):
    grad = np.random.default_rng(0).normal(size=(48, 96)).astype(np.float32)
    expected = reference.Muon().orthogonalize(grad.astype(np.float64))
    error = relative_error(step_muon(grad, f", iteration_type = {dtype}"), expected)
    assert low < error < high
