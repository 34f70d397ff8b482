# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A schedule's sends and receives as a program, and its faults in terms of cells.

PyTorch starts each transfer on its own, and waits for it later. They all share the
queue of the pipeline's group, where none can pass an earlier one, so it is the same to
wait for each at once. Nor does it matter where a WAIT_SEND stands: it holds up only
transfers that are queued behind its send anyway.
"""

from dataclasses import replace

from dtopt.diagnostics import Diagnostic
from dtopt.support.text import counted

from ..calls import BUFFERING
from ..program import Group, Op, OpRef, Program, Site, Step
from ..result import ShownOp, note
from ..verifier import BlockedOp, Fault, Window
from .cells import TRANSFERS, Action, Schedule

_SHOWN_WAITS = 8
# How many cells a timeline shows on either side of a transfer.
_NEIGHBOURS = 2


class Transfers:
    """`rows` are the schedule's own, or those that placement has filled in."""

    def __init__(self, schedule: Schedule, rows: list[list[Action]]) -> None:
        self.schedule = schedule
        self.rows = rows
        self.is_placed = rows is not schedule.rows
        # For each rank, the place in its row of each op.
        self.places: list[list[int]] = []
        group = Group("pipeline", "the pipeline", tuple(range(len(rows))))
        steps = {rank: self._translate(rank, group) for rank in range(len(rows))}
        self.program = Program(len(rows), steps)

    def _route(self, stage: int, kind: str) -> tuple[str, int, str] | None:
        """The op, its peer, and the start of a label that names the sender's cell."""
        peer = self.schedule.peer(stage, TRANSFERS[kind])
        if peer is None:
            return None
        if kind.startswith("SEND"):
            return "send", peer, f"{stage}{kind[-1]}"
        return "recv", peer, f"{stage + TRANSFERS[kind]}{kind[-1]}"

    def _translate(self, rank: int, group: Group) -> list[Step]:
        schedule = self.schedule
        stages = {action.stage for action in schedule.rows[rank]}
        routes = {(s, kind): self._route(s, kind) for s in stages for kind in TRANSFERS}
        steps: list[Step] = []
        places = []
        path, line = schedule.path, schedule.lines[rank]
        for at, (stage, kind, microbatch, column, _) in enumerate(self.rows[rank]):
            if route := routes.get((stage, kind)):
                site = Site(path, line, column)
                label = f"{route[2]}{microbatch}"
                steps.append(Op(route[0], group, site, route[1], label))
                places.append(at)
        self.places.append(places)
        return steps

    def _action(self, ref: OpRef) -> Action:
        return self.rows[ref.rank][self.places[ref.rank][ref.number]]

    def _cell(self, ref: OpRef) -> Action:
        """What the user wrote: a placed transfer stands for its compute cell."""
        action = self._action(ref)
        if not self.is_placed:
            return action
        return next(
            cell
            for cell in self.schedule.rows[ref.rank]
            if (cell.stage, cell.microbatch) == (action.stage, action.microbatch)
            and cell.column == action.column
        )

    def explain(self, fault: Fault) -> Diagnostic:
        if fault.clash:
            return self._explain_swap(*sorted(fault.clash, key=self._is_send))
        if fault.waits:
            return self._explain_waits(fault)
        return Diagnostic("error", fault.diag_id, fault.message, fault.location)

    def _is_send(self, ref: OpRef) -> bool:
        return self.program[ref].kind == "send"

    def _explain_swap(self, receiver: OpRef, sender: OpRef) -> Diagnostic:
        recv, send = self._action(receiver), self._action(sender)
        meant = self.program[receiver].label
        is_swap = any(op.label == meant for op in self.program.ops(sender.rank))
        message = f"{recv} on rank {receiver.rank} gets the tensor of {send}"
        if is_swap and meant == f"{send.stage}{send.kind[-1]}{recv.microbatch}":
            low, high = sorted([send.microbatch or 0, recv.microbatch or 0])
            message += f": microbatches {low} and {high} get swapped"
        elif is_swap:
            message += ": the two get swapped"
        notes = (
            note(f"rank {sender.rank} has {send} here", self.schedule.locate(send)),
            note("transfers between two ranks are matched by order, not by name"),
        )
        place = self.schedule.locate(recv)
        return Diagnostic("error", "label-mismatch", message, place, notes)

    def _describe(self, wait: BlockedOp, blocker: OpRef | None) -> Diagnostic:
        cell = self._cell(wait.op)
        text = f"rank {wait.op.rank} waits in {cell} for rank {wait.awaited}, which "
        if wait.absent:
            partner = "receive" if self._is_send(wait.op) else "send"
            text += f"has no {partner} left for it"
            text += f" and waits in {self._cell(blocker)}" if blocker else ""
        elif blocker:
            text += f"has {self._cell(wait.late[0])} only after {self._cell(blocker)}"
        return note(text, self.schedule.locate(cell))

    def _explain_waits(self, fault: Fault) -> Diagnostic:
        is_cycle = fault.cycle is not None
        waits = fault.waits[fault.cycle :] if is_cycle else fault.waits[-1:]
        cells = [self._cell(wait.op) for wait in waits]
        names = list(map(str, cells[:_SHOWN_WAITS]))
        if len(cells) > _SHOWN_WAITS:
            names.append(counted(len(cells) - _SHOWN_WAITS, "more cell"))
        if is_cycle:
            message = f"{', '.join(names[:-1])} and {names[-1]} wait on each other"
        else:
            message = f"{names[0]} waits forever for rank {waits[0].awaited}"
        if len(waits) == 2 and all(self._is_send(wait.op) for wait in waits):
            low, high = sorted(wait.op.rank for wait in waits)
            message += f": ranks {low} and {high} send to each other at once"
        blockers = [wait.op if is_cycle else None for wait in waits[1:] + waits[:1]]
        notes = list(map(self._describe, waits[:_SHOWN_WAITS], blockers))
        if fault.buffered:
            notes.append(note(BUFFERING))
        place = self.schedule.locate(cells[0])
        return Diagnostic("error", "deadlock", message, place, tuple(notes))

    def relabel(self, window: Window) -> tuple[Window, dict[int, int]]:
        """Names the transfers by their cells, and adds the cells around them."""
        row, places = self.rows[window.rank], self.places[window.rank]
        shown = {places[number]: op for number, op in window.ops.items()}
        unfinished = [at for at, op in shown.items() if op.state != "finished"]
        halt = min(unfinished, default=len(row))
        for middle in list(shown):
            for at in range(max(middle - _NEIGHBOURS, 0), middle + _NEIGHBOURS + 1):
                if at < len(row) and row[at].kind not in TRANSFERS:
                    state = "finished" if at < halt else "unreached"
                    shown[at] = ShownOp("", "compute", state, None)
        ops = {
            at: replace(op, label=str(row[at]), location=self.schedule.locate(row[at]))
            for at, op in shown.items()
        }
        relabelled = Window(window.rank, f"rank {window.rank}", len(row), ops)
        return relabelled, {number: places[number] for number in window.ops}
