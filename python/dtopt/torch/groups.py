"""Sorts a model's parameters into groups."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import torch

from ..importer import roles
from .options import Group


def param_groups(
    model: torch.nn.Module,
    *,
    muon: Mapping[str, Any] | None = None,
    adamw: Mapping[str, Any] | None = None,
    experts: Mapping[str, Any] | None = None,
    exclude: Iterable[str] = (),
) -> list[Group]:
    """Muon for the hidden matrices; AdamW for embeddings, heads, routers and vectors.

    `muon` and `adamw` are further keys of those groups. With `experts`, such as
    {"color": "experts", "process_group": ..., "divisor": ...}, the experts get groups
    of their own with these keys too. Names that match a pattern in `exclude` go to AdamW.
    """
    described = _describe(model)
    found = roles.classify(described.values())
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in found):
            raise ValueError(f"no parameter matches {pattern!r}")

    groups: dict[tuple[bool, bool, bool], Group] = {}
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


def _describe(model: torch.nn.Module) -> dict[torch.Tensor, roles.Parameter]:
    names: dict[torch.Tensor, list[str]] = {}
    owners: dict[torch.Tensor, list[roles.Owner | None]] = {}
    for path, layer in model.named_modules(remove_duplicate=False):
        for name, param in layer.named_parameters(path, recurse=False):
            # A checkpoint should not depend on torch.compile's wrapper.
            names.setdefault(param, []).append(name.replace("_orig_mod.", ""))
            owners.setdefault(param, []).append(roles.owner_of(layer))
    return {
        param: roles.Parameter(
            first,
            tuple(param.shape),
            "embedding" if "embedding" in owners[param] else owners[param][0],
            tuple(aliases),
        )
        for param, (first, *aliases) in names.items()
    }
