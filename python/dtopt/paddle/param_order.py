# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Keeps parameters with automatic names from loading each other's values.

Such a name counts the layers that were made before, so a checkpoint also has where
each parameter stood: in its model, or else in the optimizer's list.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

from dtopt.diagnostics import Error
from dtopt.optimizer.agreement import digest_of
from dtopt.optimizer.step import Step

from . import layers
from .members import Member

NOTE_KEY = "paddle places"


def _positions(step: Step, members: Sequence[Member]) -> dict[str, str]:
    """By the keys of a checkpoint."""
    unnamed = [
        m for m in members if m.name == m.param.name and layers.is_automatic(m.name)
    ]
    paths = layers.paths_of(m.param for m in unnamed) if unnamed else {}
    # Separate models may have the same paths.
    uses = Counter(paths.get(id(member.param)) for member in unnamed)
    positions = {}
    for number, member in enumerate(unnamed):
        path = paths.get(id(member.param))
        positions[member.param] = (
            path if path and uses[path] == 1 else f"parameter {number}"
        )
    return {
        f"{slot.live.name}@{slot.live.instance}": positions[param]
        for param, slot in step.slots.items()
        if param in positions
    }


def to_note(step: Step, members: Sequence[Member]) -> str:
    """All ranks call this."""
    own = _positions(step, members)
    digests = step.host.all_gather(digest_of(own))
    joined: dict[str, str] = {}
    for source in sorted(map(digests.index, set(digests))):
        joined = step.host.broadcast(own, source) | joined
    return json.dumps(joined)


def check(
    notes: Mapping[str, str], step: Step, members: Sequence[Member], path: object
) -> None:
    saved = json.loads(notes.get(NOTE_KEY, "{}"))
    own = _positions(step, members) if saved else {}
    taken = set(own.values())
    for key, position in own.items():
        if (before := saved.get(key, position)) != position and before in taken:
            raise Error(
                f"cannot load {path}: {key.rpartition('@')[0]!r} was "
                f"{before!r} when it was saved, and is {position!r} now. Make and list "
                "the layers in the same order; to be free of it, give the optimizer "
                "model.named_parameters() in both runs"
            )
