"""Keeps a model's parameters and gradients in the buckets, whatever is done to them."""

import weakref
from functools import partial

import paddle

from ..job import LiveParam


class Slot:
    """A parameter and its place in the buckets."""

    def __init__(self, param: paddle.Tensor, live: LiveParam) -> None:
        self.param, self.live = param, live
        self.data = paddle.from_dlpack(live.data)
        self.gradient = paddle.from_dlpack(live.gradient)
        self.pieces = [
            (
                slice(piece.first, piece.first + piece.count),
                {key: paddle.from_dlpack(state) for key, state in piece.state.items()},
            )
            for piece in live.pieces
        ]
        self.has_master = "master" in live.state_names
        self.collect_value()
        self.collect_gradient()
        # Paddle cannot remove a hook, so each parameter gets one for all its slots.
        if not hasattr(param, "_dtopt_slot"):
            param._dtopt_slot = _Latest()
            param._register_backward_hook(partial(_after_backward, param._dtopt_slot))
        param._dtopt_slot.slot = weakref.ref(self)

    def collect_value(self) -> None:
        """Makes the bucket and the master copy hold what the parameter does."""
        if self.param.data_ptr() != self.data.data_ptr() and self.data.size:
            assign(self.data, self.param)
            paddle.from_dlpack(self.live.data)._share_underline_tensor_to(self.param)
        # set_value and set_state_dict leave no trace, so only the values can tell.
        for elements, state in self.pieces if self.has_master else ():
            master = state["master"]
            value = self.data.reshape([-1])[elements].astype(master.dtype)
            rounded = master.astype(self.data.dtype).astype(master.dtype)
            assign(master, paddle.where(rounded == value, master, value))

    def collect_gradient(self) -> bool:
        """Makes the bucket hold the gradient. Gives whether there is one."""
        main = getattr(self.param, "main_grad", None)
        gradient = self.param._grad_ivar() if main is None else main
        if gradient is None or self.param.stop_gradient:
            self.gradient.zero_()
            return False
        if gradient.is_selected_rows():
            self._take_rows(gradient)
        elif main is None and self.can_hold(gradient):
            self.take_over(gradient)
        elif gradient.data_ptr() != self.gradient.data_ptr():
            assign(self.gradient, gradient)
            if main is not None and main.dtype == self.gradient.dtype:
                self.param.main_grad = paddle.from_dlpack(self.live.gradient)
        return True

    def can_hold(self, gradient: paddle.Tensor) -> bool:
        """Whether a view of the bucket can stand in for the parameter's `.grad`."""
        return bool(
            gradient.is_dense()
            and gradient.stop_gradient
            and gradient.dtype == self.gradient.dtype == self.param.dtype
        )

    def take_over(self, gradient: paddle.Tensor) -> None:
        """Moves a gradient into the bucket, where later backward passes add to it."""
        if gradient.data_ptr() != self.gradient.data_ptr() and gradient.size:
            assign(self.gradient, gradient)
            # A view of its own, since clearing a gradient empties its tensor.
            self.param._copy_gradient_from(paddle.from_dlpack(self.live.gradient))

    def _take_rows(self, gradient: paddle.Tensor) -> None:
        self.gradient.zero_()
        if rows := gradient.rows():
            values = gradient._get_tensor_from_selected_rows()
            places = paddle.to_tensor(rows, place=values.place)
            self.gradient.index_add_(places, 0, values.astype(self.gradient.dtype))


class _Latest:
    """The slot of the optimizer that took a parameter last. A copy has none."""

    slot: "weakref.ref[Slot] | None" = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Latest, ()


def _after_backward(latest: _Latest) -> None:
    """After a clear, Paddle gives a gradient new memory, which this frees at once."""
    slot = latest.slot and latest.slot()
    gradient = slot.param._grad_ivar() if slot else None
    if slot and gradient is not None and slot.can_hold(gradient):
        slot.take_over(gradient)


def assign(target: paddle.Tensor, source: paddle.Tensor) -> None:
    """Writes into the target's own memory."""
    target.copy_(source.detach().astype(target.dtype).contiguous(), True)


def clear_gradient(param: paddle.Tensor, set_to_zero: bool) -> None:
    param.clear_gradient(set_to_zero)
    if (main := getattr(param, "main_grad", None)) is not None:
        param.main_grad = main.zero_() if set_to_zero else None
