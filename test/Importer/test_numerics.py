"""On a mesh of stages, slices and experts, an imported step is the one-device step."""
# RUN: %pytest %s

import itertools

import numpy as np
import pytest
from commands import write_header
from reference import SGD, Muon, Parameter
from running import run

from dtopt.importer import Override, import_model

LR, MESH = 0.1, {"pp": 2, "ep": 2, "tp": 2}
# Each tensor's shape, the axis that tp divides, and the matrices fused along it.
LAYER = {
    "attn.c_attn.weight": ([8, 24], 1, [8, 8, 8]),
    "attn.c_attn.bias": ([24], 0, [8, 8, 8]),
    "attn.c_proj.weight": ([8, 8], 0, [8]),
    "grouped.qkv_proj.weight": ([20, 8], 0, [12, 4, 4]),
    "grouped.o_proj.weight": ([8, 12], 1, [12]),
    "mlp.experts.0.gate_up_proj.weight": ([12, 8], 0, [6, 6]),
    "mlp.experts.1.gate_up_proj.weight": ([12, 8], 0, [6, 6]),
    "mlp.gate.weight": ([2, 8], None, None),
}
TENSORS = {"wte.weight": ([10, 8], 0, [10])}
TENSORS |= {f"h.{n}.{name}": row for n in (0, 1) for name, row in LAYER.items()}


def share(name, whole, tp):
    """As Megatron holds it: its part of each fused matrix."""
    _, axis, sizes = TENSORS[name]
    if axis is None:
        return whole
    parts = np.split(whole, np.cumsum(sizes)[:-1], axis)
    return np.concatenate([np.split(part, 2, axis)[tp] for part in parts], axis)


def holders(name):
    """The (pp, ep) that have a gradient of their own for it."""
    stages = [0, 1] if name == "wte.weight" else [int(name[2])]
    experts = [int(name.split(".")[4])] if "experts" in name else [0, 1]
    return list(itertools.product(stages, experts))


def stepped(optimizer, name, value, gradient):
    """Muon hides a wrong divisor from one step, so a run with SGD follows."""
    _, axis, sizes = TENSORS[name]
    is_muon = optimizer == "muon" and name.endswith(("proj.weight", "c_attn.weight"))
    rule = Muon(input_major=".attn.c_" in name) if is_muon else SGD()
    cuts = np.cumsum(sizes)[:-1] if is_muon else []
    parts = [
        Parameter(part.astype(np.float64)) for part in np.split(value, cuts, axis or 0)
    ]
    for part, own in zip(parts, np.split(gradient, cuts, axis or 0), strict=True):
        rule.step(part, own, LR)
    return np.concatenate([part.value for part in parts], axis or 0)


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_step(optimizer):
    random = np.random.default_rng(0)
    file = write_header(
        "m.safetensors", {name: row[0] for name, row in TENSORS.items()}
    )
    ranks = list(np.ndindex(*MESH.values()))
    others = [Override("sgd", pattern) for pattern in ("wte.*", "*.bias", "*.gate.*")]
    step = import_model(file, MESH, optimizer=optimizer, overrides=others)
    inputs, expected = [{} for _ in ranks], [{} for _ in ranks]
    for name, (shape, _, _) in TENSORS.items():
        value = random.standard_normal(shape, np.float32)
        grads = {at: random.standard_normal(shape, np.float32) for at in holders(name)}
        after = stepped(
            optimizer, name, value, sum(grads.values()).astype(np.float64) / MESH["ep"]
        )
        for rank, (pp, ep, tp) in enumerate(ranks):
            if (pp, ep) in grads:
                inputs[rank][name] = share(name, value, tp)
                inputs[rank][f"{name}.grad"] = share(name, grads[pp, ep], tp)
                expected[rank][name] = share(name, after, tp)
    outputs = run(step.module.text, [inputs], f"--set=lr={LR}")
    for got, wanted in zip(outputs, expected, strict=True):
        assert got.keys() == wanted.keys()
        for name in wanted:
            np.testing.assert_allclose(got[name], wanted[name], atol=2e-5, err_msg=name)
