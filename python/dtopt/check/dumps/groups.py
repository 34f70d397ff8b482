# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Works out who is in each group.

NCCL's dumps list the members. Gloo's do not, so they are inferred from its users.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from functools import cache

from dtopt.inputs import MAX_RANKS, InputError

from ..calls import title_group
from ..program import Group
from ..result import format_ranks
from .entries import Dump

_MAX_MISSING = 2**20
# A job that connects anew may give its default group another name.
_MAX_DEFAULT_GROUPS = 16

# A rank, and its name for a group.
Use = tuple[int, str]


def _is_default(name: str, dump: Dump) -> bool:
    return dump.descriptions[name] == "default_pg" or name == "0"


def _number(name: str) -> int | None:
    return int(name) if name.isdecimal() and len(name) < 20 else None


class _Memberships:
    """Names count all groups, and local ids those that the rank is in."""

    def __init__(self, dump: Dump) -> None:
        ids = ((_number(name), at) for name, at in dump.local_ids.items())
        self.ids = {number: at for number, at in ids if number} | {0: 0}
        self.numbers = sorted(self.ids)

    def includes(self, name: str) -> bool | None:
        """None if the dump does not tell."""
        number = _number(name)
        if number is None or number >= self.numbers[-1]:
            return None
        at = bisect_right(self.numbers, number)
        before, after = self.numbers[at - 1 : at + 1]
        joined = self.ids[after] - self.ids[before]
        return False if joined == 1 else True if joined == after - before else None


def _find_world(dumps: Mapping[int, Dump], ranks: int | None) -> int:
    def highest_in(rank: int) -> int:
        return max([rank, *map(max, dumps[rank].members.values())])

    witness = max(dumps, key=highest_in)
    highest, path = highest_in(witness), dumps[witness].path
    if ranks is not None and ranks <= highest:
        message = f"--ranks is {ranks}, but the dumps know rank {highest}"
        raise InputError(message, path)
    world = ranks or highest + 1
    if world - len(dumps) > _MAX_MISSING or world > MAX_RANKS:
        cause = f"--ranks is {world}" if ranks else f"this dump mentions rank {highest}"
        message = f"{cause}, but at most {_MAX_MISSING:,} ranks may lack a dump"
        raise InputError(message, None if ranks else path)
    return world


class Groups:
    def __init__(self, dumps: Mapping[int, Dump], ranks: int | None) -> None:
        self.dumps = dumps
        self.remarks: list[str] = []
        self.by_use: dict[Use, Group] = {}
        self.world = _find_world(dumps, ranks)
        self.missing = {rank for rank in range(self.world) if rank not in dumps}
        everyone, defaults = tuple(range(self.world)), set()
        # Groups that were split from one parent may share a name. None is everyone.
        users: dict[tuple[str, tuple[int, ...] | None], list[int]] = defaultdict(list)
        for rank, dump in dumps.items():
            for name in dump.descriptions:
                members = dump.members.get(name, ())
                if members and rank not in members:
                    raise InputError(
                        f"by its name this is the dump of rank {rank}, but its group "
                        f"{name} has {format_ranks(members)}",
                        dump.path,
                    )
                if is_default := not members and _is_default(name, dump):
                    defaults.add(name)
                is_everyone = is_default or members == everyone
                users[name, None if is_everyone else members].append(rank)
            if len(defaults) > _MAX_DEFAULT_GROUPS:
                message = f"{len(defaults):,} groups are said to be the default one"
                raise InputError(message, dump.path)
        unlisted = {
            name: used for (name, members), used in users.items() if members == ()
        }
        guessed = self._guess_members(unlisted)
        for (name, listed), used in users.items():
            dump = dumps[used[0]]
            members = everyone if listed is None else listed or guessed[name]
            description = "default_pg" if _is_default(name, dump) else None
            title = title_group(name, description or dump.descriptions[name], members)
            group = Group(f"group {name}", title, members)
            self.by_use.update(((rank, name), group) for rank in used)

    def _guess_members(self, users: dict[str, list[int]]) -> dict[str, tuple[int, ...]]:
        sure: dict[str, set[int]] = {}
        unsure: dict[str, set[int]] = {}
        memberships = cache(lambda rank: _Memberships(self.dumps[rank]))
        for name, used in users.items():
            if self._lacks_members(name, used):
                others = self.dumps.keys() - set(used)
                is_member = {rank: memberships(rank).includes(name) for rank in others}
                sure[name] = {rank for rank in others if is_member[rank]}
                unsure[name] = {rank for rank in others if is_member[rank] is None}
        # A lone call that has ended either timed out, or had a group of one. It is
        # taken for the first only if those who could be its partners hang too.
        ended = [n for n in unsure if self.dumps[users[n][0]].launches[-1].has_ended]
        suspects = None
        while suspects != (
            still := {r for n in unsure if sure[n] or unsure[n] for r in users[n]}
        ):
            suspects = still
            for name in ended:
                unsure[name] &= suspects
        for name, ranks in unsure.items():
            if ranks and not sure[name]:
                sure[name] = ranks
                self.remarks.append(
                    f"The dumps do not list the members of group {name}. It was taken "
                    f"to include {format_ranks(ranks)}, since those that use it wait."
                )
        return {n: tuple(sorted({*users[n], *sure.get(n, ())})) for n in users}

    def _lacks_members(self, name: str, users: list[int]) -> bool:
        """Whether all its users are stuck in its first call, so another must exist."""
        if self.missing:
            return False
        for rank in users:
            launches = self.dumps[rank].launches
            first = self.dumps[rank].first_launches.get(name)
            if first is None or first.sequence != 1:
                return False
            if first.has_ended and (first is not launches[-1] or len(users) > 1):
                return False
        return True
