"""Where a job works: on a GPU, in PyTorch's memory and on one of its streams."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from ..diagnostics import Error
from ..optimizer.engine import LEGACY_STREAM


class JobStream:
    """The stream that is current now. On a CPU there is none."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        is_gpu = device.type == "cuda"
        self._stream = torch.cuda.current_stream(device) if is_gpu else None

    def for_engine(self) -> dict[str, Any]:
        if self._stream is None:
            return {}
        return {
            "device": self._device.index,
            "stream": self._stream.cuda_stream or LEGACY_STREAM,
            "allocate": partial(torch.zeros, dtype=torch.int8, device=self._device),
        }

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """The block's work takes its turn in the current stream's."""
        if self._stream is None:
            yield
            return
        if torch.cuda.is_current_stream_capturing():
            raise Error(
                "a CUDA graph cannot capture the optimizer, since its replays would "
                "miss new rates and settings; call it outside of the graph"
            )
        current = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            current.wait_stream(self._stream)
