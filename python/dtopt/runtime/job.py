# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Runs a compiled module in this process."""

import ctypes
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from dtopt import _runtime
from dtopt._runtime import Buffer, Transfer
from dtopt.compiler.module import Compiled
from dtopt.diagnostics import Error
from dtopt.runtime.control_channel import open_control_channel, watched

Path = str | os.PathLike[str]


class Communicator(Protocol):
    """How a job reaches the other ranks. What it raises ends the job.

    It limits its own waits, and may have two more attributes: that `time_limit`, in
    seconds, which may change, and a `store` with torch.distributed.Store's add, set and
    get. Through the store, ranks tell each other of faults and find who is missing.

    On a GPU, its work must run in the order of the calls, across groups too. If it has
    a true `follows_streams`, and works on each transfer's `stream`, the job sees to it.
    """

    rank: int
    world_size: int

    def create_group(self, ranks: tuple[int, ...], /) -> object:
        """Only the members call this, and all ranks make their groups in one order.

        `ranks` are in position order. Transfers have the result as their `group`.
        """

    def start(self, transfers: Sequence[Transfer], /) -> object:
        """Starts a batch after the device's work so far, and gives a request."""

    def wait(self, request: Any, /) -> None:  # noqa: ANN401
        """Puts the device's later work after the request's end."""


class Alone:
    """The communicator of a mesh of one rank."""

    rank, world_size = 0, 1

    def create_group(self, ranks: tuple[int, ...], /) -> object:
        return ranks

    def start(self, transfers: Sequence[Transfer], /) -> object:
        sent = [transfer.input for transfer in transfers if transfer.kind == "send"]
        for transfer in transfers:
            source = sent.pop(0) if transfer.kind == "recv" else transfer.input
            if source.address == transfer.output.address:
                continue
            if source.__dlpack_device__()[0] != 1:
                raise Error("a module that moves tensors on a GPU needs a communicator")
            bits = max(int(source.dtype.lstrip("bfi")), 8)
            size = source.shape[0] * bits // 8
            ctypes.memmove(transfer.output.address, source.address, size)
        return None

    def wait(self, request: object, /) -> None:
        pass


@dataclass(frozen=True)
class Piece:
    """A run of a parameter's elements, in row-major order, and their state."""

    first: int
    count: int
    state: Mapping[str, Buffer]
    """Only those of the parameter's shape."""


@dataclass(frozen=True)
class LiveState:
    """One state tensor of any shape, or the master copy."""

    size: int
    dtype: str
    """A master copy of "i16" has only the lower halves."""
    runs: Mapping[int, Buffer]
    """What this rank keeps of it, by the first element in row-major order."""


@dataclass(frozen=True)
class Shard:
    """Where this rank's elements lie in the whole tensor."""

    whole: tuple[int, ...]
    origin: tuple[int, ...]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class LiveParam:
    """A parameter in a job.

    Its buffers are None where the rank has none, and in the host's storage.
    """

    index: int
    name: str
    data: Buffer | None
    gradient: Buffer | None
    is_first_owner: bool
    """Set on one of the replicas that keep the same pieces."""
    instance: int
    instance_count: int
    """How many `sync` instances have a tensor of this name."""
    factors: Buffer | None
    """With `rescale`: what the next step multiplies the new value by."""
    shard: Shard
    pieces: tuple[Piece, ...]
    """What this rank keeps the optimizer state of."""
    states: Mapping[str, LiveState]
    """By their names in a checkpoint."""


class Job:
    """One rank's part of a compiled module. All ranks make it together.

    Parameters, gradients and state start as zero. For target=cuda, `device` is the
    GPU's number, `stream` a CUstream to work on (0 is the default stream), and
    `allocate` gives that many zeroed bytes as an i8 tensor, to work in. Use the job's
    buffers and `allocate` on that stream.

    For target=cpu, `multiply(left, right, addend, result, *, transposes, alpha, beta,
    is_symmetric)` runs batched bf16 GEMMs; see dtopt_product.
    """

    def __init__(
        self,
        compiled: Compiled,
        communicator: Communicator | None = None,
        *,
        device: int = 0,
        stream: int = 0,
        allocate: Callable[[int], object] | None = None,
        multiply: Callable[..., None] | None = None,
    ) -> None:
        self._locating_errors = compiled.locating_errors
        self._communicator = communicator = communicator or Alone()
        self._open_control_channel()
        with self._among_ranks():
            self._job = _runtime.Job(
                os.fsencode(compiled.library),
                compiled.target,
                communicator,
                self._channel,
                device,
                stream,
                allocate,
                multiply,
            )
        self.params: dict[str, LiveParam] = {}
        for index, described in enumerate(self._job.describe_params()):
            *fields, shard, pieces, states = described
            fields.append(Shard(*shard))
            fields.append(tuple(Piece(*piece) for piece in pieces))
            fields.append({name: LiveState(*rest) for name, *rest in states})
            self.params[fields[0]] = LiveParam(index, *fields)

    def _open_control_channel(self) -> None:
        rank, size = self._communicator.rank, self._communicator.world_size
        store = getattr(self._communicator, "store", None)
        limit = getattr(self._communicator, "time_limit", None)
        self._channel, _ = open_control_channel(self, store, rank, size, limit)
        self._retire_groups: Callable[[], None] = lambda: None
        if admit := getattr(self._communicator, "_admit", None):
            self._retire_groups = admit(self, partial(watched, self._channel))

    def _follow_time_limit(self) -> None:
        if limit := getattr(self._communicator, "time_limit", None):
            self._channel.set_limit(limit)

    @contextmanager
    def _among_ranks(self) -> Iterator[None]:
        self._follow_time_limit()
        try:
            with self._locating_errors():
                yield
        except BaseException:
            self._retire_groups()
            raise

    @property
    def memory(self) -> int:
        """The bytes of this rank's parameters, gradients, state and scratch."""
        return self._job.memory()

    def call(self, program: str, *arguments: object) -> list[Buffer]:
        """Arguments are numbers, or tensors that DLPack can pass; none is copied."""
        with self._among_ranks():
            return self._job.call(program, *arguments)

    def synchronize(self) -> None:
        """Waits for the device, and raises any fault of the calls so far."""
        with self._among_ranks():
            self._job.synchronize()

    def set_checks(self, are_on: bool) -> None:
        """Has each call compare uniform arguments, replicas and message types.

        All ranks call this together. They start on if DTOPT_CHECK is 1.
        """
        with self._among_ranks():
            self._job.set_checks(are_on)

    def set_storage(
        self, data: Mapping[str, int], gradients: Mapping[str, int] | None = None
    ) -> None:
        """Takes the addresses of the parameters in the host's storage, by their names.

        The dense, row-major tensors there must last through the calls that follow.
        """
        self._job.set_storage(
            [data.get(name, 0) for name in self.params],
            None if gradients is None else [gradients.get(n, 0) for n in self.params],
        )

    def written(self, name: str) -> None:
        """Refreshes the master copy of a parameter that has been written."""
        self._job.param_written(self.params[name].index)

    def set(self, rule: str, **settings: float) -> None:
        """Changes settings such as beta1. All ranks must give the same values."""
        for setting, value in settings.items():
            self._job.set(rule, setting, value)

    def set_tunings(self, tunings: Mapping[str, int]) -> None:
        """Gives parameters a tuning each, which is a number below their count.

        Those of one tuning have one rule, and their own copy of its present settings.
        """
        self._job.set_tunings([tunings.get(name, -1) for name in self.params])

    def tune(self, changes: Sequence[tuple[int, str, float]]) -> None:
        """As `set`. Each is a tuning that this rank holds, a setting and its value."""
        self._job.tune(changes)

    def scale_rates(self, factors: Any) -> None:  # noqa: ANN401
        """Later steps multiply each tuning's rate by its item of this f64 vector.

        It lies on the job's device, and is not copied.
        """
        self._job.scale_rates(factors, factors.shape[0])

    def mark_unused(self, names: Iterable[str]) -> list[str]:
        """All ranks call this. The next call skips what is unused on all replicas.

        It returns the `names` that will be skipped.
        """
        asked = [self.params[name] for name in names]
        flags = bytearray(len(self.params))
        for param in asked:
            flags[param.index] = 1
        with self._among_ranks():
            agreed = self._job.mark_unused(bytes(flags))
        return [param.name for param in asked if agreed[param.index]]

    def repeat_unused(self) -> None:
        """As the last `mark_unused` again, if all ranks do so. Nothing is sent."""
        with self._among_ranks():
            self._job.repeat_unused()

    def overlap_params(self, is_on: bool) -> None:
        """Lets calls return while parameters are in flight.

        Touch one only after `await_param` or `synchronize`.
        """
        self._job.overlap_params(is_on)

    def await_param(self, name: str) -> None:
        """Waits for the all-gather of its bucket. A rank may call this alone."""
        with self._among_ranks():
            self._job.await_param(self.params[name].index)

    def mark_final(self, name: str) -> None:
        """Promises not to touch a gradient until the next call has synced it."""
        self._job.mark_final(self.params[name].index)

    def mark_all_final(self) -> None:
        """Starts the other buckets. If any rank calls `mark_final`, all call this."""
        with self._among_ranks():
            self._job.mark_all_final()

    def expect_order(self, times: Mapping[str, int]) -> None:
        """Says when gradients become final, alike on all ranks. Others come last."""
        last = max(times.values(), default=0) + 1
        self._job.expect_order([times.get(name, last) for name in self.params])

    def step_counts(self) -> dict[str, int]:
        """The steps that each parameter has taken; 0 if it is not held."""
        return dict(zip(self.params, self._job.step_counts(), strict=True))

    def set_step_counts(self, counts: Mapping[str, int]) -> None:
        """Parameters that are not named get 0."""
        self._job.set_step_counts([counts.get(name, 0) for name in self.params])

    def save(self, path: Path, notes: Mapping[str, str] | None = None) -> None:
        """All ranks write one checkpoint together. `read_note` gives a note back."""
        with self._among_ranks():
            self._job.save(_encode(path), dict(notes or {}))

    def load(self, path: Path) -> None:
        """All ranks read a checkpoint together. If it is refused, nothing changes."""
        with self._among_ranks():
            self._job.load(_encode(path))

    def start_profile(self) -> None:
        self._job.start_profile()

    def finish_profile(self) -> dict[str, Any]:
        """The calls since start_profile, as a Chrome trace."""
        return dict(json.loads(self._job.finish_profile()))


def read_note(path: Path, key: str) -> str | None:
    """A note of a checkpoint, if it has one under this key."""
    return read_notes(path).get(key)


def read_notes(path: Path) -> dict[str, str]:
    """All notes of a checkpoint."""
    return _runtime.read_notes(_encode(path))


def _encode(path: Path) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"{path!r} has a null character")
    return encoded
