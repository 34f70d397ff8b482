"""Turns a collective call that only some ranks make into an error."""

import warnings
from collections import Counter
from datetime import timedelta

import torch.distributed as dist

from ..diagnostics import Error
from .communicator import Communicator

_SECONDS_BEFORE_WARNING = 15


class Meetings:
    """Ranks meet in the store, where a wait can end and spoils no process group."""

    def __init__(self, communicator: Communicator) -> None:
        self._communicator = communicator
        self._held: Counter[str] = Counter()

    def meet(self, method: str, patience: float) -> None:
        store, size = self._communicator.store, self._communicator.world_size
        if store is None:
            return
        key = f"{method}/{self._held[method]}"
        if store.add(key, 1) == size:
            store.set(f"{key}/full", "")
        rule = (
            f"all {size} ranks must call {method}() together, as the state is sharded"
        )
        quiet = min(_SECONDS_BEFORE_WARNING, patience / 2)
        if not _appears(store, f"{key}/full", quiet):
            warnings.warn(f"waiting for other ranks: {rule}", stacklevel=3)
            if not _appears(store, f"{key}/full", patience - quiet):
                came = store.add(key, -1) + 1
                if came < size:
                    raise Error(f"only {came} came within {patience:g} s: {rule}")
        self._held[method] += 1


def _appears(store: dist.Store, key: str, seconds: float) -> bool:
    try:
        store.wait([key], timedelta(seconds=seconds))
    except RuntimeError:
        return bool(store.check([key]))
    return True
