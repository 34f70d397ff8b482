"""A sum of 16-bit floats is rounded once in a shard group, and once across."""

# RUN: %pytest %s

import ml_dtypes
import numpy as np
import pytest
import reference
from running import DTYPES, run

# The lengths divide by nothing, and the layers are fewer than the ranks.
SHAPES = {"flat": (1013,), "stack": (2, 19, 27)}


def module(nodes, shards, grad_type):
    rest = f"color = @c, grad_type = {grad_type}"
    return f"""
        dtopt.mesh [node = {nodes}, shard = {shards}]
        dtopt.group @all axes [node, shard]
        dtopt.group @near axes [shard]
        dtopt.color @c {{sync = @all, shard = @near, divisor = 1.0}}
        dtopt.sgd @sgd
        dtopt.muon @muon {{iteration_type = f32}}
        dtopt.param @flat : tensor<1013xf32> {{optimizer = @sgd, {rest}}}
        dtopt.param @stack : tensor<2x19x27xf32> {{optimizer = @muon, {rest}}}
        func.func @update(%x: tensor<{grad_type}>) -> (f64, tensor<{grad_type}>)
            attributes {{dtopt.ranks = #dtopt.ranks<>}} {{
          %lr = arith.constant 1.0 : f32
          dtopt.sync_grads
          %norm = dtopt.grad_norm : f64
          dtopt.step @sgd lr %lr : f32
          dtopt.step @muon lr %lr : f32
          dtopt.zero_grads
          %own = dtopt.all_reduce sum %x in @all : tensor<{grad_type}>
          return %norm, %own : f64, tensor<{grad_type}>
        }}"""


@pytest.mark.parametrize(
    ("nodes", "shards", "grad_type"), [(1, 5, "bf16"), (4, 2, "f16"), (5, 1, "bf16")]
)
def test_rounding(nodes, shards, grad_type):
    steps = 2
    ranks, dtype = nodes * shards, DTYPES[grad_type]
    eps = float(ml_dtypes.finfo(dtype).eps)
    # A ring loses each small term, and each pair of them.
    terms = [1.0] + [eps * 7 / 32] * (ranks - 1)
    random = np.random.default_rng(0)
    patterns = {
        name: random.choice([-4.0, -2.0, -1.0, 1.0, 2.0, 4.0], shape)
        for name, shape in SHAPES.items()
    }
    first = {name: np.zeros(shape, np.float32) for name, shape in SHAPES.items()}
    gradients = [
        {f"{name}.grad": np.array(term * p, dtype) for name, p in patterns.items()}
        | {"arg0": np.array(term, dtype)}
        for term in terms
    ]
    inputs = [[first | own for own in gradients], *[gradients] * (steps - 1)]
    stack = reference.Parameter(np.zeros(SHAPES["stack"]))
    for _ in range(steps):
        reference.Muon().step(stack, patterns["stack"], 1.0)
    norm = np.sqrt(sum(np.square(p).sum() for p in patterns.values()))

    bound = eps / 2 * ((nodes > 1) + (shards > 1))
    for outputs in run(module(nodes, shards, grad_type), inputs):
        sums = -outputs["flat"] / patterns["flat"] / steps
        np.testing.assert_allclose(sums, sum(terms), rtol=0, atol=bound)
        np.testing.assert_allclose(outputs["result0"] / norm, sum(terms), atol=bound)
        assert outputs["result1"] == dtype(sum(terms))
        np.testing.assert_allclose(outputs["stack"], stack.value, atol=1e-3)
