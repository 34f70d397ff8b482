# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Sorts a model's parameters into groups."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import paddle

from dtopt.importer import live, roles
from dtopt.optimizer.model import register_model
from dtopt.optimizer.sorting import sort_into_groups

from .options import Group
from .slices import find_slicings


def param_groups(
    model: paddle.nn.Layer,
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
    {"color": {"color": "experts", "group": ...}}, the experts get groups of their own
    with these keys too. Names that match a pattern in `include` go to Muon, and in
    `exclude` to AdamW. Fused matrices are split, as `dtopt import` does.
    See docs/import.md.
    """
    layers = model.named_sublayers(include_self=True, remove_duplicate=False)
    described, params = live.read_layers(
        live.bare_layers(layers),
        lambda path, layer: layer.named_parameters(path, include_sublayers=False),
        _owner_of,
    )
    described.input_major = True
    slicings = find_slicings({param: name for name, param in params.items()})
    sliced = {name: slicings[p] for name, p in params.items() if p in slicings}
    described.tensors = [
        replace(t, shape=sliced[t.name].whole(t.shape)) if t.name in sliced else t
        for t in described.tensors
    ]
    register_model(model)
    return sort_into_groups(
        described,
        params,
        muon=muon,
        adamw=adamw,
        experts=experts,
        include=include,
        exclude=exclude,
        decay_norms_and_biases=decay_norms_and_biases,
        slices={
            name: len(slicing.ranks)
            for name, slicing in sliced.items()
            if slicing.axis == params[name].ndim - 1 and not slicing.is_gathered
        },
    )


def _owner_of(layer: object) -> roles.Owner | None:
    is_convolution = isinstance(layer, paddle.nn.layer.conv._ConvNd)
    return "convolution" if is_convolution else roles.owner_of(layer)
