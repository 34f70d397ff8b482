"""Shared memory, two nodes and messages give the same bits, fused or not."""

# RUN: %pytest %s

import functools
import json
from pathlib import Path

import numpy as np
import pytest
import reference
from running import DTYPES, run
from sharded import Param, assert_close

RANKS, STEPS = 4, 2
PARAMS = {
    "long": Param((300_007,), "adamw"),
    "half": Param((33, 17), "adamw", "bf16", grad_type="bf16"),
    "wide": Param((5,), "sgd", "f64", grad_type="f32"),
    "empty": Param((0,), "sgd", "f16"),
    "stack": Param((3, 6, 10), "muon"),
}
RULES = {"adamw": reference.AdamW(), "sgd": reference.SGD(), "muon": reference.Muon()}
NORM = "%norm = dtopt.grad_norm : f32"


def module(per_node, before_step):
    return "\n".join(
        [
            f"dtopt.mesh [dp = {RANKS}] {{ranks_per_node = {per_node}}}",
            *(f"dtopt.{rule} @{rule}" for rule in RULES),
            *(f"dtopt.param @{name} : {p.text()}" for name, p in PARAMS.items()),
            "func.func @update() attributes {dtopt.ranks = #dtopt.ranks<>} {",
            "%lr = arith.constant 0.05 : f64",
            "dtopt.sync_grads",
            before_step,
            *(f"dtopt.step @{rule} lr %lr : f64" for rule in RULES),
            "return }",
        ]
    )


@pytest.fixture(scope="module")
def played():
    """The inputs, and the parameters that the reference makes of them."""
    random = np.random.default_rng(0)
    inputs = [[{} for _ in range(RANKS)] for _ in range(STEPS)]
    expected = {}
    for name, param in PARAMS.items():
        first = np.array(random.normal(0, 0.1, param.shape), DTYPES[param.dtype])
        expected[name] = reference.Parameter(first.astype(np.float64))
        for step in range(STEPS):
            # Their sums are exact in any order.
            gradients = random.integers(-30, 31, (RANKS, *param.shape)) / 256
            RULES[param.optimizer].step(expected[name], gradients.mean(0), 0.05)
            for rank in range(RANKS):
                inputs[0][rank][name] = first
                inputs[step][rank][f"{name}.grad"] = gradients[rank].astype(np.float32)

    return inputs, expected


@pytest.fixture(scope="module")
def run_layout(played):
    """Gives each rank's outputs, and the names of rank 0's ranges."""

    @functools.cache
    def run_once(per_node, before_step, pipeline):
        options = "--profile=trace", "--profile-ranks=0"
        outputs = run(
            module(per_node, before_step), played[0], *options, pipeline=pipeline
        )
        events = json.loads(Path("trace").read_text())["traceEvents"]
        return outputs, [event.get("name", "") for event in events]

    return run_once


@pytest.mark.parametrize(
    ("per_node", "before_step", "pipeline", "fused", "summed"),
    [
        pytest.param(4, "", "", 4, 1, id="one_node"),
        pytest.param(4, NORM, "", 4, 5, id="one_node_with_norm"),
        pytest.param(2, "", "", 0, 5, id="even_nodes"),
        pytest.param(3, "", "", 4, 1, id="uneven_nodes"),
        pytest.param(4, "", "shared-memory=false", 4, 1, id="messages"),
        pytest.param(4, NORM, "shared-memory=false", 0, 5, id="messages_with_norm"),
    ],
)
def test_same_bits(played, run_layout, per_node, before_step, pipeline, fused, summed):
    _, expected = played
    outputs, names = run_layout(per_node, before_step, pipeline)
    counts = [
        sum(name.startswith(verb) for name in names) for verb in ("fused", "reduce b")
    ]
    assert counts == [STEPS * fused, STEPS * summed], names
    for name, param in PARAMS.items():
        assert_close(outputs[0][name], expected[name].value, param, name)
    on_one_node, _ = run_layout(4, "", "")
    everyone = outputs + on_one_node
    seen = {b"".join(own[name].tobytes() for name in PARAMS) for own in everyone}
    assert len(seen) == 1
