# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Draws the ranks' ops side by side, and the waits between them."""

import itertools
from collections import Counter
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from dtopt.report.findings import Edge, End, Findings, Op, Row
from dtopt.report.markup import scrolling, tag
from dtopt.support.text import printable

STATES = {
    "finished": "Finished",
    "stuck": "Stuck",
    "mismatch": "Disagrees",
    "unreached": "Never reached",
}

# In pixels. The character width is that of the style sheet's monospace font.
_CHAR_WIDTH, _PADDING, _GUTTER, _BOX, _PITCH, _MARGIN = 7.3, 9, 22, 30, 92, 34
_LONGEST_LABEL = 32

# An arrow's path, which keeps clear of the boxes, and the place of its number.
_Route = tuple[str, float, float]


@dataclass(frozen=True)
class _Cell:
    text: str
    op: Op | None = None
    """None for ops that are left out, and for a rank's end."""
    index: int | None = None


def _shorten(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _cells(row: Row) -> list[_Cell]:
    cells = []
    for index, op in enumerate(row.ops):
        if op.gap:
            cells.append(_Cell(f"{op.gap:,} more"))
        cells.append(_Cell(_shorten(op.label), op, index))
    return [*cells, _Cell(f"{row.later:,} more" if row.later else "end")]


def _halt(cells: list[_Cell]) -> int:
    """The cell at which the rank stops."""
    pending = (i for i, c in enumerate(cells) if c.op and c.op.state != "finished")
    faulty = (
        i for i, c in enumerate(cells) if c.op and c.op.state in ("stuck", "mismatch")
    )
    return next(itertools.chain(faulty, pending), len(cells) - 1)


class _Layout:
    """A grid in which all ranks stop in the same column."""

    def __init__(self, rows: list[Row]) -> None:
        self.cells = [_cells(row) for row in rows]
        halts = [_halt(cells) for cells in self.cells]
        self.halt = max(halts)
        self.shifts = [self.halt - halt for halt in halts]
        self._lanes = {row.rank: lane for lane, row in enumerate(rows)}
        chars: Counter[int] = Counter()
        columns = 0
        for shift, cells in zip(self.shifts, self.cells, strict=True):
            chars |= Counter({shift + i: len(c.text) for i, c in enumerate(cells)})
            columns = max(columns, shift + len(cells))
        self.widths = [chars[i] * _CHAR_WIDTH + 2 * _PADDING for i in range(columns)]
        pitches = (width + _GUTTER for width in self.widths)
        self.lefts = list(itertools.accumulate(pitches, initial=float(_GUTTER)))
        self.height = 2 * _MARGIN + (len(rows) - 1) * _PITCH + _BOX

    def place(self, end: End) -> tuple[int, int]:
        """Its lane and its column."""
        lane = self._lanes[end.rank]
        cells = self.cells[lane]
        found = (i for i, c in enumerate(cells) if c.op and c.index == end.op)
        return lane, self.shifts[lane] + next(found, len(cells) - 1)

    def x(self, column: int, share: float) -> float:
        return self.lefts[column] + share * self.widths[column]


def _middle(lane: int) -> float:
    return _MARGIN + lane * _PITCH + _BOX / 2


def _box(
    layout: _Layout, lane: int, column: int, cell: _Cell, is_linked: bool
) -> Element:
    left, width, y = layout.lefts[column], layout.widths[column], _middle(lane)
    frame = tag("rect", x=left, y=y - _BOX / 2, width=width, height=_BOX, rx=6)
    text = tag("text", cell.text, x=left + width / 2, y=y)
    if not (op := cell.op):
        return tag("g.skipped", frame, text)
    state = op.state if op.state in STATES else "unreached"
    tip = f"{op.label}: {STATES[state].lower()}" + f" ({op.location})" * bool(
        op.location
    )
    classes = (
        f"g.op.{state}" + ".linked" * is_linked + ".compute" * (op.kind == "compute")
    )
    return tag(classes, tag("title", tip), frame, text)


def _along(layout: _Layout, lane: int, column: int, to_column: int) -> _Route:
    """Within one lane. The last lane's arrows pass below it, where there is room."""
    out = 1 if 0 < lane == len(layout.cells) - 1 else -1
    edge = _middle(lane) + out * _BOX / 2
    if abs(column - to_column) == 1:
        forward = to_column > column
        x1, x2 = layout.x(column, forward), layout.x(to_column, not forward)
        return f"M{x1:.1f} {_middle(lane)}H{x2:.1f}", (x1 + x2) / 2, edge + out * 6
    x1, x2, bend = layout.x(column, 0.12), layout.x(to_column, 0.88), edge + out * 16
    return f"M{x1:.1f} {edge}V{bend}H{x2:.1f}V{edge}", (x1 + x2) / 2, bend


def _route(layout: _Layout, edge: Edge) -> _Route:
    lane, column = layout.place(edge.from_)
    to_lane, to_column = layout.place(edge.to)
    if lane == to_lane:
        return _along(layout, lane, column, to_column)
    # Arrows down and arrows up keep to different sides, so that none hides another.
    down = 1 if to_lane > lane else -1
    share = 0.5 - 0.14 * down
    x1, x2 = layout.x(column, share), layout.x(to_column, share)
    if abs(to_lane - lane) == 1:
        y1, y2 = _middle(lane) + down * _BOX / 2, _middle(to_lane) - down * _BOX / 2
        bend = (y1 + y2) / 2
        path = f"M{x1:.1f} {y1}C{x1:.1f} {bend} {x2:.1f} {bend} {x2:.1f} {y2}"
        # The curve's point at a quarter of its way.
        return path, x1 + (x2 - x1) * 0.156, y1 + (y2 - y1) * 0.297
    # Past other lanes: around the outside, then along a gutter that is free.
    out = -down if lane in (0, len(layout.cells) - 1) else down
    on_left = to_column <= layout.halt
    side = layout.x(to_column, not on_left)
    gutter = side + (_GUTTER - 5) * (-1 if on_left else 1)
    y1 = _middle(lane) + out * _BOX / 2
    bend = y1 + out * 29
    path = f"M{x1:.1f} {y1}V{bend}H{gutter:.1f}V{_middle(to_lane)}H{side:.1f}"
    return path, gutter, _middle(to_lane) - down * _PITCH / 2


def draw(findings: Findings) -> Element:
    layout = _Layout(findings.timeline)
    linked = {layout.place(end) for e in findings.cycle for end in (e.from_, e.to)}
    width = layout.lefts[-1]
    head = tag("path", d="M0 0L8 4L0 8z")
    size = {"markerWidth": "9", "markerHeight": "8", "markerUnits": "userSpaceOnUse"}
    marks = [
        tag(
            "marker",
            head,
            id="head",
            refX=7,
            refY=4,
            orient="auto-start-reverse",
            **size,
        )
    ]
    for lane, (shift, cells) in enumerate(
        zip(layout.shifts, layout.cells, strict=True)
    ):
        end = layout.lefts[shift + len(cells) - 1]
        marks.append(tag("path.lane", d=f"M0 {_middle(lane)}H{end:.1f}"))
        for column, cell in enumerate(cells, shift):
            marks.append(_box(layout, lane, column, cell, (lane, column) in linked))
    routes = [_route(layout, edge) for edge in findings.cycle]
    for edge, (path, _, _) in zip(findings.cycle, routes, strict=True):
        kind = f".{edge.kind}" if edge.kind in ("behind", "mismatch") else ""
        marks.append(
            tag(f"path.edge{kind}", tag("title", findings.explain(edge)), d=path)
        )
    for number, (_, x, y) in enumerate(routes, 1):
        disc = tag("circle", cx=x, cy=y, r=9 if number < 100 else 11)
        marks.append(tag("g.number", disc, tag("text", str(number), x=x, y=y)))
    names = [
        tag("li", _shorten(row.name), title=row.name, style=f"height:{_PITCH}px")
        for row in findings.timeline
    ]
    picture = tag(
        "svg",
        *marks,
        width=width,
        height=layout.height,
        role="img",
        aria_label="Each rank's ops in order. The list below describes the arrows.",
        data_halt=layout.x(layout.halt, 0.5),
    )
    above = f"margin-block:{_middle(0) - _PITCH / 2:g}px"
    lanes = tag("ul.lanes", *names, style=above)
    return tag("div.timeline", lanes, scrolling("Timeline", picture))
