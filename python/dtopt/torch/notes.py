# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""How a checkpoint's notes encode a PyTorch model's buffers."""

import base64
import json
import zlib

import torch

from dtopt.optimizer.model_notes import NoteFormat

from .checksums import as_bytes


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    return memoryview(as_bytes(tensor).cpu().numpy())


def _encode(tensor: torch.Tensor) -> str:
    data = base64.b64encode(zlib.compress(_bytes_of(tensor), 1)).decode()
    dtype = str(tensor.dtype).removeprefix("torch.")
    return json.dumps([dtype, list(tensor.shape), data])


def _decode(note: str) -> torch.Tensor:
    dtype, shape, data = json.loads(note)
    value = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
    _bytes_of(value)[:] = zlib.decompress(base64.b64decode(data))
    return value


FORMAT = NoteFormat(
    version_key="torch model",
    trained="torch group of ",
    value="torch buffer ",
    checksum="torch frozen ",
    suffix=lambda earlier: f"#{earlier + 1}",
    encode=_encode,
    decode=_decode,
    has_statistics=False,
)
