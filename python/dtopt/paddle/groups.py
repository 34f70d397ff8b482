"""Sorts a model's parameters into groups."""

from collections.abc import Iterable, Mapping
from typing import Any

import paddle

from ..importer import roles
from ..optimizer.sorting import sort_by_role
from .options import Group


def param_groups(
    model: paddle.nn.Layer,
    *,
    muon: Mapping[str, Any] | None = None,
    adamw: Mapping[str, Any] | None = None,
    experts: Mapping[str, Any] | None = None,
    exclude: Iterable[str] = (),
) -> list[Group]:
    """Muon for the hidden matrices; AdamW for embeddings, heads, routers and vectors.

    `muon` and `adamw` are further keys of those groups. With `experts`, such as
    {"color": {"color": "experts", "group": ...}}, the experts get groups of their own
    with these keys too. Names that match a pattern in `exclude` go to AdamW.
    """
    uses = [
        _use(name, param, layer)
        for path, layer in model.named_sublayers(
            include_self=True, remove_duplicate=False
        )
        for name, param in layer.named_parameters(path, include_sublayers=False)
    ]
    return sort_by_role(uses, muon, adamw, experts, exclude)


def _use(
    name: str, param: paddle.Tensor, layer: paddle.nn.Layer
) -> tuple[paddle.Tensor, roles.Parameter]:
    """Roles are told by PyTorch's shapes, in which a linear weight is [out, in]."""
    is_convolution = isinstance(layer, paddle.nn.layer.conv._ConvNd)
    owner = "convolution" if is_convolution else roles.owner_of(layer)
    shape = tuple(param.shape)
    return param, roles.Parameter(
        name, shape[::-1] if owner == "linear" else shape, owner
    )
