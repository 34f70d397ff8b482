"""The update rules on one device, in NumPy and f64.

This shares no code with the compiler, so that it can judge it. The field names are
the attributes of dtopt.sgd, dtopt.adamw and dtopt.muon.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Triple = tuple[float, float, float]

COEFFICIENTS: dict[str, list[Triple]] = {
    "simple": [(3.4445, -4.7750, 2.0315)],
    "quintic": [
        (4.0848, -6.8946, 2.9270),
        (3.9505, -6.3029, 2.6377),
        (3.7418, -5.5913, 2.3037),
        (2.8769, -3.1427, 1.2046),
        (2.8366, -3.0525, 1.2012),
    ],
    "polar_express": [
        (8.2051, -22.9019, 16.4607),
        (4.0664, -2.8612, 0.5184),
        (3.9096, -2.8234, 0.5250),
        (3.2856, -2.4153, 0.4853),
        (2.2779, -1.6198, 0.3985),
        (1.8726, -1.2307, 0.3585),
        (1.8564, -1.2132, 0.3568),
        (1.8750, -1.2500, 0.3750),
    ],
}


@dataclass
class Parameter:
    """A whole parameter with its optimizer state."""

    value: Array
    split: Sequence[int] = ()
    split_dim: int = 0
    split_join: bool = False
    steps: int = 0
    state: dict[str, Array] = field(default_factory=dict)

    def blend(self, name: str, keep: float, added: Array) -> Array:
        """Sets a state tensor, which starts as zero, to keep * itself + added."""
        self.state[name] = keep * self.state.get(name, 0.0) + added
        return self.state[name]

    def block_indices(self, extent: int) -> Iterator[NDArray[np.intp]]:
        """For each matrix of a layer, its indices along the split dimension."""
        pattern = self.split or [extent]
        repeats = np.arange(extent).reshape(-1, sum(pattern))
        for place in np.split(repeats, np.cumsum(pattern)[:-1], axis=1):
            yield from [place.ravel()] if self.split_join else place


@dataclass(frozen=True)
class SGD:
    momentum: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False

    def step(self, param: Parameter, grad: Array, lr: float) -> None:
        d = grad + self.weight_decay * param.value
        m = param.blend("m", self.momentum, d)
        param.value = param.value - lr * (d + self.momentum * m if self.nesterov else m)


@dataclass(frozen=True)
class AdamW:
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.01

    def step(self, param: Parameter, grad: Array, lr: float) -> None:
        param.steps += 1
        m = param.blend("m", self.beta1, (1 - self.beta1) * grad)
        v = param.blend("v", self.beta2, (1 - self.beta2) * grad**2)
        m_hat = m / (1 - self.beta1**param.steps)
        v_hat = v / (1 - self.beta2**param.steps)
        decayed = param.value * (1 - lr * self.weight_decay)
        param.value = decayed - lr * m_hat / (np.sqrt(v_hat) + self.eps)


@dataclass(frozen=True)
class Muon:
    momentum: float = 0.95
    nesterov: bool = True
    weight_decay: float = 0.1
    eps: float = 1e-7
    steps: int = 5
    coefficients: str | Sequence[Triple] = "simple"
    scale: str = "aspect"
    extra_scale: float = 1.0
    input_major: bool = False

    def orthogonalize(self, matrix: Array) -> Array:
        chosen = self.coefficients
        triples = COEFFICIENTS[chosen] if isinstance(chosen, str) else chosen
        is_tall = matrix.shape[0] > matrix.shape[1]
        norm = max(float(np.linalg.norm(matrix)), self.eps)
        x = (matrix.T if is_tall else matrix) / norm
        for index in range(self.steps):
            a, b, c = triples[min(index, len(triples) - 1)]
            gram = x @ x.T
            x = a * x + (b * gram + c * gram @ gram) @ x
        return x.T if is_tall else x

    def scale_for(self, rows: int, columns: int) -> float:
        if self.input_major:
            rows, columns = columns, rows
        return (
            self.extra_scale
            * {
                "aspect": math.sqrt(max(1, rows / columns)),
                "spectral": math.sqrt(rows / columns),
                "match_adamw": 0.2 * math.sqrt(max(rows, columns)),
            }[self.scale]
        )

    def step(self, param: Parameter, grad: Array, lr: float) -> None:
        if grad.size == 0:
            return
        fresh = (1 - self.momentum) * grad
        m = param.blend("m", self.momentum, fresh)
        u = np.array(fresh + self.momentum * m if self.nesterov else m, order="C")
        for layer in u if u.ndim == 3 else [u.reshape(len(u), -1)]:
            for indices in param.block_indices(layer.shape[param.split_dim]):
                where = (slice(None),) * param.split_dim + (indices,)
                block = layer[where]
                layer[where] = self.scale_for(*block.shape) * self.orthogonalize(block)
        param.value = param.value * (1 - lr * self.weight_decay) - lr * u
