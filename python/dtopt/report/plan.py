# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The plan report, as docs/plan.md describes it."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from dtopt.inputs import MAX_RANKS
from dtopt.report.schema import SchemaError
from dtopt.syntax import FLOAT8_TYPES

_BYTES = {
    **{"f16": 2, "bf16": 2, "f32": 4, "f64": 8},
    **dict.fromkeys([*FLOAT8_TYPES, "i1"], 1),
    **{f"{kind}{8 * size}": size for kind in ("i", "ui") for size in (1, 2, 4, 8)},
}


@dataclass
class Matrix:
    param: str
    shape: list[int]
    owners: list[int]
    slices: str | None = None
    route: str | None = None
    team: int = 1
    spread: int = 1


@dataclass
class Slot:
    param: str
    offset: int
    elements: int
    shape: list[int] | None = None
    """Only a sharded tensor has this and the rest. `elements` is then a shard's."""
    shard_shape: list[int] | None = None
    shards: int = 1


@dataclass
class Bucket:
    name: str | None
    color: str | None
    optimizer: str | None
    type: str
    grad_type: str | None
    replicas: int
    shards: int
    divisor: float
    elements: int
    slots: list[Slot]
    state_type: str | None = None
    state_bytes_per_element: int | None = None
    """Earlier releases wrote neither."""
    host_storage: bool = False

    def __post_init__(self) -> None:
        if self.type not in _BYTES:
            raise SchemaError(f"is none of {', '.join(_BYTES)}", "type")

    @property
    def bytes(self) -> int:
        """Of its parameters."""
        return self.elements * _BYTES[self.type]


@dataclass
class State:
    """What a rule keeps for the tensors of one type, master copies included."""

    optimizer: str
    type: str
    state_type: str
    bytes_per_element: int
    tensors: int


@dataclass
class Memory:
    first_rank: int
    rank_count: int
    parameters: int
    gradients: int
    state: int
    scratch: int
    total: int


@dataclass
class Figures:
    work: float
    bytes_sent: float
    memory: float
    seconds: float


@dataclass
class Load(Figures):
    rank_count: int
    ranks: list[list[int]]
    """Runs of [first, count, stride]."""


@dataclass
class Partition(Figures):
    loads: list[Load]

    def rows_by_rank(self, ranks: int) -> "array[int]":
        """Each rank's index into `loads`."""
        rows = array("i", [-1]) * ranks
        for row, load in enumerate(self.loads):
            for first, count, stride in load.ranks:
                span = slice(first, first + count * max(stride, 1), max(stride, 1))
                rows[span] = array("i", [row]) * count
        return rows

    def check(self, ranks: int, name: str) -> None:
        runs = [run for load in self.loads for run in load.ranks]
        if (
            any(len(run) != 3 or run[1] < 1 for run in runs)
            or any(a + (count - 1) * max(step, 1) >= ranks for a, count, step in runs)
            or any(o.rank_count != sum(run[1] for run in o.ranks) for o in self.loads)
            or sum(run[1] for run in runs) != ranks
            or -1 in self.rows_by_rank(ranks)
        ):
            raise SchemaError("must have each rank once", "balance", name, "loads")


@dataclass
class Balance:
    plan: Partition
    classic: Partition
    lower_bound: Figures
    distance: Figures
    largest_first: Partition | None = None


@dataclass
class CostModel:
    machine: str


@dataclass
class Unsharded:
    """The largest layer that FSDP gathers. The importer adds it to the plan."""

    layer: str
    parameters: int
    gradients: int

    @property
    def total(self) -> int:
        return self.parameters + self.gradients


@dataclass
class Plan:
    target: str
    partition: str
    comm_buffer_mb: float
    ranks: int
    memory: list[Memory]
    buckets: list[Bucket]
    matrices: list[Matrix] = field(default_factory=list)
    balance: Balance | None = None
    """The first release wrote none."""
    cost_model: CostModel | None = None
    unsharded: Unsharded | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.ranks <= MAX_RANKS:
            raise SchemaError("is out of range", "ranks")
        if sum(need.rank_count for need in self.memory) != self.ranks:
            raise SchemaError("must have each rank once", "memory")
        if self.balance:
            self.balance.plan.check(self.ranks, "plan")
            self.balance.classic.check(self.ranks, "classic")

    @property
    def peak(self) -> Memory:
        return max(self.memory, key=lambda need: need.total)

    @property
    def states(self) -> list[State]:
        counts: Counter[tuple[str, str, str, int]] = Counter()
        for b in self.buckets:
            if b.optimizer and b.state_type and b.state_bytes_per_element is not None:
                kind = b.optimizer, b.type, b.state_type, b.state_bytes_per_element
                counts[kind] += len(b.slots)
        return [State(*kind, tensors) for kind, tensors in counts.items()]

    @property
    def tensors(self) -> int:
        return sum(len(bucket.slots) for bucket in self.buckets)

    @cached_property
    def sharded(self) -> dict[str, Slot]:
        return {s.param: s for b in self.buckets for s in b.slots if s.shards > 1}

    @property
    def is_hosted(self) -> bool:
        return any(bucket.host_storage for bucket in self.buckets)

    @cached_property
    def ownerless(self) -> set[str]:
        """Sharded or hosted tensors whose holders all keep state for what they hold."""
        return {
            slot.param
            for bucket in self.buckets
            for slot in bucket.slots
            if bucket.shards == 1 and (bucket.host_storage or slot.shards > 1)
        }

    @property
    def has_baselines(self) -> bool:
        """Whether there are owners to choose, so that the baseline partitions apply."""
        return not self.ownerless or any(bucket.shards > 1 for bucket in self.buckets)

    @cached_property
    def _matrices_per_row(self) -> dict[str, float]:
        """A stack that is cut along dimension 0 has rows for one rank's layers."""
        listed: Counter[str] = Counter()
        for matrix in self.matrices:
            listed[matrix.param] += math.prod(matrix.shape[:2])
        return {
            name: slot.shape[0] / slot.shard_shape[0]
            for name, slot in self.sharded.items()
            if slot.shape and slot.shard_shape and slot.shard_shape[0]
            if listed[name] < math.prod(slot.shape[:3])
        }

    def count_matrices(self, rows: Iterable[Matrix]) -> int:
        return round(sum(self._matrices_per_row.get(row.param, 1) for row in rows))
