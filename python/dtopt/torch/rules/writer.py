# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Prints the body of a dtopt.rule."""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dtopt import syntax
from dtopt.diagnostics import Location
from dtopt.ir.rule import NUMBER, WHOLE, Extents


class UnsupportedError(Exception):
    """The rule does something that the IR cannot. It says what to write instead."""


class Expr:
    """Arithmetic on elements. A truth value is 0 or 1."""

    def __add__(self, other: "Operand") -> "Expr":
        return Call("arith.addf", (self, other))

    def __sub__(self, other: "Operand") -> "Expr":
        return Call("arith.subf", (self, other))

    def __mul__(self, other: "Operand") -> "Expr":
        return Call("arith.mulf", (self, other))

    def __truediv__(self, other: "Operand") -> "Expr":
        return Call("arith.divf", (self, other))

    def __neg__(self) -> "Expr":
        return Call("arith.negf", (self,))


Operand = Expr | float


@dataclass(frozen=True, eq=False)
class Constant(Expr):
    value: float


@dataclass(frozen=True)
class Node(Expr):
    """A value of the rule."""

    name: str
    extents: Extents = NUMBER

    @property
    def type(self) -> str:
        return format_type(self.extents)


@dataclass(frozen=True, eq=False)
class Call(Expr):
    """An op of arith or math on f64s."""

    op: str
    operands: tuple[Operand, ...]


@dataclass(frozen=True, eq=False)
class Select(Expr):
    """The third operand where the first two compare so, and elsewhere the fourth."""

    predicate: str
    operands: tuple[Operand, Operand, Operand, Operand]


@dataclass(frozen=True, eq=False)
class Rounded(Expr):
    type: str
    operands: tuple[Operand]


WEIGHT, GRADIENT = Node("%w", WHOLE), Node("%g", WHOLE)
RATE, STEP = Node("%lr"), Node("%t")


def format_type(extents: Extents) -> str:
    return "f64" if extents == NUMBER else f"!dtopt.tensor<{', '.join(extents)}>"


def format_number(value: float) -> str:
    if math.isfinite(value):
        return syntax.real(value)
    return f"0x{struct.pack('>d', value).hex().upper()}"


def _tensors_in(expr: Operand) -> Iterator[Node]:
    if isinstance(expr, Node) and expr.extents != NUMBER:
        yield expr
    for operand in getattr(expr, "operands", ()):
        yield from _tensors_in(operand)


def _joined(nodes: Sequence[Node]) -> Extents:
    height, width = (
        next((node.extents[axis] for node in nodes if node.extents[axis] != "1"), "1")
        for axis in (0, 1)
    )
    return height, width


class Writer:
    """It keeps the constants apart, to join bodies that differ only in those."""

    def __init__(self, origin: Location) -> None:
        self.origin = origin
        """The source location of the next lines."""
        self.lines: list[str] = []
        self.origins: list[Location] = []
        self.constants: list[float] = []
        self._count = 0

    def write(self, line: str) -> None:
        self.lines.append(line)
        self.origins.append(self.origin)

    def _fresh(self) -> str:
        self._count += 1
        return f"%{self._count}"

    def op(self, text: str, extents: Extents = NUMBER) -> Node:
        node = Node(self._fresh(), extents)
        self.write(f"{node.name} = {text}")
        return node

    def node(self, expr: Operand, like: Sequence[Node] = ()) -> Node:
        """It has at least the extents of those that it is `like`."""
        if isinstance(expr, Node) and not like:
            return expr
        tensors = list(dict.fromkeys([*_tensors_in(expr), *like]))
        if not tensors:
            return self._number(expr)
        if (
            isinstance(expr, Call)
            and not like
            and not any(map(_is_nested, expr.operands))
        ):
            inputs = [self.node(operand) for operand in expr.operands]
            names = ", ".join(node.name for node in inputs)
            types = ", ".join(node.type for node in inputs)
            return self.op(f"dtopt.map {expr.op}({names}) : {types}", _joined(tensors))
        elements = {node: f"%x{number}" for number, node in enumerate(tensors)}
        inside: list[str] = []
        result = self._emit(expr, elements, inside)
        names = ", ".join(f"{name} = {node.name}" for node, name in elements.items())
        types = ", ".join(node.type for node in tensors)
        mapped = self.op(f"dtopt.map ({names}) : {types} {{", _joined(tensors))
        for line in [*inside, f"dtopt.yield {result} : f64"]:
            self.write(f"  {line}")
        self.write("}")
        return mapped

    def _number(self, expr: Operand) -> Node:
        if not isinstance(expr, Expr) or isinstance(expr, Constant):
            self.constants.append(
                float(expr.value if isinstance(expr, Constant) else expr)
            )
            return Node(f"%c{len(self.constants) - 1}")
        lines: list[str] = []
        name = self._emit_op(expr, {}, lines)
        for line in lines:
            self.write(line)
        return Node(name)

    def _emit(self, expr: Operand, elements: dict[Node, str], lines: list[str]) -> str:
        """What has only numbers in it goes before the map, and so stays in f64."""
        if not any(_tensors_in(expr)):
            return self.node(expr).name
        if isinstance(expr, Node):
            return elements[expr]
        return self._emit_op(expr, elements, lines)

    def _emit_op(
        self, expr: Operand, elements: dict[Node, str], lines: list[str]
    ) -> str:
        assert isinstance(expr, Call | Select | Rounded)
        names = [self._emit(operand, elements, lines) for operand in expr.operands]

        def add(text: str) -> str:
            lines.append(f"{(name := self._fresh())} = {text}")
            return name

        if isinstance(expr, Call):
            return add(f"{expr.op} {', '.join(names)} : f64")
        if isinstance(expr, Rounded):
            narrow = add(f"arith.truncf {names[0]} : f64 to {expr.type}")
            return add(f"arith.extf {narrow} : {expr.type} to f64")
        holds = add(f"arith.cmpf {expr.predicate}, {names[0]}, {names[1]} : f64")
        return add(f"arith.select {holds}, {names[2]}, {names[3]} : f64")


def _is_nested(operand: Operand) -> bool:
    return not isinstance(operand, Node) and any(_tensors_in(operand))


def format_constants(
    by_shape: dict[tuple[int, int], Sequence[float]],
) -> Iterator[str]:
    """Constants that differ between the shapes are selected by the extents."""
    columns = list(zip(*by_shape.values(), strict=True))
    differ = [len(set(map(format_number, values))) > 1 for values in columns]
    if any(differ):
        yield from ("%rows = dtopt.extent rows", "%columns = dtopt.extent columns")
        for number, shape in list(enumerate(by_shape))[1:]:
            for side, size in zip(("rows", "columns"), shape, strict=True):
                name = f"{side}{number}"
                yield f"%{name} = arith.constant {format_number(size)} : f64"
                yield f"%has_{name} = arith.cmpf oeq, %{side}, %{name} : f64"
            both = f"%has_rows{number}, %has_columns{number}"
            yield f"%is{number} = arith.andi {both} : i1"
    for index, values in enumerate(columns):
        name = f"%c{index}"
        if not differ[index]:
            yield f"{name} = arith.constant {format_number(values[0])} : f64"
            continue
        chosen = f"{name}_0"
        for number, value in enumerate(values):
            yield f"{name}_{number} = arith.constant {format_number(value)} : f64"
            if number:
                result = name if number == len(values) - 1 else f"{name}_upto{number}"
                choice = f"%is{number}, {name}_{number}, {chosen}"
                yield f"{result} = arith.select {choice} : f64"
                chosen = result
