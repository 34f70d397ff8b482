"""Finds an all_to_all whose members send more, or less, than they expect.

A dump has each rank's totals, but not the splits that the verifier would compare.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from dtopt.diagnostics import Diagnostic
from dtopt.tables import counted

from ..program import Group, Site
from ..result import note
from .entries import Dump, Launch
from .groups import Groups

_SHOWN = 4


def _explain(
    group: Group, members: Mapping[int, Launch], dumps: Mapping[int, Dump]
) -> Diagnostic:
    notes = []
    for rank, launch in list(members.items())[:_SHOWN]:
        path = str(dumps[rank].path)
        sent, expected = launch.totals or (0, 0)
        message = (
            f"rank {rank} sends {sent:,} and expects {expected:,} (collective "
            f"{launch.sequence} of the group; record {launch.record} of {path})"
        )
        notes.append(note(message, (launch.site or Site(path, 0)).location))
    totals = [launch.totals or (0, 0) for launch in members.values()]
    sent, expected = map(sum, zip(*totals, strict=True))
    message = (
        f"the members of {group.title} send {counted(sent, 'element')} in this "
        f"all_to_all, but expect {expected:,}: their splits disagree"
    )
    return Diagnostic("error", "shape-mismatch", message, notes[0].location, (*notes,))


def find_uneven_totals(
    dumps: Mapping[int, Dump], groups: Groups
) -> Iterator[Diagnostic]:
    """The first of each group, among those that all members have recorded."""
    present: Counter[tuple[Group, int]] = Counter()
    surplus: Counter[tuple[Group, int]] = Counter()
    for rank, dump in dumps.items():
        for launch in dump.launches:
            # Where members are not listed, an unknown one could make up the difference.
            if launch.totals and launch.sequence and launch.group in dump.members:
                key = groups.by_use[rank, launch.group], launch.sequence
                present[key] += 1
                surplus[key] += launch.totals[0] - launch.totals[1]
    firsts: dict[Group, int] = {}
    for (group, number), count in present.items():
        if count == len(group.ranks) and surplus[group, number]:
            firsts[group] = min(number, firsts.get(group, number))
    for group, number in firsts.items():
        members = {
            rank: launch
            for rank in group.ranks
            for launch in dumps[rank].launches
            if launch.sequence == number and groups.by_use[rank, launch.group] is group
        }
        yield _explain(group, members, dumps)
