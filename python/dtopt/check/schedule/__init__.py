# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Checks and fixes the schedules of torch.distributed.pipelining."""

from dtopt.diagnostics import Diagnostic, Location
from dtopt.inputs import reading
from dtopt.support import progress
from dtopt.support.collector import without_collector
from dtopt.support.text import counted

from ..ir import write_ir
from ..result import Result
from ..timeline import draw
from ..verifier import verify
from .cells import Action, Schedule, read_schedule, write_csv
from .placement import add_reductions, add_sharding, place_transfers
from .rows import DIAG_ID, Rows
from .transfers import Transfers
from .waits import (
    find_wait_faults,
    needs_waits,
    with_waits,
    without_waits,
    writes_waits,
)


def _verify(schedule: Schedule, rows: list[list[Action]], result: Result) -> None:
    transfers = Transfers(schedule, rows)
    faults = verify(transfers.program)
    result.write_ir = lambda: write_ir(transfers.program)
    result.diagnostics += map(transfers.explain, faults)
    result.timeline = draw(faults, transfers.relabel)


def _check(schedule: Schedule, torch: str | None) -> Result:
    rows, waits = Rows(schedule), needs_waits(schedule, torch)
    scope = (
        f"{counted(len(schedule.rows), 'rank')}, "
        f"{counted(len(schedule.rank_of), 'stage')} and "
        f"{counted(len(rows.microbatches), 'microbatch')}"
    )
    result = Result(
        "schedule",
        schedule.path,
        scope,
        lambda: write_ir(Transfers(schedule, schedule.rows).program),
        list(rows.find_compute_faults()),
    )
    if schedule.communicates:
        result.diagnostics += rows.find_transfer_faults()
        _verify(schedule, schedule.rows, result)
    elif not result.faults and len(schedule.rows) > 1:
        _verify(schedule, place_transfers(schedule), result)
        result.remarks.append(
            "The file has compute cells only. Each receive was placed where its send "
            "is, as PyTorch does unless defer_pp_recv is set."
        )
    if schedule.communicates or schedule.has_waits:
        result.diagnostics += find_wait_faults(schedule, waits)
    if schedule.communicates and not waits and torch is None:
        result.remarks.append(
            "The file has no WAIT cells, so it is for PyTorch 2.14 or older. "
            "--fix adds them for a later one."
        )
    if len(schedule.rows) == 1:
        result.nothing_to_check = Diagnostic(
            "error",
            None,
            "all stages are on one rank, so nothing is sent; give each rank a row",
            Location(schedule.path, schedule.lines[0], 0),
        )
    result.diagnostics += rows.find_sharded_compute()
    result.diagnostics += rows.find_early_reductions()
    if schedule.communicates:
        result.diagnostics += rows.find_missing_reductions()
    result.remarks += [
        f"Line {n} was taken as a title." for n in schedule.skipped_lines
    ]
    return result


@without_collector()
def check_schedule(path: str, torch: str | None = None) -> Result:
    """`torch` is the version of PyTorch that is to load it."""
    with reading(path), progress.task(f"checking {path}"):
        schedule = read_schedule(path)
        result = _check(schedule, torch)
    if schedule.communicates and result.timeline.rows:
        result.remarks.append("--fix looks for a safe order of the sends and receives.")
    return result


@without_collector()
def fix_schedule(path: str, torch: str | None = None) -> tuple[Result, str | None]:
    """The check of the file, and a safe schedule with the same compute order.

    There is none if the compute order is itself at fault, or nothing is sent.
    """
    with reading(path), progress.task(f"fixing {path}"):
        schedule = read_schedule(path)
        result = _check(schedule, torch)
        if result.verdict == "incomplete":
            return result, None
        if any(Rows(schedule).find_compute_faults()):
            return result, None
        finish = with_waits if writes_waits(schedule, torch) else without_waits
        # If at most the waits are wrong, the transfers stay where they are.
        is_ordered = schedule.communicates and all(
            f.rule == DIAG_ID for f in result.faults
        )
        if is_ordered and not any(Rows(schedule).find_transfer_faults()):
            return result, write_csv([finish(add_reductions(r)) for r in schedule.rows])
        rows = place_transfers(schedule)
        transfers = Transfers(schedule, rows)
        if faults := verify(transfers.program):
            if schedule.communicates:
                result.diagnostics += map(transfers.explain, faults)
            return result, None
        if not schedule.communicates:
            rows = list(map(add_sharding, rows))
        return result, write_csv([finish(add_reductions(row)) for row in rows])
