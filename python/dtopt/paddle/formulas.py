# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What a group's keys mean to dtopt, for one of its parameters."""

from collections.abc import Mapping

import numpy as np
import paddle
from paddle.regularizer import L2Decay

from dtopt.ir.rule import LIKE_MUON, Rule
from dtopt.optimizer.checks import check_settings, rule_name_of

from . import coefficients
from .hyperball import adam_hyperball
from .options import Group

# By muon_version. "match_adamw" has Paddle's default factor built in.
_SCALES = {1: ("aspect", 1.0), 2: ("spectral", 1.0), 3: ("match_adamw", 0.2)}
# Besides the rate and the decay: each setting of a rule, with its key.
_OF_ADAM = {"beta1": "beta1", "beta2": "beta2", "eps": "epsilon"}
_SETTINGS: Mapping[str, Mapping[str, str]] = {
    "sgd": {},
    "momentum": {"momentum": "momentum"},
    "adamw": _OF_ADAM,
    "lamb": _OF_ADAM,
    "lion": {"beta1": "beta1", "beta2": "beta2"},
    "adafactor": {"beta2_decay": "beta2_decay", "eps2": "epsilon2", "d": "d"},
    "muon": {"momentum": "momentum"},
    "normuon": {"momentum": "momentum", "beta2": "beta2"},
}


def rule_of(keys: Group, *, decays: bool = True) -> str | Rule:
    rule: str | Rule = keys["rule"]
    if _is_adam_hyperball(keys):
        return adam_hyperball()
    # Paddle's Lamb takes Adam's step where there is no decay.
    if rule == "lamb" and not (decays or keys["always_adapt"]):
        return "adamw"
    return "sgd" if rule == "momentum" else rule


def _is_adam_hyperball(keys: Group) -> bool:
    return bool(keys["rule"] == "adamw" and keys.get("use_hyperball"))


def attributes_of(keys: Group, param: paddle.Tensor) -> dict[str, object]:
    """The options that only a new compilation can change."""
    if isinstance(rule := keys["rule"], Rule) or _is_adam_hyperball(keys):
        return {}
    own = _muon_attributes(keys, param) if rule in LIKE_MUON else {}
    if rule == "adamw":
        own = {"amsgrad": bool(keys["amsgrad"])}
    elif rule == "momentum":
        # Any momentum makes room for the velocity. The real one is a setting.
        own = {"momentum": 0.9, "nesterov": bool(keys["use_nesterov"])}
    elif rule == "adafactor":
        least = np.finfo(np.float64 if param.element_size() == 8 else np.float32).eps
        eps1 = least if keys["epsilon1"] is None else keys["epsilon1"]
        own = {"factored": param.ndim > 1, "eps1": float(eps1)}
    return own | {key: True for key in ("cautious", "hyperball") if keys[key]}


def _muon_attributes(keys: Group, param: paddle.Tensor) -> dict[str, object]:
    if keys["muon_version"] not in _SCALES:
        raise ValueError(f"muon_version is 1, 2 or 3, not {keys['muon_version']!r}")
    scale, built_in = _SCALES[keys["muon_version"]]
    return {
        "nesterov": bool(keys["nesterov"]),
        "eps": float(keys["epsilon"]),
        "steps": keys["ns_steps"],
        "coefficients": coefficients.for_each_step(
            keys["ns_coeff_type"], keys["ns_coeffs"], keys["ns_steps"]
        ),
        "scale": scale,
        "extra_scale": keys["muon_extra_scale_factor"] / built_in,
        "input_major": is_input_major(keys, param),
        "iteration_type": keys["iteration_dtype"],
    }


def is_input_major(keys: Group, param: paddle.Tensor) -> bool:
    """Linear weights are [in, out], but those of convolutions [out, in, ...]."""
    given = keys["input_major"]
    return bool(param.ndim < 4 if given is None else given)


def decay_of(name: str, param: paddle.Tensor, keys: Group) -> float:
    """Under SGD a parameter's regularizer comes before the group's, as in Paddle."""
    decay = getattr(param, "regularizer", None)
    if decay is None:
        decay = keys.get("weight_decay", keys.get("lamb_weight_decay"))
    if isinstance(decay, L2Decay) and keys["rule"] in ("sgd", "momentum"):
        return float(decay._coeff)
    if isinstance(decay, paddle.regularizer.WeightDecayRegularizer):
        raise ValueError(
            f"{name!r} has the regularizer {type(decay).__name__}, which rule "
            f"{rule_name_of(keys)!r} cannot apply; give weight_decay a number"
        )
    excludes = keys.get("exclude_from_weight_decay_fn")
    return 0.0 if excludes and excludes(param) else float(decay or 0)


def settings_of(keys: Group, rate: float, decay: float) -> dict[str, float]:
    """What may change from step to step."""
    if isinstance(rule := keys["rule"], Rule):
        values = {k: decay if k == "weight_decay" else keys[k] for k in rule.settings}
        return check_settings(rule, values | {"lr": rate})
    values = (
        {"lr": rate}
        if _is_adam_hyperball(keys)
        else {"lr": rate, "weight_decay": decay}
    )
    values |= {setting: keys[key] for setting, key in _SETTINGS[rule].items()}
    return check_settings(rule, values)
