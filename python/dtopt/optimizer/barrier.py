# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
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
    """A barrier in the store, so that a timeout leaves the process groups usable.

    `add` increments a key and gives its new value. `wait_for_key` says whether a key
    was set within some seconds.
    """

    def __init__(
        self,
        world_size: int,
        add: Callable[[str, int], int],
        wait_for_key: Callable[[str, float], bool],
    ) -> None:
        self._size, self._add, self._wait_for_key = world_size, add, wait_for_key
        self._passed: Counter[str] = Counter()

    def wait(self, method: str, rank: int, timeout: float) -> None:
        """`method` names the optimizer's method that all ranks must be in."""
        size = self._size
        key = f"{method}/{self._passed[method]}"
        limit = max(timeout, _LEAST_SECONDS_FOR_STORE)

        def add(name: str, number: int) -> int:
            return ask_store(partial(self._add, name, number), limit)

        def completes(seconds: float) -> bool:
            wait = partial(self._wait_for_key, f"{key}/full", seconds)
            return ask_store(wait, max(limit, seconds + _LEAST_SECONDS_FOR_STORE))

        add(f"{key}/{rank}", 1)
        if add(key, 1) == size:
            add(f"{key}/full", 1)
        requirement = f"all {size} ranks must " + (
            "compile the step anew together, as a parameter or group has changed; "
            "those where none has must call recompile()"
            if method == "recompile"
            else f"call {method}() together, as the state is sharded"
        )
        until_warning = min(_SECONDS_BEFORE_WARNING, timeout / 2)
        if not completes(until_warning):
            warnings.warn(f"waiting for other ranks: {requirement}", stacklevel=4)
            if not completes(timeout - until_warning):
                arrived = add(key, -1) + 1
                # Another rank may have given up just as the last one arrived.
                if arrived < size and not completes(min(until_warning, 1)):
                    missing = ask_store(partial(self._name_missing, key), limit)
                    problem = (
                        f"{missing} did not arrive within {timeout:g} s"
                        if missing
                        else f"the ranks arrived more than {timeout:g} s apart"
                    )
                    raise Error(
                        f"{problem}: {requirement}. If a rank is only slow, raise "
                        "optimizer.patience"
                    )
        self._passed[method] += 1

    def _name_missing(self, key: str) -> str:
        missing = (r for r in range(self._size) if not self._add(f"{key}/{r}", 0))
        return ", ".join(f"rank {rank}" for rank in islice(missing, _MOST_NAMED))
