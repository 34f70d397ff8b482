# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Lets one rank alone read the whole optimizer state, as trainers do to save it.

The state changes only in calls that all ranks make. Between those, each rank serves its
shard from a thread. It goes on doing so until its replicas have finished too, or hands
the shard to the first of those if its own process ends before.
"""

import contextlib
import math
import multiprocessing.util
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from io import BufferedRWPair
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dtopt._runtime import Buffer
from dtopt.diagnostics import Error
from dtopt.runtime.job import LiveParam

from . import server

Array = NDArray[Any]
Pieces = list[tuple[str, int, Any]]
"""For each piece: the state's name, its first element, and its buffer or array."""

_TYPES = {"f32": np.float32, "f64": np.float64, "bf16": np.int16, "i16": np.int16}
_SECONDS_BETWEEN_POLLS = 0.1
_SECONDS_FOR_STATUS = 2.0
# Ranks that end at about the same time need hand nothing over.
_SECONDS_BEFORE_HANDOVER = 3.0
# A successor's kernel accepts at once, however busy that is, unless the link is lost.
_SECONDS_TO_REACH = 4.0


class Shards:
    """All ranks make it together. `to_host` reads a buffer, from any thread.

    They listen for each other only if `is_shared` on all.
    """

    def __init__(
        self,
        host: server.ServingHost,
        params: Sequence[LiveParam],
        replicas: Sequence[Sequence[int]],
        to_host: Callable[[Buffer], Array] = np.from_dlpack,
        is_shared: bool = True,
    ) -> None:
        self._rank, self._world_size = host.rank, host.world_size
        self._host: server.ServingHost | None = host
        self._time_limit = host.time_limit
        self._to_host: Callable[[Any], Array] = to_host
        self._pieces: dict[str, Pieces] = {
            live.name: [
                (key, first, run.for_numpy())
                for key, state in live.states.items()
                for first, run in state.runs.items()
            ]
            for live in params
        }
        self._replicas = {p.name: r for p, r in zip(params, replicas, strict=True)}
        self._changes, self._changed = 0, threading.Condition()
        self._readers = set().union(*set(replicas)) - {host.rank}
        # By the rank that has ended, and how often its state had changed.
        self._handed_over: dict[tuple[int, int], dict[str, Pieces]] = {}
        self.is_finished = False
        self._addresses: list[server.Address] = []
        if host.world_size > 1 and is_shared:
            self._addresses = server.register(host, self._answer, self._time_limit)
            _serve_until_exit(self)

    @property
    def is_fresh(self) -> bool:
        """Whether all state is still zero."""
        return self._changes == 0

    def _current_limit(self) -> float | None:
        return self._host.time_limit if self._host else self._time_limit

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Locks the state. A collective must come first, so that no rank is reading."""
        with self._changed:
            try:
                yield
            finally:
                self._changes += 1
                self._time_limit = self._current_limit()
                self._changed.notify_all()

    def fetch(self, params: Sequence[LiveParam]) -> list[dict[str, Array]]:
        """The whole state of each, flat, with bf16 as its bits."""
        wholes, names = {}, defaultdict(list)
        for live in params:
            wholes[live.name] = {
                key: np.zeros(state.size, _TYPES[state.dtype])
                for key, state in live.states.items()
            }
            for rank in self._replicas[live.name]:
                names[rank].append(live.name)
        own, size = self._rank, self._world_size
        # Staggered, so that ranks that all ask at once do not queue at one server.
        for rank in sorted(names, key=lambda rank: (rank - own) % size):
            for name, pieces in self._shard_of(rank, names[rank]).items():
                for key, first, part in pieces:
                    wholes[name][key][first : first + len(part)] = part
        return list(wholes.values())

    def _shard_of(self, rank: int, names: Sequence[str]) -> dict[str, Pieces]:
        if rank == self._rank:
            return dict(self._on_host(names))
        address = self._addresses[rank]
        request = {"kind": "fetch", "changes": self._changes, "names": names}
        try:
            with server.ask(address, request, self._current_limit()) as stream:
                if not server.read(stream):
                    raise ConnectionError("it is at another step")
                return _receive(stream, len(names))
        except OSError as error:
            handed_over = self._handed_over.get((rank, self._changes), {})
            if handed_over.keys() >= set(names):
                return {name: handed_over[name] for name in names}
            raise Error(
                f"cannot get rank {rank}'s shard of the optimizer state from "
                f"{address.host} port {address.port}: {error}. If that rank has "
                "failed, go on from the last checkpoint"
            ) from None

    def _on_host(self, names: Iterable[str]) -> Iterator[tuple[str, Pieces]]:
        for name in names:
            pieces = self._pieces[name]
            yield name, [(key, at, self._to_host(run)) for key, at, run in pieces]

    def _answer(self, request: Mapping[str, Any], stream: BufferedRWPair) -> None:
        if request["kind"] == "status":
            server.write(stream, self.is_finished)
        elif request["kind"] == "inherit":
            shard = _receive(stream, request["count"])
            self._handed_over[request["rank"], request["changes"]] = shard
            server.write(stream, True)
        else:
            with self._changed:
                # The rank that asks may have left the step before this one has.
                self._changed.wait_for(
                    lambda: self._changes >= request["changes"], self._time_limit
                )
                server.write(stream, is_current := self._changes == request["changes"])
                _send(stream, self._on_host(request["names"] if is_current else ()))

    def finish(self) -> None:
        """Lets go of the job's memory. A copy stays while replicas may ask for it."""
        with self._changed:
            is_needed = self in _serving and self._readers and not self.is_fresh
            self._pieces = {
                name: [(key, at, array.copy()) for key, at, array in pieces]
                for name, pieces in self._on_host(self._pieces if is_needed else ())
            }
            self._to_host, self.is_finished = np.asarray, True
            # If a daemon thread destroyed its process groups while Python exits, the
            # process would abort.
            self._host = None
        # Python starts no thread once it is exiting, and `_at_exit` then does the same.
        if self in _serving and threading.main_thread().is_alive():
            threading.Thread(target=self.linger, name="dtopt", daemon=True).start()

    def _may_read(self, rank: int) -> bool:
        try:
            request = {"kind": "status"}
            with server.ask(
                self._addresses[rank], request, _SECONDS_FOR_STATUS
            ) as stream:
                return not server.read(stream)
        except OSError as error:
            return isinstance(error, TimeoutError)

    def linger(self, deadline: float = math.inf) -> None:
        """Serves the shard until its replicas have finished, or until the deadline."""
        pause = _SECONDS_BETWEEN_POLLS
        for rank in sorted(self._readers) if not self.is_fresh else ():
            while self._may_read(rank):
                if time.monotonic() + pause > deadline:
                    return
                time.sleep(pause)
                pause = min(1.2 * pause, 1.0)
        server.unregister(self._addresses[self._rank])
        _serving.discard(self)

    def hand_over(self) -> None:
        """Gives each piece to the first of its replicas that has not finished."""
        successors = {
            replicas: next(
                filter(self._may_read, sorted(self._readers & {*replicas})), None
            )
            for replicas in set(self._replicas.values())
        }
        for successor in {rank for rank in successors.values() if rank is not None}:
            names = [
                n
                for n, ranks in self._replicas.items()
                if successors[ranks] == successor
            ]
            request = {"kind": "inherit", "rank": self._rank}
            request |= {"changes": self._changes, "count": len(names)}
            with (
                contextlib.suppress(OSError),
                server.ask(
                    self._addresses[successor],
                    request,
                    self._time_limit,
                    _SECONDS_TO_REACH,
                ) as stream,
            ):
                _send(stream, self._on_host(names))
                server.read(stream)


def _send(stream: BufferedRWPair, shard: Iterable[tuple[str, Pieces]]) -> None:
    for name, pieces in shard:
        forms = [(key, at, len(array), array.dtype.str) for key, at, array in pieces]
        server.write(stream, [name, forms])
        stream.writelines(array.data for *_, array in pieces)
    stream.flush()


def _receive(stream: BufferedRWPair, count: int) -> dict[str, Pieces]:
    shard: dict[str, Pieces] = {}
    for _ in range(count):
        name, forms = server.read(stream)
        shard[name] = [(key, at, np.empty(*form)) for key, at, *form in forms]
        for *_, array in shard[name]:
            if stream.readinto(array.data) != array.nbytes:
                raise ConnectionError("it has closed the connection")
    return shard


_serving: set[Shards] = set()
_exit_hook: multiprocessing.util.Finalize | None = None


def _serve_until_exit(shards: Shards) -> None:
    global _exit_hook  # noqa: PLW0603
    _serving.add(shards)
    if _exit_hook is None:
        # Unlike atexit, this also runs in the ranks that multiprocessing has forked.
        _exit_hook = multiprocessing.util.Finalize(None, _at_exit, exitpriority=0)


def _at_exit() -> None:
    """Another rank may yet save at the end of its script, unless the job has failed."""
    raised = sys.exc_info()[1] or getattr(sys, "last_value", None)
    if raised is not None and not isinstance(raised, SystemExit):
        return
    deadline = time.monotonic() + _SECONDS_BEFORE_HANDOVER
    serving = list(_serving)
    for shards in serving:
        shards.is_finished = True
    for shards in serving:
        shards.linger(deadline)
        if shards in _serving:
            shards.hand_over()


def _forget_parent() -> None:
    global _exit_hook  # noqa: PLW0603
    _serving.clear()
    _exit_hook = None


os.register_at_fork(after_in_child=_forget_parent)
