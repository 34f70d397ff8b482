"""Sorts a model's parameters into groups."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ..importer import roles
from ..optimizer.sorting import sort_by_role
from .options import Group


def param_groups(
    model: torch.nn.Module,
    *,
    muon: Mapping[str, Any] | None = None,
    adamw: Mapping[str, Any] | None = None,
    experts: Mapping[str, Any] | None = None,
    exclude: Iterable[str] = (),
) -> list[Group]:
    """Muon for the hidden matrices; AdamW for embeddings, heads, routers and vectors.

    `muon` and `adamw` are further keys of those groups. With `experts`, such as
    {"color": "experts", "process_group": ..., "divisor": ...}, the experts get groups
    of their own with these keys too. Names that match a pattern in `exclude` go
    to AdamW.
    """
    uses = [
        # A checkpoint should not depend on torch.compile's wrapper.
        (
            param,
            roles.Parameter(
                name.replace("_orig_mod.", ""),
                tuple(param.shape),
                roles.owner_of(layer),
            ),
        )
        for path, layer in model.named_modules(remove_duplicate=False)
        for name, param in layer.named_parameters(path, recurse=False)
    ]
    return sort_by_role(uses, muon, adamw, experts, exclude)
