"""The process groups that carry one job's transfers."""

from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist


class Connections:
    """Jobs that shared them would mix data if ranks called them in other orders."""

    def __init__(self, store: dist.Store, rank: int, device: torch.device) -> None:
        self._store, self._rank, self._device = store, rank, device
        self._groups: dict[tuple[int, ...], dist.ProcessGroup] = {}
        self._own: list[dist.ProcessGroup] = []
        self._warm: set[tuple[int, ...]] = set()
        self.user: Callable[[], object] = lambda: None
        """Gives the job, for as long as it lives."""
        self._is_retired = False

    def make_another(self, name: str) -> "Connections":
        store = dist.PrefixStore(name, self._store)
        return Connections(store, self._rank, self._device)

    def is_free(self) -> bool:
        return not self._is_retired and self.user() is None

    def retire(self) -> None:
        """After a fault they may be broken, or hold messages that nobody took."""
        self._is_retired = True

    def borrow(self, ranks: tuple[int, ...], group: dist.ProcessGroup) -> None:
        self._groups.setdefault(ranks, group)

    def among(self, ranks: tuple[int, ...], timeout: timedelta) -> dist.ProcessGroup:
        """All members call this together."""
        if ranks not in self._groups:
            self._groups[ranks] = self._connect(ranks, timeout)
            self._own.append(self._groups[ranks])
        # NCCL connects in a group's first call, which therefore needs all members.
        if self._device.type == "cuda" and ranks not in self._warm:
            self._warm.add(ranks)
            self._groups[ranks].allreduce([torch.zeros(1, device=self._device)]).wait()
        return self._groups[ranks]

    def _connect(self, ranks: tuple[int, ...], timeout: timedelta) -> dist.ProcessGroup:
        """new_group would hang if the members had made different numbers of groups."""
        store = dist.PrefixStore(str(ranks), self._store)
        place = store, ranks.index(self._rank), len(ranks)
        kinds = dist.ProcessGroup.BackendType
        if self._device.type == "cpu":
            kind, backend = kinds.GLOO, dist.ProcessGroupGloo(*place, timeout)
        else:
            kind, backend = kinds.NCCL, dist.ProcessGroupNCCL(*place, timeout)
        group = dist.ProcessGroup(*place)
        group._set_default_backend(kind)
        group._register_backend(torch.device(self._device.type), kind, backend)
        return group

    def set_timeout(self, timeout: timedelta) -> None:
        for group in self._own:
            group.set_timeout(timeout)

    def close(self) -> None:
        self.retire()
        while self._own:
            self._own.pop(0).shutdown()
