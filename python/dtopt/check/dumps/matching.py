# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Matches the ranks' launches, and writes those that matter as a program.

Dumps begin and end at different points, so collectives are matched by their sequence
numbers. A match that is known to have happened is *past*: it cannot be part of a
hang, and only its members' agreement is in question. The program has past matches
first, all in one order, and then each rank's open launches in its own order.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from dtopt.inputs import InputError

from ..ir import GATHERING
from ..program import Group, Op, Program, Site, Start, Step, Wait
from .entries import Dump, Launch
from .gloo import Transfer, pair_off
from .groups import Groups
from .operations import Call

# How many past matches a channel keeps: that many of the last, and of the first
# whose members' calls differ. The verifier reports one fault for each channel.
_CONTEXT = 4
# The compiler's limit.
_MAX_ELEMENTS = 2**48

# A group, a sender and a receiver.
_Channel = tuple[Group, int, int]
# A launch, and one of its calls.
_Part = tuple[Launch, int]
# For each rank, its launch and those of its calls that take part.
_Members = Mapping[int, tuple[Launch, tuple[Call, ...]]]


def _select(numbers: Sequence[int], differs: Callable[[int], bool]) -> list[int]:
    return sorted({*islice(filter(differs, numbers), _CONTEXT), *numbers[-_CONTEXT:]})


@dataclass
class _Match:
    group: Group
    members: _Members

    @property
    def time(self) -> int:
        return min(launch.time for launch, _ in self.members.values())


@dataclass
class Matching:
    dumps: Mapping[int, Dump]
    groups: Groups
    past: list[_Match] = field(default_factory=list)
    # For each rank and record, the launch and those of its calls that are open.
    open: dict[int, dict[int, tuple[Launch, list[int]]]] = field(default_factory=dict)
    # Ranks whose dumps end before a call that their partners have finished.
    early: set[int] = field(default_factory=set)
    has_unmatched_transfers: bool = False
    # Ranks with an unfinished transfer on gloo whose partner has started too.
    unwaited: set[int] = field(default_factory=set)
    # Whether any call has a partner in another rank's dump.
    has_partners: bool = False

    def __post_init__(self) -> None:
        self.open = {rank: {} for rank in self.dumps}
        self._narrowed: dict[tuple[Group, tuple[int, ...]], Group] = {}
        collectives: dict[Group, dict[int, dict[int, Launch]]] = defaultdict(dict)
        sends: dict[_Channel, list[_Part]] = defaultdict(list)
        recvs: dict[_Channel, list[_Part]] = defaultdict(list)
        # Gloo's sends and receives, by group and receiver.
        posted: dict[tuple[Group, int], tuple[list[Transfer], list[Transfer]]]
        posted = defaultdict(lambda: ([], []))
        for rank, dump in self.dumps.items():
            numbered: dict[str, dict[int, Launch]] = defaultdict(dict)
            for launch in dump.launches:
                if launch.sequence is not None:
                    numbered[launch.group][launch.sequence] = launch
                    continue
                group = self.groups.by_use[rank, launch.group]
                is_gloo = launch.group in dump.gloo_groups and len(launch.calls) == 1
                for at, call in enumerate(launch.calls):
                    if is_gloo and call.kind == "recv" and call.peer is None:
                        posted[group, rank][1].append(Transfer(None, launch))
                        continue
                    peer = self._peer(rank, launch, call)
                    if is_gloo and call.kind == "send":
                        posted[group, peer][0].append(Transfer(rank, launch))
                    elif is_gloo:
                        posted[group, rank][1].append(Transfer(peer, launch))
                    elif call.kind == "send":
                        sends[group, rank, peer].append((launch, at))
                    else:
                        recvs[group, peer, rank].append((launch, at))
            for name, launches in numbered.items():
                collectives[self.groups.by_use[rank, name]][rank] = launches
        for group, by_rank in collectives.items():
            self._match_collectives(group, by_rank)
        for channel in {**sends, **recvs}:
            self._match_transfers(channel, sends[channel], recvs[channel])
        for (group, receiver), sides in posted.items():
            self._match_on_gloo(group, receiver, *sides)
        self.past.sort(key=lambda match: match.time)

    def _peer(self, rank: int, launch: Launch, call: Call) -> int:
        members = self.groups.by_use[rank, launch.group].ranks
        if call.peer is None or call.peer >= len(members):
            message = (
                f"record {launch.record} has a {call.kind} with no peer in its group"
            )
            raise InputError(message, self.dumps[rank].path)
        return members[call.peer]

    def _leave_open(self, rank: int, launch: Launch, at: int = 0) -> None:
        self.open[rank].setdefault(launch.record, (launch, []))[1].append(at)

    def _has_finished(self, rank: int, launch: Launch) -> bool:
        """Gloo also ends a call that has timed out."""
        return launch.has_ended and launch.group not in self.dumps[rank].gloo_groups

    def _match_collectives(
        self, group: Group, by_rank: dict[int, dict[int, Launch]]
    ) -> None:
        dumped = [rank for rank in group.ranks if rank in self.dumps]
        numbers = sorted({number for own in by_rank.values() for number in own})
        self.has_partners |= len(numbers) < sum(map(len, by_rank.values()))
        lasts = {rank: max(by_rank.get(rank, ()), default=None) for rank in dumped}
        silent = [rank for rank in dumped if lasts[rank] is None]
        lowest = min(last for last in lasts.values() if last is not None)
        latest_start = max(map(min, by_rank.values()))

        def members_of(number: int) -> dict[int, Launch]:
            return {rank: own[number] for rank, own in by_rank.items() if number in own}

        def has_happened(number: int) -> bool:
            members = members_of(number)
            if any(self._has_finished(*member) for member in members.items()):
                return True
            ended = [rank for rank, launch in members.items() if launch.has_ended]
            if ended and number <= lowest:
                launch = members[ended[0]]
                return all(self._may_have_lost(rank, launch) for rank in silent)
            # A member has recorded later ones, and lost this one.
            return number < latest_start

        frontier = next(filter(has_happened, reversed(numbers)), numbers[0] - 1)
        if frontier > lowest:
            self.early |= {r for r, last in lasts.items() if last and last < frontier}
        past = [number for number in numbers if number <= frontier]

        def differs(number: int) -> bool:
            calls = {own[number].calls for own in by_rank.values() if number in own}
            return len(calls) > 1

        for number in _select(past, differs):
            members = {r: (one, one.calls) for r, one in members_of(number).items()}
            self.past.append(_Match(group, members))
        for number in numbers[len(past) :]:
            for rank, launch in members_of(number).items():
                self._leave_open(rank, launch)

    def _may_have_lost(self, rank: int, launch: Launch) -> bool:
        """Whether the rank's ring buffer begins after a partner's launch."""
        dump = self.dumps[rank]
        return dump.has_lost_entries and all(
            launch.time <= oldest.time for oldest in dump.launches[:1]
        )

    def _match_transfers(
        self, channel: _Channel, sends: list[_Part], recvs: list[_Part]
    ) -> None:
        """These have no number that both sides share, so they are counted."""
        group, sender, receiver = channel
        sides = [(sender, sends), (receiver, recvs)]
        ended = [sum(launch.has_ended for launch, _ in parts) for _, parts in sides]
        if all(
            r in self.dumps and not self.dumps[r].has_lost_entries for r, _ in sides
        ):
            # A send can finish into a buffer, with its receive yet to come.
            ended = [max(ended)] * 2
            self.early |= {rank for rank, parts in sides if len(parts) < ended[0]}
            pairs = [
                {sender: (send, (send.calls[i],)), receiver: (recv, (recv.calls[j],))}
                for (send, i), (recv, j) in zip(sends[: ended[0]], recvs, strict=False)
                if sender != receiver
            ]
            self._add_past_transfers(group, pairs)
        else:
            self.has_unmatched_transfers |= any(ended)
        are_both_open = len(sends) > ended[0] and len(recvs) > ended[1]
        self.has_partners |= are_both_open and sender != receiver
        for (rank, parts), first in zip(sides, ended, strict=True):
            for launch, at in parts[first:]:
                self._leave_open(rank, launch, at)

    def _match_on_gloo(
        self, group: Group, receiver: int, sends: list[Transfer], recvs: list[Transfer]
    ) -> None:
        def is_whole(rank: int) -> bool:
            return rank in self.dumps and not self.dumps[rank].has_lost_entries

        takes_any = any(recv.sender is None for recv in recvs)
        are_all_whole = takes_any and all(map(is_whole, group.ranks))

        def counts(one: Transfer) -> bool:
            """Finished ones can be counted only if none of their partners is lost."""
            if takes_any or one.sender is None:
                return are_all_whole or not one.launch.has_ended
            is_known = is_whole(receiver) and is_whole(one.sender)
            return is_known or not one.launch.has_ended

        def with_sender(sender: int, recv: Transfer) -> Launch:
            if recv.sender is not None:
                return recv.launch
            call = recv.launch.calls[0]._replace(peer=group.ranks.index(sender))
            return recv.launch._replace(calls=(call,))

        self.has_unmatched_transfers |= not all(map(counts, sends + recvs))
        pairs, sends, recvs = pair_off(filter(counts, sends), filter(counts, recvs))
        matched = []
        for (sender, send), recv in pairs:
            if sender is not None and sender != receiver:
                sides = {sender: send, receiver: with_sender(sender, recv)}
                matched.append({rank: (one, one.calls) for rank, one in sides.items()})
                if not send.has_ended and not recv.launch.has_ended:
                    self.unwaited |= {sender, receiver}
        self._add_past_transfers(group, matched)
        # Nobody has a send left for a receive from anyone, so any rank can be blamed.
        suspects = group.ranks if takes_any else [receiver]
        suspect = min(suspects, key=lambda r: (r in self.dumps, r == receiver))
        left = [(rank, receiver, send) for rank, send in sends if rank is not None]
        for recv in recvs:
            sender = suspect if recv.sender is None else recv.sender
            left.append((receiver, sender, with_sender(sender, recv)))
        for rank, peer, launch in left:
            if launch.has_ended:
                self.early.add(peer)
            else:
                self._leave_open(rank, launch)

    def _add_past_transfers(self, group: Group, pairs: Sequence[_Members]) -> None:
        def differs(at: int) -> bool:
            return len({calls[0][2:] for _, calls in pairs[at].values()}) > 1

        self.has_partners |= bool(pairs)
        selected = _select(range(len(pairs)), differs)
        self.past += [_Match(group, pairs[at]) for at in selected]

    def _narrow(self, group: Group, ranks: tuple[int, ...]) -> Group:
        if ranks == group.ranks:
            return group
        narrowed = Group(group.name, group.title, ranks)
        return self._narrowed.setdefault((group, ranks), narrowed)

    def _ops(
        self, rank: int, launch: Launch, calls: tuple[Call, ...], group: Group
    ) -> Iterator[Op]:
        path = str(self.dumps[rank].path)
        site = launch.site or Site(path, 0)
        source = f"record {launch.record}" + (f" of {path}" if launch.site else "")
        if launch.sequence is None:
            for call in calls:
                peer = self._peer(rank, launch, call)
                yield Op(
                    call.kind, group, site, peer, call.more, *call[2:4], None, source
                )
            return
        first, *rest = calls
        elements = math.prod(max(size, 1) for size in first.shape or ())
        if elements * len(group.ranks) > _MAX_ELEMENTS and first.kind in GATHERING:
            message = f"record {launch.record} has over {_MAX_ELEMENTS:,} elements"
            raise InputError(f"{message} on all ranks together", path)
        more = [first.more, *(f"and {c.kind} {c.dtype}{c.shape}" for c in rest)]
        label = " ".join(filter(None, more))
        source = f"collective {launch.sequence} of the group; {source}"
        yield Op(first.kind, group, site, None, label, *first[2:4], None, source)

    def write_program(self, awaits_missing: bool) -> Program:
        """Unless `awaits_missing`, ranks without a dump are taken to do their part."""
        steps: dict[int, list[Step]] = {rank: [] for rank in self.dumps}
        for match in self.past:
            ranks = tuple(r for r in match.group.ranks if r in match.members)
            group = self._narrow(match.group, ranks)
            for rank, (launch, calls) in match.members.items():
                steps[rank] += self._ops(rank, launch, calls, group)
        absent = set() if awaits_missing else self.groups.missing
        present = {
            group: self._narrow(group, tuple(r for r in group.ranks if r not in absent))
            for group in set(self.groups.by_use.values())
        }
        for rank, launches in self.open.items():
            for _, (launch, parts) in sorted(launches.items()):
                calls = launch.calls
                if launch.sequence is None:
                    calls = tuple(calls[at] for at in sorted(parts))
                group = present[self.groups.by_use[rank, launch.group]]
                ops = self._ops(rank, launch, calls, group)
                batch = Start([op for op in ops if op.peer not in absent])
                is_batch = len(batch.ops) > 1
                steps[rank] += (
                    [batch, Wait(batch, batch.ops[0].site)] if is_batch else batch.ops
                )
        return Program(self.groups.world, steps)
