"""Finds out, before each step, whether replicas still agree.

Each rank updates only a part of a tensor. If replicas differed in a rate or a weight,
the result would be half one rank's and half another's.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from dtopt.diagnostics import Error

from .specs import Host, SummingHost

Claims = dict[Sequence[int], dict[str, float]]
"""For each set of replicas that this rank is in, numbers that they must share."""

# So that the shares of 2**24 ranks add up exactly in f64.
_PRIME = 2**29 - 3
# Ranks in different calls must still send equal sizes.
_WORDS = 16


def survey(
    host: SummingHost, call: str, topics: Mapping[str, Claims | bool]
) -> set[str]:
    """All ranks call this with the same topics, for one small all-reduce.

    It gives those whose claims differ somewhere, or that are true on any rank.
    """
    if host.world_size == 1:
        return {topic for topic, value in topics.items() if value is True}
    own_call: Claims = {range(host.world_size): {call: zlib.crc32(call.encode())}}
    words = [
        int(value) if isinstance(value, bool) else _share(host.rank, value)
        for value in (own_call, *topics.values())
    ]
    calls_differ, *sums = (
        word % _PRIME for word in host.sum(words + [0] * (_WORDS - len(words)))
    )
    if calls_differ:
        calls = host.all_gather(call)
        other = next(rank for rank, theirs in enumerate(calls) if theirs != calls[0])
        raise Error(
            f"[ranks-disagree] rank 0 called {calls[0]}() where rank {other} called "
            f"{calls[other]}(); all ranks must make these calls in one order"
        )
    return {topic for topic, word in zip(topics, sums, strict=False) if word}


def _share(rank: int, claims: Claims) -> int:
    """The shares of replicas cancel if their claims are equal."""
    share = 0
    for replicas, values in claims.items():
        weight = 1 - len(replicas) if rank == replicas[0] else 1
        # Python's hash of numbers is the same in all processes.
        share += weight * hash((replicas[0], *values.values()))
    return share % _PRIME


def find_difference(host: Host, claims: Claims) -> dict[str, Any] | None:
    """All ranks call this, and all get the first difference that there is.

    It has the `key`, the ranks `first` and `other`, and their values `a` and `b`.
    """
    everyones: list[Claims] = host.all_gather(dict(claims))
    for other, own in enumerate(everyones):
        for replicas, values in own.items():
            first = replicas[0]
            expected = everyones[first].get(replicas, {})
            for key in {**expected, **values}:
                if repr(a := expected.get(key)) != repr(b := values.get(key)):
                    return {"key": key, "first": first, "other": other, "a": a, "b": b}
    return None


def refuse_difference(host: Host, claims: Claims, message: str) -> None:
    """The same as an error. The message has those fields."""
    if difference := find_difference(host, claims):
        raise Error(message.format(**difference))
