"""The keys of a parameter group, which are PyTorch's, and what they mean to dtopt."""

from collections.abc import Mapping
from typing import Any

import torch

from .. import syntax
from ..optimizer.checks import check_keys, check_settings
from ..optimizer.specs import ParamSpec, split_of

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
_UNHEEDED: Group = {"foreach": None, "fused": None, "differentiable": False}
DEFAULTS: dict[str, Group] = {
    "sgd": {
        **_ANY_RULE,
        **_UNHEEDED,
        "momentum": 0.0,
        "dampening": 0.0,
        "weight_decay": 0.0,
        "nesterov": False,
    },
    "adamw": {
        **_ANY_RULE,
        **_UNHEEDED,
        "betas": (0.9, 0.999),
        "eps": 1e-8,
        "weight_decay": 0.01,
        "amsgrad": False,
        "capturable": False,
        "decoupled_weight_decay": True,
    },
    "muon": {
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
    },
}
KNOWN = {"rule", "params", "param_names"}.union(*DEFAULTS.values())
# These say where tensors lie and of what type they are, so a loaded state has no say.
PLACEMENT = (
    "params",
    "param_names",
    "process_group",
    "color",
    "divisor",
    "master",
    "grad_dtype",
)
_SCALES = {
    None: "aspect",
    "original": "aspect",
    "match_rms_adamw": "match_adamw",
    "spectral_unclamped": "spectral",
}


def complete(group: Group, defaults: Mapping[str, Any]) -> None:
    """Fills in those of the optimizer's defaults that the group's rule has."""
    rule = group.setdefault("rule", defaults.get("rule", "adamw"))
    if rule not in DEFAULTS:
        raise ValueError(f"rule is one of {', '.join(DEFAULTS)}, not {rule!r}")
    others = group.keys() - {*DEFAULTS[rule], *_UNHEEDED, *PLACEMENT, "rule"}
    check_keys(rule, others, KNOWN)
    for key, value in DEFAULTS[rule].items():
        group.setdefault(key, defaults.get(key, value))


def settings_of(group: Group) -> dict[str, float]:
    """What may change from step to step."""
    values = {"lr": group["lr"], "weight_decay": group["weight_decay"]}
    if group["rule"] == "adamw":
        # Beside other rules, a scheduler that cycles momentum sets it on every group.
        values["beta1"] = group.get("momentum", group["betas"][0])
        values |= {"beta2": group["betas"][1], "eps": group["eps"]}
    else:
        values["momentum"] = group["momentum"]
    if group["rule"] == "sgd":
        values["dampening"] = group["dampening"] if group["momentum"] else 0
    return check_settings(group["rule"], values)


def attributes_of(group: Group) -> dict[str, object]:
    """What takes another compilation to change."""
    if group.get("differentiable"):
        raise ValueError("the step is not differentiable")
    if group["rule"] == "adamw":
        if not group["decoupled_weight_decay"] and group["weight_decay"]:
            raise ValueError("adamw's weight decay is always decoupled")
        return {"amsgrad": bool(group["amsgrad"])}
    if group["rule"] == "sgd":
        # Any momentum makes room for the buffer, which a scheduler may come to need.
        return {"momentum": 0.9, "nesterov": bool(group["nesterov"])}
    if group["adjust_lr_fn"] not in _SCALES:
        raise ValueError(f"adjust_lr_fn is one of {list(_SCALES)}")
    coefficients = group["ns_coefficients"]
    if not isinstance(coefficients, str):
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


def describe_param(name: str, param: torch.Tensor, group: Group) -> ParamSpec:
    grad_dtype = (
        group["grad_dtype"] or getattr(param, "grad_dtype", None) or param.dtype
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
    )
