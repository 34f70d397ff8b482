# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The things that a Builder hands out. Each prints as IR."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dtopt import syntax


@dataclass(frozen=True, init=False)
class TensorType(syntax.Spelled):
    """None in the shape is a dynamic size."""

    shape: tuple[int | None, ...]
    dtype: str

    def __init__(self, shape: Iterable[int | None], dtype: object = "f32") -> None:
        object.__setattr__(self, "shape", tuple(shape))
        object.__setattr__(self, "dtype", syntax.element_type(dtype))
        if any(size is not None and size < 0 for size in self.shape):
            raise ValueError(f"{self.shape} has a negative size; None is a dynamic one")

    def __str__(self) -> str:
        sizes = ["?" if size is None else syntax.integer(size) for size in self.shape]
        return f"tensor<{'x'.join([*sizes, self.dtype])}>"


@dataclass(frozen=True)
class FutureType(syntax.Spelled):
    values: tuple["Type", ...]

    def __str__(self) -> str:
        return f"!dtopt.future<{format_list(self.values)}>"


# A string is a type as written in IR, such as "f32" or "index".
Type = str | TensorType | FutureType


@dataclass(frozen=True)
class Value:
    """An argument of a function, or a result of an op."""

    name: str
    type: Type

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Symbol(syntax.Spelled):
    """A group, color, rule or parameter."""

    name: str

    def __str__(self) -> str:
        return syntax.symbol(self.name)


@dataclass(frozen=True)
class Param(Symbol):
    type: TensorType


@dataclass(frozen=True)
class Ranks(syntax.Spelled):
    """The ranks with these coordinates. An axis that is not named may have any."""

    coordinates: tuple[tuple[str, int | Sequence[int]], ...] = ()

    def __str__(self) -> str:
        axes = (
            f"{syntax.keyword(axis)} = {syntax.attribute(places)}"
            for axis, places in self.coordinates
        )
        return f"#dtopt.ranks<{format_list(axes)}>"


# Wherever a symbol is expected, its name will do.
Reference = Symbol | str


def refer(target: Reference) -> Symbol:
    return target if isinstance(target, Symbol) else Symbol(target)


def refer_if_given(target: Reference | None) -> Symbol | None:
    return None if target is None else refer(target)


def format_list(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def format_types(values: Iterable[Value]) -> str:
    return format_list(value.type for value in values)
