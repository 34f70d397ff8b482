# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A job's own CUDA stream, with memory from PyTorch's allocator."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dtopt._runtime import Buffer

from . import gemm


class Download:
    """An asynchronous copy of a tensor to the host, on the current stream."""

    def __init__(self, tensor: torch.Tensor, device: torch.device) -> None:
        self._copy = tensor.to("cpu", non_blocking=True, copy=True)
        self._end = torch.cuda.current_stream(device).record_event()

    def has_arrived(self) -> bool:
        return bool(self._end.query())

    def wait(self) -> torch.Tensor:
        if not self.has_arrived():
            self._end.synchronize()
        return self._copy


class JobStream:
    """On a CPU there is none. The default stream could not join a graph's capture."""

    def __init__(self, device: torch.device) -> None:
        self._device, self.target = device, str(device.type)
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._state_ready: torch.cuda.Event | None = None

    def for_engine(self) -> dict[str, Any]:
        if self._stream is None:
            return {"multiply": gemm.batched_gemm} if gemm.has_bf16() else {}
        return {
            "device": self._device.index,
            "stream": self._stream.cuda_stream,
            "allocate": partial(torch.zeros, dtype=torch.int8, device=self._device),
        }

    @property
    def is_capturing(self) -> bool:
        """Whether a CUDA graph is capturing the current stream."""
        return self._stream is not None and torch.cuda.is_current_stream_capturing()

    @property
    def current(self) -> torch.cuda.Stream | None:
        return torch.cuda.current_stream(self._device) if self._stream else None

    def precede(self, other: torch.cuda.Stream | None) -> None:
        """Puts that stream's later work after the job's work so far."""
        if other is not None:
            other.wait_stream(self._stream)

    def download(self, tensor: torch.Tensor) -> Download:
        return Download(tensor, self._device)

    def record_state_ready(self) -> None:
        """Marks the point in the stream at which the state is consistent."""
        if self._stream is None:
            return
        if self._state_ready is None:
            # A single event, which a graph's replays record too.
            self._state_ready = torch.cuda.Event(external=True)
        self._state_ready.record(self._stream)

    def to_host(self, buffer: Buffer) -> NDArray[Any]:
        """Any thread may call this."""
        if self._stream is None:
            return np.from_dlpack(buffer)
        # The job's stream may be behind a collective with the rank that has asked.
        aside = torch.cuda.Stream(self._device, priority=-1)
        if self._state_ready is not None:
            aside.wait_event(self._state_ready)
        with torch.cuda.stream(aside):
            return np.asarray(torch.from_dlpack(buffer).cpu().numpy())

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Runs the block on the job's stream, in order with the current stream."""
        if self._stream is None:
            yield
            return
        current = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            current.wait_stream(self._stream)

    @contextlib.contextmanager
    def outside_capture(self) -> Iterator[bool]:
        """During a capture. It says whether the block's work is done now, and once."""
        with torch.cuda.stream(self._stream):
            yield not self.is_capturing
