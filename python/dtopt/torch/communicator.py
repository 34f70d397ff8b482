# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A job's communication, over PyTorch's process groups."""

import contextlib
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from dtopt._runtime import Transfer
from dtopt.runtime.control_channel import open_control_channel, watched

from .connections import Connections
from .reductions import Request, start_reduction

Watched = Callable[[str], contextlib.AbstractContextManager[None]]

_open: "weakref.WeakSet[Communicator]" = weakref.WeakSet()
_released: dict[tuple[str, tuple[int, ...]], list[Connections]] = {}
"""Connections to close once their other ranks release them, by name and ranks."""


def _tag_for(tensor: torch.Tensor, *, is_bucket: bool = False) -> int:
    """Gloo ends the process if a message matches a receive that is too short."""
    return 2 * (int(tensor.nbytes) % (2**30 - 1)) + is_bucket


def as_process_group(group: object) -> dist.ProcessGroup | None:
    """A DeviceMesh stands for all of its ranks; None for the default group, if any."""
    if not (dist.is_available() and dist.is_initialized()):
        if group is not None:
            raise ValueError(
                "a process_group needs torch.distributed to be initialized"
            )
        return None
    if group is None:
        return dist.group.WORLD
    if isinstance(group, dist.device_mesh.DeviceMesh):
        return (group if group.ndim == 1 else group._flatten()).get_group()
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            "process_group must be a ProcessGroup or DeviceMesh that this rank is in, "
            f"not {group!r}"
        )
    return group


class Communicator:
    """A dtopt.Communicator whose ranks are those of `group`. They make it together."""

    follows_streams = True

    def __init__(
        self,
        group: object = None,
        device: object = "cpu",
        *,
        _borrows_groups: bool = True,
    ) -> None:
        self.group = as_process_group(group)
        self.device = torch.device(device)
        self.rank: int = self.group.rank() if self.group else 0
        self.world_size: int = self.group.size() if self.group else 1
        self._global_ranks = (
            dist.get_process_group_ranks(self.group) if self.group else [0]
        )
        self._ranks = {known: own for own, known in enumerate(self._global_ranks)}
        self._token = torch.zeros(1, device=self.device)
        self._spare: dict[object, list[torch.Tensor]] = {}
        self.watched: Watched = lambda _: contextlib.nullcontext()
        self._place = f"in the optimizer's group (ranks 0-{self.world_size - 1})"
        self._borrows_groups, self._can_connect = True, False
        self.store, self._timeout, self._name = None, None, ""
        self._end_setup: Callable[[], object] = lambda: None
        if self.group and self.world_size > 1:
            self._timeout = self._find_timeout(self.group)
            store = dist.distributed_c10d._get_process_group_store(self.group)
            # Until a job has its own, this control channel names a missing rank.
            setup, limit = dist.PrefixStore("dtopt-setup", store), self._timeout
            channel, self._end_setup = open_control_channel(
                self, setup, self.rank, self.world_size, limit.total_seconds()
            )
            self.watched = partial(watched, channel)
            own = uuid.uuid4().hex, len(_open), set(_released)
            names, others, released = zip(*self.all_gather(own), strict=True)
            self._name = names[0]
            self._close_together(set.intersection(*released))
            self.store = dist.PrefixStore(f"dtopt-{self._name}", store)
            backend = self.group._get_backend(self.device).name()
            self._can_connect = backend in ("gloo", "nccl")
            self._borrows_groups = not self._can_connect or (
                _borrows_groups and not any(others)
            )
            _open.add(self)
        self._connections = Connections(self.store, self.rank, self.device)
        self._made: Counter[tuple[int, ...]] = Counter()
        self._pool, self._has_had_job = [self._connections], False
        self.adopt(None)

    def _admit(self, job: object, watched: Watched) -> Callable[[], None]:
        """A job calls this before it makes its groups, and the result if it fails."""
        self._end_setup()
        self.watched = watched
        self._made.clear()
        if self._has_had_job and self._can_connect:
            self._connections = self._find_free_connections()
        self._connections.user, self._has_had_job = weakref.ref(job), True
        return self._connections.retire

    def _find_free_connections(self) -> Connections:
        # The ranks may have collected different jobs by now.
        free = {n for n, known in enumerate(self._pool) if known.is_free()}
        number = min(free.intersection(*self.all_gather(free)), default=len(self._pool))
        if number == len(self._pool):
            self._pool.append(self._pool[0].make_another(f"connections {number}"))
        return self._pool[number]

    @property
    def time_limit(self) -> float | None:
        """The process group's timeout. Reading it updates the groups made here."""
        if not self.group or self._timeout is None:
            return None
        timeout = self._find_timeout(self.group)
        if timeout != self._timeout:
            self._timeout = timeout
            for connections in self._pool:
                connections.set_timeout(timeout)
        return timeout.total_seconds()

    def _find_timeout(self, group: dist.ProcessGroup) -> timedelta:
        backend = group._get_backend(self.device)
        if self.device.type == "cuda" and backend.name() != "nccl":
            raise ValueError(
                f"CUDA tensors need an nccl process group, not {backend.name()}"
            )
        options = getattr(backend, "options", None)
        timeout: timedelta = getattr(options, "_timeout", dist.default_pg_timeout)
        return timeout

    def close(self) -> None:
        """Ends the groups that it has made. All ranks call this, after their jobs."""
        self._end_setup()
        _open.discard(self)
        for connections in self._pool:
            connections.close()

    def _release(self) -> None:
        """As `close`, but one rank may call it alone, as when it collects garbage."""
        if self._name and self._connections.ends_together():
            _released[self._name, tuple(self._global_ranks)] = self._pool
            self._pool = []
        self.close()

    def _close_together(self, keys: set[tuple[str, tuple[int, ...]]]) -> None:
        for key in sorted(keys):
            if set(key[1]) <= set(self._global_ranks):
                for connections in _released.pop(key):
                    connections.close()

    def adopt(self, group: object) -> tuple[int, ...]:
        """Gives a subgroup's ranks in `self.group`, and reuses it if allowed."""
        found = self.group if group is None else as_process_group(group)
        members = dist.get_process_group_ranks(found) if found else [0]
        if unknown := [rank for rank in members if rank not in self._ranks]:
            raise ValueError(
                f"a group's process_group has ranks {unknown}, which the "
                "optimizer's own process_group lacks"
            )
        ranks = tuple(self._ranks[rank] for rank in members)
        if self._borrows_groups:
            self._pool[0].borrow(ranks, found)
        return ranks

    def create_group(self, ranks: tuple[int, ...], /) -> Any:  # noqa: ANN401
        """Groups with the same ranks stay apart, since each has its own order."""
        self._made[ranks] += 1
        return self._find_group(
            ranks, self._made[ranks] - 1 if self._can_connect else 0
        )

    def _find_group(self, ranks: tuple[int, ...], number: int) -> Any:  # noqa: ANN401
        """None for a rank on its own."""
        if len(ranks) == 1:
            return None
        timeout = self._find_timeout(self.group or dist.group.WORLD)
        return self._connections.get_group(ranks, number, timeout)

    def start(self, transfers: Sequence[Transfer], /) -> Request:
        if (self.device.type == "cuda") != bool(transfers[0].stream):
            raise ValueError(
                f"this communicator is for {self.device}, and the job is not; make it "
                "with the job's `device`"
            )
        if self.device.type == "cpu":
            return self._start(transfers)
        # A group works on a stream of its own, which this ties to the job's order.
        with torch.cuda.stream(self._stream_of(transfers)):
            self.wait(self._start(transfers))
        return []

    def _stream_of(self, transfers: Sequence[Transfer]) -> torch.cuda.Stream:
        return torch.cuda.ExternalStream(transfers[0].stream, self.device)

    def _start(self, transfers: Sequence[Transfer]) -> Request:
        messages = [t for t in transfers if t.kind in ("send", "recv")]
        request = self._start_messages(messages)
        for transfer in transfers:
            if transfer.kind not in ("send", "recv"):
                request += self._start_collective(transfer)
        return request

    def wait(self, request: Request, /) -> None:
        for finish in request:
            finish()

    def _wait_with_timeout(self, message: dist.Work) -> Callable[[], object]:
        """Gloo's own wait for a message would keep to the group's first timeout."""
        return partial(message.wait, self._timeout or dist.default_pg_timeout)

    def _start_messages(self, messages: list[Transfer]) -> Request:
        def is_to_self(message: Transfer) -> bool:
            return message.group is None or message.peer == message.group.rank()

        local = [message for message in messages if is_to_self(message)]
        for receive in [message for message in local if message.kind == "recv"]:
            send = next(
                m for m in local if m.kind == "send" and m.group is receive.group
            )
            local.remove(send)
            torch.from_dlpack(receive.output).copy_(torch.from_dlpack(send.input))
        remote = [
            (m, torch.from_dlpack(m.output)) for m in messages if not is_to_self(m)
        ]
        if self.device.type == "cpu":
            return [
                self._wait_with_timeout(
                    getattr(m.group, m.kind)([t], m.peer, _tag_for(t))
                )
                for m, t in remote
            ]
        request: Request = []
        for group in {id(m.group): m.group for m, _ in remote}.values():
            group._start_coalescing(self.device)
            for message, tensor in remote:
                if message.group is group:
                    getattr(group, message.kind)([tensor], message.peer, 0)
            request.append(group._end_coalescing(self.device).wait)
        return request

    def _start_collective(self, transfer: Transfer) -> Request:
        group, kind = transfer.group, transfer.kind
        if transfer.output.shape == (0,):
            if group and self.device.type == "cpu":
                return [group.barrier().wait]
            # NCCL's own barrier would stop the host.
            return [group.allreduce([self._token]).wait] if group else []
        source, result = map(torch.from_dlpack, (transfer.input, transfer.output))
        if group is None:
            result.copy_(source)
            return []
        if kind == "all_gather":
            return [group._allgather_base(result, source).wait]
        if kind == "all_to_all":
            return [group.alltoall_base(result, source, [], []).wait]
        if kind == "broadcast":
            return [group.broadcast(result, transfer.peer).wait]

        if kind == "reduce" and not transfer.keeps_input and result.is_cpu:
            return self._start_reduce_to_owner(group, result, transfer.peer)

        return start_reduction(transfer, source, result)

    def _start_reduce_to_owner(
        self, group: dist.ProcessGroup, part: torch.Tensor, owner: int
    ) -> Request:
        """By point-to-point sends, since gloo's reduce would send 50% more."""
        size, tag = group.size(), _tag_for(part, is_bucket=True)
        if group.rank() != owner:
            return [self._wait_with_timeout(group.send([part], owner, tag))]
        spare = self._spare.setdefault((size, part.numel(), part.dtype), [])
        terms = spare.pop() if spare else part.new_empty(size - 1, part.numel())
        request: Request = [
            self._wait_with_timeout(group.recv([term], (owner - behind) % size, tag))
            for behind, term in enumerate(terms, 1)
        ]

        def add() -> None:
            # 16-bit floats are rounded once.
            total = part.float() if part.itemsize == 2 and size > 2 else part
            for term in terms:
                total += term
            part.copy_(total)
            spare.append(terms)

        return [*request, add]

    def all_gather(self, value: object, /) -> list[Any]:
        """Each rank's Python object."""
        values = [value] * self.world_size
        if self.world_size > 1:
            with self.on_device(), self.watched(f"all_gather_object {self._place}"):
                dist.all_gather_object(values, value, self.group)
        return values

    def broadcast(self, value: object, source: int, /) -> Any:  # noqa: ANN401
        """One rank's Python object."""
        values = [value if self.rank == source else None]
        if self.world_size > 1:
            with self.on_device(), self.watched(f"broadcast_object_list {self._place}"):
                dist.broadcast_object_list(
                    values, self._global_ranks[source], self.group
                )
        return values[0]

    def on_device(self) -> torch.cuda.device:
        return torch.cuda.device(self.device if self.device.type == "cuda" else -1)

    def numbers(self, values: Sequence[float], /) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)

    def write_numbers(self, vector: torch.Tensor, values: Sequence[float], /) -> None:
        given = torch.tensor(values, dtype=torch.float64, device="cpu")
        vector.copy_(given, non_blocking=True)

    def scalar(self, value: float, /) -> torch.Tensor:
        return torch.full((), value, dtype=torch.float64, device=self.device)
