"""An optimizer's communication, over Paddle's groups."""

import os
import socket
import time
import uuid
from collections.abc import Sequence
from typing import Any

import paddle
import paddle.distributed as dist
from paddle.base import core
from paddle.distributed.collective import Group

from .._compiler import Option
from .._runtime import Transfer
from ..diagnostics import Error
from ..optimizer.meeting import Meetings
from .slots import assign
from .store import Store
from .turns import Turns

_LONGEST_NAP = 0.1


def _members(group: object) -> list[int]:
    # Paddle calls nobody a member of a group of one.
    if not isinstance(group, Group) or dist.get_rank() not in group.ranks:
        raise TypeError(
            f"a group must be one of paddle.distributed that this rank is in, "
            f"not {group!r}"
        )
    return list(group.ranks)


class Host:
    """Its ranks are those of `group`, or all. They make it together."""

    def __init__(self, group: Group | None, place: paddle.CPUPlace) -> None:
        if not dist.is_initialized() and int(os.getenv("PADDLE_TRAINERS_NUM", "1")) > 1:
            raise Error(
                "this process is one of several, and would train alone; call "
                "paddle.distributed.init_parallel_env() before making the optimizer"
            )
        if group is None and dist.is_initialized():
            group = dist.get_group(0)
        self.place, self._group = place, group
        self._global_ranks = [dist.get_rank()] if group is None else _members(group)
        self._ranks = {known: own for own, known in enumerate(self._global_ranks)}
        self.rank, self.world_size = self._ranks[dist.get_rank()], len(self._ranks)
        self._groups: dict[tuple[int, ...], Any] = {}
        self.adopt(group)
        name = self._gather(uuid.uuid4())[0]
        self._prefix, self.turns = f"dtopt-{name.hex}/", Turns(name, place)
        self.store = Store(self._prefix) if self.world_size > 1 else None
        self.meetings = Meetings(self.world_size, self._add, self._appears)

    def adopt(self, group: Group | None) -> tuple[int, ...]:
        """Communicates through this group of the job's, and gives its ranks."""
        members = self._global_ranks if group is None else _members(group)
        if strangers := [rank for rank in members if rank not in self._ranks]:
            raise ValueError(
                f"a color's group has ranks {strangers}, which the optimizer lacks"
            )
        ranks = tuple(self._ranks[rank] for rank in members)
        if group is not None:
            self._groups.setdefault(ranks, group.process_group)
        return ranks

    def create_group(self, ranks: tuple[int, ...], /) -> Any:  # noqa: ANN401
        """None for a rank on its own."""
        if len(ranks) == 1:
            return None
        if ranks not in self._groups:
            raise Error(
                f"the step needs a group of ranks {list(ranks)}, which Paddle cannot "
                "make; set cut_matrices and shared_memory to False in `pipeline`"
            )
        self.turns.join(self._groups[ranks])
        return self._groups[ranks]

    def limit_pipeline(self) -> dict[str, Option]:
        """All ranks call this. With these options the step needs no further groups.

        new_group takes all ranks of the job, and on gloo two at a time get mixed up.
        """
        is_one_machine = len(set(self.all_gather(socket.gethostname()))) == 1
        limits: dict[str, Option] = {"cut_matrices": False}
        return limits if is_one_machine else limits | {"shared_memory": False}

    def start(self, transfers: Sequence[Transfer], /) -> list[Any]:
        for group in filter(None, (transfer.group for transfer in transfers)):
            self.turns.take(group)
        return [_start(t, self.place) for t in transfers if t.group]

    def wait(self, request: list[Any], /) -> None:
        for task in request:
            task.wait()

    def all_gather(self, value: object, /) -> list[Any]:
        if group := self.create_group(tuple(range(self.world_size))):
            self.turns.take(group)
        return self._gather(value)

    def _gather(self, value: object) -> list[Any]:
        if self.world_size == 1:
            return [value]
        values: list[Any] = []
        dist.all_gather_object(values, value, self._group)
        return values

    def broadcast(self, value: object, source: int, /) -> Any:  # noqa: ANN401
        # broadcast_object_list takes its source for a rank of the group and of the job.
        return self.all_gather(value if self.rank == source else None)[source]

    def numbers(self, values: Sequence[float] | float, /) -> paddle.Tensor:
        return paddle.to_tensor(values, dtype="float64", place=self.place)

    def scalar(self, value: float, /) -> object:
        return value if self.place.is_cpu_place() else self.numbers(value)

    def _add(self, key: str, number: int) -> int:
        return int(
            core.create_or_get_global_tcp_store().add(self._prefix + key, number)
        )

    def _appears(self, key: str, seconds: float) -> bool:
        """The store's own wait has one long time limit, so this polls."""
        start = time.monotonic()
        while not self._add(key, 0):
            waited = time.monotonic() - start
            if waited >= seconds:
                return False
            time.sleep(min(waited, _LONGEST_NAP))
        return True


def _start(transfer: Transfer, place: paddle.CPUPlace) -> object:
    group, kind = transfer.group, transfer.kind
    if transfer.output.shape == (0,):
        if place.is_cpu_place():
            return group.barrier()
        # NCCL's own barrier would stop the host.
        token = paddle.zeros([1], "float32", device=place)
        return group.all_reduce(token, core.ReduceOp.SUM, False)
    source, result = map(paddle.from_dlpack, (transfer.input, transfer.output))
    if kind == "broadcast":
        return group.broadcast(result, transfer.peer, False)
    if kind == "all_gather":
        return group.all_gather_into_tensor(result, source, False)
    op = getattr(core.ReduceOp, transfer.reduction.upper())
    if kind == "reduce_scatter":
        return group.reduce_scatter_tensor(result, source, op, False)
    # Paddle's gloo sums f16 wrongly: in 3.3.1, 1.5 + 1.5 is infinite.
    is_widened = result.dtype == paddle.float16 and place.is_cpu_place()
    wire = result.astype("float32") if is_widened else result
    if kind == "reduce":
        task = group.reduce(wire, transfer.peer, op, False)
    elif kind == "all_reduce":
        task = group.all_reduce(wire, op, False)
    else:
        raise Error(f"the step has no {kind} on Paddle; leave cut_matrices False")
    if is_widened:
        task.wait()
        assign(result, wire)
    return task
