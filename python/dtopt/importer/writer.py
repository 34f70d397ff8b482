"""Writes the decisions as a module in the input language."""

from collections.abc import Iterable, Sequence

from dtopt import Builder, Function, Location, Module, Symbol, Value, syntax
from dtopt.importer.decision import Color, Decision
from dtopt.importer.mesh import Mesh
from dtopt.importer.model import Model
from dtopt.importer.options import OPTIMIZERS, Options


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
        self, mesh: Mesh, options: Options, taken: Iterable[str], top: Location | None
    ) -> None:
        self.mesh, self.options = mesh, options
        self.builder = _PlacedBuilder(mesh, top)
        self._taken = set(taken)
        self._groups: dict[tuple[tuple[str, ...], tuple[int, ...]], Symbol] = {}
        self._colors: dict[Color | None, Symbol] = {}
        self._rules: dict[tuple[str | None, bool], Symbol] = {}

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
        for color in colors:
            self._group(color.sync, color.stages)
            self._group(color.shard, color.stages)
        if any(d.sliced and d.optimizer == "muon" for d in decisions):
            self._group(("tp",))
        for color in colors:
            shard = self._group(color.shard, color.stages)
            self._colors[color] = self.builder.color(
                self._name(color.name),
                self._group(color.sync, color.stages),
                shard=None if color.shard == color.sync else shard,
                divisor=color.divisor,
            )
        used = set(map(_rule_of, decisions))
        for kind in OPTIMIZERS:
            for input_major in False, True:
                if (kind, input_major) in used:
                    self._declare_rule(kind, input_major, (kind, False) in used)

    def _declare_rule(self, kind: str, input_major: bool, has_twin: bool) -> None:
        attributes = dict(self.options.rules.get(kind, {}))
        if input_major:
            attributes["input_major"] = True
        name = f"{kind}_input_major" if input_major and has_twin else kind
        rule = self.builder.rule(kind, self._name(name), **attributes)
        self._rules[kind, input_major] = rule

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
        side = decision.sliced if decision.optimizer == "muon" else None
        self.builder.place = decision.tensor.location
        self.builder.param(
            decision.tensor.name,
            decision.shape,
            decision.tensor.dtype,
            optimizer=self._rules.get(_rule_of(decision)),
            color=self._colors[decision.color],
            ranks=self.builder.ranks(place) if place else None,
            grad_type=self.options.grad_type if decision.optimizer else None,
            split=sizes,
            split_dim=1 if split and decision.input_major else None,
            split_join=True if split and split.join else None,
            slice_of=self._group(("tp",)) if side else None,
            slice_dim=decision.matrix_dimension(side) if side else None,
        )

    def step(self) -> None:
        entry = self.builder.entry(self._name("update"))
        lr = entry.argument("f32", uniform="lr")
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


def _rule_of(decision: Decision) -> tuple[str | None, bool]:
    return decision.optimizer, decision.optimizer == "muon" and decision.input_major


def write_module(
    model: Model, mesh: Mesh, options: Options, decisions: Sequence[Decision]
) -> Module:
    """Parameters point at their places in the model's file, and the rest at its top."""
    first = decisions[0].tensor.location
    top = Location(first.file, 1) if first else None
    writer = _Writer(mesh, options, (d.tensor.name for d in decisions), top)
    writer.declare(decisions)
    for decision in decisions:
        writer.param(decision)
    with writer.builder.at(top):
        writer.step()
    count = sum(decision.tensor.elements for decision in decisions)
    title = f"The optimizer step of {syntax.quote(model.source)}: {count:,} parameters."
    text = writer.builder.module(locations=top is not None).text
    return Module(f"// {title}\n{text}", model.source)
