# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Overlaps the all-gather of the updated parameters with the next forward pass.

Whatever first uses a parameter waits for its bucket. The step itself waits for those
whose use Python might not see.
"""

import atexit
import os
from collections.abc import Callable
from functools import partial

import torch
import torch._dynamo
from torch import nn
from torch.utils.weak import WeakTensorKeyDictionary

from dtopt.diagnostics import Error
from dtopt.optimizer.slots import Slot
from dtopt.optimizer.step import Step

from . import framework
from .first_use import FirstUseHook
from .stream import JobStream

_pending: dict[torch.Tensor, Callable[[], None] | None] = {}
"""The hooked parameters, with a wait for each that may be in flight."""


def _wait(param: torch.Tensor) -> None:
    if wait := _pending.pop(param, None):
        wait()


_in_forward = WeakTensorKeyDictionary()
"""Those whose first use since the step was a forward pass, in Python."""
_first_use = FirstUseHook(nn.Parameter, _wait, _in_forward.setdefault)


def _wait_for_all(*_: object) -> None:
    for param in list(_pending):
        _first_use.end(param)


# The other ranks may still need what this one sends.
atexit.register(_wait_for_all)
os.register_at_fork(before=_wait_for_all)


class ParamGatherOverlap:
    """The first forward pass only shows which parameters it uses through Python."""

    def __init__(self, step: Step, stream: JobStream) -> None:
        self._step, self._stream = step, stream
        self._slots = [
            slot
            for slot in step.slots.values()
            if len(slot.replicas) > 1 and type(slot.param) is nn.Parameter
        ]
        self._seen: set[torch.Tensor] = set()
        self._unseen: set[torch.Tensor] = set()
        self._was_captured = False
        self._stream_of_step: torch.cuda.Stream | None = None

    @property
    def may_overlap(self) -> bool:
        """Compiled code and CUDA graphs would not wait."""
        self._was_captured |= self._stream.is_capturing
        is_compiled = torch._dynamo.convert_frame.FRAME_COUNTER > 0
        return not (self._was_captured or is_compiled)

    def after_backward(self, slot: Slot) -> None:
        self._was_captured |= self._stream.is_capturing
        param = slot.param
        if not _first_use.has(param):
            if param in _in_forward and param not in self._unseen:
                self._seen.add(param)
            return
        self._unseen.add(param)
        self._seen.discard(param)
        was_deferred = _pending.get(param) is not None
        _first_use.end(param)
        if was_deferred:
            raise Error(
                f"compiled code has used {slot.name!r}, which may not have arrived "
                "from its owners; earlier passes used it from Python. Make the "
                "optimizer without overlap=True"
            )

    def after_step(self) -> None:
        """For a step that may have left the all-gather in flight."""
        step, self._stream_of_step = self._step, self._stream.current
        hooked = [slot for slot in self._slots if slot.param not in self._unseen]
        aliased = framework.find_aliased([slot.param for slot in hooked])
        deferred = {
            s for s in hooked if s.param in self._seen and s.param not in aliased
        }
        with step.on_stream():
            for slot in step.slots.values():
                if slot not in deferred:
                    step.engine.job.await_param(slot.live.name)
        for slot in hooked:
            _pending[slot.param] = (
                partial(self._await, slot) if slot in deferred else None
            )
            _in_forward.pop(slot.param, None)
            _first_use.begin(slot.param)
        # Dynamo must not trace a hooked parameter. Its reset drops the callback.
        callbacks = torch._dynamo.callback_handler
        if _wait_for_all not in callbacks.start_callbacks:
            callbacks.register_start_callback(_wait_for_all)

    def _await(self, slot: Slot) -> None:
        # A capture begins with a wait for the whole device.
        if not self._stream.is_capturing:
            with self._step.on_stream():
                self._step.engine.job.await_param(slot.live.name)
            # The first use may be on a side stream, and the second is not seen.
            self._stream.precede(self._stream_of_step)

    def end(self) -> None:
        for slot in self._slots:
            _first_use.end(slot.param)
