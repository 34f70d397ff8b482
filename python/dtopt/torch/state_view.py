# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""`optimizer.state`: a view of this rank's pieces, and what scripts assign there."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from dtopt._runtime import holds_values
from dtopt.diagnostics import Error

Entries = dict[torch.Tensor, dict[str, Any]]


class StateView:
    """An entry has a tuple of pieces for each key, or a tensor if it is placed.

    Other keys are the script's.
    """

    def __init__(self, entries: Entries) -> None:
        self.entries = entries
        self._keys: Mapping[torch.Tensor, dict[str, Any]] = {}
        self._values: list[object] = []

    def show(self, pieces: Mapping[torch.Tensor, dict[str, Any]]) -> None:
        kept = {
            param: {
                k: v for k, v in entry.items() if k not in self._keys.get(param, ())
            }
            for param, entry in self.entries.items()
        }
        self.entries.clear()
        self.entries |= {param: entry for param, entry in kept.items() if entry}
        for param, entry in pieces.items():
            self.entries[param] = kept.get(param, {}) | entry
        self._keys = pieces
        self._values = [v for entry in self.entries.values() for v in entry.values()]

    def take(self, assigned: Entries) -> None:
        """For a script that has assigned `optimizer.state` itself."""
        if any(isinstance(entry.get("step"), tuple) for entry in assigned.values()):
            raise Error(
                "a dtopt optimizer's `state` has only this rank's pieces, so it cannot "
                "be assigned; use load_state_dict(other.state_dict())"
            )
        self.entries.clear()
        self.entries |= {param: dict(entry) for param, entry in assigned.items()}

    @property
    def is_edited(self) -> bool:
        return not holds_values(self.entries, self._values)

    def edits(self) -> Iterator[tuple[torch.Tensor, dict[str, Any], list[str]]]:
        """Each edited parameter, with what was assigned and the keys that were left."""
        for param, keys in self._keys.items():
            entry = self.entries.get(param, {})
            # Lightning replaces the tuples when it moves the state.
            left = [
                key
                for key, shown in keys.items()
                if entry.get(key) is shown or isinstance(entry.get(key), tuple)
            ]
            if len(left) < len(keys):
                yield (
                    param,
                    {k: entry[k] for k in {*keys} - {*left} if k in entry},
                    left,
                )
