# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""An optimizer's parameters, and the configuration of each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import paddle
from paddle.amp.auto_cast import amp_global_state

from dtopt import syntax
from dtopt.ir.rule import Extents, Rule
from dtopt.optimizer import library
from dtopt.optimizer.specs import ParamSpec, Ranks, Shapes, split_of

from . import formulas, routing
from .colors import Color, Layout
from .options import Group
from .slices import Slicing


class Signature(NamedTuple):
    """If this changes for a parameter, the step has to be compiled again."""

    spec: ParamSpec
    rule: str | Rule
    attributes: Mapping[str, object]
    color: Color
    place: str
    shards: Ranks


@dataclass(eq=False)
class Member:
    """A parameter of the optimizer."""

    name: str
    param: paddle.Tensor
    group: Group
    route: Group | None
    """Set if the group has AdamW inside."""
    is_filter: bool
    """Whether it is a 3D weight of a convolution."""
    slicing: Slicing | None = None
    """Set if the step takes it and other ranks' slices for one tensor."""

    @property
    def keys(self) -> Group:
        """The group's, as they apply to this parameter now."""
        group, route = self.group, self.route
        return group if route is None else routing.keys_of(group, route)

    def spec(self, multi_precision: bool) -> ParamSpec:
        """Of what this rank holds, with a gradient of the parameter's type."""
        keys, dtype = self.keys, syntax.element_type(self.param.dtype)
        return ParamSpec(
            self.name,
            tuple(self.param.shape),
            dtype,
            dtype,
            bool(multi_precision) or dtype not in ("f16", "bf16"),
            split_of(keys.get("split"), self.name),
            keys.get("split_dim", 0),
            bool(keys.get("split_join")),
            _state_type(self.name, keys["state_dtype"], dtype),
            keys["rounding_seed"],
            stack=library.takes_for_stack(
                keys["rule"], keys.get("stack"), is_filter=self.is_filter
            ),
        )

    def whole_spec(self, multi_precision: bool) -> ParamSpec:
        spec, slicing = self.spec(multi_precision), self.slicing
        if slicing is None:
            return spec
        cuts = ((slicing.axis, len(slicing.ranks)),)
        return replace(spec, shape=slicing.whole(spec.shape), cuts=cuts)

    def states(self) -> dict[str, Extents]:
        keys = self.keys
        attributes = formulas.attributes_of(keys, self.param)
        return library.states_of(formulas.rule_of(keys), attributes)

    def state_shapes(self) -> Shapes:
        """The shapes of the state of this rank's slice."""
        states, spec = self.states(), self.whole_spec(multi_precision=False)
        shapes = library.state_shapes(states, spec)
        return library.shapes_in_shard(states, shapes, spec, tuple(self.param.shape))

    def signature(
        self,
        layout: Layout,
        *,
        multi_precision: bool,
        decays: bool,
        rescale_dim: int | None,
    ) -> Signature:
        param, keys, spec = self.param, self.keys, self.whole_spec(multi_precision)
        has_wide_gradient = (
            hasattr(param, "main_grad") or amp_global_state().use_master_grad
        )
        color = layout.color_of(self.name, param, self.group)
        # A sum can overflow f16 where the mean does not, and gloo's is wrong anyway.
        is_summed = not color.reduced and paddle.distributed.get_world_size() > 1
        has_wide_gradient |= is_summed and spec.dtype == "f16"
        if has_wide_gradient and spec.dtype in ("f16", "bf16"):
            spec = replace(spec, grad_dtype="f32")
        if rescale_dim is not None:
            spec = replace(spec, rescale_dim=rescale_dim)
        return Signature(
            spec,
            formulas.rule_of(keys, decays=decays),
            formulas.attributes_of(keys, param),
            color,
            str(param.place),
            self.slicing.ranks if self.slicing else (),
        )


def _state_type(name: str, given: object, dtype: str) -> str | None:
    if given is None:
        return None
    compute = "float64" if dtype == "f64" else "float32"
    if (found := str(given).removeprefix("paddle.")) not in ("bfloat16", compute):
        raise ValueError(
            f"the state_dtype of {name!r} is 'bfloat16' or {compute!r}, not {given!r}"
        )
    return "bf16" if found == "bfloat16" else None


class ParamConfig(NamedTuple):
    """A trained parameter's current configuration."""

    signature: Signature
    factor: float
    """Of the learning rate."""
    decay: float
