"""Tensors keep their values where buffers could be shared, and indexing ops work."""

# RUN: %pytest %s

import numpy as np
from running import run

MODULE = """
dtopt.mesh [dp = 1]
!t = tensor<4x3xf32>

func.func private @twice(%x: !t) -> (!t, tensor<12xf32>) {
  %y = arith.addf %x, %x : !t
  %view = tensor.collapse_shape %y [[0, 1]] : !t into tensor<12xf32>
  return %y, %view : !t, tensor<12xf32>
}

func.func @f(%x: !t, %rows: tensor<2x1xi32>, %n: index)
    -> (!t, tensor<12xf32>, !t, !t, !t, tensor<2x3xf32>, tensor<2x4x1xf32>, !t, !t, tensor<4x3xi32>)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %nine = arith.constant 9.0 : f32

  // Two results of one call.
  %y, %view = func.call @twice(%x) : (!t) -> (!t, tensor<12xf32>)
  %overwritten = linalg.fill ins(%nine : f32) outs(%y : !t) -> !t

  // One tensor yielded twice, and a constant yielded into a slot that is written.
  %a, %b, %reset, %total = scf.for %i = %c0 to %n step %c1
      iter_args(%p = %x, %q = %x, %partial = %x, %sum = %x) -> (!t, !t, !t, !t) {
    %both = arith.addf %p, %q : !t
    %added = linalg.add ins(%partial, %x : !t, !t) outs(%partial : !t) -> !t
    %more = arith.addf %sum, %added : !t
    %zeros = arith.constant dense<0.0> : !t
    scf.yield %both, %both, %zeros, %more : !t, !t, !t, !t
  }
  %marked = tensor.insert %nine into %a[%c0, %c0] : !t

  %picked = tensor.gather %x[%rows] gather_dims([0]) : (!t, tensor<2x1xi32>) -> tensor<2x3xf32>
  %columns = tensor.gather %x[%rows] gather_dims([1]) : (!t, tensor<2x1xi32>) -> tensor<2x4x1xf32>
  %none = arith.constant dense<0.0> : !t
  %placed = tensor.scatter %picked into %none[%rows] scatter_dims([0]) unique
      : (tensor<2x3xf32>, !t, tensor<2x1xi32>) -> !t
  %clamped = math.clampf %x to [%none, %overwritten] : !t
  %bits = tensor.bitcast %x : !t to tensor<4x3xi32>
  return %overwritten, %view, %marked, %b, %total, %picked, %columns, %placed, %clamped, %bits
      : !t, tensor<12xf32>, !t, !t, !t, tensor<2x3xf32>, tensor<2x4x1xf32>, !t, !t, tensor<4x3xi32>
}
"""


def test_results():
    x = np.arange(-3, 21, 2, dtype=np.float32).reshape(4, 3)
    marked = 8 * x
    marked[0, 0] = 9
    expected = [
        np.full_like(x, 9),
        2 * x.ravel(),
        marked,
        8 * x,
        5 * x,
        x[[2, 0]],
        x.T[[2, 0], :, None],
        x * [[1], [0], [1], [0]],
        x.clip(0, 9),
        x.view(np.int32),
    ]
    inputs = {"arg0": x, "arg1": np.array([[2], [0]]), "arg2": np.array(3)}
    [output] = run(MODULE, [[inputs]] * 2)
    for index, value in enumerate(expected):
        np.testing.assert_array_equal(output[f"result{index}"], value, str(index))
