# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""SyncBatchNorm for the CPU, where PyTorch has none.

Like the real one, it makes one collective in the forward pass and one in the backward.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import nn


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, own: torch.Tensor, group: object) -> torch.Tensor:
        context.group = group
        total = own.clone()
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _AllReduce.apply(gradient, context.group), None


def _forward(layer: nn.SyncBatchNorm, given: torch.Tensor) -> torch.Tensor:
    x = given.float().transpose(1, -1)
    rows = x.flatten(0, -2)
    sums = torch.stack([rows, rows.square(), torch.ones_like(rows)]).sum(1)
    total, squares, count = _AllReduce.apply(sums, layer.process_group)
    mean = total / count
    variance = (squares / count - mean.square()).clamp(min=0)
    if layer.track_running_stats:
        with torch.no_grad():
            layer.num_batches_tracked += 1
            weight = layer.momentum or 1 / int(layer.num_batches_tracked)
            unbiased = variance * count / (count - 1).clamp(min=1)
            layer.running_mean += weight * (mean - layer.running_mean)
            layer.running_var += weight * (unbiased - layer.running_var)
    y = (x - mean) * (variance + layer.eps).rsqrt()
    if layer.weight is not None:
        y = y * layer.weight
    if layer.bias is not None:
        y = y + layer.bias
    return y.transpose(1, -1).to(given.dtype)


def install() -> None:
    alone = nn.SyncBatchNorm.forward

    def forward(layer: nn.SyncBatchNorm, given: torch.Tensor) -> torch.Tensor:
        syncs = layer.training and dist.is_initialized()
        return _forward(layer, given) if syncs else alone(layer, given)

    nn.SyncBatchNorm.forward = forward
    # All that this does is to refuse the CPU.
    nn.parallel.DistributedDataParallel._passing_sync_batchnorm_handle = lambda *_: None
