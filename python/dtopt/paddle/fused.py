# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Keeps a fused matrix from loading into slices that order its parts differently.

If each slice has its share of Q, K and V, the joined slices depend on their number.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from dtopt.diagnostics import Error
from dtopt.importer.fusion import GATE_UP, QKV
from dtopt.optimizer.step import Step

from . import layers
from .members import Member

NOTE = "paddle parts of "
_FUSED_NAME = re.compile(rf"(.*\.)?({QKV}|{GATE_UP})(\.weight|\.bias)?", re.I)


def _layouts(step: Step, members: Sequence[Member]) -> dict[str, dict[str, Any]]:
    """By the keys of a checkpoint: a split, and the slices along its dimension."""
    unnamed = [m.param for m in members if m.name == m.param.name]
    paths = layers.paths_of(unnamed) if unnamed else {}
    layouts = {}
    for member in members:
        spec = member.whole_spec(multi_precision=False)
        if spec.split:
            count = dict(spec.cuts).get(len(spec.layers) + spec.split_dim, 1)
        elif _FUSED_NAME.fullmatch(paths.get(id(member.param), member.name)):
            is_whole = member.slicing is None or member.slicing.is_gathered
            count = 1 if is_whole else dict(spec.cuts).get(len(spec.shape) - 1, 1)
        else:
            continue
        layout = {"split": list(spec.split or ()), "slices": count}
        layouts[step.symbols[member.param]] = layout
    return layouts


def to_notes(step: Step, members: Sequence[Member]) -> dict[str, str]:
    return {NOTE + n: json.dumps(own) for n, own in _layouts(step, members).items()}


def check(
    notes: Mapping[str, str], step: Step, members: Sequence[Member], path: object
) -> None:
    for name, own in _layouts(step, members).items():
        saved = json.loads(notes[NOTE + name]) if NOTE + name in notes else own
        # Only one split on both sides shows that the parts stay where they are.
        is_kept = own["split"] and saved["split"] == own["split"]
        if saved["slices"] != own["slices"] and not is_kept:
            raise Error(
                f"cannot load {path}: the fused {name!r} was saved in "
                f"{saved['slices']} slices and now has {own['slices']}, so its parts "
                "may lie in another order; load it with the mp_degree that saved it"
            )
