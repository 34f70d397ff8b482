# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Charts of one figure over many ranks or buckets. They never grow with the count."""

import bisect
import itertools
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from dtopt.report.markup import tag

MAX_COLUMNS = 128
_HEIGHT = 100.0
_HEADROOM = 1.06


@dataclass(frozen=True)
class Column:
    """The items from `first` to `last`."""

    first: int
    last: int
    least: float
    most: float


def _spans(count: int) -> Iterable[tuple[int, int]]:
    columns = min(count, MAX_COLUMNS)
    return itertools.pairwise(count * edge // columns for edge in range(columns + 1))


def in_order(rows: "array[int] | range", values: Sequence[float]) -> list[Column]:
    """Item i has the value `values[rows[i]]`."""
    columns = []
    for first, end in _spans(len(rows)):
        inside = [values[row] for row in set(rows[first:end])]
        columns.append(Column(first, end - 1, min(inside), max(inside)))
    return columns


def falling(groups: Iterable[tuple[float, int]]) -> list[Column]:
    """From values with the number of items that have each, the largest first."""
    values, counts = zip(*sorted(groups, reverse=True), strict=True)
    ends = list(itertools.accumulate(counts))

    def value(item: int) -> float:
        return float(values[bisect.bisect_right(ends, item)])

    return [Column(a, b - 1, value(b - 1), value(a)) for a, b in _spans(ends[-1])]


@dataclass(frozen=True)
class Chart:
    label: str
    noun: str
    """What an item is called."""
    format: Callable[[float], str]
    columns: Sequence[Column]
    ends: tuple[str, str]
    """The labels below its left and its right end."""
    baseline: Sequence[Column] = ()
    bound: float | None = None

    def draw(self) -> Element:
        peak = max(column.most for column in [*self.columns, *self.baseline])
        top = max(peak, self.bound or 0) * _HEADROOM or 1
        width = len(self.columns)

        def y(value: float) -> float:
            return _HEIGHT * (1 - value / top)

        marks = [tag("path.grid", d=f"M0 {y(peak * f):.2f}H{width}") for f in (0.5, 1)]
        marks += [self._bar(x, y) for x in range(width)]
        for kind, columns in (
            ("path.plan", self.columns),
            ("path.classic", self.baseline),
        ):
            if columns:
                steps = "".join(f"V{y(column.most):.2f}h1" for column in columns)
                marks.append(tag(kind, d=f"M0 {y(columns[0].most):.2f}{steps}"))
        if self.bound is not None:
            marks.append(tag("path.bound", d=f"M0 {y(self.bound):.2f}H{width}"))
        ticks = [
            tag(
                "span",
                self.format(value) if value else "0",
                style=f"top:{y(value):.1f}%",
            )
            for value in dict.fromkeys((peak, peak / 2, 0))
        ]
        least = min(column.least for column in self.columns)
        most = max(column.most for column in self.columns)
        span = f"from {self.format(least)} to {self.format(most)}"
        plot = tag(
            "svg",
            *marks,
            viewBox=f"0 0 {width} {_HEIGHT:g}",
            preserveAspectRatio="none",
            role="img",
            aria_label=f"{self.label}: {span}",
        )
        ends = tag("div.ends", *(tag("span", end) for end in self.ends))
        return tag("div.chart", tag("div.ticks", *ticks), plot, ends)

    def _bar(self, x: int, y: Callable[[float], float]) -> Element:
        column = self.columns[x]
        items = f"{self.noun} {column.first:,}"
        if column.last > column.first:
            items = f"{self.noun}s {column.first:,} to {column.last:,}"
        values = dict.fromkeys(map(self.format, (column.least, column.most)))
        tip = f"{items}: {' to '.join(values)}"
        if self.baseline:
            tip += f"; classic ZeRO-1 {self.format(self.baseline[x].most)}"
        gap = 0.05 if len(self.columns) <= MAX_COLUMNS // 4 else 0.0
        bars = [
            tag(
                kind,
                x=x + gap,
                y=y(value),
                width=1 - 2 * gap,
                height=_HEIGHT - y(value),
            )
            for kind, value in (("rect.most", column.most), ("rect.plan", column.least))
        ]
        return tag("g", tag("title", tip), *bars[column.least == column.most :])
