# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""An imported step, and the summary of what was decided."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from dtopt import Module
from dtopt.importer.attention import Attention, find_attention
from dtopt.importer.decide import decide
from dtopt.importer.decision import Color, Decision
from dtopt.importer.mesh import Mesh
from dtopt.importer.model import Model
from dtopt.importer.options import Options
from dtopt.importer.qk_clip import logits_shape
from dtopt.importer.sharding import Unsharded, find_unsharded
from dtopt.importer.sources import read_model
from dtopt.importer.torch_module import TorchModule
from dtopt.importer.writer import write_module
from dtopt.inputs import InputError, StrPath
from dtopt.support.text import counted, printable, starred, table

_MAX_ROWS = 80


@dataclass(frozen=True)
class Step:
    module: Module
    model: Model
    mesh: Mesh
    decisions: list[Decision]
    options: Options
    attention: dict[int, list[Attention]]
    """By stage, the layers that QK-clip scales: the rows of its logits."""
    unsharded: Unsharded | None = None
    """The largest layer that FSDP gathers."""

    @property
    def parameters(self) -> int:
        """Of the whole model: a tied weight counts once, and padding not at all."""
        return sum(decision.tensor.elements for decision in self.decisions)

    @property
    def colors(self) -> list[Color]:
        return list(dict.fromkeys(d.color for d in self.decisions if d.color))

    def summary(self) -> str:
        """What `dtopt import` prints."""
        head = (
            f"{self.model.source}: {counted(self.parameters, 'parameter')} in "
            f"{counted(len(self.decisions), 'tensor')}, on "
            f"{counted(self.mesh.ranks, 'rank')} ({self.mesh})"
        )
        parts = [printable(head), self._tensors(), self._rules(), self._colors()]
        parts.append("\n".join(map(printable, self._notes())))
        return "\n\n".join(filter(None, parts))

    def to_json(self) -> dict[str, Any]:
        return {
            "version": 1,
            "verdict": "fine",
            "source": self.model.source,
            "mesh": self.mesh.sizes,
            "parameters": self.parameters,
            "tensors": list(map(_describe, self.decisions)),
            "colors": list(map(asdict, self.colors)),
            "state_type": self.options.state_dtype,
            "qk_clip": self._describe_clip() if self.attention else None,
            "unsharded": self.unsharded and asdict(self.unsharded),
            "left_out": self.model.left_out,
            "notes": self.model.notes,
        }

    def _describe_clip(self) -> dict[str, Any]:
        stages = [
            {
                "stage": stage,
                "shape": logits_shape(layers),
                "layers": [layer.path for layer in layers],
            }
            for stage, layers in self.attention.items()
        ]
        return {"threshold": self.options.qk_clip, "stages": stages}

    def _tensors(self) -> str:
        alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for d in self.decisions:
            shape = "x".join(map(str, [*d.local_shape, d.tensor.dtype]))
            rule, color = d.optimizer or "frozen", d.color.name if d.color else ""
            row = (shape, d.role.value, rule, color, _remarks(d))
            alike[(starred(d.tensor.name), *row)].append(d.tensor.name)
        rows = [
            [pattern if len(names) > 1 else names[0], f"{len(names):,}", *rest]
            for (pattern, *rest), names in alike.items()
        ]
        heads = ["Tensors", "Count", "On a rank", "Role", "Optimizer", "Color", ""]
        text = table(heads, rows[:_MAX_ROWS], right=[1])
        if len(rows) > _MAX_ROWS:
            text += f"\n... and {len(rows) - _MAX_ROWS:,} more kinds; --json has all"
        return text

    def _rules(self) -> str:
        sizes: dict[str, list[int]] = defaultdict(list)
        for decision in self.decisions:
            sizes[decision.optimizer or "frozen"].append(decision.tensor.elements)
        rows = [[rule, f"{len(n):,}", f"{sum(n):,}"] for rule, n in sizes.items()]
        return table(["Optimizer", "Tensors", "Parameters"], rows, right=[1, 2])

    def _colors(self) -> str:
        rows = [
            [
                c.name,
                ", ".join(c.sync) or "-",
                ", ".join(c.shard) or "-",
                str(c.divisor),
            ]
            for c in self.colors
        ]
        heads = ["Color", "Summed over", "Sharded over", "Divisor"]
        return table(heads, rows, right=[3])

    def _notes(self) -> list[str]:
        notes = list(self.model.notes)
        if self.mesh.shards_fully:
            notes.append(
                "Parameters are fully sharded, and the table has the largest shards. "
                "FSDP sums and divides the gradients before the step."
            )
        if self.options.cautious:
            notes.append("Weight decay is cautious.")
        if self.options.state_dtype:
            notes.append(f"State is kept in {self.options.state_dtype}.")
        for stage, layers in self.attention.items():
            rows, heads = logits_shape(layers)
            where = f" on stage {stage}" if self.mesh["pp"] > 1 else ""
            span = " to ".join(dict.fromkeys([layers[0].path, layers[-1].path]))
            notes.append(
                f"QK-clip at {self.options.qk_clip:g}{where}: after lr, the step takes "
                f"the largest logits as {rows}x{heads}xf32, for {span}."
            )
        left_out = self.model.left_out
        for reason, count in Counter(left_out.values()).items():
            name = next(name for name in left_out if left_out[name] == reason)
            others = f" and {count - 1:,} more" if count > 1 else ""
            notes.append(f"Left out ({reason}): {name}{others}.")
        return notes


def _remarks(decision: Decision) -> str:
    remarks = [f"tied to {starred(name)}" for name in decision.tensor.aliases[:2]]
    if len(decision.tensor.aliases) > 2:
        remarks.append(f"and {len(decision.tensor.aliases) - 2} more")
    if split := decision.split:
        sizes = ",".join(map(str, split.sizes))
        remarks.append(f"split {sizes}{':join' if split.join else ''}")
    if decision.input_major:
        remarks.append("input-major")
    if decision.hyperball:
        remarks.append("hyperball")
    if decision.sliced:
        remarks.append(f"tp by {decision.sliced}")
    return "; ".join(remarks)


def _describe(decision: Decision) -> dict[str, Any]:
    return {
        "name": decision.tensor.name,
        "tied_to": decision.tensor.aliases,
        "shape": decision.tensor.shape,
        "local_shape": decision.local_shape,
        "cuts": list(map(asdict, decision.cuts)),
        "type": decision.tensor.dtype,
        "role": decision.role.value,
        "optimizer": decision.optimizer,
        "hyperball": decision.hyperball,
        "color": decision.color and decision.color.name,
        "stages": decision.stages,
        "expert_rank": decision.expert_rank,
        "sliced": decision.sliced,
        "input_major": decision.input_major,
        "split": decision.split and asdict(decision.split),
    }


def import_model(
    model: StrPath | TorchModule,
    mesh: str | Mapping[str, int] = "dp=1",
    **options: Any,  # noqa: ANN401
) -> Step:
    """Takes a path, a well-known model's name, or a module. See `Options`.

    Raises `dtopt.inputs.InputError` for a model or an option that it cannot use.
    """
    grid, chosen = Mesh.of(mesh), Options(**options)
    source = read_model(model)
    if chosen.rule_file:
        source.files.append(Path(chosen.rule_file))
    try:
        decisions, attention = decide(source, grid, chosen), {}
        if chosen.qk_clip:
            attention = find_attention(decisions, source, chosen, grid["tp"])
    except InputError as problem:
        if problem.file:
            raise
        raise InputError(problem.message, source.source) from None
    unsharded = find_unsharded(decisions, chosen) if grid.shards_fully else None
    module = write_module(source, grid, chosen, decisions, attention, unsharded)
    return Step(module, source, grid, decisions, chosen, attention, unsharded)
