"""Checks and mends the schedules of torch.distributed.pipelining."""

from dtopt import progress
from dtopt.inputs import reading
from dtopt.tables import counted

from ..ir import write_ir
from ..program import without_collector
from ..result import Result
from ..timeline import draw
from ..verifier import judge
from .cells import Action, Schedule, read_schedule, write_csv
from .placement import add_sharding, place_transfers
from .rows import Rows
from .transfers import Transfers


def _judge(schedule: Schedule, rows: list[list[Action]], result: Result) -> None:
    transfers = Transfers(schedule, rows)
    faults = judge(transfers.program)
    result.write_ir = lambda: write_ir(transfers.program)
    result.diagnostics += map(transfers.explain, faults)
    result.timeline = draw(faults, transfers.retell)


def _check(schedule: Schedule) -> Result:
    rows = Rows(schedule)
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
        _judge(schedule, schedule.rows, result)
    elif not result.faults:
        _judge(schedule, place_transfers(schedule), result)
        result.remarks.append(
            "The file has compute cells only. Each receive was placed where its send "
            "is, as PyTorch does unless defer_pp_recv is set."
        )
    result.diagnostics += rows.find_sharded_compute()
    result.diagnostics += rows.find_early_reductions()
    result.remarks += [
        f"Line {n} was taken as a title." for n in schedule.skipped_lines
    ]
    return result


@without_collector()
def check_schedule(path: str) -> Result:
    with reading(path), progress.task(f"checking {path}"):
        schedule = read_schedule(path)
        result = _check(schedule)
    if schedule.communicates and result.timeline.rows:
        result.remarks.append("--fix looks for a safe order of the sends and receives.")
    return result


@without_collector()
def fix_schedule(path: str) -> tuple[Result, str | None]:
    """The check of the file, and a safe schedule with the same compute order.

    There is none if the compute order is itself at fault.
    """
    with reading(path), progress.task(f"mending {path}"):
        schedule = read_schedule(path)
        result = _check(schedule)
        if schedule.communicates and not result.faults:
            return result, write_csv(schedule.rows)
        if any(Rows(schedule).find_compute_faults()):
            return result, None
        rows = place_transfers(schedule)
        transfers = Transfers(schedule, rows)
        if faults := judge(transfers.program):
            if schedule.communicates:
                result.diagnostics += map(transfers.explain, faults)
            return result, None
        return result, write_csv(
            rows if schedule.communicates else [*map(add_sharding, rows)]
        )
