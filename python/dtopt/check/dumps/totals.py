# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds an all_to_all whose members send more, or less, than they expect.

A dump has each rank's totals, but not the splits that the verifier would compare.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from dtopt.diagnostics import Diagnostic
from dtopt.support.text import counted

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
    collectives: dict[Group, dict[int, dict[int, Launch]]] = defaultdict(dict)
    for rank, dump in dumps.items():
        for launch in dump.launches:
            # Where members are not listed, an unknown one could make up the difference.
            if launch.totals and launch.sequence and launch.group in dump.members:
                numbered = collectives[groups.by_use[rank, launch.group]]
                numbered.setdefault(launch.sequence, {})[rank] = launch
    for group, numbered in collectives.items():
        for _, members in sorted(numbered.items()):
            totals = [launch.totals for launch in members.values() if launch.totals]
            surplus = sum(sent - expected for sent, expected in totals)
            if surplus and len(members) == len(group.ranks):
                yield _explain(group, members, dumps)
                break
