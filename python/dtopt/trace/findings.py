# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What a run shows besides the verifier's faults."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from dtopt.check.program import Site
from dtopt.check.result import format_location, format_ranks, note
from dtopt.diagnostics import Diagnostic, Location, Severity

from .record import Call, Ending, ProcessGroup, RankRecord, Request

_SHOWN = 4


def _has_partners(rank: int, record: RankRecord) -> bool:
    return any(
        len(event.group.ranks) > 1
        and not (event.kind in ("send", "recv") and event.peer == rank)
        for event in record.events
        if isinstance(event, Call)
    )


@dataclass
class Findings:
    request: Request
    records: list[RankRecord]
    shorten: Callable[[Site], Site]

    def locate(self, site: Site | None) -> Location | None:
        return self.shorten(site).location if site else None

    def _endings(self, how: str) -> dict[tuple[Location | None, str], list[int]]:
        """Those that made-up values cannot have caused, with the ranks of each."""
        endings = defaultdict(list)
        for rank, record in enumerate(self.records):
            ending = record.ending
            if ending and ending.how == how and not (record.made_up or record.stall):
                endings[self.locate(ending.site), ending.message].append(rank)
        return endings

    def find_run_errors(self) -> list[Diagnostic]:
        """Why the script did not run to its end, unless it hangs."""
        waits = [
            note(f"{format_ranks(ranks)} still waited here", place)
            for (place, _), ranks in self._endings("waiting").items()
        ][:_SHOWN]
        errors = [
            (place, f"{format_ranks(ranks)} {message}")
            for (place, message), ranks in self._endings("failed").items()
        ] + [
            (
                place,
                f"{format_ranks(ranks)} still ran here after {self.request.timeout:g} "
                "s; if that is not an endless loop, run fewer steps or raise --timeout",
            )
            for (place, _), ranks in self._endings("running").items()
        ]
        errors = errors[:_SHOWN]
        needs_gpu = any(re.search("CUDA|NVIDIA|GPU", message) for _, message in errors)
        if needs_gpu and self.request.pretends_cuda:
            waits.append(note("with --no-cuda, the script may find a path for CPUs"))
        if waits and not errors:
            errors = [
                (None, f"the script had not ended after {self.request.timeout:g} s")
            ]
        return [
            Diagnostic("error", None, message, place, tuple(waits if at == 0 else []))
            for at, (place, message) in enumerate(errors)
        ]

    def _silent_ranks(self) -> list[int]:
        return [r for r, one in enumerate(self.records) if not _has_partners(r, one)]

    def _describe_exits(self, ranks: set[int]) -> tuple[Diagnostic, ...]:
        return tuple(
            note(f"{format_ranks(ranks.intersection(there))} exited here", place)
            for (place, _), there in self._endings("finished").items()
            if place and not ranks.isdisjoint(there)
        )[:_SHOWN]

    def _only_saves(self) -> bool:
        """Whether every rank saved and finished, which shows that saving cannot hang.

        A GPU for each rank shows that no library ran as a single-process job.
        """
        gpus = {record.saved_from for record in self.records if record.groups} - {None}
        is_whole = all(record.ending == Ending("finished") for record in self.records)
        return is_whole and len(gpus) == len(self.records) > 1

    def explain_nothing_to_check(self) -> Diagnostic | None:
        """Why there is nothing to check, if no rank has communicated with another."""
        silent = self._silent_ranks()
        if len(silent) < len(self.records) or self._only_saves():
            return None
        if len(silent) == 1:
            message = "one rank has nobody to communicate with; trace two or more"
            return Diagnostic("error", None, message)
        message = (
            "the script ends before any rank communicates with another; give it "
            "arguments that make it run a step"
        )
        return Diagnostic("error", None, message, None, self._describe_exits({*silent}))

    def find_uninitialized_ranks(self) -> Iterator[Diagnostic]:
        """Whether the others would wait for them depends on launcher and back end."""
        ranks = {rank for rank, record in enumerate(self.records) if not record.groups}
        if 0 < len(ranks) < len(self.records):
            message = (
                f"{format_ranks(ranks)} ended without calling init_process_group, in "
                "which the others may wait forever"
            )
            yield Diagnostic("error", None, message, None, self._describe_exits(ranks))

    def find_stall(self) -> Iterator[Diagnostic]:
        """A hang that the program cannot show, such as a wait for the store."""
        stalls = defaultdict(list)
        for rank, record in enumerate(self.records):
            if record.stall:
                stalls[self.locate(record.stall.site), record.stall.what].append(rank)
        notes = []
        for (place, what), ranks in sorted(stalls.items(), key=lambda s: not s[0][1]):
            wait = f"wait for {what}" if what else "call"
            notes.append(
                note(f"{format_ranks(ranks)} cannot get past this {wait}", place)
            )
        if notes:
            message = f"{notes[0].message}, and no other rank can go on"
            yield Diagnostic(
                "error", "deadlock", message, notes[0].location, tuple(notes[1:_SHOWN])
            )

    def find_group_faults(self) -> Iterator[Diagnostic]:
        """Groups are named by counting, so all ranks must ask for all, in one order."""
        first: dict[str, tuple[int, ProcessGroup, Site]] = {}
        for rank, record in enumerate(self.records):
            for group, site in record.groups:
                other, theirs, place = first.setdefault(group.name, (rank, group, site))
                if theirs.ranks == group.ranks:
                    continue
                is_shared = bool({*group.ranks} & {*theirs.ranks})
                message = (
                    f"rank {rank} makes group {group.name[:8]} of "
                    f"{format_ranks(group.ranks)}, but rank {other} makes it of "
                    f"{format_ranks(theirs.ranks)}"
                )
                notes = (
                    note(f"rank {other} makes it here", self.locate(place)),
                    note(
                        "every rank must call new_group for every group, in one order"
                    ),
                )
                collides = is_shared or (rank in group.ranks and other in theirs.ranks)
                severity: Severity = "error" if collides else "warning"
                yield Diagnostic(
                    severity, "collective-mismatch", message, self.locate(site), notes
                )
                return

    def make_remarks(self) -> Iterator[str]:
        yield (
            "Only the paths that ran were checked. Other data, arguments or numbers of "
            "ranks can take others."
        )
        silent = self._silent_ranks()
        if 0 < len(silent) < len(self.records):
            yield f"Nothing of {format_ranks(silent)} involved another rank."
        elif silent and self._only_saves():
            yield "The ranks joined, saved and ended without communicating."
        made_up = defaultdict(list)
        for rank, record in enumerate(self.records):
            if record.made_up:
                made_up[self.shorten(record.made_up[1]).location].append(rank)
        for place, ranks in list(made_up.items())[:_SHOWN]:
            yield (
                f"From {format_location(place)} on, {format_ranks(ranks)} ran on "
                "made-up values, which could have steered the path."
            )
        if not made_up and len(silent) < len(self.records):
            yield "The ranks exchanged real values; no made-up values steered them."
        features = {feature for record in self.records for feature in record.features}
        if "cuda" in features:
            yield "CUDA tensors were on the CPU, and the GPUs' properties were made up."
        if "threads" in features:
            yield "Several threads communicated; only their order here was checked."
        if any(record.senders for record in self.records):
            yield "A receive from any rank was checked with the sender that came first."
