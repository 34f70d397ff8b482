# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Lays a fault out as rows of ops, with the edges between them."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from .program import OpRef
from .result import Edge, End, Row, Timeline
from .verifier import Fault, Window

# Gives a window in the user's terms, and the new number of each op of the old one.
Relabel = Callable[[Window], tuple[Window, dict[int, int]]]


def _links(fault: Fault) -> Iterator[tuple[str, OpRef, OpRef | int]]:
    """A plain rank stands for its end."""
    if fault.clash:
        yield "mismatch", fault.clash[0], fault.clash[1]
    following: list[OpRef | int] = [wait.op for wait in fault.waits[1:]]
    if fault.cycle is not None:
        following.append(fault.waits[fault.cycle].op)
    elif fault.waits:
        following.append(fault.waits[-1].awaited)
    for wait, stuck in zip(fault.waits, following, strict=True):
        if wait.absent:
            yield "absent", wait.op, stuck
        else:
            yield "needs", wait.op, wait.late[0]
            yield "behind", wait.late[0], stuck


def _row(window: Window) -> Row:
    ops, following = [], 0
    for number, op in sorted(window.ops.items()):
        ops.append(replace(op, gap=number - following))
        following = number + 1
    return Row(window.rank, window.name, ops, window.count - following)


def _as_it_is(window: Window) -> tuple[Window, dict[int, int]]:
    return window, {number: number for number in window.ops}


def draw(faults: list[Fault], relabel: Relabel = _as_it_is) -> Timeline:
    """Shows the first of the faults that has partners."""
    fault = next((fault for fault in faults if fault.windows), None)
    timeline = Timeline()
    if fault is None:
        return timeline
    ends: dict[OpRef | int, End] = {}
    for old in sorted(fault.windows, key=lambda window: window.rank):
        window, renumbered = relabel(old)
        timeline.rows.append(_row(window))
        indices = {number: index for index, number in enumerate(sorted(window.ops))}
        ends[old.rank] = End(old.rank, None)
        for number, new in renumbered.items():
            ends[OpRef(old.rank, number)] = End(old.rank, indices[new])
    timeline.edges = [
        Edge(kind, ends[source], ends[target])
        for kind, source, target in _links(fault)
        if source in ends and target in ends
    ]
    return timeline
