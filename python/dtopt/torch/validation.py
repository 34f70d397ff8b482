# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Parameters that the optimizer cannot take, each with what to do instead."""

import sys
from collections.abc import Mapping

import torch
import torch.distributed as dist

from dtopt.diagnostics import Error

from .wrappers import owners_of

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def check_tensors(params: Mapping[str, torch.Tensor]) -> None:
    first, device = next((name, param.device) for name, param in params.items())
    for name, param in params.items():
        if getattr(param, "_fsdp_flattened", False) or hasattr(param, "_is_flat_param"):
            raise Error(
                f"{name!r} belongs to a FullyShardedDataParallel, whose flat "
                "parameters hide their shapes; shard the model with fully_shard"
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
            raise Error(f"{name!r} is not a dense tensor of 16-, 32- or 64-bit floats")


def check_stages(
    names: Mapping[torch.Tensor, str], replicas: dist.ProcessGroup | None
) -> None:
    """`names` has the parameters whose replicas are, by default, all of that group."""
    stages = sys.modules.get("torch.distributed.pipelining.stage")
    if stages is None or replicas is None:
        return
    ranks = set(dist.get_process_group_ranks(replicas))
    for stage in owners_of(
        names, stages._PipelineStageBase, lambda s: getattr(s, "submod", None)
    ):
        pipeline = dist.get_process_group_ranks(stage.group or dist.group.WORLD)
        if len(shared := sorted(ranks.intersection(pipeline))) > 1:
            name = next(names[p] for p in stage.submod.parameters() if p in names)
            raise Error(
                f"{name!r} belongs to a pipeline stage, so ranks {shared[0]} and "
                f"{shared[1]} hold no replicas of it; give the stage's data-parallel "
                "ranks as its process_group"
            )
