"""Sorts a model's parameters into groups by their roles."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from ..importer import roles

Use = tuple[Hashable, roles.Parameter]
"""A tensor, and what it is to one layer. A tied weight has several."""


def sort_by_role(
    uses: Iterable[Use],
    muon: Mapping[str, Any] | None,
    adamw: Mapping[str, Any] | None,
    experts: Mapping[str, Any] | None,
    exclude: Iterable[str],
) -> list[dict[str, Any]]:
    described = _join(uses)
    found = roles.classify(described.values())
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in found):
            raise ValueError(f"no parameter matches {pattern!r}")

    groups: dict[tuple[bool, bool, bool], dict[str, Any]] = {}
    for param, about in described.items():
        is_excluded = any(fnmatchcase(about.name, pattern) for pattern in patterns)
        is_matrix = found[about.name].suits_muon and not is_excluded
        is_expert = experts is not None and roles.belongs_to_experts(about)
        is_transposed = is_matrix and about.owner == "transposed"
        key = is_expert, not is_matrix, is_transposed
        if key not in groups:
            groups[key] = {
                "params": [],
                "rule": "muon" if is_matrix else "adamw",
                **({"input_major": True} if is_transposed else {}),
                **((muon if is_matrix else adamw) or {}),
                **((experts if is_expert else None) or {}),
            }
        groups[key]["params"].append((about.name, param))
    for group in groups.values():
        if isinstance(split := group.get("split"), Mapping):
            others = found.keys() - dict(group["params"])
            group["split"] = {k: v for k, v in split.items() if k not in others}
    return [groups[key] for key in sorted(groups)]


def _join(uses: Iterable[Use]) -> dict[Hashable, roles.Parameter]:
    joined: dict[Hashable, roles.Parameter] = {}
    for param, use in uses:
        if (first := joined.setdefault(param, use)) is not use:
            joined[param] = dataclasses.replace(
                first,
                owner="embedding" if use.owner == "embedding" else first.owner,
                aliases=(*first.aliases, use.name),
            )
    return joined
