"""Checks the dumps of PyTorch's Flight Recorder."""

import multiprocessing
import os
import resource
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from dtopt import progress
from dtopt.diagnostics import Diagnostic
from dtopt.inputs import InputError
from dtopt.tables import counted

from ..calls import Narrator
from ..ir import write_ir
from ..program import without_collector
from ..result import Result, spell_ranks
from ..verifier import judge
from .entries import Dump, read_dump
from .files import find_dumps
from .groups import Groups
from .meetings import Meetings
from .totals import find_uneven_totals

_MAX_READERS = 16


def _limit_memory(largest_file: int) -> None:
    """A few damaged bytes in a pickle can ask for all the memory there is."""
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limit = pages * resource.getpagesize() + 2**30 + 64 * largest_file
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if soft == resource.RLIM_INFINITY or limit < soft:
        resource.setrlimit(resource.RLIMIT_AS, (limit, hard))


def _read_all(paths: dict[int, Path]) -> dict[int, Dump]:
    pool = ProcessPoolExecutor(
        min(len(paths), len(os.sched_getaffinity(0)), _MAX_READERS),
        multiprocessing.get_context("fork"),
        _limit_memory,
        (max(path.stat().st_size for path in paths.values()),),
    )
    dumps: dict[int, Dump] = {}
    # Each dump lists the whole world, and one copy is enough.
    lists: dict[tuple[int, ...], tuple[int, ...]] = {}
    try:
        results = pool.map(read_dump, paths.values())
        with progress.task("reading dumps", len(paths)) as task:
            for rank in paths:
                dump = dumps[rank] = next(results)
                for name, members in dump.members.items():
                    dump.members[name] = lists.setdefault(members, members)
                task.done += 1
    except BrokenProcessPool:
        message = "the reader crashed on this dump or one of the next"
        raise InputError(message, list(paths.values())[len(dumps)]) from None
    finally:
        pool.shutdown(cancel_futures=True)
    return dumps


def _remarks(meetings: Meetings) -> Iterator[str]:
    dumps, groups = meetings.dumps, meetings.groups
    yield from groups.remarks
    if groups.missing:
        yield f"There is no dump of {spell_ranks(groups.missing)}."
    if wrapped := [rank for rank, dump in dumps.items() if dump.has_lost_entries]:
        yield (
            f"Older entries are gone from the ring buffer of {spell_ranks(wrapped)}. "
            "Collectives were matched by their sequence numbers."
        )
    if meetings.has_unmatched_transfers:
        yield "Finished sends and receives were compared only between whole dumps."
    if meetings.early:
        yield (
            f"Partners have finished calls that are not in the dumps of "
            f"{spell_ranks(meetings.early)}, which may have been taken earlier."
        )
    yield "Dumps have no roots or reductions" + (
        ", and gloo's have no sends or receives, so those are unchecked."
        if any(dump.gloo_groups for dump in dumps.values())
        else ", so those are unchecked."
    )


def _judge(meetings: Meetings, result: Result, awaits_missing: bool) -> None:
    def ending(rank: int) -> str:
        if rank in meetings.dumps:
            return f"the dump of rank {rank} ends without it"
        return f"rank {rank} left no dump, so it may have died"

    program = meetings.write_program(awaits_missing)
    # A dump does not show where a rank waits, so nothing follows about launch order.
    faults = [fault for fault in judge(program) if fault.rule != "launch-order"]
    narrator = Narrator(program, ending)
    result.write_ir = lambda: write_ir(program)
    result.diagnostics = list(map(narrator.explain, faults))
    result.diagnostics += find_uneven_totals(meetings.dumps, meetings.groups)
    result.timeline = narrator.draw(faults)


@without_collector()
def check_dumps(folder: str, ranks: int | None = None) -> Result:
    paths, others = find_dumps(folder)
    dumps = _read_all(paths)
    launches = sum(len(dump.launches) for dump in dumps.values())
    if not launches:
        message = "the dumps have no entries; run with TORCH_FR_BUFFER_SIZE above 0"
        raise InputError(message, folder)
    scope = f"{counted(launches, 'call')} of {counted(len(dumps), 'rank')}"
    result = Result("dumps", folder, scope, str)
    with progress.task("matching and verifying the calls"):
        meetings = Meetings(dumps, Groups(dumps, ranks))
        waiting = [rank for rank, launches in meetings.open.items() if launches]
        _judge(meetings, result, awaits_missing=False)
        # The missing get the blame only if nobody else can.
        if waiting and meetings.groups.missing and not result.faults:
            _judge(meetings, result, awaits_missing=True)
    if waiting and not result.faults:
        message = (
            f"calls of {spell_ranks(waiting)} had not finished, though all known "
            "partners had come; if the job hung, look at ranks without a dump "
            "(--ranks), at the calls' roots, and at the network and the devices"
        )
        result.diagnostics.append(Diagnostic("warning", None, message))
    if any(fault.rule == "deadlock" for fault in result.faults):
        result.remarks.append(
            "The dumps were taken to be of a job that had come to a stop. In one that "
            "still runs, a rank that is merely behind looks as if it never came."
        )
    result.remarks += _remarks(meetings)
    if others:
        skipped = counted(len(others), "file")
        result.remarks.append(
            f"Skipped {skipped} of another kind, such as {others[0]}."
        )
    return result
