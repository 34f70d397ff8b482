"""Ops that need an expansion of their own on some target."""
# RUN: %pytest %s

import numpy as np
from running import run

MODULE = """
dtopt.mesh [dp = 1]
!t = tensor<4xf32>
!n = tensor<4xi64>
func.func @f(%x: !t, %odd: !t, %n: !n)
    -> (tensor<4xi1>, tensor<4xi1>, !t, !t, !n, !n, tensor<2x2xf32>, tensor<2xf32>, f32)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0.0 : f32
  %infinite = math.isinf %odd : !t
  %normal = math.isnormal %odd : !t
  %whole = math.trunc %x : !t
  %powers = math.fpowi %x, %n : !t, !n
  %integers = math.ipowi %n, %n : !n
  %bits = math.ctpop %n : !n
  %shape = arith.constant dense<2> : tensor<2xindex>
  %square = tensor.reshape %x(%shape) : (!t, tensor<2xindex>) -> tensor<2x2xf32>
  %first = tensor.extract %x[%c0] : !t
  %second = tensor.extract %x[%c1] : !t
  %swapped = tensor.from_elements %second, %first : tensor<2xf32>
  %sum = scf.for %i = %c0 to %c4 step %c2 iter_args(%so_far = %zero) -> f32 {
    %pair = vector.transfer_read %x[%i], %zero : !t, vector<2xf32>
    %next = vector.reduction <add>, %pair, %so_far : vector<2xf32> into f32
    scf.yield %next : f32
  }
  return %infinite, %normal, %whole, %powers, %integers, %bits, %square, %swapped, %sum
      : tensor<4xi1>, tensor<4xi1>, !t, !t, !n, !n, tensor<2x2xf32>, tensor<2xf32>, f32
}
"""


def test_results():
    x, n = np.float32([1.5, -2.5, 3, 0.5]), np.arange(4)
    inputs = {"arg0": x, "arg1": np.float32([-np.inf, np.nan, 1e-40, -1]), "arg2": n}
    expected = [
        [1, 0, 0, 0],
        [0, 0, 0, 1],
        np.trunc(x),
        x**n,
        n**n,
        [0, 1, 1, 2],
        x.reshape(2, 2),
        x[[1, 0]],
        x.sum(),
    ]
    [output] = run(MODULE, [[inputs]])
    for index, value in enumerate(expected):
        np.testing.assert_array_equal(output[f"result{index}"], value, str(index))
