"""Compares what frame-train printed for train.mlir with one process's arithmetic."""

import sys
from collections.abc import Iterator
from pathlib import Path

STEPS, RANKS, LR = 20, 2, 0.01
Betas = tuple[float, float]


def gradients(index: int) -> Iterator[float]:
    for step in range(STEPS):
        local = [(index * 7 + (rank + 1) * step * 5) % 23 - 11 for rank in range(RANKS)]
        yield sum(local) / RANKS


def lion(index: int, early: Betas, late: Betas, weight_decay: float) -> float:
    w = m = 0.0
    for step, g in enumerate(gradients(index)):
        beta1, beta2 = early if step < STEPS // 2 else late
        blend = beta1 * m + (1 - beta1) * g
        w = w * (1 - LR * weight_decay) - LR * ((blend > 0) - (blend < 0))
        m = beta2 * m + (1 - beta2) * g
    return w


expected = {
    "matrix": [lion(i, (0.93, 0.99), (0.6, 0.7), 0.5) for i in range(13 * 11)],
    "gain": [lion(i, (0.83, 0.97), (0.83, 0.97), 0) for i in range(70)],
    "bias": [-LR * sum(gradients(i)) for i in range(5)],
}
lines = map(str.split, Path(sys.argv[1]).read_text().splitlines())
printed = {name: list(map(float, values)) for name, *values in lines}
for name, weights in expected.items():
    for index, (want, got) in enumerate(zip(weights, printed[name], strict=True)):
        assert abs(want - got) < 1e-6, f"{name}[{index}] is {got}, not {want}"
