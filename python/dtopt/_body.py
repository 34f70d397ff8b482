"""The structure of a function: arguments, values, branches, loops and raw ops."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

from . import syntax
from ._origins import Line, Origins
from .values import Type, Value, spell_list, spell_types


@dataclass
class Region:
    """A branch, loop or batch. It has its `results` once its block has ended."""

    arguments: tuple[Value, ...] = ()
    results: tuple[Value, ...] = ()
    yielded: tuple[Value, ...] = ()


class Body:
    """Ops are appended in order, inside the innermost `with` block."""

    def __init__(
        self, name: str, attributes: Mapping[str, object], origins: Origins
    ) -> None:
        self.name = name
        self.results: tuple[Value, ...] = ()
        self._attributes = attributes
        self._origins = origins
        self._origin = origins.line("").origin
        self._arguments: list[str] = []
        self._lines: list[Line] = []
        self._open: list[Region] = []
        self._numbers = count()
        self._if_end: Line | None = None

    def argument(self, type: Type, *, uniform: str | None = None) -> Value:
        """The next argument. `uniform` names one that is equal on all ranks."""
        [value] = self._values([type])
        promise = syntax.attributes({"dtopt.uniform": uniform})
        self._arguments.append(f"{value}: {type}{promise}")
        return value

    def returns(self, *values: Value) -> None:
        """Says what the function gives at its end."""
        self.results = values

    def raw(self, text: str, *types: Type) -> tuple[Value, ...]:
        """Any op as it is written, with results of these types."""
        results = self._values(types)
        self._append(f"{_naming(results)}{text}")
        return results

    def op(self, text: str, type: Type) -> Value:
        """Any op with one result: op(f"arith.mulf {a}, {b} : f32", "f32")."""
        return self.raw(text, type)[0]

    def constant(self, value: float, type: str = "f32") -> Value:
        if type == "i1":
            return self.op(f"arith.constant {syntax.attribute(bool(value))}", type)
        if "f" not in type:
            return self.op(f"arith.constant {value:d} : {type}", type)
        number = syntax.attribute(float(value))
        if not number.endswith("f64"):
            return self.op(f"arith.constant {number} : {type}", type)
        # Infinities and NaN are spelled by their bits, which differ by type.
        wide = self.op(f"arith.constant {number}", "f64")
        if type == "f64":
            return wide
        return self.op(f"arith.truncf {wide} : f64 to {type}", type)

    def call(self, callee: "Body", *arguments: Value) -> tuple[Value, ...]:
        """The callee must have its results by now."""
        return self.raw(
            f"func.call {syntax.symbol(callee.name)}({spell_list(arguments)})"
            f" : ({spell_types(arguments)}) -> ({spell_types(callee.results)})",
            *(value.type for value in callee.results),
        )

    @contextmanager
    def if_(self, condition: Value) -> Iterator[Region]:
        """An scf.if. Its results are what it and the else_ after it yield."""
        head, region = self._append("", ends_op=False), Region()
        with self._inside(region):
            yield region
        self._if_end = self._append("}", head)
        region.results = self._values([value.type for value in region.yielded])
        head.text += (
            f"{_naming(region.results)}scf.if {condition}{_arrow(region.results)} {{"
        )

    @contextmanager
    def else_(self) -> Iterator[None]:
        if not self._lines or self._lines[-1] is not self._if_end:
            raise ValueError("else_ must come straight after the block of an if_")
        middle = self._lines[-1]
        middle.text, middle.ends_op = f"{middle.text} else {{", False
        with self._inside(Region()):
            yield
        self._append("}", middle)
        self._if_end = None

    @contextmanager
    def for_(
        self,
        start: int | Value,
        stop: int | Value,
        step: int | Value = 1,
        *,
        carried: Sequence[Value] = (),
    ) -> Iterator[Region]:
        """An scf.for. Its `arguments` are the index and then what is carried."""
        first, last, stride = map(self._index, (start, stop, step))
        types = [value.type for value in carried]
        region = Region(self._values(["index", *types]), self._values(types))
        index, *inner = region.arguments
        head = f"scf.for {index} = {first} to {last} step {stride}"
        if carried:
            pairs = (f"{a} = {b}" for a, b in zip(inner, carried, strict=True))
            head += f" iter_args({spell_list(pairs)}){_arrow(carried)}"
        line = self._append(f"{_naming(region.results)}{head} {{", ends_op=False)
        with self._inside(region):
            yield region
        self._append("}", line)

    def yield_(self, *values: Value) -> None:
        """Ends the block of a branch or loop that has results."""
        if not self._open:
            raise ValueError("yield_ belongs in an if_, else_ or for_; use returns")
        self._open[-1].yielded = values
        self._append(f"scf.yield{typed_operands(values)}")

    def lines(self) -> list[Line]:
        """The whole function, for its Builder."""
        if self._open:
            raise ValueError(f"a `with` block of {self.name!r} is still open")
        attributes = syntax.attributes(self._attributes)
        head = (
            f"func.func {'' if attributes else 'private '}{syntax.symbol(self.name)}"
            f"({spell_list(self._arguments)}){_arrow(self.results)}"
            f"{' attributes' if attributes else ''}{attributes} {{"
        )
        return [
            Line(head, self._origin, ends_op=False),
            *self._lines,
            Line(f"  return{typed_operands(self.results)}", self._origin),
            Line("}", self._origin),
        ]

    def _values(self, types: Sequence[Type]) -> tuple[Value, ...]:
        return tuple(Value(f"%{next(self._numbers)}", type) for type in types)

    def _index(self, value: int | Value) -> Value:
        return value if isinstance(value, Value) else self.constant(value, "index")

    def _append(
        self, text: str, part_of: Line | None = None, *, ends_op: bool = True
    ) -> Line:
        text = "  " * (len(self._open) + 1) + text
        self._lines.append(
            Line(text, part_of.origin, ends_op)
            if part_of
            else self._origins.line(text, ends_op)
        )
        return self._lines[-1]

    @contextmanager
    def _inside(self, region: Region) -> Iterator[None]:
        self._open.append(region)
        try:
            yield
        finally:
            self._open.pop()


def _naming(results: Sequence[Value]) -> str:
    return f"{spell_list(results)} = " if results else ""


def _arrow(values: Sequence[Value]) -> str:
    return f" -> ({spell_types(values)})" if values else ""


def typed_operands(values: Sequence[Value]) -> str:
    return f" {spell_list(values)} : {spell_types(values)}" if values else ""
