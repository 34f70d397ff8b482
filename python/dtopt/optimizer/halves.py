# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""bf16 numbers and the lower halves of master copies, as 16-bit integers in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _shifted(bf16: Array) -> Array:
    return bf16.reshape(-1).view(np.uint16).astype(np.uint32) << 16


def widen(bf16: Array) -> Array:
    return _shifted(bf16).view(np.float32)


def join_master(value: Array, lower: Array) -> Array:
    """The f32 master copy from its two halves, as the kernels join them."""
    wide = widen(value)
    is_ordinary = np.isfinite(wide) & (wide != 0)
    return (wide.view(np.int32) + np.where(is_ordinary, lower, 0)).view(np.float32)


def lower_half(master: Array, value: Array) -> Array:
    """A whole master copy rounds half of its ties towards zero; these move by a bit."""
    bits = master.reshape(-1).view(np.uint32)
    is_tie_below = bits == _shifted(value) + 0x8000
    lower: Array = (bits - is_tie_below).astype(np.uint16).view(np.int16)
    return lower
