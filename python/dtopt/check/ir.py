# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Writes a program as a module whose locations point into the user's files."""

import functools
from collections import Counter
from typing import NamedTuple

from dtopt import syntax

from .program import Group, Op, Program, Shape, Site, Start, Step, Wait

ELEMENT_TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "bool": "i1",
    "int8": "i8",
    "int32": "i32",
    "int64": "i64",
}
# These have a tensor with a part for each member.
GATHERING = ("all_gather", "reduce_scatter", "all_to_all")
_REDUCTIONS = {"sum": "sum", "product": "prod", "min": "min", "max": "max"}

# What the language lacks takes the nearest form, and its label tells it apart.
_FORMS = {
    "send": "send {input} to {peer}",
    "recv": "recv from {peer}",
    "all_reduce": "all_reduce {reduction} {input}",
    "reduce": "reduce {reduction} {input} to {peer}",
    "gather": "reduce {reduction} {input} to {peer}",
    "all_gather": "all_gather {input}",
    "reduce_scatter": "reduce_scatter {reduction} {input}",
    "all_to_all": "all_to_all {input}",
    "barrier": "barrier",
}
_OTHER_FORM = "broadcast {input} from {peer}"


def _tensor(shape: Shape, element: str) -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def _types(op: Op) -> tuple[str, str]:
    """That of the input, and what follows the colon."""
    element = ELEMENT_TYPES.get(op.dtype or "float32", "i8")
    # PyTorch's own pipelining receives a scalar as a vector of one.
    shape = (1,) if op.shape == () else op.shape or ()
    if op.kind not in GATHERING:
        return (_tensor(shape, element),) * 2
    rows, *rest = shape or (1,)
    part = _tensor((rows, *rest), element)
    whole = _tensor((rows * len(op.group.ranks), *rest), element)
    if op.kind == "all_gather":
        return part, f"{part} -> {whole}"
    return whole, f"{whole} -> {part}" if op.kind == "reduce_scatter" else whole


class _Template(NamedTuple):
    """The text that equal ops share. An op's own label continues `label`."""

    declaration: str
    head: str
    label: str
    tail: str


class _Writer:
    def __init__(self, is_located: bool) -> None:
        self.is_located = is_located
        self.lines: list[str] = []
        self.groups: dict[Group, tuple[str, dict[int, int]]] = {}
        self.names: Counter[str] = Counter()
        self.quote = functools.cache(syntax.quote)
        self.templates: dict[tuple[object, ...], _Template] = {}
        self.inputs: dict[str, str] = {}
        # The inputs that the function being written has so far.
        self.declared: set[str] = {""}

    def enter(self, group: Group) -> tuple[str, dict[int, int]]:
        """The group's symbol, and its members' positions."""
        if group not in self.groups:
            uses = self.names[group.name]
            self.names[group.name] += 1
            symbol = syntax.symbol(f"{group.name} ({uses})" if uses else group.name)
            positions = {rank: at for at, rank in enumerate(group.ranks)}
            self.groups[group] = symbol, positions
        return self.groups[group]

    def make_template(self, op: Op) -> _Template:
        symbol, positions = self.enter(op.group)
        form = _FORMS.get(op.kind, _OTHER_FORM)
        tensor, types = _types(op)
        is_mean = op.reduction == "avg" and "f" in tensor.rpartition("x")[2]
        name = self.inputs.setdefault(tensor, f"%t{len(self.inputs)}")
        head = form.format(
            input=name,
            peer=0 if op.peer is None else positions[op.peer],
            reduction="mean" if is_mean else _REDUCTIONS.get(op.reduction or "", "sum"),
        )
        kind = None if op.kind in ("send", "recv") else op.kind
        return _Template(
            f"  {name} = tensor.empty() : {tensor}" if "{input}" in form else "",
            f"dtopt.{head} in {symbol}",
            " ".join(filter(None, [kind, op.reduction, op.dtype])),
            "" if op.kind == "barrier" else f" : {types}",
        )

    def locate(self, site: Site) -> str:
        if not self.is_located:
            return ""
        return f" loc({self.quote(site.file)}:{site.line}:{site.column})"

    def op(self, op: Op) -> str:
        key = (op.kind, op.group, op.peer, op.dtype, op.shape, op.reduction)
        template = self.templates.get(key)
        if template is None:
            template = self.templates[key] = self.make_template(op)
        declaration, head, label, tail = template
        if declaration not in self.declared:
            self.declared.add(declaration)
            self.lines.append(declaration)
        label = f"{label} {op.label}" if label and op.label else label or op.label
        return f"  {head} {{label = {self.quote(label)}}}{tail}{self.locate(op.site)}"

    def entry(self, rank: int, steps: list[Step]) -> None:
        self.declared = {""}
        futures: dict[Start, str] = {}
        add = self.lines.append
        add(
            f"func.func @rank{rank}() attributes "
            f"{{dtopt.ranks = #dtopt.ranks<rank = {rank}>}} {{"
        )
        for step in steps:
            if isinstance(step, Op):
                add(self.op(step))
            elif isinstance(step, Wait):
                place = self.locate(step.site)
                add(f"  dtopt.wait {futures[step.start]} : !dtopt.future<>{place}")
            else:
                body = [f"  {self.op(op)}" for op in step.ops]
                futures[step] = f"%f{len(futures)}"
                add(f"  {futures[step]} = dtopt.start {{")
                self.lines += body
                add(f"  }} : !dtopt.future<>{self.locate(step.ops[0].site)}")
        add("  return\n}")


def write_ir(program: Program, is_located: bool = True) -> str:
    writer = _Writer(is_located)
    for rank, steps in sorted(program.steps.items()):
        writer.entry(rank, steps)
    groups = [
        f"dtopt.group {symbol} ranks [{syntax.integers(group.ranks)}]"
        for group, (symbol, _) in writer.groups.items()
    ]
    mesh = f"dtopt.mesh [rank = {program.world}]"
    return "\n".join([mesh, *groups, *writer.lines, ""])
