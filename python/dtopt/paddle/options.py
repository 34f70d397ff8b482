# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The keys of a parameter group, which are Paddle's, and their defaults."""

from collections.abc import Iterable, Mapping
from typing import Any

from dtopt.ir.rule import ELEMENTWISE, Rule
from dtopt.optimizer.checks import complete_group

Group = dict[str, Any]

_OF_STORAGE: Group = {"state_dtype": None, "rounding_seed": 0}
_OF_LIBRARY: Group = {**_OF_STORAGE, "cautious": False, "hyperball": False}
_OF_MATRICES: Group = {
    "split": None,
    "split_dim": 0,
    "split_join": False,
    "stack": None,
}
INNER_ADAMW = {"beta1": 0.9, "beta2": 0.95, "epsilon": 1e-9}
"""Its keys in a Muon group begin with adam_."""
OF_ROUTING = (
    "muon_exclude_patterns",
    "muon_param_info_map",
    *(f"adam_{key}" for key in INNER_ADAMW),
)
"""With any of these, a group has AdamW inside, as Paddle's Muon has."""
# These choose among Paddle's kernels.
_IGNORED = (
    "muon_max_group_bytes",
    "use_symmetric_gemm",
    "symmetric_gemm_min_short_edge",
    "symmetric_gemm_min_step_flops",
    "ns_per_matrix",
)
_MUON: Group = {
    "weight_decay": 0.01,
    "momentum": 0.95,
    "nesterov": True,
    "epsilon": 1e-9,
    "ns_steps": 5,
    "ns_coeff_type": "simple",
    "ns_coeffs": None,
    "muon_version": 1,
    "muon_extra_scale_factor": 0.2,
    "input_major": None,
    "iteration_dtype": None,
    **dict.fromkeys(("muon_epsilon", "ns_matmul_dtype", *OF_ROUTING, *_IGNORED)),
}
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
    "lion": {"weight_decay": 0.0, "beta1": 0.9, "beta2": 0.99},
    "lamb": {
        "lamb_weight_decay": 0.01,
        "beta1": 0.9,
        "beta2": 0.999,
        "epsilon": 1e-6,
        "exclude_from_weight_decay_fn": None,
        "always_adapt": False,
    },
    "adafactor": {
        "weight_decay": 0.0,
        "beta2_decay": -0.8,
        "epsilon1": None,
        "epsilon2": 1e-3,
        "d": 1.0,
    },
    "muon": _MUON,
    "normuon": {**_MUON, "beta2": 0.95},
}
_OF_RULES: set[str] = {*_OF_LIBRARY, *_OF_MATRICES}.union(*DEFAULTS.values())
_OF_GROUPS = {"params", "rule", "learning_rate", "color"}
# Paddle's optimizers heed these, so taking them for the user's own would mislead.
_REFUSED = (
    "grad_clip",
    "rescale_grad",
    "lazy_mode",
    "multi_precision",
    "lr",
    "use_muon",
    "use_hyperball",
)
# The keys to fall back on for one that has not been given.
_OF_MUON = {
    "epsilon": ["muon_epsilon", "adam_epsilon"],
    "iteration_dtype": ["ns_matmul_dtype"],
}
_FALLBACKS = {
    "muon": _OF_MUON,
    "normuon": _OF_MUON,
    "adamw": {key: [f"adam_{key}"] for key in INNER_ADAMW},
}


def keywords_of(rules: Iterable[object]) -> set[str]:
    """What an optimizer may be given that has these rules, or the library's."""
    return _OF_RULES.union(*(rule.settings for rule in rules if isinstance(rule, Rule)))


def _defaults_of(rule: object, has_hyperball: bool) -> Group:
    if isinstance(rule, Rule):
        common = _OF_STORAGE | _OF_MATRICES
        for key in sorted(rule.settings.keys() & {*_OF_GROUPS, *common}):
            raise ValueError(
                f"the rule {rule.name!r} has the setting {key!r}, which the optimizer "
                "heeds itself in every group; call it something else"
            )
        return {**common, **rule.settings}
    if not isinstance(rule, str) or rule not in DEFAULTS:
        raise ValueError(
            f"rule is one of {', '.join(DEFAULTS)}, or a dtopt.Rule, such as to_ir() "
            f"makes of one in PyTorch, not {rule!r}"
        )
    is_elementwise = rule in (*ELEMENTWISE, "momentum") and not has_hyperball
    return DEFAULTS[rule] | _OF_LIBRARY | ({} if is_elementwise else _OF_MATRICES)


def complete(group: Group, given: Mapping[str, Any]) -> None:
    """`given` are the optimizer's keywords."""
    rule = group.setdefault("rule", given["rule"])
    own = _defaults_of(rule, bool(group.get("hyperball", given.get("hyperball"))))
    for key, others in (
        _FALLBACKS.get(rule, {}).items() if isinstance(rule, str) else ()
    ):
        found = (keys.get(name) for keys in (group, given) for name in (key, *others))
        group[key] = next((value for value in found if value is not None), own[key])
    if rule == "lamb" and (
        "weight_decay" in group
        or ("weight_decay" in given and "lamb_weight_decay" not in {*group, *given})
    ):
        own["weight_decay"] = None
    complete_group(group, given, own, _OF_GROUPS, {*_OF_RULES, *_REFUSED})
