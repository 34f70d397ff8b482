# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The gradients of an unwrapped parameter without replicas, on a GPU.

The step reads them where they are. Afterwards they must be zero, but most scripts drop
them unseen. So `.grad` gets new memory, which is zeroed only if something uses it.
"""

import weakref
from collections.abc import Mapping, Sequence

import torch

from .first_use import FirstUseHook


def _zero(gradient: torch.Tensor) -> None:
    gradient.data.zero_()
    _adopt(gradient)


def _adopt(gradient: torch.Tensor) -> None:
    """Marks a gradient that a script or a graph may hold, so it is zeroed in place."""
    gradient._is_optimizers = True


_unzeroed = FirstUseHook(torch.Tensor, _zero)


def before_backward(param: torch.Tensor) -> None:
    """Autograd adds to `.grad` without Python."""
    _unzeroed.end(param.grad)


def _finish(params: Sequence[torch.Tensor]) -> None:
    for param in params:
        before_backward(param)


class UnreplicatedGradients:
    def __init__(self, dtypes: Mapping[torch.Tensor, torch.dtype]) -> None:
        self._dtypes = dtypes
        # They have a `.grad` only because it was put there.
        self._untouched: dict[torch.Tensor, weakref.ref[torch.Tensor]] = {}
        self._from_backward: dict[torch.Tensor, weakref.ref[torch.Tensor]] = {}
        for param, dtype in dtypes.items():
            before, param.grad = param.grad, None
            if dtype != param.grad_dtype:
                param.grad_dtype = dtype
            if before is None:
                self._renew(param)
                self._untouched[param] = weakref.ref(param.grad)
            else:
                param.grad = before.to(dtype)
        self._finish = weakref.finalize(self, _finish, list(dtypes))
        self._finish.atexit = False

    def _renew(self, param: torch.Tensor) -> None:
        param.grad = _unzeroed.begin(
            torch.empty_like(param, dtype=self._dtypes[param], requires_grad=False)
        )

    def after_backward(self, param: torch.Tensor, is_capturing: bool) -> None:
        self._untouched.pop(param, None)
        self._from_backward[param] = weakref.ref(param.grad)
        if is_capturing:
            _adopt(param.grad)

    def drop_untouched(self) -> None:
        """As in PyTorch, a parameter has no gradient until something gives it one."""
        while self._untouched:
            param, given = self._untouched.popitem()
            gradient: torch.Tensor = param.grad
            if gradient is None or id(gradient) != id(given()):
                continue
            if _unzeroed.has(gradient) or not (gradient._version or gradient.any()):
                param.grad = None

    def after_step(self, is_capturing: bool) -> None:
        ours = []
        for param in self._dtypes:
            made = self._from_backward.pop(param, lambda: None)
            if is_capturing and param.grad is not None:
                _adopt(param.grad)
            if hasattr(param.grad, "_is_optimizers"):
                ours.append(param.grad.detach())
            elif param.grad is not None:
                is_made = id(param.grad) == id(made())
                # First, so that the allocator can hand the same memory out again.
                param.grad = None
                if is_made and (held := made()) is not None:
                    _adopt(held)
                    param.grad = held
                    ours.append(held.detach())
                else:
                    self._renew(param)
        if ours:
            torch._foreach_zero_(ours)

    def release(self) -> None:
        self.drop_untouched()
        self._finish()
