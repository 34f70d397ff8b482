# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds the user's line in a Python stack."""

import functools
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from .program import Site

# A file, a line and a function.
Frame = tuple[str, int, str]

_CALLERS = 3
_OURS = f"{Path(__file__).parent.parent}/"
_PLUMBING = re.compile(
    r"(^|/)torch/(distributed|nn|autograd|optim|utils|amp|futures|_\w+|\w+\.py$)"
    r"|/lib/python3[.\d]*/(?!site-packages|dist-packages)"
)
_RUNPY = re.compile(r"\brunpy(\.py|>)$")
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_WRAPPERS = re.compile(
    r"wrap|decorat|_call_impl|^inner|^_?fn$|^handle_torch|<|(^|\.)_[a-z]|__call__$"
)
# Its functions have names, such as `save`, that say too little alone.
_CHECKPOINT = "torch/distributed/checkpoint/"


@functools.lru_cache(maxsize=4096)
def _distance(file: str) -> int:
    """0 for the user's code, 1 for a library, 2 for PyTorch or Python, 3 for noise."""
    if file.startswith(("<", _OURS)) or re.search(
        r"^(\?\?)?$|\.(c|cpp|cc|h|so)$", file
    ):
        return 3
    return 2 if _PLUMBING.search(file) else 1 if _INSTALLED.search(file) else 0


def _name_call(file: str, name: str) -> str:
    if _CHECKPOINT in file and "." not in name:
        return _CHECKPOINT.replace("/", ".") + name
    return name.removesuffix(".__init__")


def find_site(frames: Iterable[Frame]) -> Site | None:
    """`frames` go from the inside out."""
    script = takewhile(lambda frame: not _RUNPY.search(frame[0]), frames)
    stack = [frame for frame in script if _distance(frame[0]) < 3]
    if not stack:
        return None
    nearest = min(_distance(file) for file, _, _ in stack)
    own = [at for at, frame in enumerate(stack) if _distance(frame[0]) == nearest]
    called = [frame[::2] for frame in stack[: own[0]] if not _WRAPPERS.search(frame[2])]
    # A comprehension or a lambda has a frame of its own on its caller's line.
    places = [*dict.fromkeys(stack[at][:2] for at in own)][: _CALLERS + 1]
    api = _name_call(*called[-1]) if called else ""
    return Site(*places[0], 0, api, tuple(places[1:]))
