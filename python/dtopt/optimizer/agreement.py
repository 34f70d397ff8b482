# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Joins what each rank holds into one description, which replicas must agree on.

Ranks exchange digests. A description itself is sent once, by one rank that has it.
"""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from dtopt.diagnostics import Error

from .specs import GroupSpec, Host, LocalGroup

# A range takes no room however large the job is.
Replicas = Sequence[int]


class PlansDifferError(Error):
    """Ranks that should be replicas have different parameter groups."""


@dataclass
class Declaration:
    """A group, and each set of replicas that holds a copy of its own."""

    spec: GroupSpec
    instances: list[Replicas] = field(default_factory=list)
    teams: list[Replicas] = field(default_factory=list)
    """Each set of ranks whose shards make up the tensors."""


@dataclass(frozen=True)
class _Summary:
    replicas: Replicas
    digest: str
    color: str | None
    settings: Mapping[str, float]
    shards: Replicas = field(compare=False)


def digest_of(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def expect_same(host: Host, values: Mapping[str, object]) -> None:
    """Fails on all ranks unless they have the same values."""
    first, *others = host.all_gather(dict(values))
    for rank, theirs in enumerate(others, 1):
        for difference in _between_mappings(first, theirs):
            raise _disagreement(0, rank, difference)


def agree(
    host: Host, groups: Sequence[LocalGroup]
) -> tuple[list[Declaration], list[int]]:
    """The job's declarations, the same on all ranks, and which one each group is."""
    summaries: list[list[_Summary]] = host.all_gather(
        [
            _Summary(
                _compact(g.replicas),
                digest_of(g.spec),
                g.spec.color,
                g.settings,
                _compact(g.shards),
            )
            for g in groups
        ]
    )
    specs = _share_specs(host, groups, summaries)
    for rank, own in enumerate(summaries):
        _check_colors(rank, own)
    _check_partners(summaries, specs, attrgetter("replicas"), "sync over")
    _check_partners(summaries, specs, attrgetter("shards"), "are sharded over")

    declarations: dict[tuple[str, int], Declaration] = {}
    for rank, own in enumerate(summaries):
        for summary in own:
            key = summary.digest, len(summary.replicas)
            declaration = declarations.setdefault(
                key, Declaration(specs[summary.digest])
            )
            if summary.replicas[0] == rank:
                declaration.instances.append(summary.replicas)
            if rank in summary.shards[:1]:
                declaration.teams.append(summary.shards)
    numbers = {key: number for number, key in enumerate(declarations)}
    own_numbers = [numbers[c.digest, len(c.replicas)] for c in summaries[host.rank]]
    return list(declarations.values()), own_numbers


def _compact(ranks: tuple[int, ...]) -> Replicas:
    if not ranks:
        return ranks
    stride = ranks[1] - ranks[0] if len(ranks) > 1 else 1
    evenly = range(ranks[0], ranks[0] + stride * len(ranks), stride)
    return evenly if tuple(evenly) == ranks else ranks


def _share_specs(
    host: Host, groups: Sequence[LocalGroup], summaries: list[list[_Summary]]
) -> dict[str, GroupSpec]:
    own = {digest_of(group.spec): group.spec for group in groups}
    holders = Counter(summary.digest for theirs in summaries for summary in theirs)
    specs = {key: spec for key, spec in own.items() if holders[key] == len(summaries)}
    for rank, theirs in enumerate(summaries):
        if missing := [c.digest for c in theirs if c.digest not in specs]:
            sent = {key: own[key] for key in missing} if rank == host.rank else None
            specs.update(host.broadcast(sent, rank))
    return specs


def _check_colors(rank: int, summaries: list[_Summary]) -> None:
    groups: dict[str, Replicas] = {}
    for summary in summaries:
        if summary.color is None:
            continue
        first = groups.setdefault(summary.color, summary.replicas)
        if first != summary.replicas:
            raise Error(
                f"color {summary.color!r} has two groups on rank {rank}: ranks "
                f"{_format_ranks(first)} and {_format_ranks(summary.replicas)}; give "
                "each its own color"
            )


def _check_partners(
    summaries: list[list[_Summary]],
    specs: dict[str, GroupSpec],
    partners_of: Callable[[_Summary], Replicas],
    relation: str,
) -> None:
    """Ranks that sync or shard together must list the same groups in one order."""
    seen = set()
    for first, own in enumerate(summaries):
        for partners in dict.fromkeys(map(partners_of, own)):
            if partners in seen:
                continue
            seen.add(partners)
            expected = [summary for summary in own if partners_of(summary) == partners]
            what = (
                f"the number of groups that {relation} ranks {_format_ranks(partners)}"
            )
            for rank in partners:
                found = [c for c in summaries[rank] if partners_of(c) == partners]
                for difference in _between_summaries(expected, found, specs, what):
                    raise _disagreement(first, rank, difference)


Difference = tuple[str, object, object]


def _between_summaries(
    ours: list[_Summary],
    theirs: list[_Summary],
    specs: dict[str, GroupSpec],
    count: str,
) -> Iterator[Difference]:
    for a, b in zip(ours, theirs, strict=False):
        if a == b:
            continue
        group = f"the group of {specs[a.digest].params[0].name!r}"
        if a.digest != b.digest:
            yield from _between_specs(specs[a.digest], specs[b.digest], group)
        for what, x, y in _between_mappings(a.settings, b.settings):
            yield f"{what} of {group}", x, y
        if len(a.replicas) != len(b.replicas):
            yield f"the number of replicas of {group}", len(a.replicas), len(b.replicas)
    if len(ours) != len(theirs):
        yield count, len(ours), len(theirs)


def _between_specs(a: GroupSpec, b: GroupSpec, group: str) -> Iterator[Difference]:
    def options(spec: GroupSpec) -> dict[str, object]:
        named = ("color", "divisor", "maximize", "reduced", "placed")
        rule = spec.rule
        return {
            "rule": rule if isinstance(rule, str) else f"{rule.name} {digest_of(rule)}",
            **{key: getattr(spec, key) for key in named},
            **spec.attributes,
        }

    for what, x, y in _between_mappings(options(a), options(b)):
        yield f"{what} of {group}", x, y
    for index in range(max(len(a.params), len(b.params))):
        names = [s.params[index].name if s.params[index:] else None for s in (a, b)]
        if names[0] != names[1]:
            yield f"trained parameter {index} of {group}", names[0], names[1]
            return
        fields = [dataclasses.asdict(spec.params[index]) for spec in (a, b)]
        for what, x, y in _between_mappings(*fields):
            yield f"the {what} of {names[0]!r}", x, y


def _between_mappings(
    a: Mapping[str, object], b: Mapping[str, object]
) -> Iterator[Difference]:
    for key in {**a, **b}:
        if repr(a.get(key)) != repr(b.get(key)):
            yield key, a.get(key), b.get(key)


def _disagreement(first: int, second: int, difference: Difference) -> Error:
    what, a, b = difference
    return PlansDifferError(
        f"the ranks' plans differ: {what} is {a!r} on rank {first} and {b!r} on rank "
        f"{second}"
    )


def _format_ranks(ranks: Replicas) -> str:
    shown = [*ranks[:3], "...", ranks[-1]] if len(ranks) > 8 else ranks
    return f"[{', '.join(map(str, shown))}]"
