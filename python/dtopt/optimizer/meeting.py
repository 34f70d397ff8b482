"""Turns a collective call that only some ranks make into an error."""

import warnings
from collections import Counter
from collections.abc import Callable
from itertools import islice

from ..diagnostics import Error

PATIENCE = 300.0
_SECONDS_BEFORE_WARNING = 15
_MOST_NAMED = 8


class Meetings:
    """Ranks meet in a store, where a wait can end and spoils no process group.

    `add` adds to a key's number and gives the sum. `appears` waits for a key.
    """

    def __init__(
        self,
        world_size: int,
        add: Callable[[str, int], int],
        appears: Callable[[str, float], bool],
    ) -> None:
        self._size, self._add, self._appears = world_size, add, appears
        self._held: Counter[str] = Counter()

    def meet(self, method: str, rank: int, patience: float) -> None:
        rule = f"must call {method}() together, as the state is sharded"
        self._meet(method, rule, rank, patience)

    def meet_to_compile(self, rank: int, patience: float) -> None:
        rule = (
            "must compile the step anew together, as a parameter or group has changed; "
            "those where none has must call recompile()"
        )
        self._meet("recompile", rule, rank, patience)

    def _meet(self, method: str, rule: str, rank: int, patience: float) -> None:
        size = self._size
        if size == 1:
            return
        key = f"{method}/{self._held[method]}"
        self._add(f"{key}/{rank}", 1)
        if self._add(key, 1) == size:
            self._add(f"{key}/full", 1)
        rule = f"all {size} ranks {rule}"
        quiet = min(_SECONDS_BEFORE_WARNING, patience / 2)
        if not self._appears(f"{key}/full", quiet):
            warnings.warn(f"waiting for other ranks: {rule}", stacklevel=4)
            if not self._appears(f"{key}/full", patience - quiet):
                came = self._add(key, -1) + 1
                # Another rank may have left the count just as the last one came.
                if came < size and not self._appears(f"{key}/full", min(quiet, 1)):
                    raise Error(
                        f"only {came} came within {patience:g} s, and never "
                        f"{self._name_missing(key)}: {rule}"
                    )
        self._held[method] += 1

    def _name_missing(self, key: str) -> str:
        missing = (r for r in range(self._size) if not self._add(f"{key}/{r}", 0))
        first = [f"rank {rank}" for rank in islice(missing, _MOST_NAMED)]
        return ", ".join(first) or "all at once"
