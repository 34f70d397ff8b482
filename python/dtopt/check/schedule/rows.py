# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The faults that need no partner: cells that are missing, repeated or out of order.

Order between ranks is the verifier's to judge.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from dtopt.diagnostics import Diagnostic
from dtopt.support.text import counted

from ..result import note
from .cells import COMPUTE, TRANSFERS, Action, Schedule

DIAG_ID = "bad-schedule"

_Actions = dict[int | None, Action]


class Rows:
    """The actions of each stage and kind, by microbatch. An I also counts as a B."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.table: list[dict[str, _Actions]] = [
            defaultdict(dict) for _ in schedule.rank_of
        ]
        self.repeats: list[tuple[Action, Action]] = []
        for row in schedule.rows:
            for action in row:
                stage, kind, microbatch, _, _ = action
                if kind == "I":
                    self.table[stage]["I"][microbatch] = action
                    kind = "B"
                first = self.table[stage][kind].setdefault(microbatch, action)
                if first is not action and microbatch is not None:
                    self.repeats.append((action, first))
        self.microbatches = {one for kinds in self.table for one in kinds["F"]}
        self.trains = any(kinds["B"] for kinds in self.table)

    def _fault(self, action: Action, message: str, *notes: Diagnostic) -> Diagnostic:
        return Diagnostic(
            "error", DIAG_ID, message, self.schedule.locate(action), notes
        )

    def _require(
        self, stage: int, kind: str, other: int, needed: str, earlier: bool = True
    ) -> Iterator[Diagnostic]:
        """Each `kind` of `stage` needs `needed` of `other`. Gives the first fault."""
        given = self.table[other][needed]
        for microbatch, action in self.table[stage][kind].items():
            need = given.get(microbatch)
            if need is None:
                name = Action(other, needed, microbatch, 0)
                yield self._fault(action, f"{action} needs {name}, which is missing")
                return
            if earlier and need[3:] > action[3:]:
                later = note(f"{need} is here", self.schedule.locate(need))
                message = f"{action} needs {need}, which comes after it"
                yield self._fault(action, message, later)
                return

    def _compute_faults(self, stage: int) -> Iterator[Diagnostic]:
        yield from self._require(stage, "B", stage, "F")
        yield from self._require(stage, "W", stage, "I")
        yield from self._require(stage, "I", stage, "W", earlier=False)
        if self.trains:
            yield from self._require(stage, "F", stage, "B", earlier=False)
        if stage > 0:
            is_local = self.schedule.peer(stage, -1) is None
            yield from self._require(stage, "F", stage - 1, "F", is_local)
            yield from self._require(stage - 1, "F", stage, "F", earlier=False)
            if is_local:
                yield from self._require(stage - 1, "B", stage, "B")

    def _repeated(self, of_compute: bool) -> Iterator[Diagnostic]:
        for action, first in self.repeats:
            if action.kind in (COMPUTE if of_compute else TRANSFERS):
                before = note(f"{first} is here", self.schedule.locate(first))
                yield self._fault(action, f"{action} repeats {first}", before)

    def _unordered_outputs(self) -> Iterator[Diagnostic]:
        for first, second in pairwise(self.table[-1]["F"].values()):
            if (first.microbatch or 0) > (second.microbatch or 0):
                message = (
                    f"{first} comes before {second}, but PyTorch takes the last "
                    "stage's outputs and losses in the order of the microbatches"
                )
                later = note(f"{second} is here", self.schedule.locate(second))
                yield self._fault(first, message, later)
                return

    def find_compute_faults(self) -> Iterator[Diagnostic]:
        """No order of the communication fixes these."""
        yield from self._repeated(of_compute=True)
        for stage in range(len(self.table)):
            yield from self._compute_faults(stage)
        yield from self._unordered_outputs()
        for microbatch, action in self.table[0]["F"].items():
            if (microbatch or 0) >= len(self.microbatches):
                given = counted(len(self.microbatches), "microbatch")
                message = f"{action} is out of range: there are {given}, counted from 0"
                yield self._fault(action, message)
                return

    def find_transfer_faults(self) -> Iterator[Diagnostic]:
        yield from self._repeated(of_compute=False)
        for stage, kinds in enumerate(self.table):
            for kind, step in TRANSFERS.items():
                computed, is_send = kind[-1], kind.startswith("SEND")
                if self.schedule.peer(stage, step) is not None:
                    yield from self._require(stage, kind, stage, computed, is_send)
                    yield from self._require(stage, computed, stage, kind, not is_send)
                elif kinds[kind]:
                    action = next(iter(kinds[kind].values()))
                    exists = 0 <= stage + step < len(self.table)
                    why = "is on the same rank" if exists else "does not exist"
                    message = f"{action} has no partner: stage {stage + step} {why}"
                    yield self._fault(action, message)

    def find_early_reductions(self) -> Iterator[Diagnostic]:
        """They spoil the gradients but hang nothing, so these are warnings."""
        for row in self.schedule.rows:
            last = {a.stage: a for a in row if a.kind in ("B", "W")}
            reductions = {a.stage: a for a in row if a.kind == "REDUCE_GRAD"}
            for stage, action in reductions.items():
                if stage in last and last[stage].column > action.column:
                    message = f"{action} misses the gradients of {last[stage]}"
                    place = self.schedule.locate(action)
                    yield Diagnostic("warning", DIAG_ID, message, place)

    def find_missing_reductions(self) -> Iterator[Diagnostic]:
        """One warning for all, as a job with scale_grads=False may do without."""
        lacking = [k for k in self.table if k["B"] and not k["REDUCE_GRAD"]]
        if lacking:
            *_, action = lacking[0]["B"].values()
            message = (
                f"{action.stage}REDUCE_GRAD is missing, so PyTorch does not divide the "
                "gradients by the number of microbatches; --fix adds it to "
                f"{counted(len(lacking), 'stage')}"
            )
            yield Diagnostic("warning", DIAG_ID, message, self.schedule.locate(action))

    def find_sharded_compute(self) -> Iterator[Diagnostic]:
        """They matter only under FSDP, so these are warnings."""
        sharded = {stage for stage, kinds in enumerate(self.table) if kinds["UNSHARD"]}
        for row in self.schedule.rows if sharded else []:
            for action in row:
                if action.kind == "UNSHARD":
                    sharded.discard(action.stage)
                elif action.kind == "RESHARD":
                    sharded.add(action.stage)
                elif action.stage in sharded and action.kind in COMPUTE:
                    sharded.discard(action.stage)
                    message = f"{action} runs while its stage is sharded, which FSDP "
                    place = self.schedule.locate(action)
                    yield Diagnostic("warning", DIAG_ID, message + "refuses", place)
