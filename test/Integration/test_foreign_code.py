"""Code of other dialects around dtopt's ops compiles and runs."""
# RUN: %pytest %s

import math

import numpy as np
from running import DTYPES, run

MODULE = """
dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
dtopt.param @"odd name\\22\\0A" : tensor<4x6xbf16>

// These must not stand in for the C library's functions.
func.func private @free(%x: f32) -> f32 {
  %y = math.erf %x : f32
  return %y : f32
}
func.func private @"llvm.trap"(%x: f32) -> f32 {
  %y = func.call @free(%x) : (f32) -> f32
  return %y : f32
}

func.func @malloc(%x: tensor<4x6xf32>, %n: index {dtopt.uniform = "n"}, %d: f64)
    -> (tensor<4x3xf32>, tensor<8x6xf32>, tensor<4x6xbf16>, tensor<4x6xf32>,
        tensor<24xf16>, tensor<5x6xf32>, f32, bf16, index, tensor<4x6xf32>)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32

  %strided = tensor.extract_slice %x[0, 1] [4, 3] [1, 2] : tensor<4x6xf32> to tensor<4x3xf32>
  %columns = dtopt.all_reduce sum %strided in @dp : tensor<4x3xf32>
  %joined = tensor.concat dim(0) %x, %x : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>

  %w = dtopt.read @"odd name\\22\\0A" : tensor<4x6xbf16>
  %squares = arith.mulf %w, %w : tensor<4x6xbf16>

  %empty = tensor.empty() : tensor<4x6xf32>
  %softmax = linalg.softmax dimension(1) ins(%x : tensor<4x6xf32>)
      outs(%empty : tensor<4x6xf32>) -> tensor<4x6xf32>
  %flat = tensor.collapse_shape %x [[0, 1]] : tensor<4x6xf32> into tensor<24xf32>
  %halves = arith.truncf %flat : tensor<24xf32> to tensor<24xf16>
  %padded = tensor.pad %x low[1, 0] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<4x6xf32> to tensor<5x6xf32>

  %first = tensor.extract %x[%c0, %c0] : tensor<4x6xf32>
  %erf = func.call @"llvm.trap"(%first) : (f32) -> f32
  %narrow = arith.truncf %d : f64 to bf16

  %rounds, %doubled = scf.while (%i = %c0, %t = %x)
      : (index, tensor<4x6xf32>) -> (index, tensor<4x6xf32>) {
    %more = arith.cmpi ult, %i, %n : index
    scf.condition(%more) %i, %t : index, tensor<4x6xf32>
  } do {
  ^bb0(%i: index, %t: tensor<4x6xf32>):
    %sum = dtopt.all_reduce sum %t in @dp : tensor<4x6xf32>
    %next = arith.addi %i, %c1 : index
    scf.yield %next, %sum : index, tensor<4x6xf32>
  }
  return %columns, %joined, %squares, %softmax, %halves, %padded, %erf, %narrow, %rounds, %doubled
      : tensor<4x3xf32>, tensor<8x6xf32>, tensor<4x6xbf16>, tensor<4x6xf32>,
        tensor<24xf16>, tensor<5x6xf32>, f32, bf16, index, tensor<4x6xf32>
}
"""


def test_results():
    x = np.random.default_rng(0).normal(size=(4, 6)).astype(np.float32)
    w = x.astype(DTYPES["bf16"])
    # Just above a tie, where rounding through f32 would go wrong.
    d = np.float64(1 + 2**-8 + 2**-40)
    inputs = {'odd name"\n': w, "arg0": x, "arg2": d}
    expected = [
        2 * x[:, 1::2],
        np.concatenate([x, x]),
        w * w,
        np.exp(x) / np.exp(x).sum(1, keepdims=True),
        x.ravel().astype(np.float16),
        np.pad(x, [(1, 0), (0, 0)]),
        math.erf(x[0, 0]),
        1 + 2**-7,
        3,
        8 * x,
    ]
    for output in run(MODULE, [[inputs] * 2] * 2, "--set=n=3"):
        for index, value in enumerate(expected):
            actual = output[f"result{index}"].astype(np.float64)
            np.testing.assert_allclose(
                actual, np.array(value, np.float64), 1e-6, err_msg=str(index)
            )
