# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Reads the parameters of a framework's model, without importing the framework."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from dtopt.importer.model import Model, Tensor
from dtopt.importer.roles import Owner, owner_of

# The attribute in which each wrapper holds the model. `torch.nn.DataParallel` has
# `module` too, but that stays in the names, as optimizers' checkpoints have it.
_HELD_IN = {
    "DistributedDataParallel": "module",
    "OptimizedModule": "_orig_mod",
    "DataParallel": "_layers",
}


def bare_layers(layers: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """By their paths without DDP and torch.compile. Give parents before children."""
    found: dict[str, Any] = {}
    paths: dict[str, str] = {}
    for path, layer in layers:
        parent, _, attribute = path.rpartition(".")
        above = paths.get(parent, parent)
        bases = type(found.get(above)).__mro__
        if any(_HELD_IN.get(base.__name__) == attribute for base in bases):
            paths[path] = above
        else:
            paths[path] = f"{above}.{attribute}".lstrip(".")
        found[paths[path]] = layer
    return found


def read_layers(
    layers: Mapping[str, Any],
    parameters_of: Callable[[str, Any], Iterator[tuple[str, Any]]],
    owner_of: Callable[[object], Owner | None] = owner_of,
) -> tuple[Model, dict[str, Any]]:
    """Gives the shapes, kinds, ties and configs, and the live tensors by name."""
    model = Model(type(layers[""]).__name__, [])
    tensors: dict[int, Tensor] = {}
    live = {}
    for path, layer in layers.items():
        config = getattr(layer, "config", None)
        if values := getattr(config, "__dict__", None):
            # In transformers the class has it.
            family = getattr(config, "model_type", None)
            model.inner_configs[path] = {**values, "model_type": family}
        owner = owner_of(layer)
        for name, parameter in parameters_of(path, layer):
            if first := tensors.get(id(parameter)):
                tensors[id(parameter)] = replace(
                    first,
                    aliases=(*first.aliases, name),
                    owner=owner if owner == "embedding" else first.owner,
                )
            else:
                tensors[id(parameter)] = Tensor(name, tuple(parameter.shape), owner)
                live[name] = parameter
    model.tensors = list(tensors.values())
    model.config = next(iter(model.inner_configs.values()), {})
    for path, layer in layers.items():
        # torchtitan's fused QKV, which has each group of heads together.
        sizes = {key: getattr(layer, key, None) for key in ("heads_per_kv", "head_dim")}
        if all(type(size) is int for size in sizes.values()):
            model.inner_configs[path] = sizes
    return model, live
