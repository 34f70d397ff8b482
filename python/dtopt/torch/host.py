# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The ranks that use an optimizer together."""

import os
import weakref
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from dtopt._runtime import Transfer
from dtopt.diagnostics import Error
from dtopt.optimizer.barrier import Barrier
from dtopt.optimizer.server import find_own_address
from dtopt.optimizer.specs import Ranks

from .checksums import as_bytes
from .communicator import Communicator
from .connections import Connections
from .reductions import Request
from .stream import JobStream


class Host(Communicator):
    """The communicator of one compiled step."""

    connect = None
    _queue_end: torch.cuda.Event | None = None

    def __init__(self, group: object, device: torch.device, is_wrapped: bool) -> None:
        # A rank that skips a step must not pair DDP's all-reduce with a desync check.
        super().__init__(group, device, _borrows_groups=not is_wrapped)
        self.stream, self.barrier = JobStream(device), None
        if (store := self.store) is not None:
            add, wait_for_key = partial(_add, store), partial(_wait_for_key, store)
            self.barrier = Barrier(self.world_size, add, wait_for_key)
        self._everyone = tuple(range(self.world_size))
        self._queue_end = torch.cuda.Event() if device.type == "cuda" else None
        self._cpu_connections: Connections | None = None
        if self.stream.target == "cuda" and store is not None:
            cpu_store = dist.PrefixStore("on the host", store)
            # Gloo's default, the machine's name, often means loopback, and a job that
            # uses only NCCL has had no reason to choose an interface.
            _, found = find_own_address(self)
            address = "" if os.getenv("GLOO_SOCKET_IFNAME") else found
            self._cpu_connections = Connections(
                cpu_store, self.rank, torch.device("cpu"), address
            )

    @property
    def master(self) -> str | None:
        store = getattr(self.store, "_underlying_non_prefix_store", None)
        return getattr(store, "host", None) or os.getenv("MASTER_ADDR")

    def create_group(self, ranks: tuple[int, ...], /) -> Any:  # noqa: ANN401
        """A step has one order on all ranks, so its groups can share connections."""
        group = self._find_group(ranks, 0)
        # The model keeps the job alive, which must not keep the groups' threads.
        return group and weakref.proxy(group)

    def to_group_ranks(self, ranks: Ranks) -> Ranks:
        """Translates global ranks into those of the optimizer's group."""
        if unknown := [rank for rank in ranks if rank not in self._ranks]:
            raise ValueError(
                f"a DTensor's mesh has ranks {unknown}, which the optimizer's "
                "process_group lacks"
            )
        return tuple(self._ranks[rank] for rank in ranks)

    def start(self, transfers: Sequence[Transfer], /) -> Request:
        request = super().start(transfers)
        if self._queue_end and not self.stream.is_capturing:
            self._queue_end.record(self._stream_of(transfers))
        return request

    def on_device(self) -> torch.cuda.device:
        # NCCL needs an order with the reductions that a backward pass has started.
        if self._queue_end and not self.stream.is_capturing:
            self._queue_end.wait(torch.cuda.current_stream(self.device))
        return super().on_device()

    def release(self) -> None:
        if self._cpu_connections:
            self._cpu_connections.close()
        self._release()

    def _broadcast_bytes(
        self, name: str, own: list[torch.Tensor], replicas: Ranks
    ) -> Sequence[torch.Tensor]:
        first, operation = torch.cat(own), f"the broadcast of {name!r} to its replicas"
        with self.on_device(), self.watched(operation):
            self.create_group(replicas).broadcast(first, 0).wait()
        runs: Sequence[torch.Tensor] = first.split([len(run) for run in own])
        return runs

    def broadcast_tensors(
        self, name: str, tensors: Sequence[torch.Tensor], replicas: Ranks, /
    ) -> list[torch.Tensor | None]:
        own = [as_bytes(tensor).to(self.device) for tensor in tensors]
        runs = self._broadcast_bytes(name, own, replicas)
        return [
            None
            if torch.equal(mine, theirs)
            else theirs.clone().view(tensor.dtype).view(tensor.shape)
            for tensor, mine, theirs in zip(tensors, own, runs, strict=True)
        ]

    def overwrite(
        self, name: str, tensors: Sequence[torch.Tensor], replicas: Ranks
    ) -> None:
        """Broadcasts the first replica's values, without a copy to the host."""
        # The widest first, so that each starts at a multiple of its element's size.
        tensors = sorted(tensors, key=lambda tensor: -tensor.itemsize)
        own = [as_bytes(tensor).to(self.device) for tensor in tensors]
        runs = self._broadcast_bytes(name, own, replicas)
        pairs = zip(tensors, runs, strict=True)
        values = [run.view(tensor.dtype).view(tensor.shape) for tensor, run in pairs]
        torch._foreach_copy_([tensor.data for tensor in tensors], values)

    def sum(self, values: Sequence[int], /) -> list[int]:
        """With GPUs it goes over gloo, so that no host synchronizes with its device."""
        # Asking for the limit passes a new one on to the groups.
        limit = timedelta(seconds=self.time_limit or 0)
        numbers = torch.tensor(values, dtype=torch.float64, device="cpu")
        with self.watched(f"the comparison of replicas {self._place}"):
            if self._cpu_connections:
                group = self._cpu_connections.get_group(self._everyone, 0, limit)
                group.set_timeout(limit)
            else:
                group = self.create_group(self._everyone)
            group.allreduce([numbers]).wait()
        return list(map(int, numbers.tolist()))

    def maximum(self, replicas: Ranks, values: Sequence[float], /) -> list[float]:
        numbers, options = self.numbers(values), dist.AllreduceOptions()
        options.reduceOp = dist.ReduceOp.MAX
        with self.on_device(), self.watched(f"the largest logits {self._place}"):
            self.create_group(replicas).allreduce([numbers], options).wait()
            return list(numbers.tolist())


def _add(store: dist.Store, key: str, number: int) -> int:
    try:
        return int(store.add(key, number))
    except RuntimeError as error:
        raise Error(
            "the job's store no longer answers, so the launcher or rank 0, which holds "
            f"it, is missing: {error}"
        ) from None


def _wait_for_key(store: dist.Store, key: str, seconds: float) -> bool:
    try:
        store.wait([key], timedelta(seconds=seconds))
    except RuntimeError:
        return _add(store, f"{key}/look", 1) > 0 and bool(store.check([key]))
    return True
