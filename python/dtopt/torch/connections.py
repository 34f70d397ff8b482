# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The process groups that carry one job's transfers."""

from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist

_Key = tuple[tuple[int, ...], int]
"""A group's ranks, and its number among those that have them."""


class Connections:
    """Each job has its own, or ranks that call jobs in other orders would mix data."""

    def __init__(
        self, store: dist.Store, rank: int, device: torch.device, address: str = ""
    ) -> None:
        """Gloo listens at `address`, if it is given."""
        self._store, self._rank, self._device = store, rank, device
        self._address = address
        self._groups: dict[_Key, dist.ProcessGroup] = {}
        self._own: list[dist.ProcessGroup] = []
        self._warm: set[_Key] = set()
        self.user: Callable[[], object] = lambda: None
        """Gives the job, for as long as it lives."""
        self._is_retired = False

    def make_another(self, name: str) -> "Connections":
        store = dist.PrefixStore(name, self._store)
        return Connections(store, self._rank, self._device)

    def is_free(self) -> bool:
        return not self._is_retired and self.user() is None

    def ends_together(self) -> bool:
        """Shutting NCCL down waits for the machine's other ranks."""
        return bool(self._device.type == "cuda")

    def retire(self) -> None:
        """After a fault they may be broken, or hold messages that nobody took."""
        self._is_retired = True

    def borrow(self, ranks: tuple[int, ...], group: dist.ProcessGroup) -> None:
        self._groups.setdefault((ranks, 0), group)

    def get_group(
        self, ranks: tuple[int, ...], number: int, timeout: timedelta
    ) -> dist.ProcessGroup:
        """All members call this together."""
        key = ranks, number
        if key not in self._groups:
            self._groups[key] = self._connect(key, timeout)
            self._own.append(self._groups[key])
        # PyTorch makes NCCL's communicator in a first call, which needs all members.
        if self._device.type == "cuda" and key not in self._warm:
            self._warm.add(key)
            self._groups[key].allreduce([torch.zeros(1, device=self._device)]).wait()
        return self._groups[key]

    def _connect(self, key: _Key, timeout: timedelta) -> dist.ProcessGroup:
        """new_group would hang if the members had made different numbers of groups."""
        ranks, store = key[0], dist.PrefixStore(str(key), self._store)
        place = store, ranks.index(self._rank), len(ranks)
        kinds = dist.ProcessGroup.BackendType
        if self._device.type == "cpu":
            kind, backend = (
                kinds.GLOO,
                dist.ProcessGroupGloo(*place, self._gloo(timeout)),
            )
        else:
            kind, backend = kinds.NCCL, dist.ProcessGroupNCCL(*place, timeout)
        group = dist.ProcessGroup(*place)
        group._set_default_backend(kind)
        group._register_backend(torch.device(self._device.type), kind, backend)
        return group

    def _gloo(self, timeout: timedelta) -> object:
        if not self._address:
            return timeout
        options = dist.ProcessGroupGloo._Options()
        options._devices = [dist.ProcessGroupGloo.create_device(hostname=self._address)]
        options._timeout = timeout
        return options

    def set_timeout(self, timeout: timedelta) -> None:
        for group in self._own:
            group.set_timeout(timeout)

    def close(self) -> None:
        self.retire()
        self._groups.clear()
        while self._own:
            self._own.pop(0).shutdown()
