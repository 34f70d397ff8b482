# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A program's reductions over a process group, with the language's meaning."""

from collections.abc import Callable

import torch
import torch.distributed as dist

from dtopt._runtime import Transfer

# Whatever is left to do when a batch is waited for, in order.
Request = list[Callable[[], object]]


def start_reduction(
    transfer: Transfer, source: torch.Tensor, result: torch.Tensor
) -> Request:
    group = transfer.group
    if transfer.reduction in ("min", "max") and source.is_floating_point():
        return _start_on_integers(transfer, source, result)
    # Gloo would round 16-bit floats at each rank.
    is_widened = source.is_cpu and source.itemsize == 2 and group.size() > 2
    terms, total = source, result
    if is_widened:
        terms = source.float()
        is_scattered = transfer.kind == "reduce_scatter"
        total = terms.new_empty(result.shape) if is_scattered else terms
    request = [_start(transfer, terms, total)]
    if transfer.reduction == "mean" and _gets_result(transfer):
        request.append(lambda: total.div_(group.size()))
    if is_widened and _gets_result(transfer):
        request.append(lambda: result.copy_(total))
    return request


def _gets_result(transfer: Transfer) -> bool:
    return transfer.kind != "reduce" or transfer.peer == transfer.group.rank()


def _start(
    transfer: Transfer, source: torch.Tensor, result: torch.Tensor
) -> Callable[[], object]:
    group, op = transfer.group, _op_of(transfer)
    if transfer.kind == "all_reduce":
        work = group.allreduce(result, op)
    elif transfer.kind == "reduce_scatter":
        options = dist.ReduceScatterOptions()
        options.reduceOp = op
        work = group._reduce_scatter_base(result, source, options)
    else:
        # Gloo leaves partial sums with the members that are not the root.
        is_kept = transfer.keeps_input and not _gets_result(transfer)
        work = group.reduce(result.clone() if is_kept else result, transfer.peer, op)
    wait: Callable[[], object] = work.wait
    return wait


def _op_of(transfer: Transfer) -> dist.ReduceOp:
    name = {"mean": "SUM", "prod": "PRODUCT"}.get(transfer.reduction)
    name = name or transfer.reduction.upper()
    if transfer.input.dtype == "i1":
        name = "MAX" if name in ("SUM", "MAX") else "MIN"
    return getattr(dist.ReduceOp, name)


def _start_on_integers(
    transfer: Transfer, source: torch.Tensor, result: torch.Tensor
) -> Request:
    """Gloo's least or greatest float would lose a NaN. These integers sort alike."""
    limits = torch.iinfo(torch.int64)

    def flip(bits: torch.Tensor) -> torch.Tensor:
        return bits ^ (bits >> 63 & limits.max)

    winner = limits.max if transfer.reduction == "max" else limits.min
    keys = flip(source.double().view(torch.int64)).masked_fill(source.isnan(), winner)
    is_scattered = transfer.kind == "reduce_scatter"
    reduced = keys.new_empty(result.shape) if is_scattered else keys
    request = [_start(transfer, keys, reduced)]
    if _gets_result(transfer):
        request.append(lambda: result.copy_(flip(reduced).view(torch.float64)))
    return request
