# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The state of a DTensor, as DTensors with its placements."""

from typing import Any

import torch

from dtopt.optimizer import library
from dtopt.optimizer.specs import Shape
from dtopt.optimizer.state import State

from . import options, placements
from .formulas import formula_of
from .options import Group


class PlacedState:
    """Converts between a parameter's state, and this rank's shard of that.

    State of the weight's shape is sharded like it. Other state is replicated, but for
    the layers of a stack.
    """

    def __init__(self, name: str, param: torch.Tensor, group: Group) -> None:
        self._param = param
        spec = options.describe_param(name, param, group)
        formula = formula_of(group, spec)
        self._states = library.states_of(formula.rule, formula.attributes)
        self.spec, self._is_stack = spec, bool(spec.layers)
        self.wholes = self.shapes = formula.state_shapes
        """Of the rule's states, and of this rank's shards of them."""
        self.shard: Shape = spec.shape
        if placements.is_dtensor(param):
            layout = placements.layout_of(name, param)
            self._box = layout.box_in(spec.shape)
            self.shard = layout.shape_in(spec.shape)
            self.shapes = library.shapes_in_shard(
                self._states, self.shapes, spec, self.shard
            )

    def _is_divided(self, key: str) -> bool:
        return library.is_divided(self._states, key)

    def _placements_of(self, key: str) -> tuple[Any, ...]:
        from torch.distributed.tensor import Replicate

        def is_kept(placement: object) -> bool:
            dim = placements.shard_dim_of(placement, self._param.ndim)
            return self._is_divided(key) or (self._is_stack and dim == 0)

        return tuple(p if is_kept(p) else Replicate() for p in self._param.placements)

    def place(self, key: str, local: torch.Tensor) -> torch.Tensor:
        """On the parameter's device. It shares the memory if it is there already."""
        param = self._param
        local = local.reshape(self.shapes.get(key, self.shard))
        local = local.to(placements.local_of(param).device)
        if not placements.is_dtensor(param):
            return local
        whole = tuple(param.shape) if self._is_divided(key) else self.wholes[key]
        return placements.wrap(local, param, self._placements_of(key), whole)

    def to_local(self, tensors: State) -> dict[str, torch.Tensor]:
        """Takes DTensors of any placements, and whole tensors."""
        return {key: self._shard_of(key, value) for key, value in tensors.items()}

    def _shard_of(self, key: str, value: torch.Tensor) -> torch.Tensor:
        param, shape = self._param, self.shapes.get(key, self.shard)
        if not placements.is_dtensor(param):
            return placements.whole_of(value)
        if placements.is_dtensor(value) and value.device_mesh == param.device_mesh:
            local = placements.local_as(value, param, self._placements_of(key))
            return local.reshape(shape)
        whole = placements.whole_of(value)
        if self._is_divided(key):
            return whole.reshape(param.shape)[self._box]
        return whole[self._box[0]] if self._is_stack else whole
