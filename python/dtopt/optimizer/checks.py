# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds the mistakes that users of any framework make."""

import difflib
import gc
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, SupportsFloat

from dtopt.diagnostics import Error
from dtopt.ir.rule import LIKE_MUON, orthogonalizes

from .specs import GroupSpec, Shapes

_MAX_STEPS = 2**39


def near_miss(key: str, known: Iterable[str]) -> str | None:
    found = difflib.get_close_matches(str(key), known, n=1, cutoff=0.85)
    return found[0] if found else None


def check_keywords(given: Iterable[str], known: set[str]) -> None:
    for key in set(given) - known:
        hint = f"; did you mean {meant!r}?" if (meant := near_miss(key, known)) else ""
        raise TypeError(f"the optimizer has no option {key!r}{hint}")


def complete_group(
    group: dict[str, Any],
    given: Mapping[str, Any],
    of_rule: Mapping[str, Any],
    of_any: Iterable[str],
    of_others: Iterable[str],
) -> None:
    """Fills in those of the optimizer's `given` defaults that the group's rule has.

    Keys that the rule lacks are the user's, unless they look like mistakes.
    """
    own = {*of_rule, *of_any}
    known = own.union(of_others)
    for key in group.keys() - own:
        # Trainers give one to each group.
        if key in known and (key, group[key]) != ("weight_decay", 0):
            raise ValueError(
                f"a group with rule {rule_name_of(group)!r} has no {key!r}"
            )
        if key not in known and (meant := near_miss(key, known)):
            raise ValueError(f"a group has the key {key!r}; did you mean {meant!r}?")
    for key, value in of_rule.items():
        group.setdefault(key, given.get(key, value))


def rule_name_of(group: Mapping[str, Any]) -> str:
    return str(getattr(group["rule"], "name", group["rule"]))


def check_names(pairs: Iterable[tuple[str, object]]) -> None:
    """Each tensor is listed once, under a name of its own."""
    names, seen = set(), set()
    for name, param in pairs:
        if id(param) in seen:
            raise ValueError(f"{name!r} is listed twice; list a tied weight once")
        if name in names:
            raise ValueError(f"two parameters have the name {name!r}")
        names.add(name)
        seen.add(id(param))


def check_split(split: object, names: Iterable[str]) -> None:
    for name in split.keys() - names if isinstance(split, Mapping) else ():
        raise ValueError(f"split names {name!r}, which is not in its group")


def check_matrices(spec: GroupSpec) -> None:
    for param in spec.params if orthogonalizes(spec.rule) else ():
        if len(param.shape) < 2:
            rule = getattr(spec.rule, "name", "Muon")
            raise ValueError(
                f"{rule} takes matrices, and {param.name!r} has the shape "
                f"{param.shape}; give it to adamw, as param_groups(model) does"
            )


def check_steps(name: str, steps: float) -> None:
    if not 0 <= steps < _MAX_STEPS:
        raise Error(f"{name!r} cannot have taken {steps:g} steps")


def check_state(
    name: str, shape: Iterable[int], shapes: Shapes, tensors: Mapping[str, Any]
) -> None:
    """`shapes` are the rule's. A parameter that was never stepped may have no state."""
    for key, value in tensors.items():
        if key not in (*shapes, "master"):
            raise Error(
                f"the state of {name!r} has {key!r}, which its rule has not; that has "
                f"{', '.join(map(repr, shapes)) or 'none'}"
            )
        wanted = shapes.get(key, tuple(shape))
        if (found := getattr(value, "shape", None)) is None or (*found,) != wanted:
            raise Error(
                f"{key} of {name!r} should have the shape {wanted}, and has "
                f"{tuple(found or ())}"
            )
    for key in shapes:
        if tensors and key not in tensors:
            raise Error(f"the state of {name!r} lacks {key!r}")


def check_settings(
    rule: object, values: Mapping[str, SupportsFloat]
) -> dict[str, float]:
    """Gives the settings as floats. Only the library's rules have known ranges."""
    settings = {key: float(value) for key, value in values.items()}
    for key, value in settings.items():
        # The fast path: there may be thousands of settings in each step.
        if 0 <= value < 1 and key != "beta2_decay":
            continue
        if key != "lr" and (not isinstance(rule, str) or key == "beta2_decay"):
            if math.isnan(value) or (isinstance(rule, str) and value > 0):
                raise ValueError(f"{key} cannot be {value}")
            continue
        is_fraction = key.startswith("beta") or (
            key == "momentum" and rule in LIKE_MUON
        )
        limit = 1 if is_fraction else math.inf
        # Rounding takes some schedules just below zero at their end.
        if not (-1e-12 if key == "lr" else 0) <= value < limit:
            raise ValueError(f"{key} must lie in [0, {limit}), and is {value}")
    return settings


def instances_of(kind: type) -> list[Any]:
    """The objects of this class that exist, or have yet to be collected."""
    kinds = tuple(with_subclasses(kind))
    return [one for one in gc.get_referrers(*kinds) if type(one) in kinds]


def with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    children: list[type] = kind.__subclasses__()
    for child in children:
        yield from with_subclasses(child)
