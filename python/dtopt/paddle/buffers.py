# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Wraps the runtime's buffers as Paddle tensors."""

import ctypes

import numpy as np
import paddle
from paddle.base import core


def view_of(buffer: object) -> paddle.Tensor:
    """A new tensor in the buffer's memory, which it keeps alive.

    Of the imports of one address that live at a time, Paddle 3.3.1 releases only the
    last. So on a CPU the import ends here, and NumPy holds the buffer.
    """
    imported = paddle.from_dlpack(buffer)
    if not (imported.place.is_cpu_place() and imported.size):
        return imported
    size = int(imported.size) * imported.element_size()
    memory = (ctypes.c_char * size).from_address(imported.data_ptr())
    vars(memory)["buffer"] = buffer
    # Paddle takes uint16 for bf16.
    name = str(imported.dtype).removeprefix("paddle.")
    array = np.frombuffer(memory, "uint16" if name == "bfloat16" else name)
    return core.eager.Tensor(
        value=array.reshape(imported.shape),
        place=paddle.CPUPlace(),
        zero_copy=True,
        stop_gradient=True,
    )
