# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Turns a graph of ATen ops into those of a rule."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from dtopt import syntax

from . import elementwise, layout
from .layout import Dims, Value, size_of, spans_of
from .operations import Operations
from .tracing import rule_error
from .writer import Constant, Rounded, UnsupportedError, Writer

_SAME = {"alias", "clone", "contiguous", "detach", "lift_fresh", "_to"}
_RESHAPES = {"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze"}
_PARTS = {"slice", "select"}
_FILLS = {"empty": 0, "zeros": 0, "ones": 1, "full": None, "scalar_tensor": None}
_BLOCKS = 'a rule sees whole rows and columns; for blocks, give the group a "split"'
_ADVICE = {
    ("rand", "normal", "bernoulli", "uniform"): (
        "random numbers would differ between layouts; for stochastic rounding, give "
        "the group state_dtype=torch.bfloat16"
    ),
    (
        "linalg_",
        "_linalg_",
    ): "for a matrix's polar factor, use dtopt.torch.orthogonalize",
    ("slice", "select", "split", "unbind", "cat", "stack", "as_strided"): _BLOCKS,
    ("index", "masked_select", "nonzero", "gather", "scatter"): "use torch.where",
}
_SUPPORTED = (
    "use elementwise ops, comparisons and torch.where; sum, mean, norm, var, amax and "
    "amin over rows, columns or all; transposes and matrix products"
)


def _is_temporary(node: fx.Node) -> bool:
    """PyTorch's composite ops change such tensors in place, below the tracer."""
    return len(node.users) == 1 and not getattr(node.target, "is_view", True)


def _unsupported(name: str) -> UnsupportedError:
    advice = next((v for k, v in _ADVICE.items() if name.startswith(k)), _SUPPORTED)
    return UnsupportedError(f"a rule cannot use {name}; {advice}")


class Translation:
    """`dtype` is the compute type."""

    def __init__(self, writer: Writer, weight: Dims, dtype: torch.dtype) -> None:
        self._writer, self._dtype = writer, dtype
        self._ops = ops = Operations(writer, weight)
        self._special: dict[str, Callable[..., Any]] = {
            "t": lambda x: Value(x.expr, x.dims[::-1]),
            "permute": lambda x, order: Value(x.expr, tuple(x.dims[d] for d in order)),
            "transpose": ops.transpose,
            "expand": ops.expand,
            **{k: partial(ops.reduce, k) for k in ("sum", "mean")},
            **{f"a{k}": partial(ops.reduce, k) for k in ("min", "max")},
            **{k: partial(ops.extreme, k) for k in ("min", "max")},
            "any": lambda x, *rest: ops.reduce("max", ops.truth(x), *rest),
            "all": lambda x, *rest: ops.reduce("min", ops.truth(x), *rest),
            "linalg_vector_norm": ops.norm,
            "norm": ops.norm,
            "var": ops.variance,
            "std": lambda *args, **keys: ops.map(
                elementwise.sqrt, ops.variance(*args, **keys)
            ),
            **dict.fromkeys(("mm", "mv", "dot", "vdot", "bmm"), ops.matmul),
            "addmm": lambda x, a, b: ops.map(operator.add, x, ops.matmul(a, b)),
            "orthogonalize": ops.orthogonalize,
        }

    def run(self, module: fx.GraphModule, inputs: Sequence[Value]) -> list[Value]:
        known = dict(zip(module.graph.nodes, inputs, strict=False))
        *nodes, output = list(module.graph.nodes)[len(inputs) :]
        for node in nodes:
            self._writer.origin = node.meta.get("origin") or self._writer.origin
            try:
                args, kwargs = fx.node.map_arg((node.args, node.kwargs), known.get)
                known[node] = self._translate(module, node, args, dict(kwargs))
            except UnsupportedError as problem:
                raise rule_error(str(problem), self._writer.origin) from None
        return [known[node] for node in output.args[0]]

    def _translate(
        self,
        module: fx.GraphModule,
        node: fx.Node,
        args: Any,
        kwargs: Any,
    ) -> Any:
        if node.op == "get_attr":
            return _literal(getattr(module, node.target))
        if node.target is operator.getitem:
            if args[1] != 0:
                raise _unsupported("the indices of a maximum or minimum")
            return args[0]
        op = str(getattr(node.target, "overloadpacket", node.target)).split(".")[-1]
        name, result = op.removesuffix("_copy"), node.meta.get("val")
        if name.endswith("_") and _is_temporary(node.args[0]):
            name = name.removesuffix("_")
        for key in ("dtype", "layout", "device", "pin_memory", "memory_format"):
            kwargs.pop(key, None)
        if name in _RESHAPES or (name in _PARTS and _count(args[0]) == result.numel()):
            if node.target is torch.ops.aten.view.dtype:
                raise _unsupported("a view of another type")
            dims = layout.regroup(spans_of(args[0].dims), result.shape)
            return Value(args[0].expr, dims)
        if (
            name in ("slice_scatter", "select_scatter")
            and _count(args[1]) == result.numel()
        ):
            dims = layout.regroup(spans_of(args[1].dims), result.shape)
            return Value(args[1].expr, dims)
        value = self._compute(name, result, args, kwargs)
        first = result[0] if isinstance(result, tuple) else result
        if name in (*_SAME, "t", "permute", "transpose", "expand") and (
            first.dtype == node.args[0].meta["val"].dtype
        ):
            return value
        return self._convert(value, first.dtype, is_cast=name in ("_to", "copy"))

    def _compute(
        self,
        name: str,
        result: torch.Tensor,
        args: Any,
        kwargs: Any,
    ) -> Value:
        if name in _SAME:
            same: Value = args[0]
            return same
        if (fill := name.removeprefix("new_").removesuffix("_like")) in _FILLS:
            value = args[-1] if (known := _FILLS[fill]) is None else known
            dims = args[0].dims if "_like" in name else layout.repeating(result.shape)
            return Value(Constant(value), dims)
        if name.startswith("bitwise_") and result.dtype == torch.bool:
            name = name.replace("bitwise_", "logical_")
        if name == "nan_to_num":
            largest = torch.finfo(result.dtype).max
            return self._ops.map(
                partial(elementwise.nan_to_num, largest), *args, **kwargs
            )
        if name in elementwise.FORMULAS:
            return self._ops.map(elementwise.FORMULAS[name], *args, **kwargs)
        if name not in self._special:
            raise _unsupported(name)
        found: Value = self._special[name](*args, **kwargs)
        return found

    def _convert(self, value: Value, dtype: torch.dtype, *, is_cast: bool) -> Value:
        """To what PyTorch's type can hold, where that is less than the compute type."""
        if dtype.is_complex or (dtype.is_floating_point and dtype.itemsize == 1):
            raise UnsupportedError(f"a rule cannot use {dtype}")
        if isinstance(value.expr, Constant) and value.expr.value in (0, 1):
            return value
        if dtype == torch.bool:
            return self._ops.truth(value)
        if not dtype.is_floating_point:
            return (
                self._ops.map(elementwise.FORMULAS["trunc"], value)
                if is_cast
                else value
            )
        if dtype.itemsize >= self._dtype.itemsize:
            return value
        return self._ops.map(lambda x: Rounded(syntax.element_type(dtype), (x,)), value)


def _count(x: Value) -> int:
    return size_of(spans_of(x.dims))


def _literal(tensor: torch.Tensor) -> Value:
    if tensor.numel() != 1:
        raise UnsupportedError(
            "a rule's constant tensors hold one number; use Python's lists and floats"
        )
    return Value(Constant(tensor.item()), ((),) * tensor.ndim)
