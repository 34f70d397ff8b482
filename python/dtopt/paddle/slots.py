"""Keeps a model's parameters and gradients in the buckets, whatever is done to them."""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from functools import partial

import paddle

from ..diagnostics import Error
from ..job import LiveParam


class Slot:
    """A parameter and its place in the buckets."""

    def __init__(self, name: str, param: paddle.Tensor, live: LiveParam) -> None:
        self.name, self.param, self.live = name, param, live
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
        self.take_value()
        self.collect_gradient()
        # Paddle cannot remove a hook, so each parameter gets one for all its slots.
        if not hasattr(param, "_dtopt_slot"):
            param._dtopt_slot = _Latest()
            is_frozen, param.stop_gradient = param.stop_gradient, False
            param._register_backward_hook(partial(_after_backward, param._dtopt_slot))
            param.stop_gradient = is_frozen
        param._dtopt_slot.slot = weakref.ref(self)

    @property
    def has_left(self) -> bool:
        param = self.param
        is_there = param.data_ptr() == self.data.data_ptr() and param.is_contiguous()
        return bool(self.data.size and not is_there)

    def check_fits(self) -> None:
        """Another type only takes a new compilation."""
        param, data = self.param, self.data
        if (param.shape, str(param.place)) != (data.shape, str(data.place)):
            raise Error(
                f"{self.name!r} has become {list(param.shape)} on {param.place}; move "
                "or resize a model before making its optimizer"
            )

    def take_value(self) -> None:
        if self.data.size:
            assign(self.data, self.param)
            paddle.from_dlpack(self.live.data)._share_underline_tensor_to(self.param)

    def matched_masters(self) -> Iterator[tuple[paddle.Tensor, paddle.Tensor]]:
        """Each piece of the master copy, and what it is with the writes taken in.

        set_value and set_state_dict leave no trace, so only the values can tell.
        """
        for elements, state in self.pieces if self.has_master else ():
            master = state["master"]
            value = self.data.reshape([-1])[elements].astype(master.dtype)
            rounded = master.astype(self.data.dtype).astype(master.dtype)
            yield master, paddle.where(rounded == value, master, value)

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
            and gradient.shape == self.gradient.shape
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


def _find_leavers(slots: Sequence[Slot]) -> list[Slot]:
    left = [slot for slot in slots if slot.has_left]
    # One may have taken another's place, which is about to be overwritten.
    places = {slot.data.data_ptr() for slot in slots} if left else set()
    for slot in left:
        slot.check_fits()
        if slot.param.data_ptr() in places:
            slot.param.detach().clone()._share_underline_tensor_to(slot.param)
    return left


def collect_values(slots: Sequence[Slot]) -> None:
    """Makes the buckets and master copies hold what the parameters do."""
    for slot in _find_leavers(slots):
        slot.take_value()
    for slot in slots:
        for master, matched in slot.matched_masters():
            assign(master, matched)


@contextlib.contextmanager
def showing_values(slots: Sequence[Slot]) -> Iterator[None]:
    """The same for a while. The model may hold an average that it will swap out."""
    with contextlib.ExitStack() as afterwards:

        def show(own: paddle.Tensor, value: paddle.Tensor) -> None:
            afterwards.callback(assign, own, own._copy_to(paddle.CPUPlace(), True))
            assign(own, value)

        for slot in _find_leavers(slots):
            show(slot.data, slot.param)
        for slot in slots:
            for master, matched in slot.matched_masters():
                if not paddle.equal_all(master, matched):
                    show(master, matched)
        yield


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
    value = source.detach().astype(target.dtype).contiguous()
    if not value.place._equals(target.place):
        value = value._copy_to(target.place, True)
    target.copy_(value, True)


def clear_gradient(param: paddle.Tensor, set_to_zero: bool) -> None:
    param.clear_gradient(set_to_zero)
    if (main := getattr(param, "main_grad", None)) is not None:
        param.main_grad = main.zero_() if set_to_zero else None
