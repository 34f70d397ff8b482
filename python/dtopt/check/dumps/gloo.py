# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Pairs gloo's sends with its receives.

These are matched by tags, which a dump lacks, and do not queue. One that both sides
have started can still be listed as unfinished, until the script waits for it. So they
are counted, and paired so that as many as possible agree.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from .entries import Launch


class Transfer(NamedTuple):
    """A receive from any rank has no `sender`."""

    sender: int | None
    launch: Launch


def _key(transfer: Transfer, by_sender: bool, by_tensor: bool) -> object:
    return by_sender and transfer.sender, by_tensor and transfer.launch.calls[0][2:]


def _finished_first(transfers: Iterable[Transfer]) -> dict[int, Transfer]:
    return dict(enumerate(sorted(transfers, key=lambda one: not one.launch.has_ended)))


def pair_off(
    sends: Iterable[Transfer], recvs: Iterable[Transfer]
) -> tuple[list[tuple[Transfer, Transfer]], list[Transfer], list[Transfer]]:
    """Of one receiver in one group: the pairs, and the sends and receives left over."""
    pairs = []
    free_sends, free_recvs = _finished_first(sends), _finished_first(recvs)
    for by_tensor in True, False:
        for by_sender in True, False:
            sends_by_key: dict[object, deque[int]] = defaultdict(deque)
            for at, send in free_sends.items():
                sends_by_key[_key(send, by_sender, by_tensor)].append(at)
            for at, recv in list(free_recvs.items()):
                candidates = sends_by_key[_key(recv, by_sender, by_tensor)]
                if candidates and by_sender == (recv.sender is not None):
                    pairs.append((free_sends.pop(candidates.popleft()), recv))
                    del free_recvs[at]
    return pairs, list(free_sends.values()), list(free_recvs.values())
