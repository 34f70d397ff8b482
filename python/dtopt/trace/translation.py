# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Turns the ranks' records into a program, with the semantics of each back end.

NCCL has one queue for a group. Gloo has one for its collectives, and its sends and
receives wait only for those with the same sender, receiver and tag. NCCL connects a
group in its first call, so a batch that comes first needs all members.
"""

import itertools
import math
from collections.abc import Callable, Iterator

from dtopt.check.calls import title_group
from dtopt.check.program import Group, Op, Program, Site, Start, Step, Wait

from .record import Call, ProcessGroup, RankRecord, Waited


class Translation:
    def __init__(
        self,
        records: list[RankRecord],
        is_gloo: Callable[[ProcessGroup], bool],
        shorten: Callable[[Site], Site],
    ) -> None:
        self.is_gloo = is_gloo
        self.shorten = shorten
        self.groups: dict[object, Group] = {}
        # Those that carry the parts of uneven collectives.
        self.part_groups: set[Group] = set()
        # Those that stand for the lazy creation of a group's NCCL communicator.
        self.connections: dict[Group, Group] = {}
        # The number of the call that each op comes from.
        self.numbers: dict[Op, int] = {}
        self.uneven = {
            (event.group.key, event.kind)
            for record in records
            for event in record.events
            if isinstance(event, Call) and event.parts
        }
        steps = {rank: self._steps(rank, one) for rank, one in enumerate(records)}
        self.program = Program(len(records), steps)

    def _group(self, of: ProcessGroup) -> Group:
        if of.key not in self.groups:
            title = title_group(of.name, of.description, of.ranks)
            name = "default" if of.description == "default_pg" else f"group {of.name}"
            self.groups[of.key] = Group(name, title, of.ranks)
        return self.groups[of.key]

    def _channel(self, call: Call, sender: int, receiver: int) -> Group:
        whole = self._group(call.group)
        name = f"{whole.name}, {sender} to {receiver}, tag {call.tag}"
        title = f"{whole.title} with tag {call.tag}" if call.tag else whole.title
        channel = Group(name, title, tuple({sender: 0, receiver: 0}))
        return self.groups.setdefault((whole, name), channel)

    def _parts(self, call: Call, site: Site) -> Iterator[Op]:
        """Each pair must agree on the size of its part, as a send and a receive do."""
        whole = self._group(call.group)
        title = f"the {call.kind} of {whole.title}"
        parts = Group(f"{whole.name}, parts of {call.kind}", title, whole.ranks)
        group = self.groups.setdefault((whole, parts.name), parts)
        self.part_groups.add(group)
        even = (math.prod(call.shape or ()),) * len(whole.ranks)
        for kind, sizes in zip(["send", "recv"], call.parts or [even] * 2, strict=True):
            for peer, size in zip(whole.ranks, sizes, strict=True):
                yield Op(kind, group, site, peer, "", call.dtype, (size,))

    def _connect(self, call: Call) -> Op:
        whole = self._group(call.group)
        title = f"NCCL's connecting of {whole.title}"
        first = Group(f"{whole.name}, first batch", title, whole.ranks)
        group = self.groups.setdefault((whole, first.name), first)
        self.connections[group] = whole
        return Op("barrier", group, self.shorten(call.site))

    def _needs_connecting(self, call: Call) -> bool:
        """Whether, as its group's first call, it waits for all members."""
        group = call.group
        is_lazy = group.may_be_nccl and not group.is_eager and not self.is_gloo(group)
        is_on_gloo = call.device == "cpu" and group.may_be_gloo
        return call.kind in ("send", "recv") and is_lazy and not is_on_gloo

    def _ops(self, rank: int, call: Call) -> Iterator[Op]:
        site, group, peer = self.shorten(call.site), self._group(call.group), call.peer
        if call.kind in ("send", "recv"):
            if peer is None:
                return
            if self.is_gloo(call.group):
                ends = (rank, peer) if call.kind == "send" else (peer, rank)
                group = self._channel(call, *ends)
        is_uneven = (call.group.key, call.kind) in self.uneven
        shape = None if is_uneven else call.shape
        yield Op(call.kind, group, site, peer, "", call.dtype, shape, call.reduction)
        if is_uneven:
            yield from self._parts(call, site)

    def _steps(self, rank: int, record: RankRecord) -> list[Step]:
        steps: list[Step] = []
        starts: dict[int, Start] = {}
        pending: dict[Start, None] = {}
        numbers = itertools.count()
        batch = None
        connected = set()

        def wait(start: Start, site: Site) -> None:
            del pending[start]
            if steps[-1] is start and len(start.ops) == 1:
                steps[-1] = start.ops[0]
            else:
                steps.append(Wait(start, site))

        for event in record.events:
            if isinstance(event, Waited):
                batch = None
                for number in event.numbers:
                    if starts.get(number) in pending:
                        wait(starts[number], self.shorten(event.site))
                continue
            number = next(numbers)
            call = event._replace(peer=record.senders.get(number, event.peer))
            ops = list(self._ops(rank, call))
            if not ops:
                continue
            self.numbers.update(dict.fromkeys(ops, number))
            if not call.is_pairwise and call.group.key not in connected:
                connected.add(call.group.key)
                if self._needs_connecting(call):
                    steps.append(connecting := self._connect(call))
                    self.numbers[connecting] = number
                    batch = None
            is_apart = call.kind in ("send", "recv") and self.is_gloo(call.group)
            if call.batch != batch or is_apart:
                batch, start = call.batch, Start([])
                steps.append(start)
                pending[start] = None
            start.ops += ops
            starts[number] = start
        # PyTorch does not demand a wait, but each call still needs its partners.
        for start in list(pending):
            wait(start, start.ops[0].site)
        return steps
