# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Figures with their units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dtopt.report.plan import Figures


def _scaled(value: float, base: int, units: list[str]) -> str:
    """With three digits, or four from 1,000 to 1,023."""
    power = 0
    while value >= base - 0.5 and power < len(units) - 1:
        value, power = value / base, power + 1
    decimals = (value < 99.95) + (value < 9.995) if power else 0
    return f"{value:,.{decimals}f} {units[power]}"


def size(value: float) -> str:
    return _scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"])


def work(value: float) -> str:
    return _scaled(value, 1000, [f"{prefix}FLOP" for prefix in ["", *"kMGTPE"]])


def shape(extents: Sequence[int]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(map(str, extents))


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, ["ns", "us", "ms", "s"]) if seconds else "0 s"


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    format: Callable[[float], str]

    def of(self, figures: Figures) -> float:
        return float(getattr(figures, self.key))

    def show(self, figures: Figures) -> str:
        return self.format(self.of(figures))


WORK = Measure("work", "Matrix work", work)
MEMORY = Measure("memory", "Memory", size)
BYTES_SENT = Measure("bytes_sent", "Bytes sent", size)
SECONDS = Measure("seconds", "Predicted time", duration)
MEASURES = (WORK, MEMORY, BYTES_SENT, SECONDS)
