# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Brings a model's gradients into the buckets, whatever is done to them.

Where dtopt syncs, `.grad` is a view of its bucket. A wrapper's gradient is copied.
"""

import weakref
from functools import partial

import paddle

from dtopt.optimizer.slots import Slot

from .buffers import view_of
from .changes import Change, ChangeTracker
from .framework import write


class Gradient:
    """One parameter's gradient, and its place in the bucket."""

    def __init__(self, slot: Slot, may_track: bool) -> None:
        self.slot, self.param, self.gradient = slot, slot.param, slot.gradient
        self.is_tracked = may_track and len(slot.replicas) > 1 and not slot.is_reduced
        """Whether changes to it after a backward pass are looked for."""
        self.collect()
        # Paddle cannot remove a hook, so each parameter gets one for all its slots.
        if not hasattr(param := slot.param, "_dtopt_slot"):
            param._dtopt_slot = _Latest()
            is_frozen, param.stop_gradient = param.stop_gradient, False
            param._register_grad_hook(partial(_before_backward, param._dtopt_slot))
            param._register_backward_hook(partial(_after_backward, param._dtopt_slot))
            param.stop_gradient = is_frozen
        param._dtopt_slot.slot = weakref.ref(self)

    def _is_in_bucket(self, gradient: paddle.Tensor) -> bool:
        is_there = gradient.is_dense() and gradient._is_initialized()
        return bool(is_there and gradient.data_ptr() == self.gradient.data_ptr())

    def detach_from_buckets(self) -> None:
        """Moves it out of the bucket."""
        gradient = self.param._grad_ivar()
        if gradient is not None and self._is_in_bucket(gradient):
            self.param._copy_gradient_from(gradient.detach().clone())

    def collect(self) -> bool:
        """Makes the bucket hold the gradient. Gives whether there is one."""
        main, gradient = getattr(self.param, "main_grad", None), gradient_of(self.param)
        if gradient is None or self.param.stop_gradient:
            self.gradient.zero_()
            return False
        if self.slot.is_reduced or gradient.is_selected_rows():
            self.copy_gradient(gradient)
        elif main is None and self.can_hold(gradient):
            self.take_over(gradient)
        elif gradient.data_ptr() != self.gradient.data_ptr():
            write(self.gradient, gradient)
            if main is not None and main.dtype == self.gradient.dtype:
                self.param.main_grad = view_of(self.slot.live.gradient)
        return True

    def after_step(self) -> None:
        """The step has zeroed the bucket, in which a gradient may not have fitted."""
        gradient = None if self.slot.is_reduced else gradient_of(self.param)
        if gradient is not None and not self._is_in_bucket(gradient):
            clear_gradient(self.param, set_to_zero=True)
        _latest_of(self.param).tracker.forget()

    def can_hold(self, gradient: paddle.Tensor) -> bool:
        """Whether a view of the bucket can stand in for the parameter's `.grad`."""
        return bool(
            not self.slot.is_reduced
            and gradient.is_dense()
            and gradient.is_leaf
            and gradient.shape == self.gradient.shape
            and gradient.dtype == self.gradient.dtype == self.param.dtype
        )

    def take_over(self, gradient: paddle.Tensor) -> None:
        """Moves a gradient into the bucket, where later backward passes add to it."""
        if gradient.data_ptr() != self.gradient.data_ptr() and gradient.size:
            write(self.gradient, gradient)
            # A view of its own, since clearing a gradient empties its tensor.
            self.param._copy_gradient_from(view_of(self.slot.live.gradient))

    def copy_gradient(self, gradient: paddle.Tensor) -> None:
        if not gradient.is_selected_rows():
            write(self.gradient, gradient)
            return
        self.gradient.zero_()
        if rows := gradient.rows():
            values = gradient._get_tensor_from_selected_rows()
            places = paddle.to_tensor(rows, place=values.place)
            self.gradient.index_add_(places, 0, values.astype(self.gradient.dtype))


class _Latest:
    """The `Gradient` of the optimizer that took a parameter last. A copy has none."""

    def __init__(self) -> None:
        self.slot: weakref.ref[Gradient] | None = None
        self.tracker = ChangeTracker()

    def get(self) -> Gradient | None:
        return self.slot() if self.slot else None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Latest, ()


def _latest_of(param: paddle.Tensor) -> _Latest:
    return getattr(param, "_dtopt_slot", None) or _Latest()


def _before_backward(latest: _Latest, _: paddle.Tensor) -> None:
    if not (slot := latest.get()) or not slot.is_tracked:
        return
    # An earlier hook has added this pass to a main_grad already.
    if not hasattr(slot.param, "main_grad"):
        latest.tracker.before_backward(gradient_of(slot.param))


def _after_backward(latest: _Latest) -> None:
    """After a clear, Paddle gives a gradient new memory, which this frees at once."""
    if not (slot := latest.get()):
        return
    if (own := slot.param._grad_ivar()) is not None and slot.can_hold(own):
        slot.take_over(own)
    if slot.is_tracked:
        latest.tracker.after_backward(gradient_of(slot.param))


def gradient_of(param: paddle.Tensor) -> paddle.Tensor:
    """None if it has none."""
    main = getattr(param, "main_grad", None)
    return param._grad_ivar() if main is None else main


def find_change(param: paddle.Tensor) -> Change:
    return _latest_of(param).tracker.find_change(gradient_of(param))


def clear_gradient(param: paddle.Tensor, set_to_zero: bool) -> None:
    param.clear_gradient(set_to_zero)
    _latest_of(param).tracker.forget()
    if (main := getattr(param, "main_grad", None)) is not None:
        param.main_grad = main.zero_() if set_to_zero else None
