"""Finds the mistakes that users of any framework make."""

import difflib
import gc
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, SupportsFloat

from ..diagnostics import Error


def near_miss(key: str, known: Iterable[str]) -> str | None:
    found = difflib.get_close_matches(str(key), known, n=1, cutoff=0.85)
    return found[0] if found else None


def check_keywords(given: Iterable[str], known: set[str]) -> None:
    for key in set(given) - known:
        hint = f"; did you mean {meant!r}?" if (meant := near_miss(key, known)) else ""
        raise TypeError(f"the optimizer has no option {key!r}{hint}")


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


def find_wrapped(
    params: Mapping[str, object],
    kind: type,
    params_of: Callable[[Any], Iterable[object]],
) -> str | None:
    """A tensor does not know its wrapper, so this looks at the wrappers that exist."""
    names = {id(param): name for name, param in params.items()}
    kinds = tuple(_family(kind))

    def find() -> str | None:
        wrappers = (one for one in gc.get_referrers(*kinds) if type(one) in kinds)
        held = (id(param) for wrapper in wrappers for param in params_of(wrapper))
        return next((names[key] for key in held if key in names), None)

    if find() is None:
        return None
    gc.collect()
    return find()


def _family(kind: type) -> Iterator[type]:
    yield kind
    children: list[type] = kind.__subclasses__()
    for child in children:
        yield from _family(child)
