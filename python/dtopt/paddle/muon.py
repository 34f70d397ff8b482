# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Drop-in replacements for Paddle's Muon and MuonShardingOptimizer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import paddle
from paddle.distributed import fleet
from paddle.distributed.fleet.meta_optimizers import HybridParallelOptimizer
from paddle.optimizer.lr import LRScheduler

from dtopt.diagnostics import Error

from .clipping import Clip
from .coefficients import Table
from .optimizer import Optimizer
from .routing import MuonParamInfo


class Muon(Optimizer):
    """Paddle's Muon, with AdamW inside. Further keywords are those of `Optimizer`."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.02,
        parameters: Iterable[Any] | None = None,
        momentum: float = 0.95,
        adam_beta1: float = 0.9,
        adam_beta2: float = 0.95,
        weight_decay: float = 0.01,
        ns_steps: int = 5,
        ns_coeff_type: str = "simple",
        ns_coeffs: Table | None = None,
        nesterov: bool = True,
        adam_epsilon: float = 1e-9,
        muon_epsilon: float | None = None,
        grad_clip: Clip = None,
        lr_ratio: Callable[[paddle.Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        muon_version: int = 1,
        muon_exclude_patterns: Sequence[str] | None = None,
        muon_extra_scale_factor: float = 0.2,
        muon_param_info_map: Mapping[str, MuonParamInfo] | None = None,
        ns_matmul_dtype: object = None,
        multi_precision: bool = False,
        name: str | None = None,
        **further: Any,  # noqa: ANN401
    ) -> None:
        super().__init__(
            learning_rate,
            parameters,
            momentum=momentum,
            adam_beta1=adam_beta1,
            adam_beta2=adam_beta2,
            weight_decay=weight_decay,
            ns_steps=ns_steps,
            ns_coeff_type=ns_coeff_type,
            ns_coeffs=ns_coeffs if ns_coeff_type == "custom" else None,
            nesterov=nesterov,
            adam_epsilon=adam_epsilon,
            muon_epsilon=muon_epsilon,
            grad_clip=grad_clip,
            lr_ratio=lr_ratio,
            apply_decay_param_fun=apply_decay_param_fun,
            muon_version=muon_version,
            muon_exclude_patterns=muon_exclude_patterns,
            muon_extra_scale_factor=muon_extra_scale_factor,
            muon_param_info_map=muon_param_info_map or {},
            ns_matmul_dtype=ns_matmul_dtype,
            multi_precision=multi_precision,
            name=name,
            **further,
        )


class MuonShardingOptimizer(HybridParallelOptimizer):
    """Replaces Paddle's class of this name, or `fleet.distributed_optimizer`.

    It takes any dtopt optimizer, or Paddle's own Muon, whose options it copies. Fleet's
    pipelines ask for this base class, none of whose syncing is used.
    """

    def __init__(self, optimizer: object, hcg: object = None) -> None:
        self._hcg = getattr(fleet.fleet, "_hcg", None)
        if hcg not in (None, self._hcg):
            raise Error("hcg must be that of fleet.init, which says who replicas are")
        # Such as MixPrecisionOptimizer, though dtopt heeds main_grad by itself.
        while "_inner_opt" in vars(optimizer):
            optimizer = vars(optimizer)["_inner_opt"]
        is_ours = isinstance(optimizer, Optimizer)
        self._inner_opt: Any = optimizer if is_ours else _copy_of(optimizer)

    def __setattr__(self, key: str, value: object) -> None:
        """Scripts and Paddle's tools set the optimizer's own, such as `patience`."""
        is_inner = key not in ("_hcg", "_inner_opt") and hasattr(self._inner_opt, key)
        if is_inner and not callable(getattr(Optimizer, key, None)):
            setattr(self._inner_opt, key, value)
        else:
            super().__setattr__(key, value)

    def reduce_gradients(self, parameter_list: object, hcg: object) -> None:
        """Paddle's needs this before `step`. Here the step does it."""

    def step(self) -> None:
        self._inner_opt.step()

    def minimize(self, *args: object, **keywords: object) -> object:
        return self._inner_opt.minimize(*args, **keywords)


def _copy_of(muon: Any) -> Muon:  # noqa: ANN401
    if not hasattr(muon, "_muon_param_info_map"):
        raise TypeError(
            "MuonShardingOptimizer takes a dtopt optimizer or Paddle's Muon, not "
            f"{type(muon).__name__}"
        )
    if muon._accumulators or muon._accumulators_holder or muon._master_weights:
        raise Error("this Muon has state; wrap it first, and then call set_state_dict")
    keys = dict(muon._default_dict)
    keys["adam_epsilon"] = keys.pop("epsilon")
    names = (
        "grad_clip",
        "lr_ratio",
        "apply_decay_param_fun",
        "ns_coeffs",
        "ns_matmul_dtype",
        "muon_exclude_patterns",
        "muon_extra_scale_factor",
        "muon_param_info_map",
        "multi_precision",
    )
    keys |= {name: getattr(muon, f"_{name}", None) for name in names}
    return Muon(muon._learning_rate, muon._parameter_list, **keys)
