# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The decorator, and what a group's keys mean to the function under it."""

import functools
import inspect
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from dtopt import syntax
from dtopt.diagnostics import CompileError
from dtopt.ir.rule import WHOLE, Rule
from dtopt.optimizer import library
from dtopt.optimizer.specs import ParamSpec, Shape

from .tracing import rule_error
from .variants import Init, Tracer, Variant, node_of_setting, origin_of
from .writer import format_constants, format_number, format_type

REQUIRED = inspect.Parameter.empty
Group = Mapping[str, Any]

# An `init` that gives the same IR for all of these uses the shape only to size state.
_PROBES = ((2, 3), (5, 5), (2, 999_983), (999_983, 2), (1_000_003, 999_983))


@dataclass(frozen=True)
class Traced:
    rule: Rule
    shapes: Mapping[str, Shape]
    """The shapes that `init` gives to the state of one layer."""
    frozen: Mapping[str, float]
    """The settings that the IR has as constants."""

    def state_shapes(self, param: ParamSpec) -> dict[str, Shape]:
        shapes = library.state_shapes(self.rule.states, param)
        if all(param.shape) and not param.split:
            shapes |= {name: param.layers + own for name, own in self.shapes.items()}
        return shapes


def _is_float(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return bool(value.ndim == 0 and value.is_floating_point())
    return isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral)


class TracedRule:
    """A function under `rule`. A call runs it eagerly, and so is its reference."""

    def __init__(self, update: Callable[..., object], init: Init) -> None:
        functools.update_wrapper(self, update)
        self.update, self.init = update, init
        self.name: str = getattr(update, "__name__", "rule")
        parameters = inspect.signature(update).parameters.values()
        self.keywords = {
            each.name: each.default
            for each in parameters
            if each.kind is each.KEYWORD_ONLY
        }
        """The group's keys, with their defaults or `REQUIRED`."""
        if len(parameters) != 4 + len(self.keywords):
            raise TypeError(
                f"{self.name} must take (w, g, state, step), and then only keywords "
                "after a `*`"
            )
        self.forget()

    def forget(self) -> None:
        """The next use traces anew, and so sees the current globals and closures."""
        self._variants: dict[object, list[Variant]] = {}
        self._traced: dict[object, Traced] = {}

    def __repr__(self) -> str:
        return f"<rule {self.name}>"

    def __reduce__(self) -> str:
        """By its name, as a function is."""
        return str(self.update.__qualname__)

    def _is_number(self, key: str, value: object) -> bool:
        """A schedule may well give the int 0 for a float."""
        takes_floats = key == "lr" or _is_float(self.keywords[key])
        return _is_float(value) or (takes_floats and type(value) is int)

    def __call__(
        self,
        w: torch.Tensor,
        g: torch.Tensor,
        state: dict[str, torch.Tensor],
        step: int | torch.Tensor,
        **keys: object,
    ) -> None:
        number = functools.partial(torch.as_tensor, dtype=torch.float64)
        given = {k: v for k, v in (self.keywords | keys).items() if v is not REQUIRED}
        for key, value in given.items():
            if key in self.keywords and self._is_number(key, value):
                given[key] = number(value)
        for key, value in state.items():
            state[key] = value if torch.is_tensor(value) else w.new_full((), value)
        with torch.no_grad():
            self.update(w, g, state, number(step), **given)

    def _numbers_in(self, group: Group) -> Iterator[tuple[str, str, int | None, Any]]:
        """Each setting's name, its key, its index in a tuple, and its value."""
        for key in self.keywords:
            if self._is_number(key, value := group[key]):
                yield key, key, None, value
            elif isinstance(value, tuple | list):
                items = list(value)
                # Beside other rules, a scheduler that cycles momentum sets that key.
                if key == "betas" and "momentum" not in self.keywords:
                    items[0] = group.get("momentum", items[0])
                for index, item in enumerate(items):
                    if _is_float(item):
                        yield f"{key}[{index}]", key, index, item

    def settings_in(self, group: Group) -> dict[str, float]:
        return {name: float(value) for name, *_, value in self._numbers_in(group)}

    def constants_in(self, group: Group) -> dict[str, object]:
        """The keywords that only a new trace can change."""
        marked = self._with_numbers(
            group, dict.fromkeys(self.settings_in(group), float)
        )
        for key in (key for key, value in marked.items() if torch.is_tensor(value)):
            raise ValueError(
                f"{key} of the rule {self.name!r} is a tensor; give a float"
            )
        return {key: repr(value) for key, value in marked.items()}

    def _with_numbers(
        self, group: Group, given: Mapping[str, object]
    ) -> dict[str, Any]:
        """The function's keywords, with `given` for those settings."""
        keys = {key: group[key] for key in self.keywords}
        for name, key, index, _ in self._numbers_in(group):
            if name in given and index is None:
                keys[key] = given[name]
            elif name in given:
                keys[key] = tuple(
                    given[name] if place == index else item
                    for place, item in enumerate(keys[key])
                )
        return keys

    def _trace(self, shape: Shape, dtype: torch.dtype, group: Group) -> Variant:
        """Floats in tuples are tensors too if the function can do with that."""
        settings = self.settings_in(group)
        in_tuples = {k: v for k, v in settings.items() if k not in self.keywords}

        def attempt(constants: Mapping[str, float]) -> Variant:
            def call(*arguments: Any) -> None:
                *tensors, given = arguments
                self.update(*tensors, **self._with_numbers(group, given | constants))

            tracer = Tracer(self.init, call, origin_of(self.update), settings)
            variant = tracer.trace(shape, dtype)
            return replace(variant, frozen={**variant.frozen, **constants})

        try:
            return attempt({})
        except CompileError:
            if not in_tuples:
                raise
        return attempt(in_tuples)

    def _variant(self, shape: Shape, dtype: torch.dtype, group: Group) -> Variant:
        settings = self.settings_in(group)
        key = shape, dtype, repr(self.constants_in(group))
        known = self._variants.setdefault(key, [])
        for variant in known:
            if variant.frozen.items() <= settings.items():
                return variant
        known.append(self._trace(shape, dtype, group))
        return known[-1]

    def _join(
        self, variants: Mapping[Shape, Variant], values: Mapping[str, float]
    ) -> Traced:
        """One rule for all of these shapes, whose settings start as `values`."""
        (shape, first), *others = variants.items()
        writer, origin = first.writer, origin_of(self.update)
        for other, variant in others:
            lines = zip(
                writer.lines, variant.writer.lines, writer.origins, strict=False
            )
            for place in (place for ours, theirs, place in lines if ours != theirs):
                advice = "let only numbers depend on the shape"
                if 1 in (*shape, *other):
                    advice = "a block of one row or column needs a parameter of its own"
                raise rule_error(
                    f"from here on the rule does other things for the shape {shape} "
                    f"than for {other}, and one rule must serve all blocks of a "
                    f"split; {advice}",
                    place,
                )
        head = [
            f"{node_of_setting(name, number).name} = dtopt.setting "
            f"{syntax.quote(name)} = {format_number(value)} signed"
            for number, (name, value) in enumerate(values.items())
            if name != "lr"
        ]
        head += format_constants(
            {library.matrix_of(s): v.writer.constants for s, v in variants.items()}
        )
        tensor = format_type(WHOLE)
        lines_of_body = [f"(%w: {tensor}, %g: {tensor}, %lr: f64, %t: f64) {{"]
        lines_of_body += [*(f"  {line}" for line in head + writer.lines), "}"]
        text = Rule(
            self.name,
            "\n".join(lines_of_body),
            first.states,
            {name: value for name, value in values.items() if name != "lr"},
            origins=[origin] * (1 + len(head)) + [*writer.origins, origin],
        )
        frozen = {k: v for each in variants.values() for k, v in each.frozen.items()}
        return Traced(text, first.shapes, frozen)

    def for_param(self, param: ParamSpec, dtype: torch.dtype, group: Group) -> Traced:
        """The settings start as zero, so that other values compile nothing anew."""
        seen: Sequence[Shape] = [param.layer_shape]
        if param.split and param.shape:
            seen = [block[: len(param.shape)] for block in library.blocks_of(param)]
        # An empty tensor is never stepped, but its state has names.
        shapes = dict.fromkeys(tuple(size or 2 for size in shape) for shape in seen)
        try:
            variants = {shape: self._variant(shape, dtype, group) for shape in shapes}
        except CompileError as problem:
            [found] = problem.diagnostics
            which = f"{found.message} (for {param.name!r}, of the shape {param.shape})"
            raise CompileError([replace(found, message=which)]) from problem.__cause__
        key = tuple(map(id, variants.values()))
        if key not in self._traced:
            zeros = dict.fromkeys(self.settings_in(group), 0.0)
            self._traced[key] = self._join(variants, zeros)
        return self._traced[key]

    def _keys_for_vectors(self) -> set[str] | None:
        """The state's keys, if `init` takes a vector."""
        try:
            return set(self.init(torch.zeros(2)))
        except Exception:
            return None

    def to_ir(
        self, *shapes: Sequence[int], dtype: torch.dtype = torch.float32, **keys: object
    ) -> Rule:
        """The dtopt.rule for matrices, or for tensors of these shapes.

        If the function reads the shape, that needs `shapes`, and refuses others.
        `keys` take the place of the defaults, and `dtype` is the compute type.
        """
        if "lr" in keys:
            raise TypeError("the rate is not part of the IR; give lr to the optimizer")
        group = {k: 0.0 if k == "lr" else v for k, v in self.keywords.items()} | keys
        for key, value in group.items():
            if key not in self.keywords or value is REQUIRED:
                verb = "needs" if key in self.keywords else "has no"
                raise TypeError(f"the rule {self.name!r} {verb} {key!r}")
        self.forget()

        def join(some: Sequence[Shape]) -> Rule:
            variants = {shape: self._variant(shape, dtype, group) for shape in some}
            return self._join(variants, self.settings_in(group)).rule

        layers = [tuple(shape[len(shape) == 3 :]) for shape in shapes]
        wanted = join(layers or _PROBES[:1])
        try:
            if (
                not self._variant(_PROBES[0], dtype, group).reads_shape
                and all(join([probe]) == wanted for probe in _PROBES)
                and self._keys_for_vectors() in (None, wanted.states.keys())
            ):
                return wanted
        except CompileError:
            if not shapes:
                raise
        if not shapes:
            raise rule_error(
                "this rule depends on the weight's shape; give the shapes that it is "
                "for, as in to_ir((768, 768), (3072, 768))",
                origin_of(self.update),
            )
        matrices = dict.fromkeys(map(library.matrix_of, layers))
        return replace(wanted, shapes=list(matrices))


def rule(init: Init | None = None) -> Callable[[Callable[..., object]], TracedRule]:
    """Makes `update(w, g, state, step, *, lr=..., ...)` a group's "rule".

    The function sees one whole tensor, or one matrix of a stack or a split, and changes
    `w` and `state` in place. `init(w)` gives the first state. See docs/torch-rules.md.
    """
    if init is not None:
        try:
            inspect.signature(init).bind(None)
        except TypeError:
            raise TypeError(
                "write @dtopt.torch.rule(init), where init(w) gives a dict of the "
                "state's tensors, or @dtopt.torch.rule() for a rule without state"
            ) from None
    return lambda update: TracedRule(update, init or (lambda _: {}))
