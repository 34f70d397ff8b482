# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds the `split` that a split_concat_func stands for, by calling it on indices."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import paddle
from numpy.typing import NDArray

from dtopt.optimizer.specs import Shape

from .slices import Slicing
from .stream import no_grad_or_amp

SplitFunction = Callable[[paddle.Tensor, Callable[..., paddle.Tensor]], paddle.Tensor]
Indices = NDArray[Any]

_EXACT_IN_F32 = 2**24
# Of a larger stack, two layers stand for all.
_MOST_ELEMENTS = 2**26


class Cut(NamedTuple):
    split: tuple[int, ...] | None
    dim: int
    join: bool
    is_transposed: bool


class _Block(NamedTuple):
    layer: int
    rows: Indices
    columns: Indices
    is_transposed: bool


class _UnsupportedSplitError(Exception):
    """Says what the function does that no split can."""


class SplitFinder:
    """It calls a function once for each shape, as a model's layers repeat."""

    def __init__(self) -> None:
        self._known: dict[object, Cut] = {}

    def find(self, name: str, function: SplitFunction, shape: Shape) -> Cut:
        key = _identity_of(function), shape
        if key not in self._known:
            try:
                self._known[key] = _cut_of(function, shape)
            except _UnsupportedSplitError as problem:
                raise ValueError(
                    f"the split_concat_func of {name!r} {problem}. It may cut all "
                    "matrices alike into whole rows or whole columns, join those of a "
                    "pattern that repeats, and put the results back in their places"
                ) from problem.__cause__
        return self._known[key]

    def find_sliced(
        self, name: str, function: SplitFunction, shape: Shape, slicing: Slicing
    ) -> Cut:
        """The split of the whole tensor, from a function that is for its slice."""
        own = self.find(name, function, shape)
        is_across = slicing.axis == len(shape) - 2 + own.dim
        if not (own.split and is_across) or own.join:
            return own
        try:
            whole = self.find(name, function, slicing.whole(shape))
        except ValueError:
            return own
        # Pieces that grow with the matrix, as halves do, are shares of larger ones.
        if whole.split != tuple(size * len(slicing.ranks) for size in own.split):
            return own
        if slicing.is_gathered:
            return whole
        repeats = shape[slicing.axis] // sum(own.split)
        return own._replace(split=own.split * repeats, join=True)


def _identity_of(function: SplitFunction) -> object:
    if isinstance(function, partial):
        bound = repr((function.args, function.keywords))
        # A long array is printed with a gap.
        if "..." not in bound:
            return id(function.func), bound
    return id(function)


def _cut_of(function: SplitFunction, shape: Shape) -> Cut:
    if not 1 < len(shape) < 4:
        raise _UnsupportedSplitError(
            f"is for the shape {shape}, which is not a matrix or stack"
        )
    if not math.prod(shape):
        return Cut(None, 0, False, False)
    if len(shape) == 3 and math.prod(shape) > _MOST_ELEMENTS:
        shape = (min(shape[0], 2), *shape[1:])
    blocks = _call(function, shape)
    layers, rows, columns = (1, *shape)[-3:]
    if len({block.is_transposed for block in blocks}) > 1:
        raise _UnsupportedSplitError("transposes only some of its pieces")
    dim = int(any(len(block.columns) < columns for block in blocks))
    # For each line of each layer, the first line of its block.
    firsts = np.full((layers, (rows, columns)[dim]), -1)
    for block in blocks:
        lines = block.columns if dim else block.rows
        if dim and len(block.rows) < rows:
            raise _UnsupportedSplitError("cuts both rows and columns")
        if (firsts[block.layer, lines] >= 0).any():
            raise _UnsupportedSplitError("has elements in two pieces")
        firsts[block.layer, lines] = lines.min()
    if (firsts != firsts[0]).any():
        raise _UnsupportedSplitError("cuts the matrices of a stack in different ways")
    split, join = _pattern_of(firsts[0])
    return Cut(split, dim, join, blocks[0].is_transposed)


def _call(function: SplitFunction, shape: Shape) -> list[_Block]:
    size, blocks = math.prod(shape), list[_Block]()

    def note(piece: paddle.Tensor) -> paddle.Tensor:
        blocks.extend(_blocks_in(piece.numpy(), shape))
        return -1 - piece

    dtype = np.float32 if size <= _EXACT_IN_F32 else np.int32
    indices = np.arange(size, dtype=dtype).reshape(shape)
    try:
        with no_grad_or_amp():
            result = function(paddle.to_tensor(indices), note).numpy()
    except _UnsupportedSplitError:
        raise
    except Exception as problem:
        raise _UnsupportedSplitError(
            f"fails on indices of the shape {shape} ({problem!r})"
        ) from problem
    if not np.array_equal(result, -1 - indices):
        raise _UnsupportedSplitError("leaves out, moves or changes some of the results")
    return blocks


def _blocks_in(piece: Indices, shape: Shape) -> Iterator[_Block]:
    """The order of a block's rows and columns does not matter to Muon."""
    rows, columns = shape[-2:]
    if piece.ndim < 2 or not piece.size:
        raise _UnsupportedSplitError(f"has a piece of the shape {piece.shape}")
    for matrix in piece.reshape(-1, *piece.shape[-2:]):
        down, across = matrix[:, 0].astype(np.int64), matrix[0].astype(np.int64)
        is_transposed = bool(np.ptp(down % columns) or np.ptp(across // columns))
        if is_transposed:
            down, across = across, down
        layers, own_rows = np.divmod(down // columns, rows)
        wanted = (down - down % columns)[:, None] + across % columns
        if not np.array_equal(matrix.T if is_transposed else matrix, wanted) or not (
            0 <= wanted.min() <= wanted.max() < math.prod(shape)
        ):
            raise _UnsupportedSplitError("reshapes or changes a piece")
        if np.ptp(layers):
            raise _UnsupportedSplitError("joins several matrices of a stack")
        yield _Block(int(layers[0]), own_rows, across % columns, is_transposed)


def _pattern_of(firsts: Indices) -> tuple[tuple[int, ...] | None, bool]:
    starts = np.flatnonzero(np.diff(firsts, prepend=-1))
    lengths, owners = np.diff(starts, append=len(firsts)), firsts[starts]
    count = len(set(owners))

    def repeats(runs: Indices, period: int) -> bool:
        return (
            not len(runs) % period and (runs.reshape(-1, period) == runs[:period]).all()
        )

    if count == 1:
        return None, False
    if count == len(owners):
        period = next(n for n in range(1, count + 1) if repeats(lengths, n))
        return tuple(lengths[:period].tolist()), False
    if not (repeats(lengths, count) and repeats(owners, count)):
        raise _UnsupportedSplitError(
            "joins parts that are not those of one repeated pattern"
        )
    return tuple(lengths[:count].tolist()), True
