# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Desync detection: checks before each step that replicas still agree.

Each rank updates only a part of a tensor. If replicas differed in a rate or a weight,
the result would be half one rank's and half another's.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from dtopt.diagnostics import Error

from .specs import Host, SummingHost

Fingerprints = dict[Sequence[int], dict[str, float]]
"""For each set of replicas that this rank is in, numbers that they must share."""

# So that the terms of 2**24 ranks add up exactly in f64.
_PRIME = 2**29 - 3
# Ranks in different calls must still send equal sizes.
_WORDS = 16


def find_desyncs(
    host: SummingHost, call: str, topics: Mapping[str, Fingerprints | bool]
) -> set[str]:
    """All ranks call this with the same topics, for one small all-reduce.

    Gives the topics whose fingerprints differ, or whose flag is set on any rank.
    """
    if host.world_size == 1:
        return {topic for topic, value in topics.items() if value is True}
    own_call: Fingerprints = {range(host.world_size): {call: zlib.crc32(call.encode())}}
    words = [
        int(value) if isinstance(value, bool) else _term(host.rank, value)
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


def _term(rank: int, fingerprints: Fingerprints) -> int:
    """This rank's term of the sum. Those of replicas with equal values cancel."""
    term = 0
    for replicas, values in fingerprints.items():
        weight = 1 - len(replicas) if rank == replicas[0] else 1
        # Python's hash of numbers is the same in all processes.
        term += weight * hash((replicas[0], *values.values()))
    return term % _PRIME


def find_difference(host: Host, fingerprints: Fingerprints) -> dict[str, Any] | None:
    """All ranks call this, and all get the first difference that there is.

    It has the `key`, the ranks `first` and `other`, and their values `a` and `b`.
    """
    by_rank: list[Fingerprints] = host.all_gather(dict(fingerprints))
    for other, own in enumerate(by_rank):
        for replicas, values in own.items():
            first = replicas[0]
            expected = by_rank[first].get(replicas, {})
            for key in {**expected, **values}:
                if repr(a := expected.get(key)) != repr(b := values.get(key)):
                    return {"key": key, "first": first, "other": other, "a": a, "b": b}
    return None


def refuse_difference(host: Host, fingerprints: Fingerprints, message: str) -> None:
    """Raises the first difference. `message` has the fields of `find_difference`."""
    if difference := find_difference(host, fingerprints):
        raise Error(message.format(**difference))
