# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The WAIT cells, which PyTorch demands from 2.15 on, and cannot read before that.

Each send has one wait after it. So has each reduction, before the rank's next one.
"""

import re
from collections.abc import Iterator
from importlib import metadata

from dtopt.diagnostics import Diagnostic
from dtopt.inputs import InputError

from .cells import WAITS, Action, Schedule, group_cells
from .rows import DIAG_ID

_FIRST_RELEASE = (2, 15)
_WAIT_FOR = {awaited: wait for wait, awaited in WAITS.items()}

# An action without its place.
_Key = tuple[int, str, int | None]


def _release_has_waits(version: str) -> bool:
    match = re.match(r"([0-9]{1,9})\.([0-9]{1,9})", version)
    if not match:
        raise InputError(f"{version!r} is not a version of PyTorch, such as 2.16")
    return (int(match[1]), int(match[2])) >= _FIRST_RELEASE


def needs_waits(schedule: Schedule, torch: str | None) -> bool:
    """A file is checked in its own form, unless the user names a PyTorch."""
    return schedule.has_waits if torch is None else _release_has_waits(torch)


def writes_waits(schedule: Schedule, torch: str | None) -> bool:
    """A fixed file is for the PyTorch that is installed, which will load it."""
    if torch is not None:
        return _release_has_waits(torch)
    try:
        return _release_has_waits(metadata.version("torch"))
    except metadata.PackageNotFoundError:
        return schedule.has_waits or not schedule.communicates


def _wait_for(action: Action) -> Action:
    return Action(action.stage, _WAIT_FOR[action.kind], action.microbatch, 0)


def _unpaired(row: list[Action]) -> Iterator[tuple[Action, str]]:
    """The waits that end nothing, and what no wait ends in time, each with why."""
    # By the wait that would end them.
    pending: dict[_Key, Action] = {}
    ended: set[_Key] = set()
    reduction = None
    for action in row:
        if action.kind in WAITS:
            key = action[:3]
            if pending.pop(key, None):
                ended.add(key)
            else:
                awaited = action._replace(kind=WAITS[action.kind])
                why = "has been waited for" if key in ended else "has not started"
                yield action, f"{action} waits for {awaited}, which {why}"
        elif action.kind in _WAIT_FOR:
            wait = _wait_for(action)
            if action.kind == "REDUCE_GRAD":
                if reduction and (late := pending.pop(reduction[:3], None)):
                    yield late, f"{late} needs {reduction} before {action} starts"
                reduction = wait
            pending[wait[:3]] = action
    for action in pending.values():
        yield action, f"{action} needs {_wait_for(action)} after it"


def find_wait_faults(schedule: Schedule, is_needed: bool) -> Iterator[Diagnostic]:
    """The first of each row. PyTorch refuses to load a file that has one."""
    for row in schedule.rows:
        faults = (
            _unpaired(row)
            if is_needed
            else (
                (a, f"{a} needs PyTorch 2.15 or later") for a in row if a.kind in WAITS
            )
        )
        if fault := next(faults, None):
            yield Diagnostic("error", DIAG_ID, fault[1], schedule.locate(fault[0]))


def without_waits(row: list[Action]) -> list[Action]:
    return [action for action in row if action.kind not in WAITS]


def with_waits(row: list[Action]) -> list[Action]:
    """Keeps the waits that are right, as they may be there to free memory early.

    The others go where they hold nothing up: a forward send's after the backward that
    shows it to have arrived, or else at the row's end. A reduction's follows it.
    """
    wrong = {action for action, _ in _unpaired(row)}
    # Sends that have started, by the wait that they lack.
    lacking: dict[_Key, Action] = {}
    fixed: list[Action] = []
    for cell in group_cells(row):
        if cell[0].kind not in WAITS or cell[0] not in wrong:
            fixed += cell
        for action in cell:
            if action.kind in ("B", "I"):
                key = (action.stage, "WAIT_SEND_F", action.microbatch)
                if key in lacking:
                    fixed.append(lacking.pop(key))
            elif action.kind in _WAIT_FOR and action in wrong:
                wait = _wait_for(action)
                if action.kind == "REDUCE_GRAD":
                    fixed.append(wait)
                else:
                    lacking[wait[:3]] = wait
    return fixed + list(lacking.values())
