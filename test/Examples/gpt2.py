"""GPT-2 124M's step on two ranks gives the parameters that one device would."""
# RUN: %python %s %root/examples/gpt2-124m.mlir

import sys
import tempfile

import numpy as np
from running import dtopt_run
from safetensors import safe_open
from safetensors.numpy import save_file

from dtopt.models import gpt2_124m
from dtopt.reference import AdamW, Muon, Parameter

STEPS, RANKS, LR = 2, 2, 0.02
TENSORS = list(gpt2_124m())


def draw(index, *stream):
    """Drawn again for the reference, so that nothing has to stay in memory."""
    random = np.random.default_rng([index, *stream])
    return (random.random(TENSORS[index].shape, np.float32) - 0.5) / 8


with tempfile.TemporaryDirectory() as folder:
    for step, rank in np.ndindex(STEPS, RANKS):
        tensors = {
            f"{t.name}.grad": draw(i, 1 + step, rank) for i, t in enumerate(TENSORS)
        }
        if step == 0:
            tensors |= {t.name: draw(i, 0) for i, t in enumerate(TENSORS)}
        save_file(tensors, f"{folder}/in-{step}-{rank}")
    result = dtopt_run(
        sys.argv[1],
        f"--steps={STEPS}",
        f"--set=lr={LR}",
        f"--inputs={folder}/in-{{step}}-{{rank}}",
        f"--outputs={folder}/out-{{rank}}",
        time_limit=900,
    )
    assert result.returncode == 0, result.stderr
    assert "step 1 of 2" in result.stderr or "step 2 of 2" in result.stderr, (
        "no progress"
    )

    outputs = [safe_open(f"{folder}/out-{rank}", "np") for rank in range(RANKS)]
    worst = 0
    for index, tensor in enumerate(TENSORS):
        expected = Parameter(draw(index, 0).astype(np.float64))
        for step in range(STEPS):
            grads = [draw(index, 1 + step, rank) for rank in range(RANKS)]
            rule = Muon() if tensor.suits_muon else AdamW()
            rule.step(expected, np.mean(grads, 0, np.float64), LR)
        first, second = (output.get_tensor(tensor.name) for output in outputs)
        assert first.tobytes() == second.tobytes(), (
            f"the replicas of {tensor.name} differ"
        )
        change = np.linalg.norm(expected.value - draw(index, 0))
        error = np.linalg.norm(first - expected.value) / change
        assert error < 2e-5, f"{tensor.name} is off by {error} of its change"
        worst = max(worst, error)
    print(f"the largest error of a tensor is {worst:.1e} of its change")
