# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The keys of a parameter group, which are PyTorch's, and what they mean to dtopt."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from dtopt import syntax
from dtopt.ir.rule import ELEMENTWISE, LIKE_MUON, Rule
from dtopt.optimizer.checks import (
    check_keywords,
    check_settings,
    complete_group,
    rule_name_of,
)
from dtopt.optimizer.library import takes_for_stack
from dtopt.optimizer.specs import ParamSpec, split_of

from .filters import is_filter
from .rules import REQUIRED, TracedRule

Group = dict[str, Any]

_ANY_RULE: Group = {
    "lr": 1e-3,
    "maximize": False,
    "color": None,
    "process_group": None,
    "divisor": None,
    "master": True,
    "grad_dtype": None,
}
# These choose among PyTorch's implementations, which expect them in a state.
_IGNORED: Group = {"foreach": None, "fused": None, "differentiable": False}
_MUON: Group = {
    **_ANY_RULE,
    "momentum": 0.95,
    "weight_decay": 0.1,
    "nesterov": True,
    "ns_coefficients": (3.4445, -4.7750, 2.0315),
    "eps": 1e-7,
    "ns_steps": 5,
    "adjust_lr_fn": None,
    "split": None,
    "split_dim": 0,
    "split_join": False,
    "input_major": False,
    "iteration_dtype": None,
}
DEFAULTS: dict[str, Group] = {
    "sgd": {
        **_ANY_RULE,
        **_IGNORED,
        "momentum": 0.0,
        "dampening": 0.0,
        "weight_decay": 0.0,
        "nesterov": False,
    },
    "adamw": {
        **_ANY_RULE,
        **_IGNORED,
        "betas": (0.9, 0.999),
        "eps": 1e-8,
        "weight_decay": 0.01,
        "amsgrad": False,
        "capturable": False,
        "decoupled_weight_decay": True,
    },
    "lion": {**_ANY_RULE, "lr": 1e-4, "betas": (0.9, 0.99), "weight_decay": 0.0},
    "lamb": {**_ANY_RULE, "betas": (0.9, 0.999), "eps": 1e-6, "weight_decay": 0.01},
    "adafactor": {
        **_ANY_RULE,
        "lr": 1e-2,
        "beta2_decay": -0.8,
        "eps": (None, 1e-3),
        "d": 1.0,
        "weight_decay": 0.0,
        "foreach": None,
    },
    "muon": _MUON,
    "normuon": {**_MUON, "beta2": 0.95},
}
# A group has these only if it is given them, since torch.distributed.checkpoint expects
# all of its keys in what it loads.
_OF_STORAGE = ("state_dtype", "rounding_seed")
_OF_LIBRARY = ("cautious", "hyperball")
_OF_MATRICES = ("split", "split_dim", "split_join", "stack")
KNOWN = {
    "rule",
    "params",
    "param_names",
    *_OF_STORAGE,
    *_OF_LIBRARY,
    *_OF_MATRICES,
}.union(*DEFAULTS.values())
_STOCK = ("sgd", "adamw", "muon")
# These say where tensors lie and of what type they are, so loading ignores them.
PLACEMENT = (
    "params",
    "param_names",
    "process_group",
    "color",
    "divisor",
    "master",
    "grad_dtype",
    "state_dtype",
)
_SCALES = {
    None: "aspect",
    "original": "aspect",
    "match_rms_adamw": "match_adamw",
    "spectral_unclamped": "spectral",
}


def defaults_of(rule: object) -> Group:
    if isinstance(rule, TracedRule | Rule):
        own = rule.keywords if isinstance(rule, TracedRule) else rule.settings
        taken = {*_ANY_RULE, *PLACEMENT, *_OF_STORAGE, *_OF_MATRICES, "rule"} - {"lr"}
        for key in sorted(taken & own.keys()):
            raise ValueError(
                f"the rule {rule.name!r} takes {key!r}, which the optimizer heeds "
                "itself in every group; call it something else"
            )
        return {**_ANY_RULE, **own}
    if not isinstance(rule, str) or rule not in DEFAULTS:
        raise ValueError(
            f"rule is one of {', '.join(DEFAULTS)}, a function under "
            f"@dtopt.torch.rule(init), or a dtopt.Rule, not {rule!r}"
        )
    return DEFAULTS[rule]


def complete(group: Group, given: Mapping[str, Any]) -> None:
    rule = group.setdefault("rule", given.get("rule", "adamw"))
    defaults = defaults_of(rule)
    optional = [*_OF_STORAGE, *(_OF_LIBRARY if isinstance(rule, str) else ())]
    if rule not in ELEMENTWISE or group.get("hyperball", given.get("hyperball")):
        optional += _OF_MATRICES
    defaults = defaults | {key: given[key] for key in optional if key in given}
    of_any = {*_IGNORED, *PLACEMENT, *optional, "rule"}
    complete_group(group, given, defaults, of_any, KNOWN)
    for key in (key for key in defaults if group[key] is REQUIRED):
        raise ValueError(f"a group with rule {rule_name_of(group)!r} needs {key!r}")
    for key, default in DEFAULTS[rule].items() if isinstance(rule, str) else ():
        if isinstance(default, tuple) and isinstance(group[key], int | float):
            raise TypeError(f"{key} of {rule!r} is like {default}, not {group[key]}")


def check_given(given: Mapping[str, Any], groups: Sequence[Group]) -> None:
    """Refuses a keyword of the optimizer that has had no effect."""
    rules = [group["rule"] for group in groups]
    check_keywords(given, KNOWN.union(*map(defaults_of, rules)))
    taken = {*_IGNORED}.union(*groups)
    # A script that chooses among PyTorch's rules may give the keys of them all.
    if all(rule in _STOCK for rule in rules):
        taken = taken.union(*(DEFAULTS[rule] for rule in _STOCK))
    for key in given.keys() - taken:
        if given[key] not in (None, 0):
            raise TypeError(f"none of the optimizer's rules has the option {key!r}")


def retrace(group: Group) -> None:
    if isinstance(group["rule"], TracedRule):
        group["rule"].forget()


def settings_of(group: Group) -> dict[str, float]:
    """What may change from step to step."""
    rule, values = group["rule"], {"lr": group["lr"]}
    if isinstance(rule, TracedRule):
        return check_settings(rule, values | rule.settings_in(group))
    if isinstance(rule, Rule):
        return check_settings(rule, values | {key: group[key] for key in rule.settings})
    values["weight_decay"] = group["weight_decay"]
    if rule in ("adamw", "lamb", "lion"):
        # Beside other rules, a scheduler that cycles momentum sets it on every group.
        values["beta1"] = group.get("momentum", group["betas"][0])
        values["beta2"] = group["betas"][1]
        values |= {} if rule == "lion" else {"eps": group["eps"]}
    elif rule == "adafactor":
        eps1, values["eps2"] = group["eps"]
        values |= {key: group[key] for key in ("beta2_decay", "d")}
        values |= {} if eps1 is None else {"eps1": eps1}
    else:
        values["momentum"] = group["momentum"]
    if rule == "sgd":
        values["dampening"] = group["dampening"] if group["momentum"] else 0
    if rule == "normuon":
        values["beta2"] = group["beta2"]
    return check_settings(rule, values)


def attributes_of(group: Group) -> dict[str, object]:
    """The options that only a new compilation can change."""
    if group.get("differentiable"):
        raise ValueError("the step is not differentiable")
    if isinstance(rule := group["rule"], TracedRule):
        return rule.constants_in(group)
    if isinstance(rule, Rule):
        return {}
    own = _muon_attributes(group) if rule in LIKE_MUON else {}
    if rule == "adamw":
        if not group["decoupled_weight_decay"] and group["weight_decay"]:
            raise ValueError("adamw's weight decay is always decoupled")
        own = {"amsgrad": bool(group["amsgrad"])}
    elif rule == "sgd":
        # Any momentum makes room for the buffer, which a scheduler may come to need.
        own = {"momentum": 0.9, "nesterov": bool(group["nesterov"])}
    elif rule == "adafactor" and group["eps"][0] is None:
        own = {"eps1": None}
    return own | {key: True for key in _OF_LIBRARY if group.get(key)}


def _muon_attributes(group: Group) -> dict[str, object]:
    if group["adjust_lr_fn"] not in _SCALES:
        raise ValueError(f"adjust_lr_fn is one of {list(_SCALES)}")
    coefficients = group["ns_coefficients"]
    if isinstance(coefficients, tuple) and set(map(type, coefficients)) == {float}:
        # Each step asks this of each group, and a tensor takes long to make.
        coefficients = [list(coefficients)]
    elif not isinstance(coefficients, str):
        triples = torch.tensor(coefficients, dtype=torch.float64, device="cpu")
        coefficients = torch.atleast_2d(triples).tolist()
    return {
        "nesterov": bool(group["nesterov"]),
        "eps": float(group["eps"]),
        "steps": group["ns_steps"],
        "coefficients": coefficients,
        "scale": _SCALES[group["adjust_lr_fn"]],
        "input_major": bool(group["input_major"]),
        "iteration_type": group["iteration_dtype"],
    }


def compute_dtype_of(param: torch.Tensor) -> torch.dtype:
    return torch.float64 if param.dtype == torch.float64 else torch.float32


def grad_dtype_of(param: torch.Tensor, group: Group) -> torch.dtype:
    return group["grad_dtype"] or getattr(param, "grad_dtype", None) or param.dtype


def describe_param(
    name: str, param: torch.Tensor, group: Group, is_summed: bool = False
) -> ParamSpec:
    grad_dtype = grad_dtype_of(param, group)
    # A sum can overflow f16 where the mean does not.
    if is_summed and grad_dtype == torch.float16:
        grad_dtype = torch.float32
    state_dtype = group.get("state_dtype")
    if state_dtype not in (None, torch.bfloat16, compute_dtype_of(param)):
        raise ValueError(
            f"the state_dtype of {name!r} is torch.bfloat16 or "
            f"{compute_dtype_of(param)}, not {state_dtype!r}"
        )
    return ParamSpec(
        name,
        tuple(param.shape),
        syntax.element_type(param.dtype),
        syntax.element_type(grad_dtype),
        bool(group["master"]),
        split_of(group.get("split"), name),
        group.get("split_dim", 0),
        bool(group.get("split_join")),
        "bf16" if state_dtype == torch.bfloat16 else None,
        group.get("rounding_seed", 0),
        stack=param.ndim != 3
        or takes_for_stack(
            group["rule"], group.get("stack"), is_filter=is_filter(param)
        ),
    )
