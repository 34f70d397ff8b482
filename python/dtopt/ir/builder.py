# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Writes a module in the input language from Python."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal

from dtopt import syntax
from dtopt.compiler.module import Module
from dtopt.diagnostics import Location
from dtopt.ir.function import Function
from dtopt.ir.origins import Line, Origins
from dtopt.ir.rule import Rule
from dtopt.ir.values import (
    Param,
    Ranks,
    Reference,
    Symbol,
    TensorType,
    refer,
    refer_if_given,
)

GradientState = Literal["local", "synced"]


def _type_attribute(dtype: object) -> syntax.Raw | None:
    return None if dtype is None else syntax.Raw(syntax.element_type(dtype))


class Builder:
    """A module on a mesh: Builder(pp=2, dp=4), or Builder({"any name": 2}).

    Names are text, whatever they hold. The compiler does the checking, and its
    diagnostics point at the Python lines that made the ops. A keyword left at None has
    the language's default.
    """

    def __init__(
        self,
        mesh: Mapping[str, int] | None = None,
        /,
        *,
        ranks_per_node: int | None = None,
        nodes: Sequence[int] | None = None,
        devices: Sequence[int] | None = None,
        **axes: int,
    ) -> None:
        self.mesh = {**(mesh or {}), **axes}
        self._origins = Origins()
        self._declarations: list[Line] = []
        self._functions: list[Function] = []
        self._rules: dict[str, Symbol] = {}
        sizes = ", ".join(
            f"{syntax.keyword(axis)} = {syntax.integer(size)}"
            for axis, size in self.mesh.items()
        )
        placement = {
            "ranks_per_node": ranks_per_node,
            "nodes": nodes,
            "devices": devices,
        }
        self.declare(f"dtopt.mesh [{sizes}]{syntax.attributes(placement)}")

    @contextmanager
    def at(self, location: Location | None) -> Iterator[None]:
        """Ops made in this block come from `location`, not from their Python line."""
        outer, self._origins.fixed = self._origins.fixed, location
        try:
            yield
        finally:
            self._origins.fixed = outer

    def declare(self, text: str) -> None:
        """Adds one op to the module, as it is written."""
        self._declarations.append(self._origins.line(text))

    @staticmethod
    def ranks(
        coordinates: Mapping[str, int | Sequence[int]] | None = None,
        /,
        **axes: int | Sequence[int],
    ) -> Ranks:
        """Some ranks, as in ranks(pp=[0, 3], dp=1). With no axis, all of them."""
        return Ranks(tuple({**(coordinates or {}), **axes}.items()))

    def group(
        self,
        name: str,
        axes: str | Iterable[str] | None = None,
        *,
        where: Ranks | None = None,
        ranks: Iterable[Iterable[int]] | None = None,
    ) -> Symbol:
        """A group along `axes`, or one whose instances `ranks` lists."""
        if axes is not None and ranks is None:
            names = map(syntax.keyword, [axes] if isinstance(axes, str) else axes)
            members = f"axes [{', '.join(names)}]"
            if where is not None:
                members += f" where {syntax.attribute(where)}"
        elif ranks is not None and axes is None and where is None:
            members = f"ranks [{', '.join(map(syntax.integers, ranks))}]"
        else:
            raise TypeError("a group takes either `axes`, with any `where`, or `ranks`")
        self.declare(f"dtopt.group {syntax.symbol(name)} {members}")
        return Symbol(name)

    def color(
        self,
        name: str,
        sync: Reference,
        *,
        shard: Reference | None = None,
        divisor: float | None = None,
        reduced: bool = False,
        host_storage: bool = False,
        host_gradients: bool = False,
    ) -> Symbol:
        values = {
            "sync": refer(sync),
            "shard": refer_if_given(shard),
            "divisor": divisor,
            "reduced": reduced or None,
            "host_storage": host_storage or None,
            "host_gradients": host_gradients or None,
        }
        self.declare(f"dtopt.color {syntax.symbol(name)}{syntax.attributes(values)}")
        return Symbol(name)

    def rule(
        self, kind: str | Rule, name: str | None = None, /, **attributes: object
    ) -> Symbol:
        """An optimizer, as in rule("adamw", "adam", beta2=0.95).

        It is named after its kind by default. Attributes that end in _type are types.
        Those of a `Rule` are its settings.
        """
        if isinstance(kind, Rule):
            optimizer = Symbol(kind.name if name is None else name)
            settings = syntax.attribute(attributes)
            defined = self._define(kind)
            self.declare(f"dtopt.optimizer {optimizer} = {defined} {settings}")
            return optimizer
        if syntax.keyword(kind) != kind:
            raise ValueError(f"{kind!r} is not a kind of rule, such as 'adamw'")
        for key, value in attributes.items():
            if key.endswith("_type"):
                attributes[key] = _type_attribute(value)
        rule = Symbol(kind if name is None else name)
        op = kind if "." in kind else f"dtopt.{kind}"
        self.declare(f"{op} {rule}{syntax.attributes(attributes)}")
        return rule

    def _define(self, rule: Rule) -> Symbol:
        """Once, so that its optimizers share their kernels."""
        if (text := str(rule)) not in self._rules:
            name = f"dtopt.rule {len(self._rules)}"
            self._rules[text] = Symbol(name)
            for number, line in enumerate(rule.declaration(name).splitlines()):
                with self.at(rule.origins[number] if rule.origins else None):
                    ends_op = not line.endswith("{")
                    self._declarations.append(self._origins.line(line, ends_op))
        return self._rules[text]

    def param(
        self,
        name: str,
        shape: Iterable[int],
        dtype: object = "f32",
        *,
        optimizer: Reference | None = None,
        color: Reference | None = None,
        ranks: Ranks | None = None,
        grad_type: object = None,
        master: bool | None = None,
        split: Sequence[int] | None = None,
        split_dim: int | None = None,
        split_join: bool | None = None,
        slice_of: Reference | None = None,
        slice_dim: int | None = None,
        sharded_over: Reference | None = None,
        shard_dims: Sequence[int] | None = None,
        shard_counts: Sequence[int] | None = None,
        device: int | None = None,
        state_type: object = None,
        **attributes: object,
    ) -> Param:
        """A parameter. With no optimizer, it is frozen.

        Each holder has this shape, unless it is `sharded_over` a group.
        """
        param = Param(name, TensorType(shape, dtype))
        values = {
            "optimizer": refer_if_given(optimizer),
            "color": refer_if_given(color),
            "ranks": ranks,
            "grad_type": _type_attribute(grad_type),
            "master": master,
            "split": split,
            "split_dim": split_dim,
            "split_join": split_join,
            "slice_of": refer_if_given(slice_of),
            "slice_dim": slice_dim,
            "sharded_over": refer_if_given(sharded_over),
            "shard_dims": shard_dims,
            "shard_counts": shard_counts,
            "device": device,
            "state_type": _type_attribute(state_type),
            **attributes,
        }
        self.declare(f"dtopt.param {param} : {param.type}{syntax.attributes(values)}")
        return param

    def entry(
        self,
        name: str,
        ranks: Ranks | None = None,
        *,
        program: str | None = None,
        grads_in: GradientState | None = None,
        grads_out: GradientState | None = None,
    ) -> Function:
        """A function that the host calls, on all ranks by default."""
        attributes = {
            "dtopt.ranks": ranks or Ranks(),
            "dtopt.program": program,
            "dtopt.grads_in": grads_in,
            "dtopt.grads_out": grads_out,
        }
        self._functions.append(Function(name, attributes, self._origins))
        return self._functions[-1]

    def function(self, name: str) -> Function:
        """A private function, for entries to call."""
        self._functions.append(Function(name, {}, self._origins))
        return self._functions[-1]

    def module(self, name: str = "<builder>", *, locations: bool = False) -> Module:
        """The module so far.

        The ops' origins are kept beside the text, so moving a line of Python compiles
        nothing anew. `locations` writes them into it, for other tools to read.
        """
        lines = list(self._declarations)
        for function in self._functions:
            lines += function.lines()
        texts: list[str] = []
        origins: list[Location] = []
        for line in lines:
            text, origin = line.text, line.origin
            if locations and line.ends_op:
                text += f" {syntax.location(origin.file, origin.line, origin.column)}"
            texts.append(f"{text}\n")
            origins += [origin] * (text.count("\n") + 1)
        return Module("".join(texts), name, origins=origins)
