# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A group's rule as it applies to one parameter, whose shape and type may matter."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from dtopt.ir.rule import Rule
from dtopt.optimizer import library
from dtopt.optimizer.specs import ParamSpec, Shapes

from . import options
from .options import Group
from .rules import TracedRule


@dataclass(frozen=True)
class Formula:
    rule: str | Rule
    attributes: Mapping[str, object]
    state_shapes: Shapes
    frozen: Mapping[str, float] = field(default_factory=dict)
    """The settings that were traced as constants."""


def formula_of(group: Group, param: ParamSpec) -> Formula:
    rule = group["rule"]
    dtype = torch.float64 if param.dtype == "f64" else torch.float32
    if isinstance(rule, TracedRule):
        traced = rule.for_param(param, dtype, group)
        return Formula(traced.rule, {}, traced.state_shapes(param), traced.frozen)
    attributes = options.attributes_of(group)
    if rule == "adafactor":
        attributes["factored"] = len(param.shape) > 1
        if "eps1" in attributes:
            attributes["eps1"] = torch.finfo(dtype).eps
    states = library.states_of(rule, attributes)
    return Formula(rule, attributes, library.state_shapes(states, param))
