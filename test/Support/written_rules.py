"""Rules that are written in IR, each with the same in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from reference import Muon

INPUTS = Path(__file__).parents[1] / "Rules/Inputs"
TYPES = {"!T": "rows, columns", "!R": "rows, 1", "!C": "1, columns", "!S": "rows, rows"}


@dataclass
class Written:
    """`update(w, g, state, lr, t)` gives the new value of one matrix."""

    source: str
    update: Callable

    def text(self, name):
        """With no aliases, which a module could define only once."""
        text = self.source[self.source.index("dtopt.rule") :]
        for alias, shape in TYPES.items():
            text = text.replace(alias, f"!dtopt.tensor<{shape}>")
        return f"dtopt.rule @{name}" + text[text.index("(") :]

    def step(self, param, grad, lr):
        param.steps += 1
        if grad.size == 0:
            return
        value = np.array(param.value, order="C")
        rows = grad.shape[grad.ndim == 3] if grad.ndim else 1
        layers = (len(grad) if grad.ndim == 3 else 1, rows, -1)
        pairs = zip(value.reshape(layers), grad.reshape(layers), strict=True)
        for layer, (w, g) in enumerate(pairs):
            blocks = param.block_indices(w.shape[param.split_dim])
            for block, indices in enumerate(blocks):
                where = (slice(None),) * param.split_dim + (indices,)
                state = param.state.setdefault((layer, block), {})
                w[where] = self.update(w[where], g[where], state, lr, param.steps)
        param.value = value


def lamb(w, g, state, lr, t):
    m = state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
    v = state["v"] = 0.999 * state.get("v", 0) + 0.001 * g * g
    u = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-6) + 0.01 * w
    norms = np.linalg.norm(w), np.linalg.norm(u)
    return w - lr * (norms[0] / norms[1] if all(norms) else 1) * u


def normuon(w, g, state, lr, t):
    m = state["m"] = 0.95 * state.get("m", 0) + 0.05 * g
    o = Muon().orthogonalize(m)
    v = state["v"] = 0.95 * state.get("v", 0) + 0.05 * (o * o).mean(1, keepdims=True)
    n = o / (np.sqrt(v) + 1e-8)
    n *= np.linalg.norm(o) / max(np.linalg.norm(n), 1e-8)
    return (1 - lr * 0.1) * w - lr * Muon().scale_for(*w.shape) * n


LAMB = Written((INPUTS / "lamb.mlir").read_text(), lamb)
NORMUON = Written((INPUTS / "normuon.mlir").read_text(), normuon)
