"""Parameters that the optimizer cannot take, each with what to do instead."""

from collections.abc import Mapping

import torch
from torch.nn.parallel import DistributedDataParallel

from ..diagnostics import Error
from ..optimizer.checks import check_disjoint, find_wrapped
from .options import Group

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_TWICE = (
    "dtopt.torch.Optimizer syncs the gradients itself, so they would be reduced twice"
)


def check_tensors(params: Mapping[str, torch.Tensor]) -> None:
    first, device = next((name, param.device) for name, param in params.items())
    for name, param in params.items():
        if getattr(param, "_fsdp_flattened", False) or hasattr(param, "_is_flat_param"):
            raise Error(
                f"{name!r} belongs to an FSDP model. {_TWICE}; unwrap the model"
            )
        if hasattr(param, "device_mesh"):
            raise Error(
                f"{name!r} is a DTensor, as FSDP's fully_shard and tensor parallelism "
                f"make them. Under FSDP, {_TWICE}; give it plain tensors"
            )
        if torch.nn.parameter.is_lazy(param) or param.device.type not in (
            "cpu",
            "cuda",
        ):
            raise Error(
                f"{name!r} has no values on a CPU or CUDA device yet; initialize the "
                "model before making the optimizer"
            )
        if param.device != device:
            raise Error(
                f"{first!r} is on {device} and {name!r} on {param.device}; an "
                "optimizer works on one device of each rank"
            )
        if param.requires_grad and (
            param.dtype not in _FLOATS or param.layout != torch.strided
        ):
            raise Error(f"{name!r} is no dense tensor of 16-, 32- or 64-bit floats")
    check_disjoint(
        {n: p.data_ptr() for n, p in params.items() if p.requires_grad and p.numel()}
    )


def check_group(group: Group, params: Mapping[str, torch.Tensor]) -> None:
    if len(params) != len(group["params"]) or len(set(params.values())) != len(params):
        raise ValueError("a group lists a parameter twice; list a tied weight once")
    if isinstance(split := group.get("split"), Mapping):
        for name in split.keys() - params.keys():
            raise ValueError(f"split names {name!r}, which is not in its group")
    for name, param in params.items():
        if group["rule"] == "muon" and param.requires_grad and param.ndim < 2:
            raise ValueError(
                f"Muon takes matrices, and {name!r} has shape {tuple(param.shape)}; "
                "give it to adamw, as dtopt.torch.param_groups(model) does"
            )


def check_unwrapped(params: Mapping[str, torch.Tensor]) -> None:
    if name := find_wrapped(params, DistributedDataParallel, _params_of):
        raise Error(
            f"{name!r} belongs to a model in DistributedDataParallel. {_TWICE}; "
            "use the model without the wrapper"
        )


def _params_of(wrapper: DistributedDataParallel) -> list[torch.Tensor]:
    return list(vars(wrapper).get("_module_parameters", ()))
