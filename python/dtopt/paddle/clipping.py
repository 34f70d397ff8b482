# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Clips as Paddle does where each rank has the whole gradients, and else in shards."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import paddle
from paddle.distributed.fleet.meta_optimizers.dygraph_optimizer.hybrid_parallel_optimizer import (  # noqa: E501
    HybridParallelClipGrad,
)

from .gradients import Gradient, gradient_of
from .members import Member, ParamConfig

Clip = Any
"""One of Paddle's `grad_clip` objects, or None."""

_REMEDY = (
    "that takes a model without tensor parallelism that is in paddle.DataParallel "
    "before its optimizer is made"
)


def max_norm_of(clip: Clip) -> float | None:
    """None unless it clips by the global norm."""
    if isinstance(clip, HybridParallelClipGrad):
        clip = clip._clip
    if type(clip) is not paddle.nn.ClipGradByGlobalNorm:
        return None
    if not clip.clip_norm > 0:
        raise ValueError(f"clip_norm must be positive, and is {clip.clip_norm}")
    return float(clip.clip_norm)


def has_whole_gradients(configs: Mapping[Member, ParamConfig]) -> bool:
    signatures = [config.signature for config in configs.values()]
    colors = {(f.color.replicas, f.color.reduced and not f.shards) for f in signatures}
    return len(colors) == 1 and colors.pop()[1]


def check(clip: Clip, configs: Mapping[Member, ParamConfig]) -> None:
    if clip is None or has_whole_gradients(configs):
        return
    if max_norm_of(clip) is None:
        raise TypeError(
            "grad_clip must be a paddle.nn.ClipGradByGlobalNorm, as synced gradients "
            f"exist only in shards, and is a {type(clip).__name__}; {_REMEDY}"
        )
    for member in configs:
        if not getattr(member.param, "need_clip", True):
            raise ValueError(f"{member.name!r} has need_clip=False; {_REMEDY}")


def clip_whole(
    members: Sequence[Member], gradients: Sequence[Gradient], clip: Clip, by_group: bool
) -> paddle.Tensor:
    """Clips the gradients in the buckets, and gives their norm before clipping."""
    squares = [s.gradient.astype("float64").square().sum() for s in gradients]
    owners, pairs = {one.param: one for one in gradients}, defaultdict(list)
    for member in members:
        gradient = gradient_of(member.param)
        if gradient is not None and not member.param.stop_gradient:
            pairs[by_group and id(member.group)].append((member.param, gradient))
    for some in pairs.values():
        for param, clipped in clip(some):
            owners[param].copy_gradient(clipped)
    return paddle.add_n(squares).sqrt()
