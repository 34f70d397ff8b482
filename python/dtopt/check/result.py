# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The outcome of a check. docs/check.md describes its JSON form."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

from dtopt.diagnostics import Diagnostic, Location
from dtopt.support.text import counted, printable

Kind = Literal["schedule", "dumps", "trace", "module"]
Verdict = Literal["fine", "fault", "incomplete"]

# Diagnostics beyond these are in the JSON form only.
_PRINTED = 10


@dataclass
class ShownOp:
    label: str
    kind: str
    state: str
    location: Location | None
    gap: int = 0


@dataclass
class Row:
    rank: int
    name: str
    ops: list[ShownOp]
    later: int


class End(NamedTuple):
    """`op` is an index into the rank's row, or None for the row's end."""

    rank: int
    op: int | None


class Edge(NamedTuple):
    kind: str
    source: End
    target: End


@dataclass
class Timeline:
    rows: list[Row] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)


@dataclass
class Result:
    """`scope` says what was checked, and `write_ir()` gives it as a module."""

    kind: Kind
    input: str
    scope: str
    write_ir: Callable[[], str]
    diagnostics: list[Diagnostic] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    timeline: Timeline = field(default_factory=Timeline)
    # Errors that cut the check short, and are not communication faults.
    run_errors: list[Diagnostic] = field(default_factory=list)
    # Why there was nothing to check, if so. Shown only without faults or run errors.
    nothing_to_check: Diagnostic | None = None

    @property
    def faults(self) -> list[Diagnostic]:
        return [one for one in self.diagnostics if one.severity == "error"]

    @property
    def verdict(self) -> Verdict:
        if self.faults:
            return "fault"
        return "incomplete" if self.run_errors or self.nothing_to_check else "fine"

    @property
    def _why_incomplete(self) -> list[Diagnostic]:
        if self.nothing_to_check and not self.faults and not self.run_errors:
            return [self.nothing_to_check]
        return self.run_errors

    @property
    def summary(self) -> str:
        if self.faults:
            return f"{counted(len(self.faults), 'fault')} in {self.scope}"
        if self.nothing_to_check:
            return f"incomplete, with nothing to check in {self.scope}"
        if self.run_errors:
            return f"incomplete, with no fault so far in {self.scope}"
        return f"no fault in {self.scope}"

    def to_json(self) -> dict[str, Any]:
        return {
            "version": 1,
            "verdict": self.verdict,
            "kind": self.kind,
            "input": self.input,
            "summary": self.summary,
            "remarks": list(self.remarks),
            "diagnostics": list(map(_as_json, self.diagnostics + self._why_incomplete)),
            "timeline": list(map(asdict, self.timeline.rows)),
            "cycle": [
                {"kind": kind, "from": source._asdict(), "to": target._asdict()}
                for kind, source, target in self.timeline.edges
            ],
        }

    def __str__(self) -> str:
        lines = list(map(_as_text, self.diagnostics[:_PRINTED] + self._why_incomplete))
        if (rest := len(self.diagnostics) - _PRINTED) > 0:
            lines.append(f"... and {rest:,} more, which --json lists")
        lines += [f"note: {printable(remark)}" for remark in self.remarks]
        return "\n".join([*lines, printable(f"{self.input}: {self.summary}")])


def _as_json(diagnostic: Diagnostic) -> dict[str, Any]:
    def body(one: Diagnostic) -> dict[str, Any]:
        place = one.location and asdict(one.location)
        return {"message": one.message, "location": place}

    head = {"severity": diagnostic.severity, "rule": diagnostic.rule}
    return head | body(diagnostic) | {"notes": list(map(body, diagnostic.notes))}


def _as_text(diagnostic: Diagnostic) -> str:
    place = f"{format_location(diagnostic.location)}: " if diagnostic.location else ""
    prefix = f"[{diagnostic.rule}] " if diagnostic.rule else ""
    head = printable(f"{place}{diagnostic.severity}: {prefix}{diagnostic.message}")
    return "\n".join([head, *map(_as_text, diagnostic.notes)])


def format_location(location: Location) -> str:
    parts = [location.file, location.line, location.column]
    return ":".join(str(part) for part in parts if part)


def note(message: str, location: Location | None = None) -> Diagnostic:
    return Diagnostic("note", None, message, location)


def format_ranks(ranks: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0-2, 7". A long list is cut short."""
    ordered = sorted(set(ranks))
    runs: list[list[int]] = []
    for rank in ordered:
        if runs and runs[-1][-1] == rank - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    words = [
        f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run))
        for run in runs[:8]
    ]
    rest = sum(map(len, runs[8:]))
    text = ", ".join(words) + (f" and {rest:,} more" if rest else "")
    return f"rank {text}" if len(ordered) == 1 else f"ranks {text}"
