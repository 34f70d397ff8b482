# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The axes that the importer knows, and what each does to a gradient."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from dtopt.inputs import MAX_RANKS, InputError

# Ranks that differ along these axes see different data.
DATA_AXES = ("dp_replicate", "dp_shard", "dp", "fsdp", "cp", "ep")
# With fsdp in the mesh (ZeRO-3), parameters are sharded over these together.
FSDP_AXES = ("fsdp", "cp", "ep")
AXES = ("pp", *DATA_AXES, "tp")


@dataclass(frozen=True)
class Mesh:
    sizes: dict[str, int]
    """In the order given: the last axis varies fastest."""

    @staticmethod
    def of(given: str | Mapping[str, int]) -> "Mesh":
        pairs = _parse(given) if isinstance(given, str) else list(given.items())
        sizes: dict[str, int] = {}
        for axis, size in pairs:
            if axis not in AXES:
                raise InputError(f"the axis {axis!r} is none of {', '.join(AXES)}")
            if axis in sizes:
                raise InputError(f"the mesh has {axis} twice")
            if type(size) is not int or size < 1:
                raise InputError(f"the size of {axis} must be 1 or more, not {size!r}")
            sizes[axis] = size
        if not sizes:
            raise InputError("the mesh has no axes; write one like pp=4,dp=64")
        if "fsdp" in sizes and sizes.get("dp_shard", 1) > 1:
            raise InputError(
                "dp_shard divides only the optimizer's state, and fsdp the parameters "
                "too; give one of them, and dp for HSDP's replicas"
            )
        if math.prod(sizes.values()) > MAX_RANKS:
            raise InputError(f"a mesh has at most {MAX_RANKS:,} ranks")
        return Mesh(sizes)

    def __getitem__(self, axis: str) -> int:
        return self.sizes.get(axis, 1)

    def __str__(self) -> str:
        return ", ".join(f"{axis} = {size}" for axis, size in self.sizes.items())

    @property
    def ranks(self) -> int:
        return math.prod(self.sizes.values())

    @property
    def shards_fully(self) -> bool:
        return "fsdp" in self.sizes

    def along(self, axes: set[str]) -> tuple[str, ...]:
        """Those of the axes that have several ranks, in the mesh's order."""
        return tuple(axis for axis in self.sizes if axis in axes and self[axis] > 1)


def _parse(text: str) -> list[tuple[str, int]]:
    pairs = []
    for item in re.split(r"[\s,;]+", re.sub(r"\s*=\s*", "=", text.lower())):
        if found := re.fullmatch(r"(\w+)=(-?\d{1,18})", item):
            pairs.append((found[1], int(found[2])))
        elif item:
            raise InputError(f"{item!r} is not an axis of a mesh; write pp=4,dp=64")
    return pairs
