"""The runtime follows the IR: what the audit refuses, if it is let through, changes
the result or is stopped at run time."""

# RUN: %pytest %s

import numpy as np
import pytest
from plans import change, drop, edited, fuse
from running import dtopt_run, run

MODULE = """
dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
dtopt.group @alone axes []
dtopt.color @c {sync = @dp, shard = @alone}
dtopt.color @d {sync = @dp}
dtopt.sgd @sgd
dtopt.param @w : tensor<64xf32> {optimizer = @sgd, color = @c}
dtopt.param @v : tensor<64xf32> {optimizer = @sgd, color = @d}
func.func @f() -> (f32, tensor<64xf32>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  %lr = arith.constant 1.0 : f32
  dtopt.sync_grads
  %norm = dtopt.grad_norm of [@w] : f32
  dtopt.step @sgd lr %lr : f32
  %v = dtopt.read @v : tensor<64xf32>
  return %norm, %v : f32, tensor<64xf32>
}"""
ONES = np.ones(64, np.float32)
INPUTS = [
    [{"v": ONES, "w": 0 * ONES, "w.grad": gradient * ONES} for gradient in (1, 3)]
]


@pytest.fixture(scope="module")
def plan():
    return fuse(MODULE)


RESULTS = {
    "unedited": (-2, 16, []),
    "divisor": (-4, 32, [change(r"\.bucket @of_w", "divisor = 2", "divisor = 1")]),
    "group": (
        -0.5,
        160**0.5,
        [change(r"\.bucket @of_w", "sync = @dp", "sync = @alone")],
    ),
    "owners": (-2, 512**0.5, [change("add_squares", "owners 1", "owners 2")]),
}


@pytest.mark.parametrize(("weight", "norm", "edits"), RESULTS.values(), ids=RESULTS)
def test_the_result_follows_the_ir(plan, weight, norm, edits):
    first, _ = run(edited(plan, *edits), INPUTS, pipeline="audit=false")
    np.testing.assert_allclose(first["w"], weight)
    np.testing.assert_allclose(first["result0"], norm, rtol=1e-6)


WAITS = {
    "grad_norm touches the gradients": "wait_bucket @of_w",
    "step touches the gradients": "wait_bucket @of_v",
    "read touches the parameters": "wait_bucket @of_v parameters",
}


@pytest.mark.parametrize(("message", "wait"), WAITS.items(), ids=WAITS)
def test_a_missing_wait_stops_the_run(plan, message, wait):
    result = dtopt_run("-", "--pipeline=audit=false", input=edited(plan, drop(wait)))
    assert result.returncode != 0 and message in result.stderr, result.stderr
