# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Defers work on a tensor until Python next uses its elements.

Meanwhile the tensor has a subclass of its class. Compiled code does not see that.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

_T = torch.Tensor
_ATTRIBUTES = (_T.shape, _T.dtype, _T.device, _T.layout, _T.ndim, _T.is_cuda, _T.is_cpu)
_OF_AUTOGRAD = (_T.grad, _T.grad_fn, _T.requires_grad, _T.is_leaf, _T._version)
_WITHOUT_ELEMENTS = {
    *(attribute.__get__ for attribute in _ATTRIBUTES + _OF_AUTOGRAD),
    *(_T.grad.__set__, _T.size, _T.numel, _T.is_floating_point, _T.stride),
}


class FirstUseHook:
    """`work` gets each hooked tensor once, before its first use.

    `note_forward` gets it afterwards, if autograd has recorded that use.
    """

    def __init__(
        self,
        base: type,
        work: Callable[[torch.Tensor], object],
        note_forward: Callable[[torch.Tensor], object] = lambda _: None,
    ) -> None:
        def intercept(
            _: type,
            function: Callable[..., object],
            __: object,
            args: Sequence[object] = (),
            kwargs: dict[str, object] | None = None,
        ) -> object:
            if function in _WITHOUT_ELEMENTS:
                with torch._C.DisableTorchFunctionSubclass():
                    return function(*args, **kwargs or {})
            hooked = list(filter(self.has, tree_leaves((args, kwargs))))
            for tensor in hooked:
                self.end(tensor)
            result = function(*args, **kwargs or {})
            if any(
                getattr(leaf, "requires_grad", False) for leaf in tree_leaves(result)
            ):
                for tensor in hooked:
                    note_forward(tensor)
            return result

        def after_end(name: str) -> Callable[..., object]:
            """These look at the class before they use the elements."""

            def method(tensor: torch.Tensor, *args: object) -> object:
                self.end(tensor)
                return getattr(tensor, name)(*args)

            return method

        members: dict[str, Any] = {"__torch_function__": classmethod(intercept)}
        members |= {n: after_end(n) for n in ("__deepcopy__", "__reduce_ex__")}
        self._base, self._work, self._lock = base, work, threading.RLock()
        self._subclass = type(base.__name__, (base,), members)

    def begin(self, tensor: torch.Tensor) -> torch.Tensor:
        """Hooks a tensor, whose class must be exactly `base`."""
        tensor.__class__ = self._subclass
        return tensor

    def has(self, tensor: object) -> bool:
        return type(tensor) is self._subclass

    def end(self, tensor: Any) -> None:  # noqa: ANN401
        """Does the work now, if it has yet to be done."""
        if type(tensor) is self._subclass:
            # Another thread must not find it plain before the work is done.
            with self._lock:
                if type(tensor) is self._subclass:
                    with torch._C.DisableTorchFunctionSubclass():
                        self._work(tensor)
                    tensor.__class__ = self._base
