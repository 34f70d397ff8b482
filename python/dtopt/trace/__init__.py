# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Runs a torch.distributed script on one machine, and verifies its communication."""

import functools
import math
import os
import sys
from collections.abc import Sequence
from dataclasses import replace

from dtopt.check.calls import CallExplainer
from dtopt.check.ir import write_ir
from dtopt.check.program import Site
from dtopt.check.result import Result, format_ranks, note
from dtopt.check.verifier import Fault, verify
from dtopt.diagnostics import Diagnostic
from dtopt.inputs import InputError, StrPath, read_bytes
from dtopt.support import progress
from dtopt.support.text import counted

from . import running
from .findings import Findings
from .misplaced import find_misplaced
from .record import Call, ProcessGroup, RankRecord, Request
from .swaps import find_swaps
from .translation import Translation

__all__ = ["trace"]

_MAX_RANKS = 512


class _Analysis:
    def __init__(self, request: Request, records: list[RankRecord]) -> None:
        self.records = records
        self.script = request.command[request.command[0] == "-m"]
        self.shorten = functools.cache(self._shorten)
        self.findings = Findings(request, records, self.shorten)
        self.uses_cuda = any("cuda" in record.features for record in records)

    def _name(self, file: str) -> str:
        if file == os.path.abspath(self.script):
            return self.script
        return file.removeprefix(os.getcwd().rstrip(os.sep) + os.sep)

    def _shorten(self, site: Site) -> Site:
        callers = tuple((self._name(file), line) for file, line in site.callers)
        return site._replace(file=self._name(site.file), callers=callers)

    def is_gloo(self, group: ProcessGroup) -> bool:
        return group.backend == "gloo" or (group.may_be_gloo and not self.uses_cuda)

    def _is_certain(self, fault: Fault, translation: Translation) -> bool:
        """A rank that was ended early might yet have made the call, unless stuck."""
        for wait in fault.waits:
            record = self.records[wait.awaited]
            how = record.ending and record.ending.how
            is_end = wait is fault.waits[-1] and fault.cycle is None
            was_stuck = record.stall or (how == "waiting" and not record.made_up)
            if wait.absent and how != "finished" and (is_end or not was_stuck):
                return False
        # The parts of a collective mean nothing if the collective has no partner.
        return not any(
            translation.program[wait.op].group in translation.part_groups
            for wait in fault.waits
        )

    def _describe_end(self, rank: int) -> str:
        ending = self.records[rank].ending
        if ending and ending.site:
            site = self.shorten(ending.site)
            return f"rank {rank} exits at {site.file}:{site.line}"
        return f"rank {rank} runs to the script's end"

    def _explain_first_batch(
        self, fault: Fault, translation: Translation
    ) -> Diagnostic | None:
        for wait in fault.waits:
            op = translation.program[wait.op]
            if op.group not in translation.connections:
                continue
            missing = format_ranks([*wait.absent, *(ref.rank for ref in wait.late)])
            waiting = format_ranks(ref.rank for ref in wait.arrived)
            message = (
                f"on {waiting} this batch is the first call in "
                f"{translation.connections[op.group].title}, so NCCL needs all members "
                f"in it, but it lacks {missing}"
            )
            advice = note(
                "let all members call a barrier in the group first, or give "
                "init_process_group a device_id"
            )
            return Diagnostic(
                "error", fault.diag_id, message, op.site.location, (advice,)
            )
        return None

    def _explain(self, fault: Fault, translation: Translation) -> Diagnostic:
        program = translation.program
        diagnostic = CallExplainer(program, self._describe_end).explain(fault)
        if fault.diag_id == "launch-order":
            opening = "if NCCL runs one call at a time on a GPU, "
            return replace(
                diagnostic, severity="warning", message=opening + diagnostic.message
            )
        diagnostic = self._explain_first_batch(fault, translation) or diagnostic
        # An absent rank has made all its calls.
        absent = [(wait.awaited, math.inf) for wait in fault.waits if wait.absent]
        refs = fault.clash + [wait.op for wait in fault.waits]
        calls = [(ref.rank, translation.numbers[program[ref]]) for ref in refs]
        for rank, number in [*calls, *absent]:
            record = self.records[rank]
            # Values that ended a stall came after the hang.
            if record.made_up and number >= record.made_up[0] and not record.stall:
                caveat = note(
                    f"rank {rank} got made-up values here, which could have steered "
                    "it into this fault",
                    self.findings.locate(record.made_up[1]),
                )
                return replace(diagnostic, notes=(*diagnostic.notes, caveat))
        return diagnostic

    def _verify(self, translation: Translation) -> list[Fault]:
        faults = verify(translation.program)
        return [fault for fault in faults if self._is_certain(fault, translation)]

    def _warn_about_nccl(self) -> list[Diagnostic]:
        """Scripts that are tried on gloo often move on to GPUs."""
        translation = Translation(self.records, lambda _: False, self.shorten)
        faults = self._verify(translation)
        opening = "this finishes on gloo, but on NCCL, with one queue for a group, "
        return [
            replace(
                one,
                severity="warning",
                rule="launch-order",
                message=opening + one.message,
            )
            for one in (
                self._explain(f, translation) for f in faults if f.diag_id == "deadlock"
            )
        ][:1]

    def conclude(self) -> Result:
        calls = [e for one in self.records for e in one.events if isinstance(e, Call)]
        translation = Translation(self.records, self.is_gloo, self.shorten)
        faults = self._verify(translation)
        on_gloo = {call.kind for call in calls if self.is_gloo(call.group)}
        if on_gloo:
            faults = [fault for fault in faults if fault.diag_id != "launch-order"]
        scope = f"{counted(len(calls), 'call')} of {counted(len(self.records), 'rank')}"
        result = Result(
            "trace", self.script, scope, lambda: write_ir(translation.program)
        )
        result.diagnostics += self.findings.find_group_faults()
        # A line in a loop, or on several ranks, is reported once.
        found = [self._explain(fault, translation) for fault in faults]
        once = {(one.rule, one.location): one for one in reversed(found)}
        result.diagnostics += [
            one for one in found if once[one.rule, one.location] is one
        ]
        if not any(fault.diag_id == "deadlock" for fault in faults):
            result.diagnostics += self.findings.find_stall()
        result.diagnostics += find_misplaced(self.records, self.is_gloo, self.shorten)
        result.diagnostics += find_swaps(self.records, self.shorten)
        if "send" in on_gloo and not result.faults:
            result.diagnostics += self._warn_about_nccl()
        result.timeline = CallExplainer(translation.program, self._describe_end).draw(
            faults
        )
        result.run_errors = self.findings.find_run_errors()
        if not result.faults and not result.run_errors:
            result.run_errors += self.findings.find_uninitialized_ranks()
        result.nothing_to_check = self.findings.explain_nothing_to_check()
        result.remarks += self.findings.make_remarks()
        return result


def _check_seeds(request: Request, result: Result) -> Result:
    """Traces again with one hash seed, for a script that spawns its own ranks.

    The first trace ran its parent's code once for each rank, under that rank's seed.
    The real job runs it once, so all workers get the same order from it.
    """
    request = request._replace(shares_hash_seed=True)
    second = _Analysis(request, running.run(request)).conclude()
    if second.verdict != "fine":
        return result
    caveat = note(
        "this comes only with a hash seed for each rank: it is a fault if spawned "
        "workers go through a set of strings, and none if their parent does"
    )
    second.diagnostics += [
        replace(one, severity="warning", notes=(*one.notes, caveat))
        for one in result.faults
    ]
    return second


def trace(
    script: StrPath,
    arguments: Sequence[str] = (),
    *,
    ranks: int,
    nodes: int = 1,
    timeout: float = 60.0,
    is_module: bool = False,
    pretend_cuda: bool = True,
) -> Result:
    """What the script prints, and the first traceback, go to standard error."""
    name = os.fspath(script)
    if not 0 < ranks <= _MAX_RANKS:
        raise InputError(f"each rank is a process, so 1 to {_MAX_RANKS} can be traced")
    if nodes < 1 or ranks % nodes:
        raise InputError(f"{ranks} ranks cannot be divided evenly among {nodes} nodes")
    if not is_module:
        read_bytes(name)
    command = [*(["-m"] if is_module else []), name, *arguments]
    request = Request(
        command, ranks, timeout, pretend_cuda, running.has_own_seed(), nodes
    )
    records = running.run(request)
    tracebacks = (r.ending.traceback for r in records if r.ending and not r.made_up)
    sys.stderr.write(next(filter(None, tracebacks), ""))
    with progress.task("verifying"):
        result = _Analysis(request, records).conclude()
    spawns = any("spawns" in record.features for record in records)
    if result.faults and spawns and not request.shares_hash_seed:
        return _check_seeds(request, result)
    has_run = not result.faults and not result.run_errors
    if has_run and not any(record.groups for record in records):
        raise InputError("the script never calls init_process_group", name)
    return result
