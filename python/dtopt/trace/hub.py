"""Passes values between the ranks, and knows when none can go on.

It is as lenient as it can be: sends are buffered, and no call queues behind another.
So the script runs on real values as far as any back end could take it. Whether it may
rely on that is for the verifier to say.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from dtopt.check.program import Site

from .exchange import Offer, exchange
from .record import Call, Delivery, RankRecord, Reply, Stall, Waited
from .store import Keys


@dataclass
class _Block:
    """A rank waits for some of its calls, or for the store to answer."""

    site: Site
    numbers: tuple[int, ...] = ()
    question: tuple[str, tuple[object, ...]] | None = None


@dataclass
class Member:
    answer: Callable[[Reply], None]
    record: RankRecord = field(default_factory=RankRecord)
    calls: int = 0
    open: dict[int, Call] = field(default_factory=dict)
    # What has arrived, and whether made-up values went into it.
    ready: dict[int, tuple[Delivery, bool]] = field(default_factory=dict)
    turns: Counter[object] = field(default_factory=Counter)
    block: _Block | None = None


class Hub:
    def __init__(self, members: list[Member]) -> None:
        self.members = members
        self.keys = Keys()
        self.meetings: dict[object, dict[int, Offer]] = defaultdict(dict)
        # By group, receiver and tag: what waits for the other side.
        self.sends: dict[object, list[Offer]] = defaultdict(list)
        self.recvs: dict[object, list[Offer]] = defaultdict(list)

    def _is_tainted(self, offer: Offer) -> bool:
        made_up = self.members[offer.rank].record.made_up
        return made_up is not None and offer.number >= made_up[0]

    def _deliver(self, offer: Offer, delivery: Delivery, is_tainted: bool) -> None:
        member = self.members[offer.rank]
        if member.open.pop(offer.number, None):
            member.ready[offer.number] = delivery, is_tainted or delivery.pieces is None
            self._resume(member)

    def _reply(self, member: Member, site: Site, value: object = None) -> None:
        ready, member.ready, member.block = member.ready, {}, None
        record = member.record
        if record.made_up is None and any(tainted for _, tainted in ready.values()):
            record.made_up = member.calls, site
        deliveries = {number: delivery for number, (delivery, _) in ready.items()}
        member.answer(Reply(deliveries, record.made_up is not None, value))

    def _resume(self, member: Member) -> None:
        block = member.block
        if block is None:
            return
        if block.question is None:
            if not any(number in member.open for number in block.numbers):
                self._reply(member, block.site)
        elif not self.keys.find_missing(*block.question):
            self._reply(member, block.site, self.keys.serve(*block.question))

    def post(self, rank: int, call: Call, inputs: list[bytes], room: list[int]) -> None:
        member = self.members[rank]
        offer = Offer(rank, member.calls, call, inputs, room)
        member.record.events.append(call)
        member.open[member.calls] = call
        member.calls += 1
        if call.kind in ("send", "recv"):
            self._post_transfer(offer)
            return
        key = call.group.key, member.turns[call.group.key]
        member.turns[call.group.key] += 1
        self.meetings[key][rank] = offer
        if len(self.meetings[key]) == len(call.group.ranks):
            offers = list(map(self.meetings.pop(key).__getitem__, call.group.ranks))
            routed = exchange(offers)
            is_tainted = any(map(self._is_tainted, offers))
            for at, one in enumerate(offers):
                self._deliver(one, Delivery(routed[at] if routed else None), is_tainted)

    def _post_transfer(self, offer: Offer) -> None:
        call = offer.call
        is_send = call.kind == "send"
        tag = call.tag if call.group.may_be_gloo else 0
        key = call.group.key, call.peer if is_send else offer.rank, tag
        own, others = (self.sends, self.recvs) if is_send else (self.recvs, self.sends)
        if is_send:
            self._deliver(offer, Delivery([]), is_tainted=False)
        for at, other in enumerate(others[key]):
            send, recv = (offer, other) if is_send else (other, offer)
            if recv.call.peer in (None, send.rank):
                del others[key][at]
                fits = send.call.dtype == recv.call.dtype
                fits &= list(map(len, send.inputs)) == recv.room
                if recv.call.peer is None:
                    self.members[recv.rank].record.senders[recv.number] = send.rank
                delivery = Delivery(send.inputs if fits else None, send.rank)
                self._deliver(recv, delivery, self._is_tainted(send))
                return
        own[key].append(offer)

    def wait(self, rank: int, waited: Waited) -> None:
        member = self.members[rank]
        member.record.events.append(waited)
        member.block = _Block(waited.site, waited.numbers)
        self._resume(member)

    def poll(self, rank: int, site: Site) -> None:
        self._reply(self.members[rank], site)

    def ask_store(
        self, rank: int, method: str, arguments: tuple[object, ...], site: Site
    ) -> None:
        self.members[rank].block = _Block(site, question=(method, arguments))
        self._resume(self.members[rank])
        for member in self.members:
            if member.block and member.block.question:
                self._resume(member)

    def _describe(self, member: Member, block: _Block) -> str:
        """What the verifier may have no op for."""
        if block.question:
            key = self.keys.find_missing(*block.question)[0]
            return f"the store's key {key.rpartition('/')[2]!r}"
        for call in filter(None, map(member.open.get, block.numbers)):
            if call.kind == "recv" and call.peer is None:
                return "a send from any rank"
            if call.kind == "recv" and call.group.may_be_gloo:
                return f"a send from rank {call.peer} with tag {call.tag}"
        return ""

    def note_stall(self) -> None:
        """Call it when every rank has ended or waits."""
        if any(member.record.made_up for member in self.members):
            return
        for member in self.members:
            if block := member.block:
                member.record.stall = Stall(block.site, self._describe(member, block))

    def make_up_values(self) -> bool:
        """Lets the ranks that wait for calls go on. Tells whether there were any."""
        waiting = [one for one in self.members if one.block and one.block.numbers]
        for member in waiting:
            assert member.block
            for number in member.block.numbers:
                if member.open.pop(number, None):
                    member.ready[number] = Delivery(None), True
            self._resume(member)
        return bool(waiting)
