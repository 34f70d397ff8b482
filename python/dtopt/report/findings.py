# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The result of a check, as docs/check.md describes it."""

from dataclasses import dataclass, field

from dtopt.report.schema import SchemaError


@dataclass
class Place:
    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return ":".join(
            str(part) for part in (self.file, self.line, self.column) if part
        )


@dataclass
class Note:
    message: str
    location: Place | None = None


@dataclass
class Finding(Note):
    severity: str = "error"
    rule: str | None = None
    notes: list[Note] = field(default_factory=list)


@dataclass
class Op:
    label: str
    kind: str
    state: str
    gap: int = 0
    location: Place | None = None


@dataclass
class Row:
    rank: int
    name: str
    ops: list[Op]
    later: int = 0


@dataclass
class End:
    rank: int
    op: int | None


@dataclass
class Edge:
    kind: str
    from_: End
    to: End


@dataclass
class Findings:
    verdict: str
    diagnostics: list[Finding]
    kind: str = "input"
    input: str = ""
    summary: str = ""
    remarks: list[str] = field(default_factory=list)
    timeline: list[Row] = field(default_factory=list)
    cycle: list[Edge] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.verdict not in ("fine", "fault", "incomplete", "unusable"):
            raise SchemaError("is unknown", "verdict")
        lengths = {row.rank: len(row.ops) for row in self.timeline}
        if len(lengths) < len(self.timeline):
            raise SchemaError("has a rank twice", "timeline")
        for index, edge in enumerate(self.cycle):
            for end in edge.from_, edge.to:
                if (-1 if end.op is None else end.op) >= lengths.get(end.rank, -1):
                    raise SchemaError("names no op of the timeline", "cycle", index)

    def row(self, end: End) -> Row:
        return next(row for row in self.timeline if row.rank == end.rank)

    @property
    def is_cycle(self) -> bool:
        """Or else the edges show a mismatch, or a partner that never comes."""
        starts = [edge.from_ for edge in self.cycle if edge.kind != "mismatch"]
        return bool(starts) and self.cycle[-1].to in starts

    @property
    def is_cut_short(self) -> bool:
        """A long chain of waits has more ranks than a timeline takes."""
        goes_on = bool(self.cycle) and self.cycle[-1].kind in ("needs", "behind")
        return goes_on and not self.is_cycle

    def explain(self, edge: Edge) -> str:
        one, other = self.row(edge.from_), self.row(edge.to)
        first = "its end" if edge.from_.op is None else one.ops[edge.from_.op].label
        if edge.to.op is None:
            return f"{first} on {one.name} needs {other.name}, which has ended."
        second = other.ops[edge.to.op].label
        if edge.kind == "behind":
            return f"{other.name} cannot start {first} until {second} has finished."
        link = {
            "mismatch": f"is matched with {second} on {other.name}, and they disagree",
            "absent": f"has no partner on {other.name}, which is stuck in {second}",
        }.get(edge.kind, f"waits for {second} on {other.name}")
        return f"{first} on {one.name} {link}."
