# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Starts the reduction of the gradients: at the step, or from the backward pass."""

import contextlib
import sys
import traceback
from collections.abc import Iterator, Mapping

import torch

from dtopt.diagnostics import Error
from dtopt.optimizer.slots import Slot
from dtopt.optimizer.step import Step

from .gradients import Gradients, HostGradients
from .placements import local_of
from .stream import JobStream
from .unreplicated_gradients import UnreplicatedGradients


class Reducer:
    """With overlap, the first step only learns the order of the gradients."""

    def __init__(
        self,
        step: Step,
        stream: JobStream,
        dtypes: Mapping[torch.Tensor, torch.dtype],
        overlaps: bool,
    ) -> None:
        slots = list(step.slots.values())
        own = [slot for slot in slots if not slot.has_host_gradient]
        self.gradients = Gradients(own, dtypes)
        unreplicated = [
            s.param for s in slots if s.has_host_gradient and not s.is_reduced
        ]
        self.unreplicated = UnreplicatedGradients(
            {param: dtypes[param] for param in unreplicated}
        )
        self._hosted = step.hosted
        self._host_gradients = HostGradients(step.hosted.gradient_slots, dtypes)
        self._numbers = {slot: number for number, slot in enumerate(slots)}
        self._engine, self._on_stream = step.engine, step.on_stream
        self._overlaps, self._stream = overlaps, stream
        self._knows_order = self._awaits_end = False
        # The gradients marked final, in order, with versions that show later changes.
        self._final: dict[Slot, object] = {}
        # Held, so that no later gradient gets an address that `_final` has.
        self._held: list[torch.Tensor | None] = []
        self._unused: list[int] | None = None

    @property
    def has_begun(self) -> bool:
        return self._engine.norm is not None or (
            self._knows_order and bool(self._final)
        )

    def after_backward(self, slot: Slot, in_no_sync: bool) -> None:
        if self._engine.norm is not None:
            raise Error(
                f"a backward pass reached {slot.name!r} after clip_grad_norm_() had "
                "synced the gradients; call step() or zero_grad() first"
            )
        if slot in self._final:
            raise Error(
                f"{slot.name!r} got a gradient while its bucket may be in flight; with "
                "overlap=True, run all backward passes but the last in no_sync()"
            )
        if slot.has_host_gradient:
            if not slot.is_reduced:
                self.unreplicated.after_backward(slot.param, self._stream.is_capturing)
            return
        is_final = self._overlaps and not in_no_sync
        self.gradients.after_backward(slot, is_final)
        if not is_final:
            return
        self._final[slot] = _version_of(slot)
        if not self._knows_order:
            return
        with self._on_stream():
            self._engine.job.mark_final(slot.live.name)
        # Buckets with unused parameters must start before the script communicates.
        if not self._awaits_end and not _is_nested_pass():
            torch.autograd.Variable._execution_engine.queue_callback(self._end_pass)
            self._awaits_end = True

    def _end_pass(self) -> None:
        with self._on_stream():
            self.complete()
        self.record_final()

    def record_final(self) -> None:
        """Records all gradients as final, so that a later change is found."""
        self._final = {slot: _version_of(slot) for slot in self._numbers}
        self._held = [slot.param.grad for slot in self._hosted.gradient_slots]

    def complete(self) -> list[int]:
        """Marks all gradients final, and gives the numbers of those that are None."""
        dropped = []
        for slot, version in self._final.items():
            if _version_of(slot) == version:
                continue
            if slot.has_host_gradient and slot.param.grad is not None:
                raise Error(
                    f"the gradient of {slot.name!r} was changed after "
                    "clip_grad_norm_() had measured it; clip last before step(), and "
                    "to leave a step out, call the optimizer's zero_grad()"
                )
            if slot.param.grad is not None or self._unused is None:
                why = "clip_grad_norm_()" if self._engine.norm else "the backward pass"
                raise Error(
                    f"the gradient of {slot.name!r} was changed after {why} had begun "
                    "to sync it; to clip, use the optimizer's clip_grad_norm_()"
                )
            dropped.append(self._numbers[slot])
        if self._unused is None:
            self.unreplicated.drop_untouched()
            self._hosted.gradients, unused = self._host_gradients.find()
            unused += self.gradients.collect(self._final)
            self._unused = [self._numbers[slot] for slot in unused]
            if self._knows_order:
                self._engine.job.mark_all_final()
            elif self._overlaps:
                self._engine.learn_order([slot.live.name for slot in self._final])
                self._knows_order = True
        return self._unused + dropped

    @contextlib.contextmanager
    def completed(self) -> Iterator[list[int]]:
        """As `complete`. After an error in the block, the script may try again."""
        unused = self.complete()
        try:
            yield unused
        except Error:
            if not self.has_begun:
                self.reset()
            raise

    def discard(self) -> None:
        """Reductions in flight must finish before their gradients are dropped."""
        if self._engine.norm is None:
            self._engine.job.mark_all_final()
            self._engine.measure(float("inf"))
        self._engine.discard()

    def reset(self) -> None:
        self._final, self._unused, self._awaits_end = {}, None, False
        self._hosted.gradients, self._held = {}, []


def _version_of(slot: Slot) -> object:
    gradient = slot.param.grad
    if gradient is None or gradient.is_sparse:
        return id(gradient)
    # A DTensor has no address, and FSDP accumulates in its shard.
    local = local_of(gradient)
    return local.data_ptr(), local._version, gradient._version


def _is_nested_pass() -> bool:
    """Reentrant checkpointing runs a backward pass inside another."""
    frames = traceback.walk_stack(sys._getframe())
    return any(
        f.f_globals.get("__name__") == "torch.autograd.function" for f, _ in frames
    )
