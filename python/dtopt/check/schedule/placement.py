# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Gives a compute order its sends and receives.

A send goes right after its compute cell, and its receive goes at the same moment to
the end of what the other rank has so far. So all ranks hold their transfers in one
common order, which cannot hang.
"""

import heapq

from .cells import COMPUTE, SHARDING, TRANSFERS, Action, Schedule, group_cells

# The compute kinds that take a tensor in and pass one on, and their direction.
_FLOWS = {"F": ("F", 1), "B": ("B", -1), "I": ("B", -1)}

# A stage, "F" or "B", and a microbatch.
_Key = tuple[int, str, int | None]


class _Placement:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.cells = [
            group_cells([action for action in row if action.kind not in TRANSFERS])
            for row in schedule.rows
        ]
        self.rows: list[list[Action]] = [[] for _ in schedule.rows]
        self.placed = [0] * len(schedule.rows)
        self.peers = {
            (stage, step): schedule.peer(stage, step)
            for stage in range(len(schedule.rank_of))
            for step in (1, -1)
        }
        # Where in its row each receive is, until its compute cell is placed.
        self.received: dict[_Key, int] = {}

    def _awaited(self, cell: list[Action]) -> Action | None:
        for action in cell:
            stage, kind, microbatch, _, _ = action
            if kind in _FLOWS:
                flow, step = _FLOWS[kind]
                is_remote = self.peers[stage, -step] is not None
                if is_remote and (stage, flow, microbatch) not in self.received:
                    return action
        return None

    def _place(self, rank: int, cell: list[Action]) -> list[int]:
        """Gives the ranks that it sends to."""
        receivers = []
        row = self.rows[rank]
        row += cell
        for stage, kind, microbatch, column, _ in cell:
            if kind not in _FLOWS:
                continue
            flow, step = _FLOWS[kind]
            at = self.received.pop((stage, flow, microbatch), None)
            if at is not None:
                row[at] = Action(stage, f"RECV_{flow}", microbatch, column)
            peer = self.peers[stage, step]
            if peer is not None:
                row.append(Action(stage, f"SEND_{flow}", microbatch, column))
                self.received[stage + step, flow, microbatch] = len(self.rows[peer])
                # It is filled in once its compute cell gives it a column.
                self.rows[peer].append(row[-1])
                receivers.append(peer)
        return receivers

    def advance(self) -> None:
        """In rounds, places one cell on each rank that can go on, lowest rank first.

        A rank that cannot is passed over until something is sent to it.
        """
        queue = [(0, rank) for rank in range(len(self.cells))]
        waiting: set[int] = set()
        while queue:
            round_, rank = heapq.heappop(queue)
            cells, at = self.cells[rank], self.placed[rank]
            if at == len(cells) or self._awaited(cells[at]) is not None:
                waiting.add(rank)
                continue
            for peer in self._place(rank, cells[at]):
                if peer in waiting:
                    waiting.remove(peer)
                    heapq.heappush(queue, (round_ + (peer < rank), peer))
            self.placed[rank] += 1
            heapq.heappush(queue, (round_ + 1, rank))

    def append_stuck_cells(self) -> None:
        """Adds just the transfers that ranks wait for, which show the cycle."""
        rests = [cells[at:] for cells, at in zip(self.cells, self.placed, strict=True)]
        wanted: set[_Key] = set()
        for row, rest in zip(self.rows, rests, strict=True):
            if rest and (action := self._awaited(rest[0])):
                stage, kind, microbatch, column, _ = action
                flow, step = _FLOWS[kind]
                row.append(Action(stage, f"RECV_{flow}", microbatch, column))
                wanted.add((stage - step, flow, microbatch))
        for row, rest in zip(self.rows, rests, strict=True):
            for cell in rest:
                row.extend(cell)
                for stage, kind, microbatch, column, _ in cell:
                    key = (stage, _FLOWS[kind][0] if kind in _FLOWS else "", microbatch)
                    if key in wanted:
                        row.append(Action(stage, f"SEND_{key[1]}", microbatch, column))
                    if key in self.received:
                        recv = Action(stage, f"RECV_{key[1]}", microbatch, column)
                        row[self.received[key]] = recv


def place_transfers(schedule: Schedule) -> list[list[Action]]:
    """Each has the column of its compute cell. The rows must have no compute faults."""
    placement = _Placement(schedule)
    placement.advance()
    placement.append_stuck_cells()
    return placement.rows


def _after_sends(cells: list[list[Action]], at: int) -> list[Action]:
    """A stage's last send must not wait for FSDP's work."""
    while at + 1 < len(cells) and cells[at + 1][0].kind.startswith("SEND"):
        at += 1
    return cells[at]


def add_sharding(row: list[Action]) -> list[Action]:
    """PyTorch adds these only to a compute-only file."""
    if any(action.kind in SHARDING for action in row):
        return row
    cells = group_cells(row)
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for at, cell in enumerate(cells):
        for action in cell:
            if action.kind in COMPUTE:
                first.setdefault(action.stage, at)
                last[action.stage] = at
    for stage, at in first.items():
        cells[at].insert(0, Action(stage, "UNSHARD", None, 0))
        _after_sends(cells, last[stage]).append(Action(stage, "RESHARD", None, 0))
    return [action for cell in cells for action in cell]


def add_reductions(row: list[Action]) -> list[Action]:
    """In them PyTorch divides by the number of microbatches, even without FSDP."""
    reduced = {action.stage for action in row if action.kind == "REDUCE_GRAD"}
    cells = group_cells(row)
    last = {
        action.stage: at
        for at, cell in enumerate(cells)
        for action in cell
        if action.kind in ("B", "W") and action.stage not in reduced
    }
    for stage, at in last.items():
        _after_sends(cells, at).append(Action(stage, "REDUCE_GRAD", None, 0))
    return [action for cell in cells for action in cell]
