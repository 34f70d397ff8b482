# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The tensors of a model that its optimizer does not train."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .framework import Framework, Layer, Tensor
from .replicas import Replicated
from .specs import Ranks

_models: "weakref.WeakSet[Layer]" = weakref.WeakSet()


def register_model(model: Layer) -> None:
    """Groups must stay plain dicts for stock optimizers, so the model is kept here."""
    _models.add(model)


def models_of(framework: Framework, params: Iterable[Tensor]) -> list[Layer]:
    """The registered models that hold these parameters, in one order on all ranks."""
    numbers = {param: number for number, param in enumerate(params)}
    found = []
    for model in list(_models):
        if held := [numbers[p] for p in model.parameters() if p in numbers]:
            layers = len(list(framework.named_layers(model)))
            found.append(((min(held), -len(held), -layers), model))
    return [model for _, model in sorted(found, key=lambda pair: pair[0])]


class Slices(NamedTuple):
    """For a plain tensor that is one of several equal slices of a larger one."""

    dim: int
    ranks: Ranks
    gather: Callable[[str, Tensor], Sequence[NDArray[Any]]]
    """All of those ranks call it, with its name."""


@dataclass(frozen=True)
class Untrained:
    """A buffer or a parameter, by its layer and key, since a layer may rebind it."""

    framework: Framework
    name: str
    layer: Layer
    key: str
    replicas: Ranks
    is_buffer: bool

    @property
    def tensor(self) -> Tensor | None:
        """None unless what this rank holds of it is a plain tensor with values."""
        layer = self.layer
        found = (layer._buffers if self.is_buffer else layer._parameters).get(self.key)
        if found is None or not self.framework.is_plain(self.framework.local_of(found)):
            return None
        return found

    @property
    def is_saved(self) -> bool:
        """Whether the model's state_dict has it."""
        return self.key not in self.framework.unsaved_buffers(self.layer)


def replicated(items: Iterable[Untrained]) -> list[Replicated]:
    return [
        Replicated(item.name, tensor, item.replicas)
        for item in items
        if (tensor := item.tensor) is not None
    ]


def find_untrained(
    framework: Framework,
    models: Sequence[Layer],
    replicas: Mapping[Tensor, Ranks],
    trained: Iterable[Tensor],
    marked: Callable[[Layer, str, Tensor], Ranks | None],
    rank: int,
) -> Iterator[Untrained]:
    """`replicas` covers the optimizer's parameters. Others go with their layers.

    A tensor gets the smallest set that applies, so that experts' tensors stay apart.
    """
    seen = set(trained)
    for number, model in enumerate(models):
        prefix = f"model {number + 1}: " if number else ""
        of_layers: dict[str, Ranks] = {}
        for path, layer in framework.named_layers(model):
            inner = {replicas[p] for p in layer.parameters() if p in replicas}
            outer = of_layers.get(path.rpartition(".")[0], ())
            of_layers[path] = min(sorted(inner), key=len, default=outer)
            for key, tensor in (*layer._parameters.items(), *layer._buffers.items()):
                if tensor is None or tensor in seen:
                    continue
                seen.add(tensor)
                name = f"{path}.{key}".lstrip(".")
                both = (
                    marked(model, name, tensor),
                    replicas.get(tensor, of_layers[path]),
                )
                ranks = min(filter(None, both), key=len, default=(rank,))
                is_buffer = key in layer._buffers
                yield Untrained(framework, prefix + name, layer, key, ranks, is_buffer)


class UnmanagedParams:
    """An unwrapped model's parameters that have replicas and are not in the step."""

    def __init__(self, framework: Framework, items: Iterable[Untrained]) -> None:
        self._framework = framework
        self._unchecked = [item for item in items if not item.is_buffer]

    def find_unsynced(self, is_stepped: Callable[[Tensor], bool]) -> str | None:
        """An error message if one is trainable and nothing syncs its gradient."""
        framework = self._framework
        unfrozen = {
            param: item
            for item in self._unchecked
            if (param := item.tensor) is not None and framework.requires_grad(param)
        }
        if not unfrozen:
            return None
        wrapped = framework.find_wrapped(unfrozen)
        for param, item in unfrozen.items():
            if param not in wrapped and not is_stepped(param):
                return (
                    f"{item.name!r} requires a gradient, but no dtopt optimizer has "
                    "it, so nothing syncs it. Give it to one, freeze it, or wrap the "
                    f"model in {framework.WRAPPER}"
                )
        self._unchecked = [
            item for item in self._unchecked if item.tensor not in unfrozen
        ]
        return None
