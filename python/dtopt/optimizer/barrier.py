"""Turns a collective call that only some ranks make into an error."""

import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import islice

from dtopt.diagnostics import Error
from dtopt.runtime.control_channel import ask_store

_SECONDS_BEFORE_WARNING = 15
_LEAST_SECONDS_FOR_STORE = 5
_MOST_NAMED = 8


class Barrier:
    """Ranks wait for each other in a store, where a timeout spoils no process group.

    `add` adds to a key's number and gives the sum. `appears` waits for a key.
    """

    def __init__(
        self,
        world_size: int,
        add: Callable[[str, int], int],
        appears: Callable[[str, float], bool],
    ) -> None:
        self._size, self._add, self._appears = world_size, add, appears
        self._passed: Counter[str] = Counter()

    def wait(self, method: str, rank: int, patience: float) -> None:
        """`method` is the optimizer's that all ranks must be in."""
        size = self._size
        key = f"{method}/{self._passed[method]}"
        limit = max(patience, _LEAST_SECONDS_FOR_STORE)

        def add(name: str, number: int) -> int:
            return ask_store(partial(self._add, name, number), limit)

        def fills(seconds: float) -> bool:
            wait = partial(self._appears, f"{key}/full", seconds)
            return ask_store(wait, max(limit, seconds + _LEAST_SECONDS_FOR_STORE))

        add(f"{key}/{rank}", 1)
        if add(key, 1) == size:
            add(f"{key}/full", 1)
        rule = f"all {size} ranks must " + (
            "compile the step anew together, as a parameter or group has changed; "
            "those where none has must call recompile()"
            if method == "recompile"
            else f"call {method}() together, as the state is sharded"
        )
        quiet = min(_SECONDS_BEFORE_WARNING, patience / 2)
        if not fills(quiet):
            warnings.warn(f"waiting for other ranks: {rule}", stacklevel=4)
            if not fills(patience - quiet):
                came = add(key, -1) + 1
                # Another rank may have left the count just as the last one came.
                if came < size and not fills(min(quiet, 1)):
                    missing = ask_store(partial(self._name_missing, key), limit)
                    raise Error(
                        f"only {came} came within {patience:g} s, and never "
                        f"{missing}: {rule}"
                    )
        self._passed[method] += 1

    def _name_missing(self, key: str) -> str:
        missing = (r for r in range(self._size) if not self._add(f"{key}/{r}", 0))
        first = [f"rank {rank}" for rank in islice(missing, _MOST_NAMED)]
        return ", ".join(first) or "all at once"
