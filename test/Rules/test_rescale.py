"""dtopt.rescale multiplies the new value and its master copy, in one step only."""
# RUN: %pytest %s
# RUN: %if cuda-stand-ins %{ %on_cuda %pytest %s %}

import numpy as np
from running import run

MODULE = """
dtopt.mesh [dp = 3]
dtopt.sgd @sgd
dtopt.lamb @lamb {eps = 0.0, weight_decay = 0.0}
dtopt.param @rows : tensor<12x35xf32> {optimizer = @sgd, rescale = 4}
dtopt.param @columns : tensor<3x9x20xf32> {optimizer = @sgd, rescale = 4, rescale_dim = 2}
dtopt.param @blocks : tensor<8x40xf32>
    {optimizer = @lamb, split = [17, 3], split_dim = 1, rescale = 4}

func.func @update(%lr: f64 {dtopt.uniform = "lr"}, %clips: i1 {dtopt.uniform = "clips"},
                  %own: tensor<4xf64>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  scf.if %clips {
    %factors = dtopt.all_reduce min %own in @dp : tensor<4xf64>
    dtopt.rescale @rows by %factors : tensor<4xf64>
    dtopt.rescale @columns by %factors : tensor<4xf64>
    dtopt.rescale @blocks by %factors : tensor<4xf64>
  }
  dtopt.sync_grads
  dtopt.step @sgd lr %lr : f64
  dtopt.step @lamb lr %lr : f64
  return
}
dtopt.group @dp axes [dp]
"""
FACTORS = np.array([[0.5, 1, 1, 1], [1, 1, 0.25, 1], [1, 1, 0.5, 0.125]])
FORMS = {"rows": ((12, 35), 0), "columns": ((3, 9, 20), 2), "blocks": ((8, 40), 0)}


def test_one_step_only():
    start = {name: np.ones(shape, "f4") for name, (shape, _) in FORMS.items()}
    grads = {f"{name}.grad": value for name, value in start.items()}
    inputs = [
        [
            {
                "arg0": np.float64(lr),
                "arg1": np.bool_(clips),
                "arg2": own,
                **grads,
                **values,
            }
            for own in FACTORS
        ]
        for lr, clips, values in [(0.25, True, start), (0, False, {})]
    ]
    for outputs in run(MODULE, inputs):
        for name, (shape, dim) in FORMS.items():
            along = np.repeat(FACTORS.min(0), shape[dim] // 4)
            wanted = 0.75 * np.moveaxis(
                np.moveaxis(start[name], dim, -1) * along, -1, dim
            )
            np.testing.assert_allclose(outputs[name], wanted, 1e-6, err_msg=name)
