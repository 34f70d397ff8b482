# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Records a function as a graph of ATen ops that change nothing in place."""

import contextlib
import math
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from types import FrameType
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import fx
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
)
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx

from dtopt import paths
from dtopt.diagnostics import CompileError, Diagnostic, Location

from .writer import UnsupportedError

READS_SHAPE = "reads_shape"
"""In a graph's `meta`: whether the function has asked for a tensor's size or rank."""

_OWN = f"{paths.PACKAGE}{os.sep}"
_LIBRARIES = (
    *(package.__path__[0] + os.sep for package in (torch, np)),
    _OWN,
    contextlib.__file__,
)
_KEEP_TENSOR = (
    "needs a tensor's value in Python, but the rule is traced once for all steps. Keep "
    "it a tensor: x.sqrt() for math.sqrt(x), and x.clamp(min=1) for max(x, 1)"
)
_IN_MATH = ("sqrt", "pow", "exp", "log", "log2", "log10", "log1p", "cos", "sin", "tanh")
_REFUSALS = {
    "__bool__": (
        "this branches on a tensor's value, as `if`, `max` and `min` do, but the rule "
        "is traced once for all steps, and `step` and the group's floats are tensors "
        "too. Use torch.where, torch.maximum or clamp, or a keyword that is a bool"
    ),
    **{
        name: f"{name.strip('_')}() {_KEEP_TENSOR}"
        for name in ("item", "tolist", "__float__", "__int__", "__index__")
    },
    # These would show memory that a traced tensor does not have.
    **dict.fromkeys(
        ("numpy", "__array__", "__dlpack__", "data_ptr", "untyped_storage", "storage"),
        f"NumPy, or whatever else reads the memory, {_KEEP_TENSOR}",
    ),
}


def rule_error(message: str, location: Location) -> CompileError:
    return CompileError([Diagnostic("error", "bad-rule", message, location)])


def _users_line(frames: Iterable[tuple[FrameType, int]]) -> Location | None:
    """The innermost one of the traced function that is in neither PyTorch nor dtopt."""
    found = None
    for frame, line in frames:
        if frame.f_code is _call_on_copies.__code__:
            return found
        if not found and not frame.f_code.co_filename.startswith(_LIBRARIES):
            found = Location(frame.f_code.co_filename, line)
    return None


def _as_tensor(number: Any, like: torch.Tensor) -> Any:
    if number is None or torch.is_tensor(number):
        return number
    return like.new_full((), number)


def _with_tensors(
    function: Callable[..., Any], name: str, args: list[Any], kwargs: dict[str, Any]
) -> Any:
    """Calls an op that takes Python numbers in places where a rule has tensors."""
    op = name.removesuffix("_")
    if op in ("add", "sub", "subtract") and "alpha" in kwargs and len(args) == 2:
        args[1] = args[1] * kwargs.pop("alpha")
    elif op in ("addcmul", "addcdiv") and "value" in kwargs and len(args) > 1:
        args[1] = args[1] * kwargs.pop("value")
    elif op == "addmm" and len(args) == 3:
        args[1] = args[1] * kwargs.pop("alpha", 1)
        beta = kwargs.pop("beta", 1)
        args[0] = args[0] * beta if op == name else args[0].mul_(beta)
    elif op in ("clamp", "clip") and any(
        map(torch.is_tensor, [*args[1:], *kwargs.values()])
    ):
        args[1:] = [_as_tensor(bound, args[0]) for bound in args[1:]]
        kwargs = {key: _as_tensor(bound, args[0]) for key, bound in kwargs.items()}
    elif op in ("full", "full_like", "new_full") and torch.is_tensor(args[-1]):
        return function(*args[:-1], 0.0, **kwargs).copy_(args[-1])
    elif name == "__setitem__" and getattr(args[1], "dtype", None) == torch.bool:
        tensor, mask, value = args
        if mask.shape == tensor.shape and not getattr(value, "ndim", 0):
            return tensor.masked_fill_(mask, value)
    return function(*args, **kwargs)


def _for_each(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """An op such as torch._foreach_add_, on each tensor of its lists."""
    results = []
    for index in range(len(args[0])):
        own = [arg[index] if isinstance(arg, list | tuple) else arg for arg in args]
        keywords = dict(kwargs)
        if name.startswith("addc") and len(own) == 4:
            keywords["value"] = own.pop()
        if name in ("maximum_", "minimum_"):
            results.append(own[0].clamp_(**{{"a": "min", "i": "max"}[name[1]]: own[1]}))
        else:
            method = getattr(torch.Tensor, name)
            results.append(_with_tensors(method, name, own, keywords))
    return results


class _Calls(torch.overrides.TorchFunctionMode):
    """Sees the user's own calls, and gives their nodes the user's lines."""

    def __init__(
        self, graph: fx.Graph, inputs: Iterable[torch.Tensor], meta: dict[str, bool]
    ) -> None:
        super().__init__()
        self._graph, self._meta = graph, meta
        # Optimizers treat the step count and their settings as Python's numbers. These
        # tensors follow from those alone, so `item` may pass them on as they are.
        self._numbers = {tensor for tensor in inputs if tensor.ndim == 0}

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(function, "__name__", "")
        tensors = filter(torch.is_tensor, [*args, *(kwargs or {}).values()])
        is_number = self._numbers.issuperset(tensors)
        if name == "item" and is_number:
            result = args[0].to(torch.float64, copy=True).reshape(())
        elif name in _REFUSALS:
            raise UnsupportedError(_REFUSALS[name])
        elif getattr(function, "__self__", None) is torch.Tensor.data:
            # The tracer does not see what is done through `.data`.
            result = args[0].detach() if name == "__get__" else args[0].copy_(args[1])
        elif name.startswith("_foreach_"):
            result = _for_each(name.removeprefix("_foreach_"), args, kwargs or {})
        else:
            result = _with_tensors(function, name, list(args), dict(kwargs or {}))
        if is_number and torch.is_tensor(result):
            self._numbers.add(result)
        if not is_number and type(result) in (int, torch.Size):
            caller = sys._getframe(1).f_code.co_filename
            self._meta[READS_SHAPE] |= not caller.startswith(_OWN)
        line = _users_line(traceback.walk_stack(sys._getframe()))
        for node in reversed(self._graph.nodes):
            if "origin" in node.meta:
                break
            node.meta["origin"] = line
        return result


def _on_numbers(name: str, plain: Callable[..., float], *args: Any) -> Any:
    """A function of `math`. Other threads, which are not tracing, call it too."""
    if not get_proxy_mode() or not any(map(torch.is_tensor, args)):
        return plain(*args)
    numbers = [arg.item() if torch.is_tensor(arg) else arg for arg in args]
    if name == "log" and len(args) == 2:
        return math.log(numbers[0]) / math.log(numbers[1])
    return getattr(torch, name)(*numbers)


def _explain(problem: Exception) -> str:
    if isinstance(problem, UnsupportedError):
        return str(problem)
    if isinstance(problem, DataDependentOutputException):
        return f"an argument of this call {_KEEP_TENSOR}"
    if isinstance(problem, DynamicOutputShapeException):
        return "the shape of this depends on a tensor's values; use torch.where"
    if "convert all Tensors to FakeTensors" in str(problem):
        return (
            "this uses a tensor from outside the rule, whose later values the rule "
            "would miss; make it a state, or a keyword of the rule"
        )
    return f"{type(problem).__name__}: {problem}"


@contextlib.contextmanager
def _located(fallback: Location) -> Iterator[None]:
    try:
        yield
    except Exception as problem:
        frames = reversed(list(traceback.walk_tb(problem.__traceback__)))
        cause = None if isinstance(problem, UnsupportedError) else problem
        raise rule_error(_explain(problem), _users_line(frames) or fallback) from cause


def _call_on_copies(
    function: Callable[..., Sequence[torch.Tensor]],
    meta: dict[str, bool],
    *inputs: torch.Tensor,
) -> Sequence[torch.Tensor]:
    copies = [tensor.clone() for tensor in inputs]
    # As torch.fx does for its own proxies.
    in_math: dict[str, Any] = {
        name: partial(_on_numbers, name, getattr(math, name)) for name in _IN_MATH
    }
    with (
        mock.patch.multiple(math, **in_math),
        # A function under torch.compile is then traced as it is written.
        torch._dynamo.config.patch(error_on_nested_fx_trace=False),
        _Calls(get_proxy_mode().tracer.graph, copies, meta),
    ):
        return function(*copies)


def trace(
    function: Callable[..., Sequence[torch.Tensor]],
    forms: Sequence[tuple[Sequence[int], torch.dtype]],
    origin: Location,
) -> fx.GraphModule:
    """`forms` has each argument's shape and type. Errors name a line, or `origin`."""
    meta = {READS_SHAPE: False}
    with _located(origin), torch.inference_mode(False), torch.no_grad():
        with FakeTensorMode():
            fakes = [torch.empty(s, dtype=dtype, device="cpu") for s, dtype in forms]
        with torch.autocast("cpu", enabled=False):
            functional = torch.func.functionalize(
                lambda *inputs: _call_on_copies(function, meta, *inputs)
            )
            module = make_fx(functional, tracing_mode="fake")(*fakes)
    module.graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output"))
    module.meta |= meta
    return module
