# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds collectives of equal type and shape that ranks call in different orders.

Lines are compared by their text, so a rank's own copy of a line counts as that line.
Calls from one line are told apart by the key that their loop is at.
"""

import linecache
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dtopt.check.calls import title_call, title_group
from dtopt.check.program import Site
from dtopt.check.result import format_location, note
from dtopt.diagnostics import Diagnostic

from .record import Call, RankRecord
from .sources import Sources, lines_of

_Text = tuple[str, ...]
_DEPTH = 4


class _Match(NamedTuple):
    mine: Call
    theirs: Call


def _find_cycle(edges: dict[tuple[_Text, _Text], _Match]) -> list[_Match]:
    """Matches in which two ranks run the same lines, each in another order."""
    onward = defaultdict(list)
    for (source, target), match in edges.items():
        onward[source].append((target, match))
    for (goal, start), first in edges.items():
        paths, queue = {start: [first]}, [start]
        for text in queue:
            for target, match in onward[text]:
                if target not in paths:
                    paths[target] = [*paths[text], match]
                    queue.append(target)
        if goal in paths:
            return paths[goal]
    return []


def _compare(sources: Sources, mine: list[Call], theirs: list[Call]) -> list[_Match]:
    # Only calls that could be taken for each other can be swapped unnoticed.
    alike: dict[object, dict[tuple[Site, Site], _Match]] = defaultdict(dict)
    keyed: dict[object, dict[tuple[_Text, _Text], _Match]] = defaultdict(dict)
    for one, other in zip(mine, theirs, strict=False):
        if one.signature != other.signature:
            break
        if one.kind == "barrier":
            continue
        match = _Match(one, other)
        if one.site != other.site:
            alike[one.signature].setdefault((one.site, other.site), match)
        elif one.key and other.key and one.key != other.key:
            keyed[one.site].setdefault(((one.key,), (other.key,)), match)
    for matches in alike.values():
        for depth in range(1, _DEPTH + 1):
            edges: dict[tuple[_Text, _Text], _Match] = {}
            for match in matches.values():
                own, others = (
                    tuple(map(sources.text, lines_of(call.site)[:depth]))
                    for call in match
                )
                if own != others:
                    edges.setdefault((own, others), match)
            cycle = _find_cycle(edges)
            if cycle and not sources.branches_on_rank(
                cycle[0].mine.site, cycle[1].mine.site
            ):
                return cycle
    return next(filter(None, map(_find_cycle, keyed.values())), [])


def _describe(
    ranks: tuple[int, int], cycle: list[_Match], shorten: Callable[[Site], Site]
) -> Diagnostic:
    def diverging_lines(match: _Match) -> list[Site]:
        """The innermost lines that tell the two calls apart."""
        pairs = zip(*(lines_of(call.site) for call in match), strict=False)
        first = match.mine.site[:2], match.theirs.site[:2]
        pair = next((pair for pair in pairs if pair[0] != pair[1]), first)
        return [shorten(Site(*line)) for line in pair]

    call = cycle[0].mine
    title = title_group(call.group.name, call.group.description, call.group.ranks)
    message = (
        f"ranks {ranks[0]} and {ranks[1]} make the same "
        f"{title_call(call.kind, call.site)} calls in {title} in different orders, "
        "so unrelated tensors are combined"
    )
    if call.site == cycle[0].theirs.site:
        notes = [
            note(
                f"rank {ranks[0]}'s call for {own.key!r} is matched with "
                f"rank {ranks[1]}'s for {other.key!r}",
                shorten(call.site).location,
            )
            for own, other in cycle[:_DEPTH]
        ]
        advice = note("calls are matched by their order in the group: sort the keys")
    else:
        notes = [
            note(
                f"this call of rank {ranks[0]} is matched with that of "
                f"rank {ranks[1]} at {format_location(other.location)}",
                own.location,
            )
            for own, other in map(diverging_lines, cycle[:_DEPTH])
        ]
        advice = note(
            "calls are matched by their order in the group: make them in one order"
        )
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
