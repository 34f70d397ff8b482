# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Keeps a fused matrix from loading into slices that order its parts differently.

If each slice has its share of Q, K and V, the joined slices depend on their number.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from dtopt.diagnostics import Error
from dtopt.importer.fusion import GATE_UP, QKV
from dtopt.optimizer.step import Step

from . import layers
from .members import Member

NOTE = "paddle parts of "
# Shapes reveal a fused matrix only while it is sliced.
_OTHERS_NOTE, _UNSLICED = "paddle other parts", {"split": [], "slices": 1}
_FUSED_NAME = re.compile(rf"(.*\.)?({QKV}|{GATE_UP})(\.weight|\.bias)?", re.I)


def _slices_along(member: Member, dimension: int) -> int:
    """The ranks that each compute with a part of that dimension."""
    if member.slicing is None or member.slicing.is_gathered:
        return 1
    return dict(member.whole_spec(multi_precision=False).cuts).get(dimension, 1)


def _fused_by_shape(paths: Mapping[Member, str]) -> set[Member]:
    """Column-parallel layers whose outputs must be cut to fit a row-parallel one."""
    blocks: dict[str, list[Member]] = defaultdict(list)
    for member, path in paths.items():
        if member.param.ndim == 2:
            blocks[".".join(path.split(".")[:-2])].append(member)
    found = set()
    for block in blocks.values():
        inputs = [m.param.shape[0] for m in block if _slices_along(m, 0) > 1]
        columns = [m for m in block if _slices_along(m, 1) > 1]
        # With more of them, Q, K and V have a layer each.
        if len(columns) <= len(inputs):
            found |= {m for m in columns if m.param.shape[1] not in inputs}
    return found


def _layouts(step: Step, members: Sequence[Member]) -> dict[str, dict[str, Any]]:
    """By the keys of a checkpoint: a split, and the slices along its dimension."""
    unnamed = [m.param for m in members if m.name == m.param.name]
    found = layers.paths_of(unnamed) if unnamed else {}
    paths = {member: found.get(id(member.param), member.name) for member in members}
    by_shape, layouts = _fused_by_shape(paths), {}
    for member, path in paths.items():
        spec = member.whole_spec(multi_precision=False)
        if spec.split:
            count = dict(spec.cuts).get(len(spec.layers) + spec.split_dim, 1)
        elif member in by_shape or _FUSED_NAME.fullmatch(path):
            count = _slices_along(member, len(spec.shape) - 1)
        else:
            continue
        layout = {"split": list(spec.split or ()), "slices": count}
        layouts[step.symbols[member.param]] = layout
    return layouts


def to_notes(step: Step, members: Sequence[Member]) -> dict[str, str]:
    notes = {NOTE + n: json.dumps(own) for n, own in _layouts(step, members).items()}
    return notes | {_OTHERS_NOTE: json.dumps(_UNSLICED)}


def check(
    notes: Mapping[str, str], step: Step, members: Sequence[Member], path: object
) -> None:
    layouts = _layouts(step, members)
    for member in members:
        name = step.symbols[member.param]
        if name not in layouts and NOTE + name not in notes:
            continue
        slices = _slices_along(member, member.param.ndim - 1)
        own = layouts.get(name, {"split": [], "slices": slices})
        note = notes.get(NOTE + name, notes.get(_OTHERS_NOTE))
        saved = json.loads(note) if note else own
        # Only one split on both sides shows that the parts stay where they are.
        is_kept = own["split"] and saved["split"] == own["split"]
        if saved["slices"] != own["slices"] and not is_kept:
            raise Error(
                f"cannot load {path}: the fused {name!r} was saved in "
                f"{saved['slices']} slices and now has {own['slices']}, so its parts "
                "may lie in another order; load it with the mp_degree that saved it"
            )
