# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The Paddle stream on which a job runs, with memory from Paddle's allocator."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle.base import core, framework

from dtopt._runtime import Buffer
from dtopt.diagnostics import Error


@contextlib.contextmanager
def no_grad_or_amp() -> Iterator[None]:
    """With no graph, and no autocasting to round it."""
    tracer = framework._dygraph_tracer()
    level, tracer._amp_level = tracer._amp_level, core.AmpLevel.O0
    try:
        with paddle.no_grad():
            yield
    finally:
        tracer._amp_level = level


class JobStream:
    """The stream that is current now. On a CPU there is none."""

    def __init__(self, place: paddle.CPUPlace) -> None:
        self._place, self.target = place, "cuda" if place.is_gpu_place() else "cpu"
        self._stream = self._current()

    def _current(self) -> int | None:
        if self.target == "cpu":
            return None
        stream = paddle.device.current_stream(f"gpu:{self._place.gpu_device_id()}")
        return int(stream.stream_base.cuda_stream)

    def for_engine(self) -> dict[str, Any]:
        if self._stream is None:
            return {}
        zeros = partial(paddle.zeros, dtype="int8", device=self._place)
        return {
            "device": self._place.gpu_device_id(),
            "stream": self._stream,
            "allocate": lambda size: zeros([size]),
        }

    def entered(self) -> contextlib.AbstractContextManager[None]:
        if self._stream != self._current():
            raise Error("call the optimizer on the stream that it was made on")
        return no_grad_or_amp()

    def record_state_ready(self) -> None:
        """`to_host` waits for the stream by itself."""

    def to_host(self, buffer: Buffer) -> NDArray[Any]:
        if self._stream is None:
            return np.from_dlpack(buffer)
        return np.asarray(paddle.from_dlpack(buffer).numpy())
