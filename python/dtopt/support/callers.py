# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds the line of the user's program that an op or a warning belongs to."""

import contextlib
import os
import sys
from types import FrameType

from dtopt.diagnostics import Location

_OWN_FILES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__)


def caller() -> tuple[Location, int]:
    """The innermost call from outside dtopt, and its `stacklevel` for a warning."""
    frame: FrameType = sys._getframe(1)
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(_OWN_FILES):
        frame, level = frame.f_back, level + 1
    return Location(frame.f_code.co_filename, frame.f_lineno), level
