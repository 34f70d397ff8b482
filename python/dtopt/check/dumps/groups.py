"""Works out who is in each group.

NCCL's dumps list the members. Gloo's do not, so they are told by who has used it.
"""

from collections import defaultdict
from collections.abc import Mapping

from dtopt.inputs import InputError

from ..calls import title_group
from ..program import Group
from ..result import spell_ranks
from .entries import Dump

# A rank, and its name for a group.
Use = tuple[int, str]


def _is_default(name: str, dump: Dump) -> bool:
    return dump.descriptions[name] == "default_pg" or name == "0"


def _is_member(dump: Dump, name: str) -> bool | None:
    """None if the dump does not tell.

    Names count all groups, and local ids those that the rank is in.
    """
    if not name.isdecimal():
        return None
    known = {int(n): at for n, at in dump.local_ids.items() if n.isdecimal()} | {0: 0}
    before = max(number for number in known if number <= int(name))
    after = min((number for number in known if number > int(name)), default=None)
    if after is None:
        return None
    joined = known[after] - known[before]
    return False if joined == 1 else True if joined == after - before else None


class Groups:
    def __init__(self, dumps: Mapping[int, Dump], ranks: int | None) -> None:
        self.dumps = dumps
        self.remarks: list[str] = []
        self.by_use: dict[Use, Group] = {}
        lists = {
            members for dump in dumps.values() for members in dump.members.values()
        }
        highest = max([max(dumps), *map(max, lists)])
        if ranks is not None and ranks <= highest:
            raise InputError(f"--ranks is {ranks}, but the dumps know rank {highest}")
        self.world = ranks or highest + 1
        self.missing = {rank for rank in range(self.world) if rank not in dumps}
        # Groups that were split from one parent may share a name.
        users: dict[tuple[str, tuple[int, ...]], list[int]] = defaultdict(list)
        for rank, dump in dumps.items():
            for name in dump.descriptions:
                members = dump.members.get(name, ())
                if members and rank not in members:
                    raise InputError(
                        f"by its name this is the dump of rank {rank}, but its group "
                        f"{name} has {spell_ranks(members)}",
                        dump.path,
                    )
                if not members and _is_default(name, dump):
                    members = tuple(range(self.world))
                users[name, members].append(rank)
        unlisted = {
            name: used for (name, members), used in users.items() if not members
        }
        guessed = self._guess_members(unlisted)
        for (name, listed), used in users.items():
            dump = dumps[used[0]]
            members = listed or guessed[name]
            description = "default_pg" if _is_default(name, dump) else None
            title = title_group(name, description or dump.descriptions[name], members)
            group = Group(f"group {name}", title, members)
            self.by_use.update(((rank, name), group) for rank in used)

    def _guess_members(self, users: dict[str, list[int]]) -> dict[str, tuple[int, ...]]:
        sure: dict[str, set[int]] = {}
        unsure: dict[str, set[int]] = {}
        for name, used in users.items():
            if self._lacks_members(name, used):
                others = self.dumps.keys() - set(used)
                told = {rank: _is_member(self.dumps[rank], name) for rank in others}
                sure[name] = {rank for rank in others if told[rank]}
                unsure[name] = {rank for rank in others if told[rank] is None}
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
                    f"to include {spell_ranks(ranks)}, since those that use it wait."
                )
        return {n: tuple(sorted({*users[n], *sure.get(n, ())})) for n in users}

    def _lacks_members(self, name: str, users: list[int]) -> bool:
        """Whether all its users stand in its first call, which needs someone else."""
        if self.missing:
            return False
        for rank in users:
            launches = self.dumps[rank].launches
            first = next((one for one in launches if one.group == name), None)
            if first is None or first.sequence != 1:
                return False
            if first.has_ended and (first is not launches[-1] or len(users) > 1):
                return False
        return True
