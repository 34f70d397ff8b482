# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What ATen does to whole tensors, as a rule's ops. Arguments follow its schemas."""

import json
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dtopt import syntax
from dtopt.ir.rule import WHOLE

from . import elementwise, layout
from .layout import Dims, Layouts, Value, size_of, spans_of
from .writer import Constant, Expr, Node, UnsupportedError, Writer


class Operations:
    def __init__(self, writer: Writer, weight: Dims) -> None:
        self._writer, self._weight, self._layouts = writer, weight, Layouts(writer)

    def map(
        self, formula: Callable[..., Expr], *args: object, **kwargs: object
    ) -> Value:
        tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Value)]
        dims = layout.broadcast(tensor.dims for tensor in tensors)

        def element(given: object) -> object:
            if isinstance(given, Value):
                return self._layouts.align(given, dims)
            return Constant(given) if isinstance(given, int | float) else given

        expr = formula(
            *map(element, args), **{k: element(v) for k, v in kwargs.items()}
        )
        return Value(
            expr if isinstance(expr, Constant) else self._writer.node(expr), dims
        )

    def truth(self, x: Value) -> Value:
        return self.map(elementwise.truth, x)

    def transpose(self, x: Value, first: int, second: int) -> Value:
        dims = list(x.dims)
        if dims:
            dims[first], dims[second] = dims[second], dims[first]
        return Value(x.expr, tuple(dims))

    def expand(self, x: Value, sizes: Sequence[int], implicit: bool = False) -> Value:
        given = ((),) * (len(sizes) - len(x.dims)) + x.dims
        repeats = layout.repeating(abs(size) for size in sizes)
        return Value(x.expr, tuple(a or b for a, b in zip(given, repeats, strict=True)))

    def reduce(
        self,
        kind: str,
        x: Value,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
    ) -> Value:
        reduced = _reduced_dims(x, dim)
        gone = spans_of(x.dims[d] for d in reduced)
        dims = tuple(
            () if d in reduced else spans
            for d, spans in enumerate(x.dims)
            if keepdim or d not in reduced
        )
        axes = {span.axis for span in gone if span.extent}
        left = {span.axis for span in spans_of(dims) if span.extent}
        if axes & left:
            raise UnsupportedError(
                "this reduces over some of the weight's columns, which are all of its "
                "dimensions after the first; flatten(1) it first"
            )
        expr: Expr = x.expr
        if axes:
            is_whole = isinstance(expr, Node) and expr.extents == WHOLE
            node = (
                expr if isinstance(expr, Node) and is_whole else self._layouts.exact(x)
            )
            expr = self._layouts.aggregate(kind, node, {0, 1} - left)
        elif kind == "norm":
            expr = elementwise.absolute(expr)
        repeats = size_of(span for span in gone if not span.extent)
        if repeats > 1 and kind in ("sum", "norm"):
            expr = expr * (repeats if kind == "sum" else math.sqrt(repeats))
        return Value(self._writer.node(expr), dims)

    def extreme(self, kind: str, x: Value, *rest: Any, **keys: Any) -> Value:
        if rest and isinstance(rest[0], Value):
            return self.map(elementwise.FORMULAS[f"{kind}imum"], x, rest[0])
        return self.reduce(kind, x, *rest, **keys)

    def norm(
        self,
        x: Value,
        ord: float | None = 2,
        *rest: Any,
        **keys: Any,
    ) -> Value:
        if ord in (2, None):
            return self.reduce("norm", x, *rest, **keys)
        assert ord is not None
        if ord == 0:
            return self.reduce("sum", self.truth(x), *rest, **keys)
        sizes = self.map(elementwise.absolute, x)
        if math.isinf(ord):
            return self.reduce("max" if ord > 0 else "min", sizes, *rest, **keys)
        powers = self.map(elementwise.power, sizes, ord)
        total = self.reduce("sum", powers, *rest, **keys)
        return self.map(elementwise.power, total, 1 / ord)

    def variance(
        self,
        x: Value,
        dim: Sequence[int] | None = None,
        *,
        correction: float | None = None,
        keepdim: bool = False,
    ) -> Value:
        centred = self.map(operator.sub, x, self.reduce("mean", x, dim, True))
        squares = self.map(operator.mul, centred, centred)
        count = size_of(spans_of(x.dims[d] for d in _reduced_dims(x, dim)))
        free = max(count - (1 if correction is None else correction), 0)
        return self.map(
            operator.truediv, self.reduce("sum", squares, dim, keepdim), free
        )

    def _matrix(
        self, x: Value, height: Sequence[layout.Span], width: Sequence[layout.Span]
    ) -> Node:
        """With exactly these as its two extents."""
        axes = [{span.axis for span in spans} for spans in (height, width)]
        if (
            axes[0] & axes[1]
            or max(map(len, axes)) > 1
            or not all(span.extent for span in spans_of(x.dims))
        ):
            raise UnsupportedError(
                "a product's operands are matrices and vectors along the weight's rows "
                "and columns; write this one as a sum of elementwise products"
            )
        node = self._layouts.exact(x)
        return self._layouts.transpose(node) if 1 in axes[0] or 0 in axes[1] else node

    def matmul(self, a: Value, b: Value) -> Value:
        if len(a.dims) == 3:
            if a.dims[0]:
                raise UnsupportedError("a rule cannot multiply batches of matrices")
            found = self.matmul(Value(a.expr, a.dims[1:]), Value(b.expr, b.dims[1:]))
            return Value(found.expr, ((), *found.dims))
        rows, columns = a.dims[:-1], b.dims[1:]
        inner = layout.broadcast([a.dims[-1:], b.dims[:1]])
        if not spans_of(inner):
            left = Value(a.expr, (*rows, *[()] * len(columns)))
            return self.map(operator.mul, left, Value(b.expr, columns))
        if not spans_of(rows) or not spans_of(columns):
            # With a vector it is an aggregate, for which a matrix may be cut.
            left = Value(a.expr, (*a.dims, *[()] * len(columns)))
            return self.reduce("sum", self.map(operator.mul, left, b), len(rows))
        first, second = self._matrix(a, *a.dims), self._matrix(b, *b.dims)
        product = self._writer.op(
            f"dtopt.matmul {first.name}, {second.name} : {first.type}, {second.type}",
            (first.extents[0], second.extents[1]),
        )
        dims = tuple(
            tuple(span._replace(axis=axis) for span in spans)
            for axis, spans in enumerate(rows + columns)
        )
        return Value(product, dims)

    def orthogonalize(self, x: Value, encoded: str) -> Value:
        lines = [spans_of(self._weight[:1]), spans_of(self._weight[1:])]
        if sorted(_lines(x.dims)) != sorted(_lines(lines)):
            raise UnsupportedError(
                "orthogonalize takes a matrix with the weight's rows and columns, or "
                "its transpose; give it a filter as x.flatten(1)"
            )
        dims = layout.with_axes(x.dims)
        node = self._layouts.filling(self._layouts.align(x, dims), WHOLE)
        attributes, dtype = json.loads(encoded)
        attributes["iteration_type"] = dtype and syntax.Raw(dtype)
        text = f"{node.name}{syntax.attributes(attributes)} : {node.type}"
        return Value(self._writer.op(f"dtopt.orthogonalize {text}", WHOLE), dims)


def _lines(dims: Sequence[Sequence[layout.Span]]) -> Iterator[list[str]]:
    return (sorted(f"{span.extent} {span.part}" for span in dim) for dim in dims)


def _reduced_dims(x: Value, dim: int | Sequence[int] | None) -> set[int]:
    rank, listed = len(x.dims), [dim] if isinstance(dim, int) else dim
    return {d % rank for d in listed} if listed and rank else set(range(rank))
