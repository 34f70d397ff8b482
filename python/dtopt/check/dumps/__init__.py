"""Checks the dumps of PyTorch's Flight Recorder."""

from collections.abc import Iterator

from dtopt.diagnostics import Diagnostic, Location
from dtopt.inputs import InputError, reading
from dtopt.support import progress
from dtopt.support.collector import without_collector
from dtopt.support.text import counted

from ..calls import Narrator
from ..ir import write_ir
from ..result import Result, spell_ranks
from ..verifier import judge
from .files import find_dumps
from .groups import Groups
from .meetings import Meetings
from .readers import read_all
from .totals import find_uneven_totals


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
    yield "Dumps have no roots or reductions, so those are unchecked."
    if any(dump.gloo_groups for dump in dumps.values()):
        yield "Gloo's have no tags, and from an older PyTorch no sends or receives."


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


def _check(folder: str, ranks: int | None) -> Result:
    paths, others = find_dumps(folder)
    dumps = read_all(paths)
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
    if not meetings.has_partners:
        message = (
            "no call has a partner in another rank's dump; give the dumps of all "
            "ranks, taken at one time, or raise TORCH_FR_BUFFER_SIZE"
        )
        result.lack = Diagnostic("error", None, message, Location(folder, 0, 0))
    elif (waiting := [*waiting, *meetings.unwaited]) and not result.faults:
        message = (
            f"calls of {spell_ranks(waiting)} had not finished, though all known "
            "partners had come; if the job hung, look at ranks without a dump "
            "(--ranks), at the calls' roots and tags, the network and the devices"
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


@without_collector()
def check_dumps(folder: str, ranks: int | None = None) -> Result:
    with reading(folder):
        return _check(folder, ranks)
