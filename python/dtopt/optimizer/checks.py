"""Finds the mistakes that users of any framework make."""

import difflib
import gc
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, SupportsFloat

from ..diagnostics import Error
from .specs import GroupSpec

SYNCED_TWICE = "dtopt syncs the gradients itself, so they would be reduced twice"
_MAX_STEPS = 2**39


def near_miss(key: str, known: Iterable[str]) -> str | None:
    found = difflib.get_close_matches(str(key), known, n=1, cutoff=0.85)
    return found[0] if found else None


def check_keywords(given: Iterable[str], known: set[str]) -> None:
    for key in set(given) - known:
        hint = f"; did you mean {meant!r}?" if (meant := near_miss(key, known)) else ""
        raise TypeError(f"the optimizer has no option {key!r}{hint}")


def check_keys(
    rule: str, keys: Iterable[str], known: set[str], refused: Iterable[str] = ()
) -> None:
    """Keys that a group's rule lacks are the user's, unless they look like mistakes."""
    for key in keys:
        if key in known or key in refused:
            raise ValueError(f"a group with rule {rule!r} has no {key!r}")
        if meant := near_miss(key, known):
            raise ValueError(f"a group has the key {key!r}; did you mean {meant!r}?")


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
    for param in spec.params if spec.rule == "muon" else ():
        if len(param.shape) < 2:
            raise ValueError(
                f"Muon takes matrices, and {param.name!r} has the shape {param.shape}; "
                "give it to adamw, as param_groups(model) does"
            )


def check_steps(name: str, steps: float) -> None:
    if not 0 <= steps < _MAX_STEPS:
        raise Error(f"{name!r} cannot have taken {steps:g} steps")


def check_settings(rule: str, values: Mapping[str, SupportsFloat]) -> dict[str, float]:
    """Gives them as floats."""
    settings = {key: float(value) for key, value in values.items()}
    for key, value in settings.items():
        is_fraction = key.startswith("beta") or (key == "momentum" and rule == "muon")
        limit = 1 if is_fraction else math.inf
        # Rounding takes some schedules just below zero at their end.
        if not (-1e-12 if key == "lr" else 0) <= value < limit:
            raise ValueError(f"{key} must lie in [0, {limit}), and is {value}")
    return settings


def check_disjoint(addresses: Mapping[str, int]) -> None:
    names: dict[int, str] = {}
    for name, address in addresses.items():
        if (other := names.setdefault(address, name)) != name:
            raise Error(
                f"{other!r} and {name!r} are two parameters in one memory, which the "
                "buckets would part; tie them by assigning the parameter, not its data"
            )


def check_unwrapped(
    params: Mapping[str, object],
    kind: type,
    params_of: Callable[[Any], Iterable[object]],
) -> None:
    """A tensor does not know its wrapper, so this looks at the wrappers that exist."""
    names = {id(param): name for name, param in params.items()}
    kinds = tuple(_family(kind))

    def find() -> str | None:
        wrappers = (one for one in gc.get_referrers(*kinds) if type(one) in kinds)
        held = (id(param) for wrapper in wrappers for param in params_of(wrapper))
        return next((names[key] for key in held if key in names), None)

    if find() is None:
        return
    gc.collect()
    if name := find():
        raise Error(
            f"{name!r} belongs to a model in {kind.__name__}. {SYNCED_TWICE}; use the "
            "model without the wrapper"
        )


def _family(kind: type) -> Iterator[type]:
    yield kind
    children: list[type] = kind.__subclasses__()
    for child in children:
        yield from _family(child)
