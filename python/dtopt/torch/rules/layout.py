# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Follows the weight's rows and columns through views, broadcasts and reductions.

Sizes alone would not tell them apart in a square matrix. So each dimension of a tensor
lists the *spans* that it is made of, and a view only regroups those.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dtopt.ir.rule import NUMBER, WHOLE, Extents

from .writer import WEIGHT, Constant, Expr, Node, UnsupportedError, Writer


class Span(NamedTuple):
    """A dimension of the weight, or with no extent one along which a value repeats."""

    size: int
    extent: str | None = None
    part: int = 0
    """The columns of a filter are several dimensions."""
    axis: int = 0
    """In the value's type in the IR."""


Dims = tuple[tuple[Span, ...], ...]
"""A dimension of size 1 has no span."""


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. Its type in the IR may have further extents of size 1."""

    expr: Node | Constant
    dims: Dims


def dims_of_weight(shape: Sequence[int]) -> Dims:
    parts = iter(range(len(shape)))
    return tuple(
        ()
        if size == 1
        else (Span(size, "columns", next(parts), 1) if dim else Span(size, "rows"),)
        for dim, size in enumerate(shape)
    )


def repeating(shape: Iterable[int]) -> Dims:
    return tuple(() if size == 1 else (Span(size),) for size in shape)


def spans_of(dims: Iterable[Sequence[Span]]) -> list[Span]:
    return [span for dim in dims for span in dim]


def size_of(spans: Iterable[Span]) -> int:
    return math.prod(span.size for span in spans)


def extents_of(dims: Dims) -> Extents:
    by_axis = {span.axis: span.extent for span in spans_of(dims) if span.extent}
    return by_axis.get(0, "1"), by_axis.get(1, "1")


def regroup(spans: Sequence[Span], shape: Iterable[int]) -> Dims:
    left, dims = list(spans), []
    for size in shape:
        dim: list[Span] = []
        while (missing := size // size_of(dim)) > 1 and left:
            span = left.pop(0)
            if not span.extent and span.size > missing and span.size % missing == 0:
                left.insert(0, Span(span.size // missing))
                span = Span(missing)
            dim.append(span)
        if size_of(dim) != size:
            break
        dims.append(tuple(dim))
    else:
        if not left:
            return tuple(dims)
    raise UnsupportedError(
        "this cuts the weight's rows or columns into blocks; give the group a "
        '"split", and the rule sees each block as a matrix'
    )


def with_axes(dims: Dims) -> Dims:
    """Rows come first. Only a square value has its axes in the order of its spans."""
    lines = [span.extent for span in spans_of(dims) if span.extent and not span.part]
    if len(lines) > 2:
        raise UnsupportedError(
            "this broadcasts to a tensor of three dimensions, and a rule's values have "
            "two; use a matrix product"
        )
    is_square, seen = len(lines) > len(set(lines)), set()

    def place(span: Span) -> Span:
        axis = span[:3] in seen if is_square else span.extent == "columns"
        seen.add(span[:3])
        return span._replace(axis=int(axis)) if span.extent else span

    return tuple(tuple(map(place, dim)) for dim in dims)


def _broadcast_dim(a: Sequence[Span], b: Sequence[Span]) -> tuple[Span, ...]:
    for one, other in (a, b), (b, a):
        if size_of(one) <= size_of(other) and not any(span.extent for span in one):
            return tuple(other)
    if [span.size for span in a] == [span.size for span in b] and all(
        x[:3] == y[:3] or not (x.extent and y.extent) for x, y in zip(a, b, strict=True)
    ):
        return tuple(x if x.extent else y for x, y in zip(a, b, strict=True))
    raise UnsupportedError(
        "this pairs the weight's rows with its columns, which only a square weight "
        "allows; is a transpose or a keepdim=True missing?"
    )


def broadcast(all_dims: Iterable[Dims]) -> Dims:
    joined: Dims = ()
    for dims in all_dims:
        rank = max(len(joined), len(dims))
        joined = tuple(map(_broadcast_dim, _padded(joined, rank), _padded(dims, rank)))
    return with_axes(joined)


def _padded(dims: Dims, rank: int) -> Dims:
    return ((),) * (rank - len(dims)) + dims


def state_layouts(weight: Dims, shape: Sequence[int]) -> Iterator[Dims]:
    """The ways in which a tensor of this shape can be a state, the likeliest first."""
    rows, columns = spans_of(weight[:1]), spans_of(weight[1:])
    lines = [columns, rows] if len(shape) > 1 and shape[0] == 1 else [rows, columns]
    squares = [rows + rows, columns + columns]
    for spans in [rows + columns, [], *lines, columns + rows, *squares]:
        if size_of(spans) == math.prod(shape):
            try:
                yield with_axes(regroup(spans, shape))
            except UnsupportedError:
                continue


class Layouts:
    """Builds the ops that make a value's type in the IR what another op needs."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def transpose(self, node: Node) -> Node:
        text = f"dtopt.transpose {node.name} : {node.type}"
        return self._writer.op(text, (node.extents[1], node.extents[0]))

    def aggregate(self, kind: str, node: Node, axes: Collection[int]) -> Node:
        height, width = (
            "1" if axis in axes else extent for axis, extent in enumerate(node.extents)
        )
        per = " per row" if height != "1" else " per column" if width != "1" else ""
        text = f"dtopt.aggregate {kind} {node.name}{per} : {node.type}"
        return self._writer.op(text, (height, width))

    def within(self, expr: Node | Constant, extents: Extents) -> Node | Constant:
        """Without the extents of size 1 that are not among these."""
        if isinstance(expr, Constant):
            return expr
        extra = [a for a in (0, 1) if expr.extents[a] not in ("1", extents[a])]
        return self.aggregate("sum", expr, extra) if extra else expr

    def filling(self, expr: Expr, extents: Extents) -> Node:
        """With all of these extents. A constant, for one, has none of its own."""
        node = self._writer.node(expr)
        lacking = [a for a in (0, 1) if extents[a] not in ("1", node.extents[a])]
        if not lacking:
            return node
        if extents == WHOLE:
            return self._writer.node(node, [WEIGHT])
        lines = []
        for axis in lacking:
            own = int(extents[axis] == "columns")
            line = self.aggregate("sum", WEIGHT, [1 - own])
            lines.append(line if own == axis else self.transpose(line))
        return self._writer.node(node, lines)

    def exact(self, value: Value) -> Node:
        extents = extents_of(value.dims)
        return self.filling(self.within(value.expr, extents), extents)

    def align(self, value: Value, dims: Dims) -> Node | Constant:
        """For an elementwise op whose result has `dims`."""
        pairs = zip(_padded(value.dims, len(dims)), dims, strict=True)
        is_transposed = any(
            own.extent and own.axis != wanted.axis
            for ours, theirs in pairs
            for own, wanted in zip(ours, theirs, strict=False)
        )
        height, width = extents_of(dims)
        if not is_transposed and height != "columns" and width != "rows":
            return value.expr
        expr = self.within(value.expr, extents_of(value.dims))
        if is_transposed and isinstance(expr, Node) and expr.extents != NUMBER:
            return self.transpose(expr)
        return expr
