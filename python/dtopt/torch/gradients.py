# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Brings a model's gradients into the buckets, whatever is done to them.

Where dtopt syncs, `.grad` is a view of its bucket, or is copied if it is summed in a
wider type. That of a wrapped or a sharded model is read where it is.
"""

from collections.abc import Container, Mapping, Sequence
from itertools import compress
from operator import attrgetter, is_not, ne, or_

import torch

from dtopt.optimizer.slots import Slot

from .placements import is_dtensor, local_as, local_of


class Gradients:
    """Per-step loops use C builtins, as there may be thousands of parameters."""

    def __init__(
        self, slots: Sequence[Slot], dtypes: Mapping[torch.Tensor, torch.dtype]
    ) -> None:
        self._views = {
            slot: torch.from_dlpack(slot.live.gradient)
            for slot in slots
            if dtypes[slot.param] == slot.gradient.dtype
        }
        self._copied = [slot for slot in slots if slot not in self._views]
        self._params = [slot.param for slot in self._views]
        self._addresses = [slot.gradient.data_ptr() for slot in self._views]
        # They have a `.grad` only because it was put there.
        self._untouched = {slot for slot in self._views if slot.param.grad is None}
        for slot in self._views:
            param, before = slot.param, slot.param.grad
            param.grad = None
            if slot.gradient.dtype != param.grad_dtype:
                param.grad_dtype = slot.gradient.dtype
            param.grad = self._views[slot]
            if before is not None:
                self._take(slot, before)

    def _take(self, slot: Slot, gradient: torch.Tensor) -> None:
        own = slot.gradient
        if gradient.is_sparse:
            own.zero_().add_(gradient)
        elif gradient.data_ptr() != own.data_ptr():
            own.copy_(gradient.detach())
        elif not gradient.is_contiguous():
            own.copy_(gradient.detach().clone())
        if slot in self._views:
            self._attach_view(slot)

    def _attach_view(self, slot: Slot) -> None:
        if self._views[slot].data_ptr() != slot.gradient.data_ptr():
            self._views[slot] = torch.from_dlpack(slot.live.gradient)
        slot.param.grad = self._views[slot]

    def after_backward(self, slot: Slot, is_final: bool) -> None:
        self._untouched.discard(slot)
        if is_final or slot in self._views:
            self._take(slot, slot.param.grad)

    def collect(self, final: Container[Slot]) -> list[Slot]:
        """Makes the buckets hold the gradients, and gives those that are None."""
        self._drop_untouched()
        views, unused = self._views.values(), []
        replaced = map(is_not, map(attrgetter("grad"), self._params), views)
        moved = map(ne, map(torch.Tensor.data_ptr, views), self._addresses)
        for slot in [*compress(self._views, map(or_, replaced, moved)), *self._copied]:
            if (gradient := slot.param.grad) is None:
                slot.gradient.zero_()
                unused.append(slot)
            elif slot not in final:
                self._take(slot, gradient)
        return unused

    def _drop_untouched(self) -> None:
        """As in PyTorch, a parameter has no gradient until something gives it one."""
        while self._untouched:
            slot = self._untouched.pop()
            view = self._views[slot]
            if slot.param.grad is view and view._version == 0 and not view.any():
                slot.param.grad = None

    def after_step(self) -> None:
        """A rank's own gradients are zero after the step, wherever they lie."""
        for slot in self._copied:
            if slot.param.grad is not None:
                slot.param.grad.detach().zero_()

    def detach_from_buckets(self) -> None:
        """Moves the gradients out of the buckets."""
        self._drop_untouched()
        for slot, view in self._views.items():
            if slot.param.grad is view:
                slot.param.grad = view.clone()


class HostGradients:
    """The gradients that the job reads in PyTorch's own storage."""

    def __init__(
        self, slots: Sequence[Slot], dtypes: Mapping[torch.Tensor, torch.dtype]
    ) -> None:
        self._slots, self._dtypes = slots, dtypes
        self._params = [slot.param for slot in slots]
        self._types = [dtypes[param] for param in self._params]

    def find(self) -> tuple[dict[Slot, torch.Tensor], list[Slot]]:
        """This rank's elements of each, and the slots whose gradient is None.

        They are `.grad`'s own, unless that is partial, sparse or of another form.
        """
        gradients = list(map(attrgetter("grad"), self._params))
        if (
            set(map(type, gradients)) == {torch.Tensor}
            and list(map(attrgetter("dtype"), gradients)) == self._types
            and not any(map(attrgetter("is_sparse"), gradients))
            and all(map(torch.Tensor.is_contiguous, gradients))
        ):
            return dict(zip(self._slots, gradients, strict=True)), []
        return _convert(self._slots, self._dtypes)


def _convert(
    slots: Sequence[Slot], dtypes: Mapping[torch.Tensor, torch.dtype]
) -> tuple[dict[Slot, torch.Tensor], list[Slot]]:
    found, unused = {}, []
    for slot in slots:
        param = slot.param
        if (gradient := param.grad) is None:
            unused.append(slot)
            continue
        if is_dtensor(param):
            gradient = local_as(gradient, param, param.placements)
        if gradient.is_sparse:
            gradient = gradient.to_dense()
        if gradient.dtype != dtypes[param] or not gradient.is_contiguous():
            gradient = gradient.detach().to(dtypes[param]).contiguous()
        found[slot] = gradient
    if unused:
        # Another replica or shard may have one. Nothing writes these zeros.
        shapes = {slot: local_of(slot.param).shape for slot in unused}
        sizes = {s: shapes[s].numel() * dtypes[s.param].itemsize for s in unused}
        device = local_of(unused[0].param).device
        zeros = torch.zeros(max(sizes.values()), dtype=torch.uint8, device=device)
        found |= {
            s: zeros[: sizes[s]].view(dtypes[s.param]).view(shapes[s]) for s in unused
        }
    return found, unused


def match_type(param: torch.Tensor) -> None:
    """DDP needs a gradient of its parameter's type, whatever the buckets then keep."""
    gradient, param.grad = param.grad, None
    param.grad_dtype = param.dtype
    param.grad = None if gradient is None else gradient.to(param.dtype)
