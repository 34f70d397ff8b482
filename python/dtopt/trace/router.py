# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Passes values between the ranks, and knows when none can go on.

It is as lenient as it can be: sends are buffered, and no call queues behind another.
So the script runs on real values as far as any back end could take it. Whether it may
rely on that is for the verifier to say.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from dtopt.check.program import Site

from .exchange import PendingCall, exchange
from .record import Call, Delivery, RankRecord, Reply, Stall, Waited
from .store import Keys


@dataclass
class _BlockedOn:
    """A rank waits for some of its calls, or for the store to answer."""

    site: Site
    numbers: tuple[int, ...] = ()
    store_request: tuple[str, tuple[object, ...]] | None = None


@dataclass
class RankState:
    answer: Callable[[Reply], None]
    record: RankRecord = field(default_factory=RankRecord)
    calls: int = 0
    open: dict[int, Call] = field(default_factory=dict)
    # What has arrived, and whether made-up values went into it.
    ready: dict[int, tuple[Delivery, bool]] = field(default_factory=dict)
    sequence_numbers: Counter[object] = field(default_factory=Counter)
    blocked: _BlockedOn | None = None


class Router:
    def __init__(self, states: list[RankState]) -> None:
        self.states = states
        self.keys = Keys()
        self.collectives: dict[object, dict[int, PendingCall]] = defaultdict(dict)
        # By group, receiver and tag: the calls that have no partner yet.
        self.sends: dict[object, list[PendingCall]] = defaultdict(list)
        self.recvs: dict[object, list[PendingCall]] = defaultdict(list)

    def _is_tainted(self, pending: PendingCall) -> bool:
        made_up = self.states[pending.rank].record.made_up
        return made_up is not None and pending.number >= made_up[0]

    def _deliver(
        self, pending: PendingCall, delivery: Delivery, is_tainted: bool
    ) -> None:
        state = self.states[pending.rank]
        if state.open.pop(pending.number, None):
            state.ready[pending.number] = (
                delivery,
                is_tainted or delivery.pieces is None,
            )
            self._resume(state)

    def _reply(self, state: RankState, site: Site, value: object = None) -> None:
        ready, state.ready, state.blocked = state.ready, {}, None
        record = state.record
        if record.made_up is None and any(tainted for _, tainted in ready.values()):
            record.made_up = state.calls, site
        deliveries = {number: delivery for number, (delivery, _) in ready.items()}
        state.answer(Reply(deliveries, record.made_up is not None, value))

    def _resume(self, state: RankState) -> None:
        blocked = state.blocked
        if blocked is None:
            return
        if blocked.store_request is None:
            if not any(number in state.open for number in blocked.numbers):
                self._reply(state, blocked.site)
        elif not self.keys.find_missing(*blocked.store_request):
            self._reply(state, blocked.site, self.keys.serve(*blocked.store_request))

    def post(
        self, rank: int, call: Call, inputs: list[bytes], output_sizes: list[int]
    ) -> None:
        state = self.states[rank]
        pending = PendingCall(rank, state.calls, call, inputs, output_sizes)
        state.record.events.append(call)
        state.open[state.calls] = call
        state.calls += 1
        if call.kind in ("send", "recv"):
            self._post_transfer(pending)
            return
        key = call.group.key, state.sequence_numbers[call.group.key]
        state.sequence_numbers[call.group.key] += 1
        self.collectives[key][rank] = pending
        if len(self.collectives[key]) == len(call.group.ranks):
            members = list(map(self.collectives.pop(key).__getitem__, call.group.ranks))
            routed = exchange(members)
            is_tainted = any(map(self._is_tainted, members))
            for at, one in enumerate(members):
                self._deliver(one, Delivery(routed[at] if routed else None), is_tainted)

    def _post_transfer(self, pending: PendingCall) -> None:
        call = pending.call
        is_send = call.kind == "send"
        tag = call.tag if call.group.may_be_gloo else 0
        key = call.group.key, call.peer if is_send else pending.rank, tag
        own, others = (self.sends, self.recvs) if is_send else (self.recvs, self.sends)
        if is_send:
            self._deliver(pending, Delivery([]), is_tainted=False)
        for at, other in enumerate(others[key]):
            send, recv = (pending, other) if is_send else (other, pending)
            if recv.call.peer in (None, send.rank):
                del others[key][at]
                fits = send.call.dtype == recv.call.dtype
                fits &= list(map(len, send.inputs)) == recv.output_sizes
                if recv.call.peer is None:
                    self.states[recv.rank].record.senders[recv.number] = send.rank
                delivery = Delivery(send.inputs if fits else None, send.rank)
                self._deliver(recv, delivery, self._is_tainted(send))
                return
        own[key].append(pending)

    def wait(self, rank: int, waited: Waited) -> None:
        state = self.states[rank]
        state.record.events.append(waited)
        state.blocked = _BlockedOn(waited.site, waited.numbers)
        self._resume(state)

    def poll(self, rank: int, site: Site) -> None:
        self._reply(self.states[rank], site)

    def ask_store(
        self, rank: int, method: str, arguments: tuple[object, ...], site: Site
    ) -> None:
        self.states[rank].blocked = _BlockedOn(site, store_request=(method, arguments))
        self._resume(self.states[rank])
        for state in self.states:
            if state.blocked and state.blocked.store_request:
                self._resume(state)

    def _describe(self, state: RankState, blocked: _BlockedOn) -> str:
        """What the rank waits for, if the verifier may have no op for it."""
        if blocked.store_request:
            key = self.keys.find_missing(*blocked.store_request)[0]
            return f"the store's key {key.rpartition('/')[2]!r}"
        for call in filter(None, map(state.open.get, blocked.numbers)):
            if call.kind == "recv" and call.peer is None:
                return "a send from any rank"
            if call.kind == "recv" and call.group.may_be_gloo:
                return f"a send from rank {call.peer} with tag {call.tag}"
        return ""

    def note_stall(self) -> None:
        """Call it when every rank has ended or waits."""
        if any(state.record.made_up for state in self.states):
            return
        for state in self.states:
            if blocked := state.blocked:
                state.record.stall = Stall(blocked.site, self._describe(state, blocked))

    def make_up_values(self) -> bool:
        """Lets the ranks that wait for calls go on. Tells whether there were any."""
        waiting = [one for one in self.states if one.blocked and one.blocked.numbers]
        for state in waiting:
            assert state.blocked
            for number in state.blocked.numbers:
                if state.open.pop(number, None):
                    state.ready[number] = Delivery(None), True
            self._resume(state)
        return bool(waiting)
