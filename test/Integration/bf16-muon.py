"""Muon in bf16 on CPUs, on this processor and on a stand-in for those with bf16."""
# REQUIRES: avx2
# RUN: %python %s Errors
# RUN: %on_processor %python %s

import os
import unittest
from unittest import mock

import numpy as np
from ml_dtypes import bfloat16
from running import run, tensor_type

from dtopt import reference


def step(grads, ranks=1):
    """Each rank's directions. All ranks iterate each matrix."""
    params = "\n".join(
        f"dtopt.param @{name} : {tensor_type(grad.shape, 'f32')}"
        " {optimizer = @o, color = @c}"
        for name, grad in grads.items()
    )
    text = f"""
        dtopt.mesh [dp = {ranks}]
        dtopt.group @dp axes [dp]
        dtopt.group @alone axes []
        dtopt.color @c {{sync = @dp, shard = @alone}}
        dtopt.muon @o {{weight_decay = 0, momentum = 0, iteration_type = bf16}}
        {params}
        func.func @main(%lr: f32 {{dtopt.uniform = "lr"}})
            attributes {{dtopt.ranks = #dtopt.ranks<>}} {{
          dtopt.sync_grads
          dtopt.step @o lr %lr : f32
          return
        }}"""
    inputs = {name: np.zeros_like(grad) for name, grad in grads.items()}
    inputs |= {f"{name}.grad": grad for name, grad in grads.items()}
    outputs = run(text, [[inputs] * ranks], "--set=lr=1")
    return [{name: -output[name] for name in grads} for output in outputs]


def as_in_pytorch(grad):
    """torch.optim.Muon's roundings, for a wide matrix."""

    def rounded(values):
        return np.float32(np.asarray(values).astype(bfloat16))

    x = rounded(rounded(grad) / rounded(np.linalg.norm(rounded(grad))))
    for _ in range(5):
        gram = rounded(x @ x.T)
        x = rounded(3.4445 * x + rounded(-4.775 * gram + 2.0315 * gram @ gram) @ x)
    return x


def hard_matrices(rows, columns):
    random = np.random.default_rng(0)
    noise, index = random.normal(size=(rows, columns)), np.arange(rows)
    left, _, right = np.linalg.svd(noise, full_matrices=False)
    spectra = {
        "steep": np.exp(-index / 8),
        "gentle": np.exp(-index / 32),
        "power": 1 / (index + 1),
        "rank_one": index < 1,
        "spike": (index < 1) + 0.01,
    }
    found = {name: left * values @ right for name, values in spectra.items()}
    found |= {"noise": noise, "rows": noise / (index[:, None] + 1)}
    return {f"{name}_{columns}": np.float32(one) for name, one in found.items()}


class Errors(unittest.TestCase):
    def test_they_are_no_larger_than_pytorchs(self):
        wide = hard_matrices(150, 600) | hard_matrices(96, 96) | hard_matrices(24, 90)
        [found] = step(wide | {f"tall_{name}": one.T for name, one in wide.items()})
        for name, grad in wide.items():
            exact = reference.Muon().orthogonalize(np.float64(grad))
            bound = np.linalg.norm(as_in_pytorch(grad) - exact)
            # There the first rounding's noise grows to full size in both.
            bound *= 1.03 if name.startswith("rank_one") else 1
            scale = np.sqrt(grad.shape[1] / grad.shape[0])
            for direction in (found[name], found[f"tall_{name}"].T / scale):
                self.assertLess(np.linalg.norm(direction - exact), bound, name)


class Replicas(unittest.TestCase):
    def test_they_stay_equal_on_different_processors(self):
        grads = hard_matrices(100, 900)
        with mock.patch.dict(os.environ, STAND_IN_MIXED_PROCESSORS="1"):
            first, *others = step(grads, ranks=4)
        for other in others:
            for name in grads:
                np.testing.assert_array_equal(other[name], first[name])

    def test_equal_processors_keep_their_fastest_products(self):
        grads = hard_matrices(100, 900)
        [alone], [together, _] = step(grads), step(grads, ranks=2)
        for name in grads:
            np.testing.assert_array_equal(together[name], alone[name])


unittest.main()
