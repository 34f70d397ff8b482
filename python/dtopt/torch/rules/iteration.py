# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Muon's iteration, as a function that runs eagerly and that the tracer keeps whole."""

import json
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch

from dtopt import syntax
from dtopt.optimizer.library import NS_COEFFICIENTS

# While a rule is traced: gives the present value of one of the group's floats.
freezer: ContextVar[Callable[[torch.Tensor], float] | None] = ContextVar(
    "freezer", default=None
)

# A Library's ops last as long as it does.
_LIBRARY = torch.library.Library("dtopt", "FRAGMENT")
_LIBRARY.define("orthogonalize(Tensor x, str attributes) -> Tensor")
_LIBRARY.impl("orthogonalize", lambda x, _: x.new_empty(x.shape), "Meta")


def _constant(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_constant, value))
    freeze = freezer.get()
    return freeze(value) if freeze and torch.is_tensor(value) else float(value)


def _triples(coefficients: str | Sequence[Any]) -> Sequence[Sequence[float]]:
    if isinstance(coefficients, str):
        triples: list[Any] = NS_COEFFICIENTS.get(coefficients, [])
    else:
        triples = _constant(coefficients)
        triples = [triples] if triples and isinstance(triples[0], float) else triples
    if not triples or any(len(triple) != 3 for triple in triples):
        raise ValueError(
            f"coefficients are {', '.join(map(repr, NS_COEFFICIENTS))}, (a, b, c) or "
            f"a list of such triples, not {coefficients!r}"
        )
    return triples


def orthogonalize(
    x: torch.Tensor,
    *,
    steps: int = 5,
    coefficients: str | Sequence[Any] = "simple",
    eps: float | torch.Tensor = 1e-7,
    dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """The Newton-Schulz iteration of Muon, without its scale.

    Three dimensions are a stack of matrices, and more are dimension 0 by the rest. The
    last triple of `coefficients` repeats. `dtype` is the type of the products: by
    default f32, or f64 for f64, but a compiled rule takes f16 in place of f32 on a GPU.
    """
    if x.ndim < 2:
        raise ValueError(
            f"orthogonalize takes a matrix, not the shape {tuple(x.shape)}; test "
            "`w.ndim` first, or give vectors another rule"
        )
    triples, eps = _triples(coefficients), _constant(eps)
    matrices = x if x.ndim <= 3 else x.flatten(1)
    wide = torch.promote_types(x.dtype, torch.float32)
    if freezer.get():
        dtype = dtype or (wide if wide == torch.float64 else None)
        attributes = {"steps": steps, "coefficients": triples, "eps": eps}
        encoded = json.dumps([attributes, dtype and syntax.element_type(dtype)])
        return torch.ops.dtopt.orthogonalize(matrices, encoded).reshape(x.shape)
    is_tall = matrices.shape[-2] > matrices.shape[-1]
    y = (matrices.mT if is_tall else matrices).to(wide)
    y = y / y.norm(dim=(-2, -1), keepdim=True).clamp(
        min=max(eps, torch.finfo(wide).tiny)
    )
    y = y.to(dtype or wide)
    for index in range(steps):
        a, b, c = triples[min(index, len(triples) - 1)]
        gram = y @ y.mT
        y = a * y + (b * gram + c * gram @ gram) @ y
    return (y.mT if is_tall else y).to(x.dtype).reshape(x.shape)
