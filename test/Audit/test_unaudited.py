"""The runtime follows the IR: what the audit refuses, if it is let through, changes
the result or is stopped at run time."""

# RUN: %python %s

import numpy as np
from plans import change, drop, edited, fuse
from running import dtopt_run, run

plan = fuse("""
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
}""")
ones = np.ones(64, np.float32)
inputs = [
    [{"v": ones, "w": 0 * ones, "w.grad": gradient * ones} for gradient in (1, 3)]
]


def gives(weight, norm, *edits):
    first, _ = run(edited(plan, *edits), inputs, pipeline="audit=false")
    np.testing.assert_allclose(first["w"], weight)
    np.testing.assert_allclose(first["result0"], norm, rtol=1e-6)


def stops(message, *edits):
    result = dtopt_run("-", "--pipeline=audit=false", input=edited(plan, *edits))
    assert result.returncode != 0 and message in result.stderr, result.stderr


gives(-2, 16)
gives(-4, 32, change(r"\.bucket @of_w", "divisor = 2", "divisor = 1"))
gives(-0.5, 160**0.5, change(r"\.bucket @of_w", "sync = @dp", "sync = @alone"))
gives(-2, 512**0.5, change("add_squares", "owners 1", "owners 2"))
stops("grad_norm touches the gradients", drop("wait_bucket @of_w"))
stops("step touches the gradients", drop("wait_bucket @of_v"))
stops("read touches the parameters", drop("wait_bucket @of_v parameters"))
