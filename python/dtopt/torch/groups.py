# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Sorts a model's parameters into groups."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from dtopt.importer.torch_module import read_parameters
from dtopt.optimizer.model import register_model
from dtopt.optimizer.sorting import sort_into_groups

from .framework import unwrap
from .options import Group


def param_groups(
    model: torch.nn.Module,
    *,
    muon: Mapping[str, Any] | None = None,
    adamw: Mapping[str, Any] | None = None,
    experts: Mapping[str, Any] | None = None,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    decay_norms_and_biases: bool = True,
) -> list[Group]:
    """Muon for the hidden matrices; AdamW for embeddings, heads, routers and vectors.

    `muon` and `adamw` are further keys of those groups. With `experts`, such as
    {"color": "experts", "process_group": ..., "divisor": ...}, the experts get groups
    of their own with these keys too. Names that match a pattern in `include` go to
    Muon, and in `exclude` to AdamW. Fused matrices are split, as `dtopt import` does.
    See docs/import.md.
    """
    described, params = read_parameters(model)
    register_model(unwrap(model))
    return sort_into_groups(
        described,
        params,
        muon=muon,
        adamw=adamw,
        experts=experts,
        include=include,
        exclude=exclude,
        decay_norms_and_biases=decay_norms_and_biases,
    )
