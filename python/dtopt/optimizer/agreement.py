"""Joins what each rank holds into one description, which replicas must agree on.

Ranks exchange digests. A description itself travels once, from one rank that has it.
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
    """Ranks that were taken for replicas have different groups."""


@dataclass
class Declaration:
    """A group, and each set of replicas that holds a copy of its own."""

    spec: GroupSpec
    instances: list[Replicas] = field(default_factory=list)
    teams: list[Replicas] = field(default_factory=list)
    """Each set of ranks whose shards make up the tensors."""


@dataclass(frozen=True)
class _Claim:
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
    claims: list[list[_Claim]] = host.all_gather(
        [
            _Claim(
                _compact(g.replicas),
                digest_of(g.spec),
                g.spec.color,
                g.settings,
                _compact(g.shards),
            )
            for g in groups
        ]
    )
    specs = _share_specs(host, groups, claims)
    for rank, own in enumerate(claims):
        _check_colors(rank, own)
    _check_partners(claims, specs, attrgetter("replicas"), "sync over")
    _check_partners(claims, specs, attrgetter("shards"), "are sharded over")

    declarations: dict[tuple[str, int], Declaration] = {}
    for rank, own in enumerate(claims):
        for claim in own:
            key = claim.digest, len(claim.replicas)
            declaration = declarations.setdefault(key, Declaration(specs[claim.digest]))
            if claim.replicas[0] == rank:
                declaration.instances.append(claim.replicas)
            if rank in claim.shards[:1]:
                declaration.teams.append(claim.shards)
    numbers = {key: number for number, key in enumerate(declarations)}
    own_numbers = [numbers[c.digest, len(c.replicas)] for c in claims[host.rank]]
    return list(declarations.values()), own_numbers


def _compact(ranks: tuple[int, ...]) -> Replicas:
    if not ranks:
        return ranks
    stride = ranks[1] - ranks[0] if len(ranks) > 1 else 1
    evenly = range(ranks[0], ranks[0] + stride * len(ranks), stride)
    return evenly if tuple(evenly) == ranks else ranks


def _share_specs(
    host: Host, groups: Sequence[LocalGroup], claims: list[list[_Claim]]
) -> dict[str, GroupSpec]:
    own = {digest_of(group.spec): group.spec for group in groups}
    holders = Counter(claim.digest for theirs in claims for claim in theirs)
    specs = {key: spec for key, spec in own.items() if holders[key] == len(claims)}
    for rank, theirs in enumerate(claims):
        if missing := [c.digest for c in theirs if c.digest not in specs]:
            sent = {key: own[key] for key in missing} if rank == host.rank else None
            specs.update(host.broadcast(sent, rank))
    return specs


def _check_colors(rank: int, claims: list[_Claim]) -> None:
    groups: dict[str, Replicas] = {}
    for claim in claims:
        if claim.color is None:
            continue
        if (first := groups.setdefault(claim.color, claim.replicas)) != claim.replicas:
            raise Error(
                f"color {claim.color!r} has two groups on rank {rank}: ranks "
                f"{_spell(first)} and {_spell(claim.replicas)}; give each its own color"
            )


def _check_partners(
    claims: list[list[_Claim]],
    specs: dict[str, GroupSpec],
    partners_of: Callable[[_Claim], Replicas],
    relation: str,
) -> None:
    """The k-th group that each of one set of partners has must be the same."""
    seen = set()
    for first, own in enumerate(claims):
        for partners in dict.fromkeys(map(partners_of, own)):
            if partners in seen:
                continue
            seen.add(partners)
            expected = [claim for claim in own if partners_of(claim) == partners]
            what = f"the number of groups that {relation} ranks {_spell(partners)}"
            for rank in partners:
                found = [c for c in claims[rank] if partners_of(c) == partners]
                for difference in _between_claims(expected, found, specs, what):
                    raise _disagreement(first, rank, difference)


Difference = tuple[str, object, object]


def _between_claims(
    ours: list[_Claim], theirs: list[_Claim], specs: dict[str, GroupSpec], count: str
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
        named = ("color", "divisor", "maximize", "reduced", "hosted")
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


def _spell(ranks: Replicas) -> str:
    shown = [*ranks[:3], "...", ranks[-1]] if len(ranks) > 8 else ranks
    return f"[{', '.join(map(str, shown))}]"
