"""Keeps a model's parameters and gradients in the buckets, whatever is done to them."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, count
from operator import attrgetter, is_not, ne

import torch

from ..diagnostics import Error
from ..job import LiveParam


@dataclass(frozen=True)
class Piece:
    """A run of a flattened parameter whose state this rank keeps."""

    elements: slice
    state: dict[str, torch.Tensor]


class Slot:
    """A parameter and its place in the buckets."""

    def __init__(self, name: str, param: torch.Tensor, live: LiveParam) -> None:
        self.name, self.param, self.live = name, param, live
        self.data = torch.from_dlpack(live.data)
        self.gradient = torch.from_dlpack(live.gradient)
        self.address = self.data.data_ptr()
        self.pieces = [
            Piece(
                slice(piece.first, piece.first + piece.count),
                {key: torch.from_dlpack(state) for key, state in piece.state.items()},
            )
            for piece in live.pieces
        ]
        self.has_master = "master" in live.state_names
        # Autograd's count of in-place writes when the master copy last matched.
        self.matched_at = -1

    def take_value(self) -> None:
        param = self.param
        if (param.shape, param.dtype, param.device) != (
            self.data.shape,
            self.data.dtype,
            self.data.device,
        ):
            raise Error(
                f"{self.name!r} has become {param.dtype} {tuple(param.shape)} on "
                f"{param.device}; move or cast a model before making its optimizer"
            )
        self.data.copy_(param.detach())
        param.data = self.data
        self.matched_at = -1

    def take_gradient(self, gradient: torch.Tensor) -> None:
        if gradient.is_sparse:
            self.gradient.zero_().add_(gradient)
        else:
            self.gradient.copy_(gradient.detach())
        self.param.grad = self.gradient

    def match_master(self) -> None:
        """Takes in what has been written. Elsewhere the master keeps its low bits."""
        for piece in self.pieces:
            master, value = piece.state["master"], self.data.view(-1)[piece.elements]
            torch.where(master.to(value.dtype) == value, master, value, out=master)
        self.matched_at = self.param._version


class Views:
    """`on_gradient` hears of each gradient that a backward pass has finished.

    What runs in each step loops in C, as a model may have thousands of parameters.
    """

    def __init__(
        self, slots: Sequence[Slot], on_gradient: Callable[[Slot], None]
    ) -> None:
        self.slots = slots
        self._on_gradient = on_gradient
        self._params = [slot.param for slot in slots]
        self._gradients = [slot.gradient for slot in slots]
        self._addresses = [slot.address for slot in slots]
        self.note_zeroed()
        self._mastered = [slot for slot in slots if slot.has_master]
        # They have a `.grad` only because it was put there.
        self._untouched: set[int] = set()
        hooks = []
        for index, slot in enumerate(slots):
            param, before = slot.param, slot.param.grad
            slot.take_value()
            param.grad = None
            if slot.gradient.dtype != param.dtype:
                param.grad_dtype = slot.gradient.dtype
            param.grad = slot.gradient
            if before is None:
                self._untouched.add(index)
            else:
                slot.take_gradient(before)
            hook = partial(_after_backward, weakref.ref(self), index)
            is_trained, param.requires_grad = param.requires_grad, True
            hooks.append(param.register_post_accumulate_grad_hook(hook))
            param.requires_grad = is_trained
        self.release = weakref.finalize(self, _remove, hooks)

    def after_backward(self, index: int) -> None:
        slot = self.slots[index]
        gradient = slot.param.grad
        # Another optimizer may have taken the parameter over.
        if gradient is None or slot.param.data_ptr() != slot.address:
            return
        if gradient.requires_grad:
            return
        if gradient is not slot.gradient:
            slot.take_gradient(gradient)
        self._on_gradient(slot)

    def collect_values(self) -> None:
        """Makes the buckets and master copies hold what the parameters do."""
        addresses = map(torch.Tensor.data_ptr, self._params)
        for slot in compress(self.slots, map(ne, addresses, self._addresses)):
            if slot.data.numel():
                slot.take_value()
        for slot in self._mastered:
            if slot.param._version != slot.matched_at:
                slot.match_master()

    def collect_gradients(self) -> list[int]:
        """Makes the buckets hold the gradients, and gives those that are None."""
        self.drop_untouched()
        unused = []
        present = map(attrgetter("grad"), self._params)
        for index in compress(count(), map(is_not, present, self._gradients)):
            slot = self.slots[index]
            if slot.param.grad is None:
                self._clear(index)
                unused.append(index)
            else:
                slot.take_gradient(slot.param.grad)
        return unused

    def drop_untouched(self) -> None:
        """As in PyTorch, a parameter has no gradient until something gives it one."""
        while self._untouched:
            slot = self.slots[index := self._untouched.pop()]
            if (
                slot.param.grad is slot.gradient
                and slot.gradient._version == self._zero_at[index]
                and not slot.gradient.any()
            ):
                slot.param.grad = None

    def distrust_masters(self) -> None:
        """For writes through `.data`, which leave no trace."""
        for slot in self._mastered:
            slot.matched_at = -1

    def note_zeroed(self) -> None:
        self._zero_at = list(map(attrgetter("_version"), self._gradients))

    def _clear(self, index: int) -> None:
        if (gradient := self._gradients[index])._version != self._zero_at[index]:
            self._zero_at[index] = gradient.zero_()._version

    def note_written(self) -> None:
        """For when the job has written the parameters and their master copies."""
        # So autograd refuses a graph that has saved the old values.
        torch.autograd.graph.increment_version(self._params)
        for slot in self._mastered:
            slot.matched_at = slot.param._version

    def zero(self, set_to_none: bool) -> None:
        for index, slot in enumerate(self.slots):
            if set_to_none:
                slot.param.grad = None
            elif slot.param.grad is not None:
                self._clear(index)
                slot.param.grad = slot.gradient


def _after_backward(views: weakref.ref[Views], index: int, _: torch.Tensor) -> None:
    if alive := views():
        alive.after_backward(index)


def _remove(hooks: list[torch.utils.hooks.RemovableHandle]) -> None:
    for hook in hooks:
        hook.remove()
