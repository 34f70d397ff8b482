# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Works out what each member of a collective gets."""

import ctypes
import functools
from collections.abc import Callable
from typing import NamedTuple

import torch

from .record import Call

_COMBINE: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "product": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}


class PendingCall(NamedTuple):
    """A rank's call, the bytes of its inputs, and the size of each output."""

    rank: int
    number: int
    call: Call
    inputs: list[bytes]
    output_sizes: list[int]


def to_bytes(tensor: torch.Tensor) -> bytes:
    dense = tensor.to_dense().resolve_conj().resolve_neg().contiguous()
    return ctypes.string_at(dense.data_ptr(), dense.nbytes) if dense.nbytes else b""


def from_bytes(data: bytes, dtype: torch.dtype) -> torch.Tensor:
    if not data:
        return torch.empty(0, dtype=dtype)
    return torch.frombuffer(bytearray(data), dtype=dtype)


def _reduce(call: Call, inputs: list[bytes]) -> bytes:
    if len(set(map(len, inputs))) > 1:
        raise ValueError("the sizes differ")
    dtype = getattr(torch, call.dtype or "")
    # PyTorch has no arithmetic on 8-bit floats.
    wide = torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype
    tensors = (from_bytes(data, dtype).to(wide) for data in inputs)
    total = functools.reduce(_COMBINE.get(call.reduction or "", torch.add), tensors)
    if call.reduction == "avg":
        total = total / len(inputs)
    return to_bytes(total.to(dtype))


def _route(members: list[PendingCall]) -> list[list[bytes]]:
    call, size = members[0].call, len(members)
    if call.kind == "barrier":
        return [[]] * size
    if call.kind in ("broadcast", "scatter"):
        [given] = (pending.inputs for pending in members if pending.rank == call.peer)
        return [[piece] for piece in (given * size if len(given) == 1 else given)]
    if call.kind in ("all_to_all", "reduce_scatter"):
        columns = [[pending.inputs[at] for pending in members] for at in range(size)]
        is_reduced = call.kind == "reduce_scatter"
        return [[_reduce(call, column)] if is_reduced else column for column in columns]
    pieces = [pending.inputs[0] for pending in members]
    if call.kind in ("all_reduce", "reduce"):
        pieces = [_reduce(call, pieces)]
    return [pieces if call.peer in (None, pending.rank) else [] for pending in members]


def exchange(members: list[PendingCall]) -> list[list[bytes]] | None:
    """The calls are in the group's order. None if they disagree."""
    calls = [pending.call for pending in members]
    if len({(one.kind, one.dtype, one.peer, one.reduction) for one in calls}) > 1:
        return None
    try:
        routed = _route(members)
    except (ValueError, RuntimeError):
        return None
    sizes = [list(map(len, pieces)) for pieces in routed]
    return routed if sizes == [pending.output_sizes for pending in members] else None
