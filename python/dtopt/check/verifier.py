# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Runs the verifier, and reads the ops behind each fault.

lib/Analysis/Verifier/Evidence.h describes what it prints.
"""

import json
from dataclasses import dataclass
from typing import Any

from dtopt.compiler import driver
from dtopt.diagnostics import CompileError, Location

from .ir import write_ir
from .program import OpRef, Program
from .result import ShownOp


@dataclass
class BlockedOp:
    """`op` waits, with the rest of `arrived`, for `late` ops and `absent` ranks."""

    op: OpRef
    arrived: list[OpRef]
    late: list[OpRef]
    absent: list[int]

    @property
    def awaited(self) -> int:
        """The rank that the next blocked op is on, if there is one."""
        return self.absent[0] if self.absent else self.late[0].rank


@dataclass
class Window:
    """Some of a rank's `count` ops, by their numbers."""

    rank: int
    name: str
    count: int
    ops: dict[int, ShownOp]


@dataclass
class Fault:
    """Either `clash` has two ops that disagree, among `members`, or `waits` has a path.

    The path ends at a rank that has ended, or loops back to `waits[cycle]`.
    """

    diag_id: str
    message: str
    location: Location | None
    clash: list[OpRef]
    members: list[OpRef]
    waits: list[BlockedOp]
    cycle: int | None
    # Whether everything would finish if sends were buffered.
    buffered: bool
    windows: list[Window]


def _refs(pairs: list[list[int]]) -> list[OpRef]:
    return [OpRef(*pair) for pair in pairs]


def _location(place: dict[str, Any] | None) -> Location | None:
    return Location(**place) if place else None


def _window(row: dict[str, Any]) -> Window:
    ops = {
        op["number"]: ShownOp(
            op["label"], op["kind"], op["state"], _location(op["location"])
        )
        for op in row["ops"]
    }
    return Window(row["rank"], row["name"], row["count"], ops)


def _fault(record: dict[str, Any]) -> Fault:
    waits = [
        BlockedOp(
            OpRef(*wait["op"]),
            _refs(wait["arrived"]),
            _refs(wait["late"]),
            wait["absent"],
        )
        for wait in record.get("waits", [])
    ]
    return Fault(
        record["rule"],
        record["message"],
        _location(record["location"]),
        _refs(record.get("clash", [])),
        _refs(record.get("members", [])),
        waits,
        record.get("cycle"),
        record.get("buffered", False),
        list(map(_window, record.get("timeline", []))),
    )


def read_faults(verdict: bytes) -> list[Fault]:
    """Leaves out the waits that only lead to another fault's."""
    records = json.loads(verdict)
    return [_fault(record) for record in records if not record.get("follows")]


def find_faults(module: str) -> list[Fault]:
    source = module.encode(errors="surrogateescape")
    outcome = driver.run(["-", "--emit=verdict", "-o=-"], source)
    if not outcome.succeeded:
        raise CompileError(driver.read_diagnostics(outcome))
    return read_faults(outcome.output)


def verify(program: Program) -> list[Fault]:
    """Faults name ops by number, so the verifier is spared parsing their locations."""
    return find_faults(write_ir(program, is_located=False))
