# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A function that is being built, with a method for each op."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, get_args

from dtopt import syntax
from dtopt.ir.body import Body, Region, arrow, result_prefix, typed_operands
from dtopt.ir.origins import Line, Origins
from dtopt.ir.values import (
    FutureType,
    Param,
    Reference,
    TensorType,
    Type,
    Value,
    format_list,
    format_types,
    refer,
)

Reduction = Literal["sum", "mean", "prod", "min", "max"]
# A root or peer: a position in the group, never a rank number.
Position = int | Value
Targets = Reference | Iterable[Reference] | None


def _of(targets: Targets) -> str:
    if targets is None:
        return ""
    listed = [targets] if isinstance(targets, Reference) else targets
    return f" of [{format_list(map(refer, listed))}]"


def _position(position: Position) -> str:
    return position.name if isinstance(position, Value) else syntax.integer(position)


def _reducing(reduction: Reduction, value: Value) -> str:
    if reduction not in get_args(Reduction):
        raise ValueError(f"{reduction!r} is none of {get_args(Reduction)}")
    return f"{reduction} {value}"


def _labelled(label: str | None) -> str:
    return syntax.attributes({"label": label})


class Function:
    """An entry or a private function. docs/language.md says what the ops mean.

    Ops are appended in order, inside the innermost `with` block.
    """

    def __init__(
        self, name: str, attributes: Mapping[str, object], origins: Origins
    ) -> None:
        self.name = name
        self.results: tuple[Value, ...] = ()
        self._attributes = attributes
        self._origin = origins.line("").origin
        self._arguments: list[str] = []
        self._body = Body(origins)
        self._if_end: Line | None = None

    def argument(self, type: Type, *, uniform: str | None = None) -> Value:
        """The next argument. `uniform` names one that is equal on all ranks."""
        [value] = self._body.values([type])
        attributes = syntax.attributes({"dtopt.uniform": uniform})
        self._arguments.append(f"{value}: {type}{attributes}")
        return value

    def returns(self, *values: Value) -> None:
        """Says what the function gives at its end."""
        self.results = values

    def raw(self, text: str, *types: Type) -> tuple[Value, ...]:
        """Any op as it is written, with results of these types."""
        results = self._body.values(types)
        self._body.append(f"{result_prefix(results)}{text}")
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
        # Infinities and NaN are written as their bits, which differ by type.
        wide = self.op(f"arith.constant {number}", "f64")
        if type == "f64":
            return wide
        return self.op(f"arith.truncf {wide} : f64 to {type}", type)

    def call(self, callee: "Function", *arguments: Value) -> tuple[Value, ...]:
        """The callee must have its results by now."""
        return self.raw(
            f"func.call {syntax.symbol(callee.name)}({format_list(arguments)})"
            f" : ({format_types(arguments)}) -> ({format_types(callee.results)})",
            *(value.type for value in callee.results),
        )

    @contextmanager
    def if_(self, condition: Value) -> Iterator[Region]:
        """An scf.if. Its results are what it and the else_ after it yield."""
        head, region = self._body.append("", ends_op=False), Region()
        with self._body.inside(region):
            yield region
        self._if_end = self._body.append("}", head)
        region.results = self._body.values([value.type for value in region.yielded])
        prefix = result_prefix(region.results)
        head.text += f"{prefix}scf.if {condition}{arrow(region.results)} {{"

    @contextmanager
    def else_(self) -> Iterator[None]:
        if not self._body.lines or self._body.lines[-1] is not self._if_end:
            raise ValueError("else_ must come straight after the block of an if_")
        middle = self._body.lines[-1]
        middle.text, middle.ends_op = f"{middle.text} else {{", False
        with self._body.inside(Region()):
            yield
        self._body.append("}", middle)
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
        region = Region(self._body.values(["index", *types]), self._body.values(types))
        index, *inner = region.arguments
        head = f"scf.for {index} = {first} to {last} step {stride}"
        if carried:
            pairs = (f"{a} = {b}" for a, b in zip(inner, carried, strict=True))
            head += f" iter_args({format_list(pairs)}){arrow(carried)}"
        line = self._body.append(
            f"{result_prefix(region.results)}{head} {{", ends_op=False
        )
        with self._body.inside(region):
            yield region
        self._body.append("}", line)

    def yield_(self, *values: Value) -> None:
        """Ends the block of a branch or loop that has results."""
        if not self._body.open:
            raise ValueError("yield_ belongs in an if_, else_ or for_; use returns")
        self._body.open[-1].yielded = values
        self._body.append(f"scf.yield{typed_operands(values)}")

    def lines(self) -> list[Line]:
        """The whole function, for its Builder."""
        if self._body.open:
            raise ValueError(f"a `with` block of {self.name!r} is still open")
        attributes = syntax.attributes(self._attributes)
        head = (
            f"func.func {'' if attributes else 'private '}{syntax.symbol(self.name)}"
            f"({format_list(self._arguments)}){arrow(self.results)}"
            f"{' attributes' if attributes else ''}{attributes} {{"
        )
        return [
            Line(head, self._origin, ends_op=False),
            *self._body.lines,
            Line(f"  return{typed_operands(self.results)}", self._origin),
            Line("}", self._origin),
        ]

    def rank(self, group: Reference) -> Value:
        """This rank's position in the group, as an index."""
        return self.op(f"dtopt.rank in {refer(group)}", "index")

    def read(self, param: Param, shard: TensorType | None = None) -> Value:
        """A sharded parameter needs the type of its `shard`."""
        type = shard or param.type
        return self.op(f"dtopt.read {param} : {type}", type)

    def accumulate(self, param: Reference, gradient: Value) -> None:
        self.raw(f"dtopt.accumulate {refer(param)}, {gradient} : {gradient.type}")

    def rescale(self, param: Reference, factors: Value) -> None:
        self.raw(f"dtopt.rescale {refer(param)} by {factors} : {factors.type}")

    def sync_grads(self, of: Targets = None) -> None:
        self.raw(f"dtopt.sync_grads{_of(of)}")

    def grad_norm(self, of: Targets = None, *, type: str = "f32") -> Value:
        return self.op(f"dtopt.grad_norm{_of(of)} : {type}", type)

    def scale_grads(self, factor: Value, of: Targets = None) -> None:
        self.raw(f"dtopt.scale_grads {factor}{_of(of)} : {factor.type}")

    def step(self, rule: Reference, lr: Value) -> None:
        self.raw(f"dtopt.step {refer(rule)} lr {lr} : {lr.type}")

    def zero_grads(self, of: Targets = None) -> None:
        self.raw(f"dtopt.zero_grads{_of(of)}")

    def all_reduce(
        self,
        value: Value,
        group: Reference,
        reduction: Reduction = "sum",
        *,
        label: str | None = None,
    ) -> Value:
        head = f"all_reduce {_reducing(reduction, value)}"
        return self._transfer(head, group, label, value.type)

    def reduce(
        self,
        value: Value,
        root: Position,
        group: Reference,
        reduction: Reduction = "sum",
        *,
        label: str | None = None,
    ) -> Value:
        head = f"reduce {_reducing(reduction, value)} to {_position(root)}"
        return self._transfer(head, group, label, value.type)

    def broadcast(
        self,
        value: Value,
        root: Position,
        group: Reference,
        *,
        label: str | None = None,
    ) -> Value:
        head = f"broadcast {value} from {_position(root)}"
        return self._transfer(head, group, label, value.type)

    def all_gather(
        self, value: Value, group: Reference, result: Type, *, label: str | None = None
    ) -> Value:
        return self._transfer(f"all_gather {value}", group, label, value.type, result)

    def reduce_scatter(
        self,
        value: Value,
        group: Reference,
        result: Type,
        reduction: Reduction = "sum",
        *,
        label: str | None = None,
    ) -> Value:
        head = f"reduce_scatter {_reducing(reduction, value)}"
        return self._transfer(head, group, label, value.type, result)

    def all_to_all(
        self, value: Value, group: Reference, *, label: str | None = None
    ) -> Value:
        return self._transfer(f"all_to_all {value}", group, label, value.type)

    def barrier(self, group: Reference, *, label: str | None = None) -> None:
        self.raw(f"dtopt.barrier in {refer(group)}{_labelled(label)}")

    def send(
        self,
        value: Value,
        peer: Position,
        group: Reference,
        *,
        label: str | None = None,
    ) -> None:
        self.raw(
            f"dtopt.send {value} to {_position(peer)} in {refer(group)}"
            f"{_labelled(label)} : {value.type}"
        )

    def recv(
        self,
        type: TensorType | str,
        peer: Position,
        group: Reference,
        *,
        sizes: Sequence[Value] = (),
        label: str | None = None,
    ) -> Value:
        """Without `sizes`, the dynamic sizes are the sender's."""
        given = f" sizes [{format_list(sizes)}]" if sizes else ""
        head = f"dtopt.recv from {_position(peer)} in {refer(group)}{given}"
        return self._received(self.op(f"{head}{_labelled(label)} : {type}", type))

    @contextmanager
    def start(self, *, label: str | None = None) -> Iterator[Region]:
        """A batch. wait(batch) gives the results of the ops in its block, in order."""
        head, batch = self._body.append("", ends_op=False), _Batch()
        with self._body.inside(batch):
            yield batch
            self._body.append(f"dtopt.yield{typed_operands(batch.yielded)}", head)
        type = FutureType(tuple(value.type for value in batch.yielded))
        batch.results = self._body.values([type])
        head.text += f"{batch.results[0]} = dtopt.start {{"
        self._body.append(f"}}{_labelled(label)} : {type}", head)

    def wait(
        self, batch: Region | Value, *, label: str | None = None
    ) -> tuple[Value, ...]:
        """Takes a batch, or its future where that has passed through a loop or call."""
        futures = batch.results if isinstance(batch, Region) else (batch,)
        if len(futures) != 1 or not isinstance(type := futures[0].type, FutureType):
            raise ValueError("wait takes what start gave, after the end of its block")
        text = f"dtopt.wait {futures[0]}{_labelled(label)} : {type}"
        return self.raw(text, *type.values)

    def _index(self, value: int | Value) -> Value:
        return value if isinstance(value, Value) else self.constant(value, "index")

    def _transfer(
        self, head: str, group: Reference, label: str | None, *types: Type
    ) -> Value:
        signature = " -> ".join(map(str, types))
        text = f"dtopt.{head} in {refer(group)}{_labelled(label)} : {signature}"
        return self._received(self.op(text, types[-1]))

    def _received(self, value: Value) -> Value:
        if self._body.open and isinstance(self._body.open[-1], _Batch):
            self._body.open[-1].yielded += (value,)
        return value


class _Batch(Region):
    """Yields all that its ops give."""
