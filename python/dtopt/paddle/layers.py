# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds the layers that hold some parameters. A tensor does not know its own."""

import gc
import re
from collections.abc import Iterable
from typing import Any

import paddle

from dtopt.importer.live import bare_layers
from dtopt.optimizer.checks import with_subclasses

_AUTOMATIC_NAME = re.compile(r".*_\d+\.[wb]_\d+.*|_?(eager_)?param_base_\d+")


def holding(params: Iterable[paddle.Tensor], kind: type) -> list[Any]:
    """The living layers of this kind that have any of these parameters."""
    kinds, wanted = set(with_subclasses(kind)), set(map(id, params))

    def find() -> list[Any]:
        return [
            layer
            for layer in gc.get_objects()
            if type(layer) in kinds
            and "_sub_layers" in vars(layer)
            and not wanted.isdisjoint(map(id, layer.parameters()))
        ]

    if not find():
        return []
    gc.collect()
    return find()


def filters_among(params: Iterable[paddle.Tensor]) -> set[int]:
    """The ids of those with three dimensions that belong to convolutions."""
    some = [param for param in params if param.ndim == 3]
    holders = holding(some, paddle.nn.layer.conv._ConvNd) if some else []
    return {id(param) for layer in holders for param in layer.parameters()}


def is_automatic(name: str) -> bool:
    """Whether Paddle made this name from the number of layers that came before."""
    return bool(_AUTOMATIC_NAME.fullmatch(name))


def paths_of(params: Iterable[paddle.Tensor]) -> dict[int, str]:
    """By id, the name that each has in the largest model that holds it."""
    paths: dict[int, str] = {}
    models = holding(params, paddle.nn.Layer)
    for model in sorted(models, key=lambda model: -len(model.sublayers())):
        layers = bare_layers(model.named_sublayers(include_self=True))
        for path, layer in layers.items():
            for name, param in layer.named_parameters(path, include_sublayers=False):
                paths.setdefault(id(param), name)
    return paths
