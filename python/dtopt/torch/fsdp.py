# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""FSDP2's unsharded parameters, which a forward pass without a backward leaves."""

import sys
from collections.abc import Container, Iterable, Mapping
from typing import Any

import torch
from torch import nn

from dtopt.diagnostics import Error
from dtopt.optimizer.checks import instances_of

_MODULE = "torch.distributed.fsdp._fully_shard._fsdp_param_group"


def _fsdp_groups() -> list[Any]:
    module = sys.modules.get(_MODULE)
    return instances_of(module.FSDPParamGroup) if module else []


def refuse_unsharded(names: Mapping[torch.Tensor, str]) -> None:
    """FSDP frees these at any time, and keeps no gradient in them."""
    for group in _fsdp_groups() if names else ():
        for held in getattr(group, "fsdp_params", ()):
            if name := names.get(getattr(held, "_unsharded_param", None)):
                raise Error(
                    f"{name!r} is FSDP's gathered copy of a parameter, left by a "
                    "forward pass; list the parameters before that, or first call "
                    "reshard() on each module that fully_shard has wrapped"
                )


def reshard(params: Container[torch.Tensor], models: Iterable[nn.Module]) -> None:
    """As `state_dict` and `load_state_dict` do, so that the shards alone count."""
    layers = {layer for model in models for layer in model.modules()}
    for group in _fsdp_groups():
        if any(
            held.sharded_param in params or held._module_info.module in layers
            for held in getattr(group, "fsdp_params", ())
        ):
            group.reshard()
