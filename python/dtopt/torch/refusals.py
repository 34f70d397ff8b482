"""Parameters that the optimizer cannot take, each with what to do instead."""

from collections.abc import Mapping

import torch
from torch.nn.parallel import DistributedDataParallel

from ..diagnostics import Error
from ..optimizer import checks
from ..optimizer.checks import SYNCED_TWICE

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def check_tensors(params: Mapping[str, torch.Tensor]) -> None:
    first, device = next((name, param.device) for name, param in params.items())
    for name, param in params.items():
        if getattr(param, "_fsdp_flattened", False) or hasattr(param, "_is_flat_param"):
            raise Error(
                f"{name!r} belongs to an FSDP model. {SYNCED_TWICE}; unwrap the model"
            )
        if hasattr(param, "device_mesh"):
            raise Error(
                f"{name!r} is a DTensor, as FSDP's fully_shard and tensor parallelism "
                f"make them. Under FSDP, {SYNCED_TWICE}; give it plain tensors"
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
    checks.check_disjoint(
        {n: p.data_ptr() for n, p in params.items() if p.requires_grad and p.numel()}
    )


def check_unwrapped(params: Mapping[str, torch.Tensor]) -> None:
    checks.check_unwrapped(params, DistributedDataParallel, _params_of)


def _params_of(wrapper: DistributedDataParallel) -> list[torch.Tensor]:
    return list(vars(wrapper).get("_module_parameters", ()))
