# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Reads a PyTorch module, on the meta device or any other, without importing torch."""

import functools
import inspect
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from dtopt import Location
from dtopt.importer.config import TORCH_TYPES
from dtopt.importer.live import bare_layers, read_layers
from dtopt.importer.model import FROZEN_TYPES, PACKING_TYPES, Model
from dtopt.inputs import InputError
from dtopt.support.callers import caller


@runtime_checkable
class TorchModule(Protocol):
    def named_modules(self, *, remove_duplicate: bool) -> Iterator[tuple[str, Any]]: ...


@functools.lru_cache(maxsize=256)
def _assignments(kind: type) -> dict[str, Location]:
    """Where a class of the user's, or a base of it, sets each `self.NAME`."""
    places: dict[str, Location] = {}
    for base in kind.__mro__:
        if base.__module__.startswith("torch."):
            break
        try:
            (lines, first), file = inspect.getsourcelines(base), inspect.getfile(base)
        except (OSError, TypeError):
            continue
        for number, line in enumerate(lines, first):
            if found := re.search(r"\bself\.(\w+)\s*(:[^=]+)?=(?!=)", line):
                places.setdefault(found[1], Location(file, number, found.start() + 1))
    return places


def _locate(name: str, layers: dict[str, Any]) -> Location | None:
    """The innermost line of the user's that creates the parameter or its layer."""
    while name:
        name, _, attribute = name.rpartition(".")
        kind: type = type(layers[name])
        if place := _assignments(kind).get(attribute):
            return place
    return None


def _own_parameters(path: str, layer: Any) -> Iterator[tuple[str, Any]]:  # noqa: ANN401
    for name, parameter in layer.named_parameters(
        path, recurse=False, remove_duplicate=False
    ):
        if type(parameter).__name__ == "UninitializedParameter":
            raise InputError(f"{name} has no shape yet; run the lazy module once")
        yield name, parameter


def _layers(module: TorchModule) -> dict[str, Any]:
    return bare_layers(module.named_modules(remove_duplicate=False))


def read_parameters(module: TorchModule) -> tuple[Model, dict[str, Any]]:
    """Enough to decide how each is updated, even if it is frozen now."""
    return read_layers(_layers(module), _own_parameters)


def read_module(module: TorchModule, place: Location | None = None) -> Model:
    """`place` is for all parameters, instead of the lines that create them."""
    model, parameters = read_parameters(module)
    layers, call_site = _layers(module), caller()[0]
    for index, tensor in enumerate(model.tensors):
        name, parameter = tensor.name, parameters[tensor.name]
        stored = str(parameter.dtype).removeprefix("torch.")
        dtype = TORCH_TYPES.get(stored) or FROZEN_TYPES.get(stored)
        if dtype is None:
            raise InputError(f"{name} is {parameter.dtype}, which dtopt cannot hold")
        model.tensors[index] = replace(
            tensor,
            dtype=dtype,
            location=place or _locate(name, layers) or call_site,
            trainable=parameter.requires_grad,
            is_packed=dtype in PACKING_TYPES,
        )
    return model
