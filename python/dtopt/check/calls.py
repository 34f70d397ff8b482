# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Explains faults in terms of PyTorch's calls, for traces and dumps."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from dtopt.diagnostics import Diagnostic

from .ir import ELEMENT_TYPES
from .program import Op, OpRef, Program, Site
from .result import Timeline, format_ranks, note
from .timeline import draw
from .verifier import BlockedOp, Fault, Window

BUFFERING = (
    "this finishes only while sends are buffered, so it may pass with small tensors "
    "and hang with large ones"
)
_ALL_MUST_CALL = "all members of the group must call {}, at the same point"
_SHOWN_WAITS = 8
_SHOWN_VARIANTS = 4


def title_group(name: str, description: str, ranks: tuple[int, ...]) -> str:
    if description == "default_pg":
        return "the default group"
    purpose = "" if description in ("", "undefined") else f"{description}, "
    return f"group {name[:8]} ({purpose}{format_ranks(ranks)})"


def _library_call(kind: str, site: Site) -> str:
    """What the user's line called, unless that is the collective itself."""
    api = site.api
    is_plain = api.removeprefix("i").startswith(kind) and "object" not in api
    return "" if is_plain else api


def title_call(kind: str, site: Site) -> str:
    api = _library_call(kind, site)
    return f"{kind} inside {api}" if api else kind


def _action(op: Op, contents: str = "") -> str:
    """Such as "send to rank 1" or "reduce (sum) of float32[8] to rank 0"."""
    text = f"{op.kind} ({op.reduction})" if op.reduction else op.kind
    text += f" of {contents}" if contents else ""
    if op.peer is None:
        return text
    direction = "from" if op.kind in ("recv", "broadcast", "scatter") else "to"
    return f"{text} {direction} rank {op.peer}"


def _contents(op: Op) -> str:
    tensor = f"{op.dtype or ''}{'' if op.shape is None else list(op.shape)}"
    return " ".join(filter(None, [tensor, op.label]))


def _in_full(op: Op) -> str:
    return _action(op, _contents(op))


def _verb(ranks: list[int], verb: str) -> str:
    return f"{format_ranks(ranks)} {verb}{'s' if len(ranks) == 1 else ''}"


def _note_at(op: Op, message: str) -> Diagnostic:
    api = _library_call(op.kind, op.site)
    callers = ", ".join(f"{file}:{line}" for file, line in op.site.callers)
    context = [
        f"inside {api}" if api else "",
        f"reached from {callers}" if callers else "",
        op.source,
    ]
    aside = "; ".join(filter(None, context))
    return note(f"{message} ({aside})" if aside else message, op.site.location)


def _difference(mine: Op, theirs: Op) -> tuple[str, str, str]:
    """The diagnostic ID, and what each of the two has."""
    if mine.kind not in ("send", "recv") and _action(mine) != _action(theirs):
        return "collective-mismatch", _action(mine), _action(theirs)
    if mine.dtype != theirs.dtype:
        own, other = (op.dtype or "nothing" for op in (mine, theirs))
        if own in ELEMENT_TYPES and other in ELEMENT_TYPES:
            own, other = ELEMENT_TYPES[own], ELEMENT_TYPES[other]
        return "dtype-mismatch", own, other
    return "shape-mismatch", _contents(mine), _contents(theirs)


@dataclass
class CallExplainer:
    """`ending` says how a rank's ops end, as in "rank 1 has ended"."""

    program: Program
    ending: Callable[[int], str]

    def explain(self, fault: Fault) -> Diagnostic:
        if fault.clash:
            return self._explain_clash(fault)
        if fault.waits:
            return self._explain_waits(fault)
        return Diagnostic("error", fault.diag_id, fault.message, fault.location)

    def draw(self, faults: list[Fault]) -> Timeline:
        return draw(faults, self._relabel)

    def _relabel(self, window: Window) -> tuple[Window, dict[int, int]]:
        ops = self.program.ops(window.rank)
        shown = {
            number: replace(
                op,
                label=f"{_in_full(ops[number])} in {ops[number].group.title}",
                location=ops[number].site.location,
            )
            for number, op in window.ops.items()
        }
        relabelled = replace(window, name=f"rank {window.rank}", ops=shown)
        return relabelled, {number: number for number in shown}

    def _variants(self, refs: list[OpRef]) -> list[list[OpRef]]:
        """Groups the ops that are equal and on the same line, smallest group first."""
        variants = defaultdict(list)
        for ref in refs:
            op = self.program[ref]
            variants[_in_full(op), op.site.api and op.site].append(ref)
        return sorted(variants.values(), key=len)

    def _sends(self, ref: OpRef) -> bool:
        op = self.program[ref]
        is_root = op.kind in ("broadcast", "scatter") and op.peer == ref.rank
        return is_root or op.kind == "send"

    def _explain_clash(self, fault: Fault) -> Diagnostic:
        alike = defaultdict(list)
        for ref in fault.members:
            alike[_in_full(self.program[ref])].append(ref.rank)

        def agreeing_ranks(ref: OpRef) -> list[int]:
            return alike[_in_full(self.program[ref])]

        # The blame goes to the receiver, or else to the minority.
        one, other = sorted(
            fault.clash, key=lambda s: (self._sends(s), len(agreeing_ranks(s)))
        )
        mine, theirs = self.program[one], self.program[other]
        diag_id, own, others = _difference(mine, theirs)
        ranks, partners = agreeing_ranks(one), agreeing_ranks(other)
        apis = [_library_call(op.kind, op.site) for op in (mine, theirs)]
        advice = "calls are matched by their order in the group, and must agree"
        # Name the library call, not its tensors: the fault is that only some call it.
        is_apart = mine.site.location != theirs.site.location
        if apis[0] != apis[1] and is_apart and mine.kind not in ("send", "recv"):
            if not apis[0]:
                mine, theirs, ranks, partners = theirs, mine, partners, ranks
                apis.reverse()
            diag_id = "collective-mismatch"
            message = (
                f"{_verb(ranks, 'call')} {apis[0]}, which communicates in "
                f"{mine.group.title}, where {_verb(partners, 'call')} "
                f"{apis[1] or _action(theirs)}"
            )
            advice = _ALL_MUST_CALL.format(apis[0])
        elif diag_id == "collective-mismatch":
            message = (
                f"{_verb(ranks, 'call')} {own} in {mine.group.title}, "
                f"where {_verb(partners, 'call')} {others}"
            )
        elif self._sends(other):
            message = (
                f"{_verb(ranks, 'expect')} {own} from this {mine.kind} in "
                f"{mine.group.title}, but rank {other.rank} sends {others}"
            )
        else:
            message = (
                f"{_verb(ranks, 'bring')} {own} to this {mine.kind} in "
                f"{mine.group.title}, but {_verb(partners, 'bring')} {others}"
            )
        notes: list[Diagnostic] = []
        for refs in self._variants(fault.members)[:_SHOWN_VARIANTS]:
            op = self.program[refs[0]]
            callers = _verb([ref.rank for ref in refs], "call")
            notes.append(_note_at(op, f"{callers} {_in_full(op)}"))
        notes.append(note(advice))
        return Diagnostic("error", diag_id, message, mine.site.location, tuple(notes))

    def _describe_wait(self, wait: BlockedOp) -> Iterator[Diagnostic]:
        awaited = format_ranks([*wait.absent, *(ref.rank for ref in wait.late)])
        for refs in self._variants(wait.arrived)[:_SHOWN_VARIANTS]:
            op = self.program[refs[0]]
            waiting = _verb([ref.rank for ref in refs], "wait")
            where = f"{_in_full(op)} in {op.group.title}"
            yield _note_at(op, f"{waiting} for {awaited}: {where}")
        if not wait.absent:
            late = wait.late[0]
            op = self.program[late]
            yield _note_at(op, f"rank {late.rank} has its {op.kind} only later")

    def _describe_end(self, rank: int) -> Diagnostic:
        ops = self.program.ops(rank)
        if not ops:
            return note(self.ending(rank))
        last = f"{_in_full(ops[-1])} in {ops[-1].group.title}"
        return _note_at(ops[-1], f"{self.ending(rank)}; its last call is {last}")

    def _explain_waits(self, fault: Fault) -> Diagnostic:
        waits = fault.waits[::-1] if fault.cycle is None else fault.waits[fault.cycle :]
        first = waits[0]
        op = self.program[first.op]
        waiting = _verb([ref.rank for ref in first.arrived], "wait")
        call = title_call(op.kind, op.site)
        message = f"{waiting} forever in this {call} in {op.group.title}: "
        if fault.cycle is None:
            message += _verb(first.absent, "never come")
        else:
            ranks = format_ranks(wait.op.rank for wait in waits)
            message += f"the waits of {ranks} form a cycle"
        notes: list[Diagnostic] = []
        if fault.cycle is None:
            notes.append(self._describe_end(first.awaited))
        for wait in waits[:_SHOWN_WAITS]:
            notes += self._describe_wait(wait)
        if len(waits) > _SHOWN_WAITS:
            notes.append(note(f"{len(waits) - _SHOWN_WAITS} more waits follow"))
        api = _library_call(op.kind, op.site)
        if api and fault.cycle is None and op.kind not in ("send", "recv"):
            notes.append(note(_ALL_MUST_CALL.format(api)))
        if fault.buffered:
            notes.append(note(BUFFERING))
        if fault.cycle is not None:
            kinds = {self.program[wait.op].kind for wait in waits}
            notes.append(
                note(
                    "let one rank receive while the other sends, or put both calls in "
                    "one batch_isend_irecv"
                    if kinds <= {"send", "recv"}
                    else "make these calls in one order on all ranks"
                )
            )
        return Diagnostic(
            "error", fault.diag_id, message, op.site.location, tuple(notes)
        )
