# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A user's function as IR, for tensors of one shape or for the blocks of a split."""

import contextlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from dtopt import syntax
from dtopt.diagnostics import CompileError, Location
from dtopt.ir.rule import WHOLE, Extents
from dtopt.optimizer.specs import Shape

from . import iteration, layout
from .layout import Dims, Layouts, Value
from .tracing import READS_SHAPE, rule_error, trace
from .translation import Translation
from .writer import (
    GRADIENT,
    RATE,
    STEP,
    WEIGHT,
    Constant,
    Node,
    UnsupportedError,
    Writer,
    format_type,
)

Init = Callable[[torch.Tensor], Mapping[str, Any]]
# In a square matrix a state may lie either way, and each choice is tried.
_MAX_CHOICES = 256


@dataclass(frozen=True)
class Variant:
    """What a function does for one shape."""

    writer: Writer
    states: Mapping[str, Extents]
    shapes: Mapping[str, Shape]
    """Of the states whose elements `init` has in the order of a checkpoint."""
    frozen: Mapping[str, float]
    reads_shape: bool


def origin_of(function: Callable[..., object]) -> Location:
    code = getattr(getattr(function, "func", function), "__code__", None)
    return Location(code.co_filename, code.co_firstlineno) if code else Location("?", 1)


def _tensors_of(state: object, like: torch.Tensor) -> dict[str, torch.Tensor]:
    if not isinstance(state, Mapping):
        raise UnsupportedError(f"init must give a dict of tensors, not {state!r}")
    tensors = {}
    for key, value in state.items():
        if not isinstance(key, str) or key in ("", "step", "master"):
            raise UnsupportedError(
                f"a state cannot be called {key!r}; the optimizer keeps the `step` and "
                "the `master` copy itself"
            )
        is_number = isinstance(value, int | float)
        tensors[key] = like.new_full((), value) if is_number else value
        if not torch.is_tensor(tensors[key]):
            raise UnsupportedError(f"the state {key!r} must be a tensor, not {value!r}")
    return tensors


class Tracer:
    """`call` takes w, g, state, step, and a tensor for `lr` and for each setting."""

    def __init__(
        self,
        init: Init,
        call: Callable[..., object],
        origin: Location,
        settings: Mapping[str, float],
    ) -> None:
        self._init, self._call, self._origin = init, call, origin
        self._settings = settings

    def _trace_init(
        self, shape: Shape, dtype: torch.dtype
    ) -> tuple[fx.GraphModule, dict[str, tuple[Shape, torch.dtype]]]:
        forms: dict[str, tuple[Shape, torch.dtype]] = {}

        def first_values(w: torch.Tensor) -> list[torch.Tensor]:
            state = _tensors_of(self._init(w), w)
            forms.update({k: (tuple(v.shape), v.dtype) for k, v in state.items()})
            return list(state.values())

        return trace(first_values, [(shape, dtype)], origin_of(self._init)), forms

    def _trace_update(
        self,
        weight: tuple[Shape, torch.dtype],
        forms: Mapping[str, tuple[Shape, torch.dtype]],
    ) -> tuple[fx.GraphModule, dict[str, float]]:
        frozen: dict[str, float] = {}

        def update(
            w: torch.Tensor, g: torch.Tensor, step: torch.Tensor, *rest: torch.Tensor
        ) -> list[torch.Tensor]:
            numbers = dict(zip(self._settings, rest, strict=False))
            state = dict(zip(forms, rest[len(numbers) :], strict=True))

            def freeze(tensor: torch.Tensor) -> float:
                for key in (key for key in numbers if numbers[key] is tensor):
                    return frozen.setdefault(key, self._settings[key])
                raise UnsupportedError(
                    "orthogonalize's eps and coefficients are constants, or keywords "
                    "of the rule as they are"
                )

            token = iteration.freezer.set(freeze)
            try:
                self._call(w, g, state, step, numbers)
            finally:
                iteration.freezer.reset(token)
            after = _tensors_of(state, w)
            if {k: v.shape for k, v in after.items()} != {
                k: f[0] for k, f in forms.items()
            }:
                raise UnsupportedError(
                    "a step must leave the state with the keys and shapes that init "
                    f"gives, {_format_shapes({k: f[0] for k, f in forms.items()})}, "
                    f"not {_format_shapes({k: v.shape for k, v in after.items()})}"
                )
            return [w, *(after[key] for key in forms)]

        numbers = [((), torch.float64)] * (1 + len(self._settings))
        inputs = [weight, weight, *numbers, *forms.values()]
        return trace(update, inputs, self._origin), frozen

    def _prefer_as_when_taller(
        self, shape: Shape, dtype: torch.dtype, choices: Sequence[list[Dims]]
    ) -> None:
        """With more rows, `init` shows which side of a square a state goes along."""
        taller = (2 * shape[0], *shape[1:])
        with contextlib.suppress(CompileError):
            forms = self._trace_init(taller, dtype)[1].values()
            for layouts, (own, _) in zip(choices, forms, strict=False):
                found = layout.state_layouts(layout.dims_of_weight(taller), own)
                sides = _sides(next(found, ()))
                layouts.sort(key=lambda dims: _sides(dims) != sides)

    def trace(self, shape: Shape, dtype: torch.dtype) -> Variant:
        init, forms = self._trace_init(shape, dtype)
        weight = layout.dims_of_weight(shape)
        choices = [list(layout.state_layouts(weight, s)) for s, _ in forms.values()]
        for (name, (own, _)), layouts in zip(forms.items(), choices, strict=True):
            if not layouts:
                raise rule_error(
                    f"the state {name!r} has the shape {own} for a weight of {shape}; "
                    "a state has the weight's shape, an element for each row or "
                    "column, or just one",
                    origin_of(self._init),
                )
        if len(shape) > 1 and shape[0] == math.prod(shape[1:]):
            self._prefer_as_when_taller(shape, dtype, choices)
        update, frozen = self._trace_update((shape, dtype), forms)
        problems: list[CompileError] = []
        for chosen in itertools.islice(itertools.product(*choices), _MAX_CHOICES):
            states = dict(zip(forms, chosen, strict=True))
            try:
                writer, extents = self._translate(init, update, weight, dtype, states)
            except CompileError as problem:
                problems.append(problem)
                continue
            shapes = {
                name: forms[name][0]
                for name, dims in states.items()
                if _is_in_order(dims)
            }
            return Variant(writer, extents, shapes, frozen, update.meta[READS_SHAPE])
        raise problems[0]

    def _translate(
        self,
        init: fx.GraphModule,
        update: fx.GraphModule,
        weight: Dims,
        dtype: torch.dtype,
        states: Mapping[str, Dims],
    ) -> tuple[Writer, dict[str, Extents]]:
        writer = Writer(origin_of(self._init))
        translation, w = Translation(writer, weight, dtype), Value(WEIGHT, weight)
        layouts, count = Layouts(writer), layout.size_of(layout.spans_of(weight))

        def conform(what: str, value: Value, dims: Dims, extents: Extents) -> Node:
            try:
                layout.broadcast([dims, value.dims])
            except UnsupportedError as problem:
                raise rule_error(f"in {what}, {problem}", writer.origin) from None
            aligned = layouts.align(value, dims)
            return writer.node(layouts.within(aligned, extents))

        kept: dict[str, Node] = {}
        for (name, dims), first in zip(
            states.items(), translation.run(init, [w]), strict=True
        ):
            extents = layout.extents_of(dims)
            is_square = extents[0] == extents[1] != "1"
            if layout.size_of(layout.spans_of(dims)) == count and not is_square:
                extents = WHOLE
            start = ""
            if not (isinstance(first.expr, Constant) and first.expr.value == 0):
                node = conform(f"the first {name!r}", first, dims, extents)
                start = f" from ({node.name} : {node.type})"
            text = f"dtopt.state {syntax.quote(name)}{start} : {format_type(extents)}"
            kept[name] = writer.op(text, extents)

        writer.origin = self._origin
        numbers = [STEP, *map(node_of_setting, self._settings, itertools.count())]
        new_weight, *new_states = translation.run(
            update,
            [
                w,
                Value(GRADIENT, weight),
                *(Value(number, ()) for number in numbers),
                *(Value(kept[name], dims) for name, dims in states.items()),
            ],
        )
        if new_weight.expr is WEIGHT:
            raise rule_error(
                "the rule never changes `w`; write it in place, as in w.sub_(lr * g)",
                self._origin,
            )
        results = [conform("the new weight", new_weight, weight, WHOLE)]
        for (name, dims), value in zip(states.items(), new_states, strict=True):
            results.append(
                conform(f"the new {name!r}", value, dims, kept[name].extents)
            )
        names = ", ".join(node.name for node in results)
        writer.write(f"dtopt.apply {names} : {', '.join(n.type for n in results)}")
        return writer, {name: node.extents for name, node in kept.items()}


def node_of_setting(name: str, number: int) -> Node:
    return RATE if name == "lr" else Node(f"%s{number}")


def _sides(dims: Dims) -> list[str | None]:
    return [span.extent for span in layout.spans_of(dims)]


def _is_in_order(dims: Dims) -> bool:
    places = [(span.axis, span.part) for span in layout.spans_of(dims)]
    return places == sorted(places)


def _format_shapes(shapes: Mapping[str, Sequence[int]]) -> str:
    return repr({key: tuple(shape) for key, shape in shapes.items()})
