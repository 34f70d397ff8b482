# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""How a checkpoint's notes encode a Paddle model's buffers and frozen vectors."""

import base64
import io
import zlib

import numpy as np
import paddle

from dtopt.optimizer.model_notes import NoteFormat

from .framework import from_numpy, to_numpy


def _encode(tensor: paddle.Tensor) -> str:
    np.save(file := io.BytesIO(), to_numpy(tensor))
    return base64.b64encode(zlib.compress(file.getvalue(), 1)).decode()


def _decode(note: str) -> paddle.Tensor:
    return from_numpy(np.load(io.BytesIO(zlib.decompress(base64.b64decode(note)))))


FORMAT = NoteFormat(
    version_key="paddle model",
    trained="paddle holds ",
    value="paddle value of ",
    checksum="paddle checksum of ",
    suffix=lambda earlier: f"@{earlier}",
    encode=_encode,
    decode=_decode,
    has_statistics=True,
)
