# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Checks the dumps of PyTorch's Flight Recorder."""

from collections.abc import Iterator

from dtopt.diagnostics import Diagnostic, Location
from dtopt.inputs import InputError, reading
from dtopt.support import progress
from dtopt.support.collector import without_collector
from dtopt.support.text import counted

from ..calls import CallExplainer
from ..ir import write_ir
from ..result import Result, format_ranks
from ..verifier import verify
from .files import find_dumps
from .groups import Groups
from .matching import Matching
from .readers import read_all
from .totals import find_uneven_totals


def _remarks(matching: Matching) -> Iterator[str]:
    dumps, groups = matching.dumps, matching.groups
    yield from groups.remarks
    if groups.missing:
        yield f"There is no dump of {format_ranks(groups.missing)}."
    if wrapped := [rank for rank, dump in dumps.items() if dump.has_lost_entries]:
        yield (
            f"Older entries are gone from the ring buffer of {format_ranks(wrapped)}. "
            "Collectives were matched by their sequence numbers."
        )
    if matching.has_unmatched_transfers:
        yield "Finished sends and receives were compared only between whole dumps."
    if matching.early:
        yield (
            f"Partners have finished calls that are not in the dumps of "
            f"{format_ranks(matching.early)}, which may have been taken earlier."
        )
    yield "Dumps have no roots or reductions, so those are unchecked."
    if any(dump.gloo_groups for dump in dumps.values()):
        yield "Gloo's have no tags, and from an older PyTorch no sends or receives."


def _verify(matching: Matching, result: Result, awaits_missing: bool) -> None:
    def ending(rank: int) -> str:
        if rank in matching.dumps:
            return f"the dump of rank {rank} ends without it"
        return f"rank {rank} left no dump, so it may have died"

    program = matching.write_program(awaits_missing)
    # A dump does not show where a rank waits, so nothing follows about launch order.
    faults = [fault for fault in verify(program) if fault.diag_id != "launch-order"]
    explainer = CallExplainer(program, ending)
    result.write_ir = lambda: write_ir(program)
    result.diagnostics = list(map(explainer.explain, faults))
    result.diagnostics += find_uneven_totals(matching.dumps, matching.groups)
    result.timeline = explainer.draw(faults)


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
        matching = Matching(dumps, Groups(dumps, ranks))
        waiting = [rank for rank, launches in matching.open.items() if launches]
        _verify(matching, result, awaits_missing=False)
        # Ranks without a dump are blamed only if the others show no fault.
        if waiting and matching.groups.missing and not result.faults:
            _verify(matching, result, awaits_missing=True)
    if not matching.has_partners:
        message = (
            "no call has a partner in another rank's dump; give the dumps of all "
            "ranks, taken at one time, or raise TORCH_FR_BUFFER_SIZE"
        )
        result.nothing_to_check = Diagnostic(
            "error", None, message, Location(folder, 0, 0)
        )
    elif (waiting := [*waiting, *matching.unwaited]) and not result.faults:
        message = (
            f"calls of {format_ranks(waiting)} had not finished, though all known "
            "partners had started them; if the job hung, look at ranks without a "
            "dump (--ranks), at the calls' roots and tags, the network and the devices"
        )
        result.diagnostics.append(Diagnostic("warning", None, message))
    if any(fault.rule == "deadlock" for fault in result.faults):
        result.remarks.append(
            "The dumps were assumed to be of a job that has hung. In one that "
            "still runs, a rank that is merely behind looks as if it never came."
        )
    result.remarks += _remarks(matching)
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
