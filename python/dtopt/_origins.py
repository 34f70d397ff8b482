"""Finds the line of the user's program that an op or a warning belongs to."""

import contextlib
import os
import sys
from dataclasses import dataclass
from types import FrameType

from .diagnostics import Location

_OWN_FILES = (os.path.dirname(__file__) + os.sep, contextlib.__file__)


def caller() -> tuple[Location, int]:
    """The innermost call from outside dtopt, and its `stacklevel` for a warning."""
    frame: FrameType = sys._getframe(1)
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(_OWN_FILES):
        frame, level = frame.f_back, level + 1
    return Location(frame.f_code.co_filename, frame.f_lineno), level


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
