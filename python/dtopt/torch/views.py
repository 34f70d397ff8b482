"""Keeps a model's parameters and gradients in the buckets, whatever is done to them."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, count
from operator import attrgetter, is_not, ne, not_, or_

import torch

from ..diagnostics import Error
from ..job import LiveParam


@dataclass(frozen=True)
class Piece:
    """A run of a flattened parameter whose state this rank keeps."""

    elements: slice
    state: dict[str, torch.Tensor]


class Slot:
    """A parameter and its place in the buckets.

    The model gets views of its own, since it can point those at other memory.
    """

    def __init__(self, name: str, param: torch.Tensor, live: LiveParam) -> None:
        self.name, self.param, self.live = name, param, live
        self.data = torch.from_dlpack(live.data)
        self.gradient = torch.from_dlpack(live.gradient)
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

    @property
    def has_left(self) -> bool:
        param = self.param
        is_there = param.data_ptr() == self.data.data_ptr() and param.is_contiguous()
        return bool(self.data.numel() and not is_there)

    @property
    def is_master_stale(self) -> bool:
        return self.has_master and self.param._version != self.matched_at

    def copy_value(self) -> None:
        param = self.param
        if _form(param) != _form(self.data):
            raise Error(
                f"{self.name!r} has become {param.dtype} {tuple(param.shape)} on "
                f"{param.device}; move or cast a model before making its optimizer"
            )
        self.data.copy_(param.detach())

    def take_value(self) -> None:
        self.copy_value()
        self.param.data = torch.from_dlpack(self.live.data)
        self.matched_at = -1

    def match_master(self) -> None:
        """Takes in what has been written. Elsewhere the master keeps its low bits."""
        for piece in self.pieces if self.has_master else ():
            master, value = piece.state["master"], self.data.view(-1)[piece.elements]
            torch.where(master.to(value.dtype) == value, master, value, out=master)


def _form(tensor: torch.Tensor) -> object:
    return tensor.shape, tensor.dtype, tensor.device


class Views:
    """The method `on_gradient` hears of each gradient that a backward pass ends.

    What runs in each step loops in C, as a model may have thousands of parameters.
    """

    def __init__(
        self, slots: Sequence[Slot], on_gradient: Callable[[Slot], None]
    ) -> None:
        self.slots = slots
        # With a cycle, only the garbage collector would free the buckets.
        self._on_gradient = weakref.WeakMethod(on_gradient)
        self._params = [slot.param for slot in slots]
        self._lent = [torch.from_dlpack(slot.live.gradient) for slot in slots]
        self._addresses = [slot.data.data_ptr() for slot in slots]
        self._gradient_addresses = [slot.gradient.data_ptr() for slot in slots]
        self._mastered = [slot for slot in slots if slot.has_master]
        # They have a `.grad` only because it was put there.
        self._untouched: set[int] = set()
        hooks = []
        for index, slot in enumerate(slots):
            param, before = slot.param, slot.param.grad
            slot.take_value()
            param.grad = None
            if slot.gradient.dtype != getattr(param, "grad_dtype", param.dtype):
                param.grad_dtype = slot.gradient.dtype
            param.grad = self._lent[index]
            if before is None:
                self._untouched.add(index)
            else:
                self._take_gradient(index, before)
            hook = partial(_after_backward, weakref.ref(self), index)
            is_trained, param.requires_grad = param.requires_grad, True
            hooks.append(param.register_post_accumulate_grad_hook(hook))
            param.requires_grad = is_trained
        self.release = weakref.finalize(self, _remove, hooks)

    def _lend_gradient(self, index: int) -> None:
        if self._lent[index].data_ptr() != self._gradient_addresses[index]:
            self._lent[index] = torch.from_dlpack(self.slots[index].live.gradient)
        self._params[index].grad = self._lent[index]

    def _take_gradient(self, index: int, gradient: torch.Tensor) -> None:
        own = self.slots[index].gradient
        if gradient.is_sparse:
            own.zero_().add_(gradient)
        elif gradient.data_ptr() != own.data_ptr():
            own.copy_(gradient.detach())
        elif not gradient.is_contiguous():
            own.copy_(gradient.detach().clone())
        self._lend_gradient(index)

    def after_backward(self, index: int) -> None:
        slot = self.slots[index]
        gradient = slot.param.grad
        # Another optimizer may have taken the parameter over.
        if gradient is None or gradient.requires_grad or slot.has_left:
            return
        self._untouched.discard(index)
        self._take_gradient(index, gradient)
        if on_gradient := self._on_gradient():
            on_gradient(slot)

    def _find_leavers(self) -> list[Slot]:
        moved = map(ne, map(torch.Tensor.data_ptr, self._params), self._addresses)
        turned = map(not_, map(torch.Tensor.is_contiguous, self._params))
        left = [s for s in compress(self.slots, map(or_, moved, turned)) if s.has_left]
        # One may have taken another's place, which is about to be overwritten.
        places = set(self._addresses) if left else ()
        for slot in left:
            if slot.param.data_ptr() in places:
                slot.param.data = slot.param.data.clone()
        return left

    def collect_values(self) -> None:
        """Makes the buckets and master copies hold what the parameters do."""
        for slot in self._find_leavers():
            slot.take_value()
        for slot in self._mastered:
            if slot.is_master_stale:
                slot.match_master()
                slot.matched_at = slot.param._version

    @contextlib.contextmanager
    def showing_values(self) -> Iterator[None]:
        """The same for a while. The model may hold an average that it will swap out."""
        tensors = [slot.data for slot in self._find_leavers()]
        changed = [slot for slot in self.slots if slot.has_left or slot.is_master_stale]
        tensors += [
            p.state["master"] for s in changed if s.has_master for p in s.pieces
        ]
        originals = [tensor.to("cpu", copy=True) for tensor in tensors]
        try:
            for slot in changed:
                if slot.has_left:
                    slot.copy_value()
                slot.match_master()
            yield
        finally:
            for tensor, original in zip(tensors, originals, strict=True):
                tensor.copy_(original)

    def collect_gradients(self) -> list[int]:
        """Makes the buckets hold the gradients, and gives those that are None."""
        self.drop_untouched()
        unused = []
        replaced = map(is_not, map(attrgetter("grad"), self._params), self._lent)
        moved = map(
            ne, map(torch.Tensor.data_ptr, self._lent), self._gradient_addresses
        )
        for index in compress(count(), map(or_, replaced, moved)):
            if (gradient := self._params[index].grad) is None:
                self.slots[index].gradient.zero_()
                unused.append(index)
            else:
                self._take_gradient(index, gradient)
        return unused

    def drop_untouched(self) -> None:
        """As in PyTorch, a parameter has no gradient until something gives it one."""
        while self._untouched:
            index = self._untouched.pop()
            param, lent = self._params[index], self._lent[index]
            if param.grad is lent and lent._version == 0 and not lent.any():
                param.grad = None

    def distrust_masters(self) -> None:
        """For writes through `.data`, which leave no trace."""
        for slot in self._mastered:
            slot.matched_at = -1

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
                slot.gradient.zero_()
                self._lend_gradient(index)

    def give_back(self) -> None:
        """Moves the parameters out of the buckets."""
        for slot in self.slots:
            slot.param.grad = None
            if not slot.has_left:
                slot.param.data = slot.data.clone()


def _after_backward(views: weakref.ref[Views], index: int, _: torch.Tensor) -> None:
    if alive := views():
        alive.after_backward(index)


def _remove(hooks: list[torch.utils.hooks.RemovableHandle]) -> None:
    for hook in hooks:
        hook.remove()
