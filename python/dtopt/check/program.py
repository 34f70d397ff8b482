# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Each rank's communication as straight-line code, which every input becomes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dtopt.diagnostics import Location

Shape = tuple[int, ...]


class Site(NamedTuple):
    """A place in a user's file. A line or column of 0 is unknown."""

    file: str
    line: int
    column: int = 0
    # The library function that the line called.
    api: str = ""
    # The user's lines that lead here, from the inside out.
    callers: tuple[tuple[str, int], ...] = ()

    @property
    def location(self) -> Location:
        return Location(self.file, self.line, self.column)


class OpRef(NamedTuple):
    """One of a rank's ops, numbered from 0 in the order in which they start."""

    rank: int
    number: int


@dataclass(frozen=True, eq=False)
class Group:
    """One queue on each of `ranks`. `name` is for the IR, and `title` for people."""

    name: str
    title: str
    ranks: tuple[int, ...]


@dataclass(slots=True, eq=False)
class Op:
    """`kind`, `dtype` and `reduction` have PyTorch's names; `peer` is a global rank.

    For a gather or scatter of any kind, `shape` is that of one member's part. What
    is None is not known, and not compared. Partners must have equal labels.
    """

    kind: str
    group: Group
    site: Site
    peer: int | None = None
    label: str = ""
    dtype: str | None = None
    shape: Shape | None = None
    reduction: str | None = None
    # Where else to find it, such as in a dump.
    source: str = ""


@dataclass(eq=False)
class Start:
    ops: list[Op]


@dataclass(eq=False)
class Wait:
    start: Start
    site: Site


# An op on its own is waited for at once.
Step = Op | Start | Wait


@dataclass
class Program:
    world: int
    steps: dict[int, list[Step]]
    _ops: dict[int, list[Op]] = field(default_factory=dict, init=False)

    def ops(self, rank: int) -> list[Op]:
        if rank not in self._ops:
            ops = self._ops[rank] = []
            for step in self.steps.get(rank, ()):
                if isinstance(step, Op):
                    ops.append(step)
                elif isinstance(step, Start):
                    ops += step.ops
        return self._ops[rank]

    def __getitem__(self, ref: OpRef) -> Op:
        return self.ops(ref.rank)[ref.number]
