# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What the optimizer cannot take, each with what to do instead."""

from collections.abc import Mapping

import paddle

from dtopt.diagnostics import Error
from dtopt.ir.rule import orthogonalizes
from dtopt.optimizer.specs import GroupSpec, ParamSpec

from .slices import is_slice

_FLOATS = (paddle.float16, paddle.bfloat16, paddle.float32, paddle.float64)
_ELEMENTWISE = ("sgd", "adamw", "lion")


def check_tensors(params: Mapping[str, paddle.Tensor], place: paddle.CPUPlace) -> None:
    for name, param in params.items():
        if param.is_dist():
            raise Error(
                f"{name!r} is a distributed tensor of auto-parallel, which syncs its "
                "own gradient; give the optimizer plain tensors, and colors"
            )
        if not param._is_initialized() and param.size:
            raise Error(
                f"{name!r} has no values yet; initialize the model before making the "
                "optimizer"
            )
        if not (param.place.is_cpu_place() or param.place.is_gpu_place()):
            raise Error(
                f"{name!r} is on {param.place}, and not on a CPU or CUDA device"
            )
        if str(param.place) != str(place):
            raise Error(
                f"{name!r} is on {param.place} and the first parameter on {place}; "
                "move them to one place"
            )
        if param.dtype not in _FLOATS or not param.is_dense():
            raise Error(f"{name!r} is not a dense tensor of 16-, 32- or 64-bit floats")


def check_slice(param: paddle.Tensor, spec: ParamSpec, group: GroupSpec) -> None:
    """Most rules on the slices of a tensor are other rules than on the tensor."""
    if spec.cuts or not getattr(param, "is_distributed", False):
        return
    axis = getattr(param, "split_axis", None)
    if spec.layers and axis == 0:
        return
    if is_slice(param) and paddle.distributed.get_world_size() > 1:
        is_across = axis in (len(spec.layers) + spec.split_dim, spec.split_dim - 2)
        has_own_matrices = spec.split and is_across and not spec.split_join
        is_elementwise = group.rule in _ELEMENTWISE
        if has_own_matrices or (is_elementwise and "hyperball" not in group.attributes):
            return
        raise Error(
            f"{spec.name!r} is a tensor-parallel slice, and its rule needs the whole "
            "tensor. Give the optimizer all ranks of its mp_group, on which it must "
            "have one name, shape and color key; or give it to adamw"
        )
    is_unmarked = not (axis is not None or getattr(param, "no_sync", False))
    if is_unmarked and group.rule in ("lamb", "adafactor"):
        raise Error(
            f"{spec.name!r} is a tensor-parallel slice, and {group.rule} needs norms "
            "of the whole tensor; set its split_axis, or no_sync if it is an expert"
        )
    if orthogonalizes(group.rule) and not spec.split:
        raise Error(
            f"{spec.name!r} is a tensor-parallel slice, and Muon needs whole matrices; "
            "set its split_axis unless it is an expert, give it to adamw, or name the "
            "slice's own matrices with `split`"
        )


def missing_state(name: str) -> str:
    return (
        f"{name!r} has a gradient, and the loaded state_dict had nothing for it. If "
        "fleet saved a share on each rank, give each rank its own, or all the union of "
        "them. To start it afresh, call set_state_dict(optimizer.state_dict())"
    )
