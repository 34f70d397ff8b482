"""Finds collectives that agree in all but meaning: they meet in swapped order.

Lines are compared by their text, so a rank's own copy of a line counts as that line.
Calls from one line are told apart by the key that their loop is at.
"""

import linecache
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dtopt.check.calls import title_call, title_group
from dtopt.check.program import Site
from dtopt.check.result import note, spell_location
from dtopt.diagnostics import Diagnostic

from .record import Call, RankRecord
from .sources import Sources, lines_of

_Text = tuple[str, ...]
_DEPTH = 4


class _Meeting(NamedTuple):
    mine: Call
    theirs: Call


def _find_cycle(edges: dict[tuple[_Text, _Text], _Meeting]) -> list[_Meeting]:
    """Meetings in which two ranks run the same lines, each in another order."""
    onward = defaultdict(list)
    for (source, target), meeting in edges.items():
        onward[source].append((target, meeting))
    for (goal, start), first in edges.items():
        paths, queue = {start: [first]}, [start]
        for text in queue:
            for target, meeting in onward[text]:
                if target not in paths:
                    paths[target] = [*paths[text], meeting]
                    queue.append(target)
        if goal in paths:
            return paths[goal]
    return []


def _compare(sources: Sources, mine: list[Call], theirs: list[Call]) -> list[_Meeting]:
    # Only calls that could be taken for each other can be swapped unnoticed.
    alike: dict[object, dict[tuple[Site, Site], _Meeting]] = defaultdict(dict)
    keyed: dict[object, dict[tuple[_Text, _Text], _Meeting]] = defaultdict(dict)
    for one, other in zip(mine, theirs, strict=False):
        if one.terms != other.terms:
            break
        if one.kind == "barrier":
            continue
        meeting = _Meeting(one, other)
        if one.site != other.site:
            alike[one.terms].setdefault((one.site, other.site), meeting)
        elif one.key and other.key and one.key != other.key:
            keyed[one.site].setdefault(((one.key,), (other.key,)), meeting)
    for meetings in alike.values():
        for depth in range(1, _DEPTH + 1):
            edges: dict[tuple[_Text, _Text], _Meeting] = {}
            for meeting in meetings.values():
                own, others = (
                    tuple(map(sources.text, lines_of(call.site)[:depth]))
                    for call in meeting
                )
                if own != others:
                    edges.setdefault((own, others), meeting)
            cycle = _find_cycle(edges)
            if cycle and not sources.are_roles(cycle[0].mine.site, cycle[1].mine.site):
                return cycle
    return next(filter(None, map(_find_cycle, keyed.values())), [])


def _describe(
    ranks: tuple[int, int], cycle: list[_Meeting], shorten: Callable[[Site], Site]
) -> Diagnostic:
    def parting(meeting: _Meeting) -> list[Site]:
        """The innermost lines that tell the two calls apart."""
        pairs = zip(*(lines_of(call.site) for call in meeting), strict=False)
        first = meeting.mine.site[:2], meeting.theirs.site[:2]
        pair = next((pair for pair in pairs if pair[0] != pair[1]), first)
        return [shorten(Site(*line)) for line in pair]

    call = cycle[0].mine
    title = title_group(call.group.name, call.group.description, call.group.ranks)
    message = (
        f"ranks {ranks[0]} and {ranks[1]} make the same "
        f"{title_call(call.kind, call.site)} calls in {title} in different orders, "
        "so unrelated tensors meet"
    )
    if call.site == cycle[0].theirs.site:
        notes = [
            note(
                f"rank {ranks[0]}'s call for {own.key!r} meets rank {ranks[1]}'s for "
                f"{other.key!r}",
                shorten(call.site).location,
            )
            for own, other in cycle[:_DEPTH]
        ]
        advice = note("calls meet by their order in the group: sort the keys")
    else:
        notes = [
            note(
                f"this call of rank {ranks[0]} meets that of rank {ranks[1]} at "
                f"{spell_location(other.location)}",
                own.location,
            )
            for own, other in map(parting, cycle[:_DEPTH])
        ]
        advice = note("calls meet by their order in the group: make them in one order")
    return Diagnostic(
        "warning", "swapped-order", message, notes[0].location, (*notes, advice)
    )


def find_swaps(
    records: list[RankRecord], shorten: Callable[[Site], Site]
) -> Iterator[Diagnostic]:
    groups: dict[object, dict[int, list[Call]]] = defaultdict(lambda: defaultdict(list))
    for rank, record in enumerate(records):
        for call in record.real_calls:
            if call.kind not in ("send", "recv"):
                groups[call.group.key][rank].append(call)
    # The script may have changed since an earlier trace in this process.
    linecache.checkcache()
    sources = Sources()
    for members in groups.values():
        paths: dict[object, int] = {}
        for rank, calls in members.items():
            paths.setdefault(tuple((call.site, call.key) for call in calls), rank)
        ranks = list(paths.values())
        # A root may have lines of its own, so the others are compared too.
        pairs = ((a, b) for at, a in enumerate(ranks[:2]) for b in ranks[at + 1 :])
        for one, other in pairs:
            if cycle := _compare(sources, members[one], members[other]):
                yield _describe((one, other), cycle, shorten)
                return
