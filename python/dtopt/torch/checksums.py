# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Checksums of tensors' bits, for ranks to compare. They are not for storing."""

import functools
from collections.abc import Sequence

import torch

from dtopt import _runtime

_CHUNK = 1 << 22


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """Flat and row-major. It is a view if the tensor is contiguous."""
    dense = tensor.detach() if tensor.layout == torch.strided else tensor.to_dense()
    return dense.contiguous().as_strided([dense.numel()], [1]).view(torch.uint8)


def checksums(tensors: Sequence[torch.Tensor]) -> list[int]:
    if not all(tensor.is_cpu for tensor in tensors):
        sums = [on_device(tensor) for tensor in tensors]
        device = next(one.device for one in sums if not one.is_cpu)
        return list(torch.stack([one.to(device) for one in sums]).tolist())
    runs = [
        t if t.layout == torch.strided and t.is_contiguous() else as_bytes(t)
        for t in tensors
    ]
    return _runtime.checksums([t.data_ptr() for t in runs], [t.nbytes for t in runs])


def on_device(tensor: torch.Tensor) -> torch.Tensor:
    """In integers, whose sum is the same in any order."""
    words = as_bytes(tensor)
    if tensor.itemsize > 1:
        words = words.view(torch.int16)
    keys = _keys(tensor.device)
    first, *others = [
        (chunk * keys[: len(chunk)]).sum(dtype=torch.int32)
        for chunk in words.split(_CHUNK)
    ]
    return functools.reduce(lambda total, part: total * 31 + part, others, first)


@functools.cache
def _keys(device: torch.device) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    keys = torch.empty(_CHUNK, dtype=torch.int32, device="cpu")
    return keys.random_(generator=generator).bitwise_or_(1).to(device)
