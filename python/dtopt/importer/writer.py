# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Writes the decisions as a module in the input language."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dtopt import Builder, Function, Location, Module, Symbol, Value, syntax
from dtopt.importer.attention import Attention
from dtopt.importer.decision import Color, Decision
from dtopt.importer.mesh import Mesh
from dtopt.importer.model import Model
from dtopt.importer.options import Options
from dtopt.importer.qk_clip import write_qk_clip
from dtopt.importer.rules import LIBRARY
from dtopt.importer.sharding import ImportedModule, Unsharded, gradient_type
from dtopt.ir.rule import LIKE_MUON

Stages = Mapping[int, Sequence[Attention]]


class _Variant(NamedTuple):
    """One rule is declared once for each of these that its parameters need."""

    name: str
    input_major: bool
    hyperball: bool
    unfactored: bool


class _PlacedBuilder(Builder):
    """Each declaration, from the mesh on, comes from `place`."""

    def __init__(self, mesh: Mesh, place: Location | None) -> None:
        self.place = place
        super().__init__(mesh.sizes)

    def declare(self, text: str) -> None:
        with self.at(self.place):
            super().declare(text)


class _Writer:
    def __init__(
        self,
        mesh: Mesh,
        options: Options,
        attention: Stages,
        taken: Iterable[str],
        top: Location | None,
    ) -> None:
        self.mesh, self.options, self.attention = mesh, options, attention
        self.builder = _PlacedBuilder(mesh, top)
        self._taken = set(taken)
        self._groups: dict[tuple[tuple[str, ...], tuple[int, ...]], Symbol] = {}
        self._colors: dict[Color | None, Symbol] = {}
        self._rules: dict[_Variant | None, Symbol] = {}
        self._factors = {
            decision.tensor.name: layout.blocks
            for layers in attention.values()
            for layer in layers
            for decision, layout in layer.targets
        }

    def _name(self, wanted: str) -> str:
        """Parameters keep their names, even `muon` or `dp`."""
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def _group(self, axes: tuple[str, ...], stages: tuple[int, ...] = ()) -> Symbol:
        if (axes, stages) not in self._groups:
            name = self._name("_".join([*axes, *map(str, stages)]) or "alone")
            where = self.builder.ranks(pp=list(stages)) if stages else None
            self._groups[axes, stages] = self.builder.group(name, axes, where=where)
        return self._groups[axes, stages]

    def declare(self, decisions: Sequence[Decision]) -> None:
        colors = dict.fromkeys(d.color for d in decisions if d.color)
        if self.mesh.shards_fully:
            self._declare_hosted_colors(colors)
        else:
            self._declare_colors(colors, any(map(self._joins_slices, decisions)))
        used = set(filter(None, map(self._variant_of, decisions)))
        for name in dict.fromkeys([*LIBRARY, self.options.name]):
            variants = sorted(variant for variant in used if variant.name == name)
            for variant in variants:
                self._declare_rule(variant, variants)

    def _declare_colors(self, colors: Collection[Color], joins_slices: bool) -> None:
        for color in colors:
            self._group(color.sync, color.stages)
            self._group(color.shard, color.stages)
        if joins_slices:
            self._group(("tp",))
        for color in colors:
            shard = self._group(color.shard, color.stages)
            self._colors[color] = self.builder.color(
                self._name(color.name),
                self._group(color.sync, color.stages),
                shard=None if color.shard == color.sync else shard,
                divisor=color.divisor,
            )

    def _declare_hosted_colors(self, colors: Collection[Color]) -> None:
        for color in colors:
            replicas = tuple(axis for axis in color.sync if axis not in color.shard)
            self._colors[color] = self.builder.color(
                self._name(color.name),
                self._group(replicas, color.stages),
                shard=self._group(()),
                reduced=True,
                host_storage=True,
            )

    def _shards(self, decision: Decision) -> dict[str, Any]:
        if not (cuts := decision.cuts):
            return {}
        axes = tuple(axis for cut in cuts for axis in cut.axes)
        counts = [cut.count for cut in cuts]
        return {
            "sharded_over": self._group(axes),
            "shard_dims": [cut.dimension for cut in cuts],
            "shard_counts": counts if len(axes) > len(cuts) else None,
        }

    def _joins_slices(self, decision: Decision) -> bool:
        """State in bf16 is rounded by each element's place in the whole."""
        rounds = decision.optimizer and self.options.state_dtype == "bf16"
        return bool(decision.sliced and (decision.sees_matrices or rounds))

    def _variant_of(self, decision: Decision) -> _Variant | None:
        if not decision.optimizer:
            return None
        rule = self.options.rule_named(decision.optimizer)
        is_vector = len(decision.shape) < 2 or decision.stacks_biases
        return _Variant(
            decision.optimizer,
            rule in LIKE_MUON and (decision.input_major or decision.stacks_biases),
            decision.hyperball,
            is_vector and rule == "adafactor",
        )

    def _declare_rule(self, variant: _Variant, siblings: Sequence[_Variant]) -> None:
        rule = self.options.rule_named(variant.name)
        attributes = self.options.attributes_of(variant.name)
        if variant.input_major:
            attributes["input_major"] = True
        if variant.hyperball:
            attributes["hyperball"] = True
        if variant.unfactored:
            attributes["factored"] = False
        # Its symbol says only what sets it apart.
        words = [
            flag
            for flag in _Variant._fields[1:]
            if getattr(variant, flag) and not all(getattr(v, flag) for v in siblings)
        ]
        symbol = self._name("_".join([variant.name, *words]))
        self._rules[variant] = self.builder.rule(rule, symbol, **attributes)

    def param(self, decision: Decision) -> None:
        place: dict[str, int | Sequence[int]] = {}
        if self.mesh["pp"] > 1:
            stages = decision.stages
            place["pp"] = stages[0] if len(stages) == 1 else list(stages)
        if decision.expert_rank is not None:
            place["ep"] = decision.expert_rank
        split = decision.split
        sizes = split.sizes if split else None
        if split and not split.join and len(set(split.sizes)) == 1:
            sizes = split.sizes[:1]
        if decision.stacks_biases and decision.sees_matrices:
            sizes = (1,)  # Otherwise the result would depend on ep.
        is_slice = self._joins_slices(decision) and not decision.cuts
        side = decision.sliced if is_slice else None
        grad_type = self.options.grad_type
        if self.mesh.shards_fully:
            grad_type = gradient_type(decision, self.options)
        factors = self._factors.get(decision.tensor.name)
        is_filter = (
            len(decision.shape) == 3
            and decision.sees_matrices
            and not decision.is_stack
        )
        slice_dim = decision.matrix_dimension(side) if side else None
        self.builder.place = decision.tensor.location
        self.builder.param(
            decision.tensor.name,
            decision.declared_shape,
            decision.tensor.dtype,
            optimizer=self._rules.get(self._variant_of(decision)),
            color=self._colors[decision.color],
            ranks=self.builder.ranks(place) if place else None,
            grad_type=grad_type if decision.optimizer else None,
            stack=False if is_filter else None,
            split=sizes,
            split_dim=1 if split and decision.input_major else None,
            split_join=True if split and split.join else None,
            slice_of=self._group(("tp",)) if side else None,
            # Either side of a 3D tensor lies among a filter's columns.
            slice_dim=1 if side and is_filter else slice_dim,
            state_type=self.options.state_dtype if decision.optimizer else None,
            rescale=factors,
            rescale_dim=decision.dimension("output") if factors else None,
            **self._shards(decision),
        )

    def step(self) -> None:
        if not self.attention or self.mesh["pp"] == 1:
            self._entry(self.builder.entry(self._name("update")), 0)
            return
        # Each stage has logits of its own, and rescales its own weights.
        for stage in range(self.mesh["pp"]):
            name, ranks = self._name(f"update_{stage}"), self.builder.ranks(pp=stage)
            self._entry(self.builder.entry(name, ranks), stage)

    def _entry(self, entry: Function, stage: int) -> None:
        lr = entry.argument("f32", uniform="lr")
        if self.options.qk_clip and (layers := self.attention.get(stage)):
            replicas = self._group(layers[0].replicas) if layers[0].replicas else None
            write_qk_clip(entry, layers, replicas, self.options.qk_clip)
        entry.sync_grads()
        if self.options.clip is None:
            self._update(entry, lr)
        else:
            norm = entry.grad_norm()
            with entry.if_(entry.op(f"math.isfinite {norm} : f32", "i1")):
                limit = entry.constant(self.options.clip)
                bound = entry.op(f"arith.maximumf {norm}, {limit} : f32", "f32")
                entry.scale_grads(entry.op(f"arith.divf {limit}, {bound} : f32", "f32"))
                self._update(entry, lr)
        entry.zero_grads()

    def _update(self, entry: Function, lr: Value) -> None:
        for rule in self._rules.values():
            entry.step(rule, lr)


def write_module(
    model: Model,
    mesh: Mesh,
    options: Options,
    decisions: Sequence[Decision],
    attention: Stages,
    unsharded: Unsharded | None,
) -> Module:
    """Parameters point at their places in the model's file, and the rest at its top."""
    first = decisions[0].tensor.location
    top = Location(first.file, 1) if first else None
    writer = _Writer(mesh, options, attention, (d.tensor.name for d in decisions), top)
    writer.declare(decisions)
    for decision in decisions:
        writer.param(decision)
    with writer.builder.at(top):
        writer.step()
    count = sum(decision.tensor.elements for decision in decisions)
    title = f"The optimizer step of {syntax.quote(model.source)}: {count:,} parameters."
    text = writer.builder.module(locations=top is not None).text
    if unsharded:
        text = f"{unsharded.comment}\n{text}"
    return ImportedModule(f"// {title}\n{text}", model.source)
