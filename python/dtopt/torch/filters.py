# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Tells the 3D weights of convolutions from stacks of experts."""

import weakref
from collections.abc import Iterable

import torch
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils.weak import WeakTensorKeyDictionary

from dtopt.optimizer.checks import instances_of

_filters = WeakTensorKeyDictionary()
# After `gc.freeze`, a search would miss these.
_layers: "weakref.WeakSet[_ConvNd]" = weakref.WeakSet()


def _on_parameter(layer: torch.nn.Module, *_: object) -> None:
    if isinstance(layer, _ConvNd):
        _layers.add(layer)


register_module_parameter_registration_hook(_on_parameter)


def look_for_filters(params: Iterable[torch.Tensor]) -> None:
    """A tensor does not know what holds it, so this looks at the layers that exist."""
    if any(param.ndim == 3 for param in params):
        for layer in {*instances_of(_ConvNd), *_layers}:
            _filters.update(dict.fromkeys(layer.parameters()))


def is_filter(param: torch.Tensor) -> bool:
    return param in _filters
