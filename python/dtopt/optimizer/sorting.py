# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Sorts a model's parameters into groups, by what the importer decides about them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from dtopt.importer.decide import decide_updates
from dtopt.importer.decision import Decision, Split
from dtopt.importer.model import Model
from dtopt.importer.options import Options, Override
from dtopt.importer.roles import is_norm_or_bias
from dtopt.ir.rule import LIKE_MUON

Keys = Mapping[str, Any]


class _Kind(NamedTuple):
    """What a group's parameters share. Groups come in this order."""

    is_undecayed: bool
    is_expert: bool
    is_adamw: bool
    is_transposed: bool
    """Stored the other way round than the framework's own linear layers."""


def sort_into_groups(
    model: Model,
    params: Mapping[str, object],
    *,
    muon: Keys | None,
    adamw: Keys | None,
    experts: Keys | None,
    include: Iterable[str],
    exclude: Iterable[str],
    decay_norms_and_biases: bool,
    slices: Mapping[str, int] | None = None,
) -> list[dict[str, Any]]:
    """`slices` counts, by name, the ranks that each compute a share of the outputs."""

    def keys_for(is_expert: bool, is_adamw: bool) -> dict[str, Any]:
        return {
            "rule": "adamw" if is_adamw else "muon",
            **((adamw if is_adamw else muon) or {}),
            **((experts if is_expert else None) or {}),
        }

    overrides = _overrides(model, "muon", include) + _overrides(model, "adamw", exclude)
    decisions = decide_updates(model, model.tensors, Options(overrides=overrides))
    members: dict[_Kind, list[Decision]] = defaultdict(list)
    for decision in decisions.values():
        is_expert = experts is not None and decision.is_expert
        is_adamw = decision.optimizer == "adamw"
        keys = keys_for(is_expert, is_adamw)
        is_transposed = (
            _is_like_muon(keys, is_adamw)
            and keys.get("input_major") is None
            and decision.role.suits_muon
            and len(decision.shape) <= 3
            and decision.input_major != model.input_major
        )
        is_undecayed = not decay_norms_and_biases and is_norm_or_bias(decision.tensor)
        kind = _Kind(is_undecayed, is_expert, is_adamw, is_transposed)
        members[kind].append(decision)

    groups = []
    for kind, own in sorted(members.items()):
        group = keys_for(kind.is_expert, kind.is_adamw)
        if kind.is_undecayed:
            group["weight_decay"] = 0.0
        input_major = group.get("input_major")
        if input_major is None:
            input_major = model.input_major != kind.is_transposed
        takes_side = group["rule"] in LIKE_MUON or "input_major" in getattr(
            group["rule"], "keywords", ()
        )
        if kind.is_transposed and takes_side:
            group["input_major"] = input_major
        names = [decision.tensor.name for decision in own]
        if isinstance(split := group.get("split"), Mapping):
            others = decisions.keys() - names
            group["split"] = {k: v for k, v in split.items() if k not in others}
        has_split = group.keys() & {"split", "split_dim", "split_join"}
        if _is_like_muon(group, kind.is_adamw) and not has_split:
            group |= _split_keys(own, input_major, slices or {})
        groups.append({"params": [(name, params[name]) for name in names], **group})
    return groups


def _is_like_muon(keys: Keys, is_adamw: bool) -> bool:
    """A user's rule counts as one if it is given in place of Muon."""
    rule = keys["rule"]
    return rule in LIKE_MUON if isinstance(rule, str) else not is_adamw


def _overrides(model: Model, rule: str, patterns: Iterable[str]) -> list[Override]:
    listed = [patterns] if isinstance(patterns, str) else list(patterns)
    is_muon = rule == "muon"
    names = [
        name
        for tensor in model.tensors
        if not (is_muon and is_norm_or_bias(tensor))
        for name in tensor.names
    ]
    for pattern in listed:
        if not any(fnmatchcase(name, pattern) for name in names):
            what = "matrix" if is_muon else "parameter"
            raise ValueError(f"no {what} matches {pattern!r}")
    return [Override(rule, pattern) for pattern in listed]


def _in_slices(name: str, split: Split, count: int) -> Split:
    """Each slice has its share of every part. A joined pattern repeats as it is."""
    if count == 1 or split.join:
        return split
    if any(size % count for size in split.sizes):
        raise ValueError(
            f"{name!r} looks fused of parts with {list(split.sizes)} outputs, which "
            f"its {count} slices cannot share; give its group a `split`"
        )
    return Split(tuple(size // count for size in split.sizes), join=True)


def _split_keys(
    decisions: Sequence[Decision], input_major: bool, slices: Mapping[str, int]
) -> dict[str, Any]:
    """A split is void if the user says that its matrix lies the other way round."""
    splits = {
        d.tensor.name: _in_slices(d.tensor.name, d.split, slices.get(d.tensor.name, 1))
        for d in decisions
        if d.split and d.input_major == bool(input_major)
    }
    if not splits:
        return {}
    return {
        "split": {name: list(split.sizes) for name, split in splits.items()},
        "split_dim": int(bool(input_major)),
        # The others' patterns occur once, so joining does nothing to them.
        "split_join": any(split.join for split in splits.values()),
    }
