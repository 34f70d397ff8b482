"""The keys of a parameter group, which are Paddle's, and what they mean to dtopt."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import paddle
from paddle.regularizer import L2Decay

from ..optimizer.checks import check_keys, check_settings

Group = dict[str, Any]

DEFAULTS: dict[str, Group] = {
    "sgd": {"weight_decay": 0.0},
    "momentum": {"weight_decay": 0.0, "momentum": 0.9, "use_nesterov": False},
    "adamw": {
        "weight_decay": 0.01,
        "beta1": 0.9,
        "beta2": 0.999,
        "epsilon": 1e-8,
        "amsgrad": False,
    },
    "muon": {
        "weight_decay": 0.01,
        "momentum": 0.95,
        "nesterov": True,
        "epsilon": 1e-9,
        "ns_steps": 5,
        "ns_coeff_type": "simple",
        "muon_version": 1,
        "muon_extra_scale_factor": 0.2,
        "input_major": None,
        "iteration_dtype": None,
        "split": None,
        "split_dim": 0,
        "split_join": False,
    },
}
OF_RULES: set[str] = set().union(*DEFAULTS.values())
_OF_GROUPS = {"params", "rule", "learning_rate", "color"}
# Paddle's optimizers heed these, so taking them for the user's own would mislead.
_REFUSED = ("grad_clip", "rescale_grad", "lazy_mode", "multi_precision", "lr")
# By muon_version. "match_adamw" has Paddle's default factor built in.
_SCALES = {1: ("aspect", 1.0), 2: ("spectral", 1.0), 3: ("match_adamw", 0.2)}


class Color(NamedTuple):
    """All three are None for the default color."""

    key: str | None
    group: object
    divisor: float | None


def complete(group: Group, defaults: Mapping[str, Any]) -> None:
    """Fills in those of the optimizer's defaults that the group's rule has."""
    rule = group.setdefault("rule", defaults["rule"])
    if rule not in DEFAULTS:
        raise ValueError(f"rule is one of {', '.join(DEFAULTS)}, not {rule!r}")
    others = group.keys() - DEFAULTS[rule].keys() - _OF_GROUPS
    check_keys(rule, others, OF_RULES | _OF_GROUPS, _REFUSED)
    for key, value in DEFAULTS[rule].items():
        group.setdefault(key, defaults.get(key, value))


def color_of(name: str, param: paddle.Tensor, group: Group) -> Color:
    """A parameter's own color comes before that of its group."""
    for given in getattr(param, "color", None), group.get("color"):
        fields = given if isinstance(given, Mapping) else {"color": given}
        for field in fields.keys() - {"color", "group", "divisor"}:
            raise ValueError(
                f"the color of {name!r} has {field!r}; it takes color, group, divisor"
            )
        key = fields.get("color")
        key = None if key is None or key == -1 else str(key)
        color = Color(key, fields.get("group"), fields.get("divisor"))
        if color != (None, None, None):
            return color
    return Color(None, None, None)


def rule_of(group: Group) -> str:
    return "sgd" if group["rule"] == "momentum" else str(group["rule"])


def attributes_of(group: Group, param: paddle.Tensor) -> dict[str, object]:
    """What takes another compilation to change."""
    if group["rule"] == "adamw":
        return {"amsgrad": bool(group["amsgrad"])}
    if group["rule"] == "sgd":
        return {}
    if group["rule"] == "momentum":
        # Any momentum makes room for the velocity. The real one is a setting.
        return {"momentum": 0.9, "nesterov": bool(group["use_nesterov"])}
    if group["muon_version"] not in _SCALES:
        raise ValueError(f"muon_version is 1, 2 or 3, not {group['muon_version']!r}")
    scale, built_in = _SCALES[group["muon_version"]]
    is_input_major = group["input_major"]
    return {
        "nesterov": bool(group["nesterov"]),
        "eps": float(group["epsilon"]),
        "steps": group["ns_steps"],
        "coefficients": group["ns_coeff_type"],
        "scale": scale,
        "extra_scale": group["muon_extra_scale_factor"] / built_in,
        # Linear weights are [in, out], but those of convolutions [out, in, ...].
        "input_major": bool(
            param.ndim < 4 if is_input_major is None else is_input_major
        ),
        "iteration_type": group["iteration_dtype"],
    }


def decay_of(name: str, param: paddle.Tensor, group: Group) -> float:
    """Under SGD a parameter's regularizer comes before the group's, as in Paddle."""
    own = getattr(param, "regularizer", None)
    decay = group["weight_decay"] if own is None else own
    if isinstance(decay, L2Decay) and rule_of(group) == "sgd":
        return float(decay._coeff)
    if isinstance(decay, paddle.regularizer.WeightDecayRegularizer):
        raise ValueError(
            f"{name!r} has the regularizer {type(decay).__name__}, which rule "
            f"{group['rule']!r} cannot apply; give weight_decay a number"
        )
    return float(decay or 0)


def settings_of(group: Group, rate: float, decay: float) -> dict[str, float]:
    """What may change from step to step."""
    values = {"lr": rate, "weight_decay": decay}
    if group["rule"] == "adamw":
        values |= {key: group[key] for key in ("beta1", "beta2")}
        values["eps"] = group["epsilon"]
    elif group["rule"] != "sgd":
        values["momentum"] = group["momentum"]
    return check_settings(rule_of(group), values)
