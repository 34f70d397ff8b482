# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""An optimizer's communication, over Paddle's groups."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import paddle
import paddle.distributed as dist
from numpy.typing import NDArray
from paddle.base import core
from paddle.distributed.collective import Group

from dtopt._runtime import Transfer
from dtopt.compiler.driver import Option
from dtopt.diagnostics import Error
from dtopt.optimizer.machines import find_nodes
from dtopt.runtime.control_channel import ask_store, open_control_channel, watched

from .buffers import view_of
from .framework import from_numpy, to_numpy
from .step_order import StepOrderCheck
from .store import Store, find_master
from .stream import JobStream

Watched = Callable[[str], contextlib.AbstractContextManager[None]]


def members_of(group: object) -> tuple[int, ...]:
    # Paddle calls nobody a member of a group of one.
    if not isinstance(group, Group) or dist.get_rank() not in group.ranks:
        raise TypeError(
            f"a group must be one of paddle.distributed that this rank is in, "
            f"not {group!r}"
        )
    return tuple(group.ranks)


def _or_default(group: object) -> Any:  # noqa: ANN401
    return dist.get_group(0) if group is None and dist.is_initialized() else group


def _ranks_of(group: object) -> tuple[int, ...]:
    found = _or_default(group)
    return (dist.get_rank(),) if found is None else members_of(found)


class Host:
    """Its ranks are those of `group`, or all. They make it together.

    `order_checks` has those of the optimizer's earlier hosts.
    """

    def __init__(
        self,
        group: object,
        place: paddle.CPUPlace,
        order_checks: dict[object, StepOrderCheck],
    ) -> None:
        if not dist.is_initialized() and int(os.getenv("PADDLE_TRAINERS_NUM", "1")) > 1:
            raise Error(
                "this process is one of several, and would train alone; call "
                "paddle.distributed.init_parallel_env() before making the optimizer"
            )
        self.place, self._group = place, _or_default(group)
        self.global_ranks = _ranks_of(group)
        self._ranks = {known: own for own, known in enumerate(self.global_ranks)}
        self.rank, self.world_size = self._ranks[dist.get_rank()], len(self._ranks)
        self._everyone = tuple(range(self.world_size))
        self._groups: dict[tuple[int, ...], Any] = {
            self._everyone: self._group and self._group.process_group
        }
        self._latest: tuple[object, Any] = None, None
        self._where = f"in the optimizer's group (ranks 0-{self.world_size - 1})"
        connect = partial(Store, self.global_ranks, self.rank)
        store = ask_store(connect, self.time_limit) if self.world_size > 1 else None
        self.store, self.barrier = store, store.barrier() if store else None
        self.stream, key = JobStream(place), (self.global_ranks, str(place))
        self.order_check = order_checks.setdefault(
            key, StepOrderCheck(store.name if store else "", place)
        )
        # Until a job has its own, this control channel names a missing rank.
        channel, self._end_setup = open_control_channel(
            self, store, self.rank, self.world_size, self.time_limit
        )
        self.watched: Watched = partial(watched, channel)

    @property
    def time_limit(self) -> float:
        """What Paddle gives to NCCL's groups. Those of gloo keep their 30 s."""
        return float(dist.ParallelEnv().pg_timeout) / 1000

    @property
    def master(self) -> str:
        return find_master()[0]

    def _admit(self, job: object, by_job: Watched) -> Callable[[], None]:
        """A job calls this. Its watchdog then names a rank missing from a wait."""
        self._end_setup()
        self.watched = by_job
        return lambda: None

    def release(self) -> None:
        self._end_setup()

    def to_group_ranks(self, ranks: Sequence[int]) -> tuple[int, ...]:
        """Translates global ranks into those of the optimizer's group."""
        if unknown := [rank for rank in ranks if rank not in self._ranks]:
            raise ValueError(
                f"a color's group has ranks {unknown}, which the optimizer lacks"
            )
        return tuple(self._ranks[rank] for rank in ranks)

    def connect(self, wanted: Iterable[tuple[int, ...]]) -> None:
        """All ranks call this. It finds or makes a group for each set of ranks."""
        missing = {ranks for ranks in wanted if not self._adopt(ranks)}
        for ranks in sorted(set().union(*self.all_gather(missing))):
            members = [self.global_ranks[rank] for rank in ranks]
            if self.world_size < dist.get_world_size():
                raise Error(
                    f"ranks {members} share a tensor, and have no group; make one with "
                    "paddle.distributed.new_group before the optimizer"
                )
            self._groups[ranks] = dist.new_group(members).process_group
            # On gloo, two that are made at a time get mixed up.
            self.all_gather(None)

    def _adopt(self, ranks: tuple[int, ...]) -> bool:
        if len(ranks) == 1 or ranks in self._groups:
            return True
        members = [self.global_ranks[rank] for rank in ranks]
        backend = self._groups[self._everyone].name()
        for _, group in sorted(dist.collective._get_group_map().items()):
            if group.ranks == members and group.backend == backend:
                self._groups[ranks] = group.process_group
                return True
        return False

    def create_group(self, ranks: tuple[int, ...], /) -> Any:  # noqa: ANN401
        """None for a rank on its own."""
        if len(ranks) == 1:
            return None
        if ranks not in self._groups:
            raise Error(
                f"the step needs a group of ranks {list(ranks)}, which Paddle cannot "
                "make; set shared_memory to False in `pipeline`"
            )
        self.order_check.register(self._groups[ranks])
        return self._groups[ranks]

    def limit_pipeline(self) -> dict[str, Option]:
        """All ranks call this. These options avoid groups that are hard to make.

        new_group takes all ranks of the job, and on gloo it may read another's keys.
        """
        is_whole_job = self.world_size == dist.get_world_size()
        return {
            "cut_matrices": is_whole_job and not self.place.is_cpu_place(),
            "shared_memory": not any(find_nodes(self, "cpu")),
        }

    def start(self, transfers: Sequence[Transfer], /) -> list[Any]:
        for group in filter(None, (transfer.group for transfer in transfers)):
            self.order_check.check(group)
        # Only an all-to-all on GPUs has messages, and nothing else with them.
        if (first := transfers[0]).kind in ("send", "recv"):
            return [self._start_in_order(first.group, partial(_exchange, transfers))]
        return [
            self._start_in_order(t.group, partial(_start, t, self.place))
            for t in transfers
            if t.group
        ]

    def _start_in_order(self, group: object, start: Callable[[], object]) -> object:
        if self.place.is_cpu_place():
            return start()
        # NCCL needs one order across groups, and each has a stream of its own.
        latest, task = self._latest
        if task is not None and latest is not group:
            task.wait()
        self._latest = group, start()
        return self._latest[1]

    def wait(self, request: list[Any], /) -> None:
        for task in request:
            task.wait()

    @contextlib.contextmanager
    def _using(self, ranks: tuple[int, ...], operation: str) -> Iterator[Any]:
        group = self.create_group(ranks)
        with self.watched(f"{operation} {self._where}"):
            self.order_check.check(group)
            yield group

    def all_gather(self, value: object, /) -> list[Any]:
        if self.world_size == 1:
            return [value]
        values: list[Any] = []
        with self._using(self._everyone, "all_gather_object"):
            dist.all_gather_object(values, value, self._group)
        return values

    def sum(self, values: Sequence[int], /) -> list[int]:
        return self.sum_among(self._everyone, values)

    def sum_among(self, ranks: tuple[int, ...], values: Sequence[int]) -> list[int]:
        numbers = paddle.to_tensor(values, "int64", self.place)
        with self._using(ranks, "the comparison of replicas") as group:
            group.all_reduce(numbers, core.ReduceOp.SUM, True).wait()
        return list(numbers.tolist())

    def maximum(
        self, ranks: tuple[int, ...], values: Sequence[float], /
    ) -> list[float]:
        numbers = self.numbers(values)
        with self._using(ranks, "the largest logits of QK-clip") as group:
            group.all_reduce(numbers, core.ReduceOp.MAX, True).wait()
        return list(numbers.tolist())

    def send_to_replicas(
        self, name: str, tensor: paddle.Tensor, ranks: tuple[int, ...], source: int
    ) -> None:
        """`source` is a position in `ranks`."""
        with self._using(ranks, f"the broadcast of {name!r}") as group:
            group.broadcast(tensor, source, True).wait()

    def gather(
        self, ranks: tuple[int, ...], name: str, tensor: paddle.Tensor
    ) -> list[NDArray[Any]]:
        """These ranks' tensors, which have one shape and type."""
        own = to_numpy(tensor)
        wire = paddle.to_tensor(own.reshape(-1).view(np.uint8), place=self.place)
        joined = paddle.empty([len(ranks) * own.nbytes], "uint8").to(self.place)
        if own.size:
            with self._using(ranks, f"the gathering of {name!r}") as group:
                group.all_gather_into_tensor(joined, wire, True).wait()
        return list(joined.numpy().view(own.dtype).reshape(len(ranks), *own.shape))

    def broadcast_tensors(
        self, name: str, tensors: Sequence[paddle.Tensor], replicas: tuple[int, ...], /
    ) -> list[paddle.Tensor | None]:
        # Paddle's gloo ends the process for some types.
        own = list(map(to_numpy, tensors))
        raw = np.concatenate([array.reshape(-1).view(np.uint8) for array in own])
        wire = paddle.to_tensor(raw, place=self.place)
        self.send_to_replicas(name, wire, replicas, 0)
        runs = np.split(
            wire.numpy(), np.cumsum([array.nbytes for array in own[:-1]], dtype=int)
        )
        return [
            None
            if run.tobytes() == array.tobytes()
            else from_numpy(run.copy().view(array.dtype).reshape(array.shape))
            for array, run in zip(own, runs, strict=True)
        ]

    def broadcast(self, value: object, source: int, /) -> Any:  # noqa: ANN401
        # broadcast_object_list takes its source for a rank of the group and of the job.
        return self.all_gather(value if self.rank == source else None)[source]

    def numbers(self, values: Sequence[float] | float, /) -> paddle.Tensor:
        return paddle.to_tensor(values, dtype="float64", place=self.place)

    def write_numbers(self, vector: paddle.Tensor, values: Sequence[float], /) -> None:
        paddle.assign(self.numbers(values), vector)

    def scalar(self, value: float, /) -> object:
        return value if self.place.is_cpu_place() else self.numbers(value)


def _exchange(messages: Sequence[Transfer]) -> object:
    """They share one stream, so the last one's end is that of all."""
    group = messages[0].group
    group._start_coalescing()
    tasks = [getattr(group, m.kind)(view_of(m.output), m.peer, False) for m in messages]
    group._end_coalescing(tasks)
    return tasks[-1]


def _start(transfer: Transfer, place: paddle.CPUPlace) -> object:
    group, kind = transfer.group, transfer.kind
    if transfer.output.shape == (0,):
        if place.is_cpu_place():
            return group.barrier()
        # NCCL's own barrier would stop the host.
        token = paddle.zeros([1], "float32", device=place)
        return group.all_reduce(token, core.ReduceOp.SUM, False)
    source, result = map(view_of, (transfer.input, transfer.output))
    if kind == "broadcast":
        return group.broadcast(result, transfer.peer, False)
    if kind == "all_gather":
        return group.all_gather_into_tensor(result, source, False)
    if kind == "all_to_all":
        if not place.is_cpu_place():
            return group.all_to_all_tensor(result, source, False)
        # Gloo has none, and runs each call to its end.
        for root, part in enumerate(result.reshape([group.size(), -1])):
            task = group.scatter_tensor(part, source, root, True)
        return task
    op = getattr(core.ReduceOp, transfer.reduction.upper())
    if kind == "reduce_scatter":
        return group.reduce_scatter_tensor(result, source, op, False)
    if kind not in ("reduce", "all_reduce"):
        raise Error(f"the step has no {kind} on Paddle")
    # Gloo would round 16-bit floats at each rank.
    is_widened = (
        place.is_cpu_place() and result.element_size() == 2 and group.size() > 2
    )
    total = result.astype("float32") if is_widened else result
    if kind == "reduce":
        task = group.reduce(total, transfer.peer, op, False)
    else:
        task = group.all_reduce(total, op, False)
    if is_widened:
        task.wait()
        paddle.assign(total.astype(result.dtype), result)
    return task
