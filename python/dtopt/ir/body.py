# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The lines of a function's body, as they are appended."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

from dtopt.ir.origins import Line, Origins
from dtopt.ir.values import Type, Value, format_list, format_types


@dataclass
class Region:
    """A branch, loop or batch. It has its `results` once its block has ended."""

    arguments: tuple[Value, ...] = ()
    results: tuple[Value, ...] = ()
    yielded: tuple[Value, ...] = ()


class Body:
    """Numbers the values, and indents each line by the regions that are open."""

    def __init__(self, origins: Origins) -> None:
        self.lines: list[Line] = []
        self.open: list[Region] = []
        self._origins = origins
        self._numbers = count()

    def values(self, types: Sequence[Type]) -> tuple[Value, ...]:
        return tuple(Value(f"%{next(self._numbers)}", type) for type in types)

    def append(
        self, text: str, part_of: Line | None = None, *, ends_op: bool = True
    ) -> Line:
        text = "  " * (len(self.open) + 1) + text
        self.lines.append(
            Line(text, part_of.origin, ends_op)
            if part_of
            else self._origins.line(text, ends_op)
        )
        return self.lines[-1]

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        self.open.append(region)
        try:
            yield
        finally:
            self.open.pop()


def result_prefix(results: Sequence[Value]) -> str:
    return f"{format_list(results)} = " if results else ""


def arrow(values: Sequence[Value]) -> str:
    return f" -> ({format_types(values)})" if values else ""


def typed_operands(values: Sequence[Value]) -> str:
    return f" {format_list(values)} : {format_types(values)}" if values else ""
