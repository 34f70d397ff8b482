"""A regression whose forward and backward passes are linalg ops in the module."""

import numpy as np
from gpucheck.case import Case

from dtopt.reference import SGD, Parameter

from .tensors import ON_ALL_RANKS, empty_case, near, store

# Of the math dialect. Only tanh needs NVIDIA's libdevice.
FUNCTIONS = {"tanh": np.tanh, "absf": np.abs}
RATES = (0.002, 0.001, 0.003)


def module(ranks: int, function: str) -> str:
    return f"""dtopt.mesh [dp = {ranks}]
dtopt.sgd @sgd {{momentum = 0.5}}
!x = tensor<19x45xf32>
!w = tensor<45x23xf32>
!y = tensor<19x23xf32>
dtopt.param @w : !w {{optimizer = @sgd}}
#lhs_transposed = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (k, n)>,
                   affine_map<(m, n, k) -> (m, n)>]
func.func @train(%x: !x, %target: !y, %lr: f32 {{dtopt.uniform = "lr"}}) -> f32
    attributes {{{ON_ALL_RANKS}}} {{
  %h = math.{function} %x : !x
  %w = dtopt.read @w : !w
  %no_y = arith.constant dense<0.0> : !y
  %y = linalg.matmul ins(%h, %w : !x, !w) outs(%no_y : !y) -> !y
  %error = arith.subf %y, %target : !y
  %squares = arith.mulf %error, %error : !y
  %no_loss = arith.constant dense<0.0> : tensor<f32>
  %sum = linalg.reduce {{ arith.addf }} ins(%squares : !y)
      outs(%no_loss : tensor<f32>) dimensions = [0, 1]
  %loss = tensor.extract %sum[] : tensor<f32>
  %dy = arith.addf %error, %error : !y
  %no_dw = arith.constant dense<0.0> : !w
  %dw = linalg.matmul indexing_maps = #lhs_transposed
      ins(%h, %dy : !x, !y) outs(%no_dw : !w) -> !w
  dtopt.accumulate @w, %dw : !w
  dtopt.sync_grads
  dtopt.step @sgd lr %lr : f32
  return %loss : f32
}}
"""


def regression(ranks: int, function: str) -> tuple[str, Case]:
    random, case = np.random.default_rng(ranks), empty_case(ranks, len(RATES))
    w = Parameter(random.integers(-64, 65, (45, 23)) / 512)
    for own in case.calls:
        own[0].inputs["w"] = store(case, w.value, "f32")
    for step, lr in enumerate(RATES):
        grads = []
        for own in case.calls:
            x, target = (random.integers(-64, 65, (19, n)) / 32 for n in (45, 23))
            for index, value in enumerate((x, target, lr)):
                own[step].inputs[f"arg{index}"] = store(case, np.array(value), "f32")
            h = FUNCTIONS[function](x)
            error = h @ w.value - target
            own[step].expected["result0"] = near(case, np.sum(error**2), 2e-5, 0)
            grads.append(2 * h.T @ error)
        SGD(momentum=0.5).step(w, np.mean(grads, axis=0), lr)
    for own in case.calls:
        own[-1].expected["w"] = near(case, w.value, 0, 2e-6)
    return module(ranks, function), case
