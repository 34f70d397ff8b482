# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds tensors that share memory."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

from .framework import Tensor

Span = tuple[int, int]
"""The address of the first byte, and of the one after the last."""


def size_in_bytes(tensor: Tensor) -> int:
    return int(math.prod(tensor.shape) * tensor.element_size())


def span_with(tensor: Tensor, strides: Sequence[int]) -> Span:
    if 0 in tensor.shape:
        return 0, 0
    steps = zip(tensor.shape, strides, strict=True)
    elements = 1 + sum((size - 1) * stride for size, stride in steps)
    return tensor.data_ptr(), tensor.data_ptr() + elements * tensor.element_size()


class Spans:
    """The address ranges of some disjoint tensors."""

    def __init__(
        self, span_of: Callable[[Tensor], Span], tensors: Iterable[Tensor]
    ) -> None:
        self._span_of = span_of
        spans = ((span_of(tensor), tensor) for tensor in tensors)
        self._known = sorted(spans, key=lambda pair: pair[0])

    def overlapping(self, tensor: Tensor) -> Iterator[Tensor]:
        first, end = self._span_of(tensor)
        place = bisect_left(self._known, end, key=lambda pair: pair[0][0])
        while place and self._known[place - 1][0][1] > first:
            place -= 1
            yield self._known[place][1]

    def contains(self, tensor: Tensor) -> bool:
        """Whether it lies wholly in one of them."""
        first, end = self._span_of(tensor)
        spans = map(self._span_of, self.overlapping(tensor))
        return any(start <= first and end <= stop for start, stop in spans)


def find_overlap(named: Sequence[tuple[str, Tensor]]) -> str | None:
    """Each would be stepped from the old values, and the last write would win."""
    starts = {name: p.data_ptr() for name, p in named if size_in_bytes(p)}
    sizes = {name: size_in_bytes(p) for name, p in named if p.is_contiguous()}
    for other, name in pairwise(sorted(starts, key=starts.__getitem__)):
        if starts[name] - starts[other] < sizes.get(other, 1):
            return (
                f"{other!r} and {name!r} are two parameters in one memory, which "
                "would be updated separately; tie them by assigning the parameter, not "
                "its data"
            )
    return None
