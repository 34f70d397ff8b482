# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Lines of IR, each with the line of the user's program that made it."""

from dataclasses import dataclass

from dtopt.diagnostics import Location
from dtopt.support.callers import caller


@dataclass
class Line:
    """A line of IR. `ends_op` says whether a loc(...) may follow it."""

    text: str
    origin: Location
    ends_op: bool = True


class Origins:
    """Gives each new line the place that Builder.at has set, or else its caller's."""

    def __init__(self) -> None:
        self.fixed: Location | None = None

    def line(self, text: str, ends_op: bool = True) -> Line:
        return Line(text, self.fixed or caller()[0], ends_op)
