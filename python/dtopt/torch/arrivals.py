"""With overlap, parameters return from their owners during the next forward pass.

Whatever first uses one waits for its bucket. The step itself waits for those whose use
Python might not see.
"""

import atexit
import os
from collections.abc import Callable
from functools import partial

import torch
import torch._dynamo
from torch import nn

from dtopt.diagnostics import Error
from dtopt.optimizer.slots import Slot
from dtopt.optimizer.step import Step

from . import framework
from .first_use import Watch
from .stream import JobStream

_watched: dict[torch.Tensor, Callable[[], None] | None] = {}
"""With a wait for each that may be on its way."""


def _wait(param: torch.Tensor) -> None:
    if wait := _watched.pop(param, None):
        wait()


_watch = Watch(nn.Parameter, _wait)


def _end_all(*_: object) -> None:
    for param in list(_watched):
        _watch.end(param)


# The other ranks may still need what this one sends.
atexit.register(_end_all)
os.register_at_fork(before=_end_all)


class Arrivals:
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
        self._has_stepped = self._was_captured = False

    @property
    def may_overlap(self) -> bool:
        """Compiled code and CUDA graphs would not wait."""
        self._was_captured |= self._stream.is_capturing
        is_compiled = torch._dynamo.convert_frame.FRAME_COUNTER > 0
        return not (self._was_captured or is_compiled)

    def after_backward(self, slot: Slot) -> None:
        self._was_captured |= self._stream.is_capturing
        param = slot.param
        if not _watch.has(param):
            if self._has_stepped and param not in self._unseen:
                self._seen.add(param)
            return
        self._unseen.add(param)
        self._seen.discard(param)
        was_late = _watched.get(param) is not None
        _watch.end(param)
        if was_late:
            raise Error(
                f"compiled code has used {slot.name!r}, which may not have arrived "
                "from its owners; earlier passes used it from Python. Make the "
                "optimizer without overlap=True"
            )

    def after_step(self) -> None:
        """For a step that may have left the parameters on their way."""
        step, self._has_stepped = self._step, True
        watched = [slot for slot in self._slots if slot.param not in self._unseen]
        aliased = framework.find_aliased([slot.param for slot in watched])
        late = {s for s in watched if s.param in self._seen and s.param not in aliased}
        with step.on_stream():
            for slot in step.slots.values():
                if slot not in late:
                    step.engine.job.await_param(slot.live.name)
        for slot in watched:
            _watched[slot.param] = partial(self._await, slot) if slot in late else None
            _watch.begin(slot.param)
        # The compiler must not meet a watched one. Its reset drops the callback.
        callbacks = torch._dynamo.callback_handler
        if _end_all not in callbacks.start_callbacks:
            callbacks.register_start_callback(_end_all)

    def _await(self, slot: Slot) -> None:
        # A capture begins with a wait for the whole device.
        if not self._stream.is_capturing:
            with self._step.on_stream():
                self._step.engine.job.await_param(slot.live.name)

    def end(self) -> None:
        for slot in self._slots:
            _watch.end(slot.param)
