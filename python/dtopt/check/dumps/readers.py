# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Reads dumps in other processes, which is faster, and contains what a pickle does.

A few bytes of one can ask for all the memory there is, overflow the stack, or share
their parts so often that hashing them never ends.
"""

import multiprocessing
import os
import resource
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from dtopt.inputs import InputError, reading
from dtopt.support import progress

from .entries import Dump, read_dump

_MAX_READERS = 16
# What one dump may take: a fixed part, and a part for each of its bytes.
_MEMORY = 2**28, 64
_CPU_SECONDS = 2.0, 2e-6


@contextmanager
def _bounded(size: int) -> Iterator[None]:
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limit = pages * resource.getpagesize() + _MEMORY[0] + _MEMORY[1] * size
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if soft == resource.RLIM_INFINITY or limit < soft:
        resource.setrlimit(resource.RLIMIT_AS, (limit, hard))
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS[0] + _CPU_SECONDS[1] * size)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))


def _serve(paths: Sequence[Path], results: Connection, other_end: Connection) -> None:
    # So that sending fails once the parent is gone.
    other_end.close()
    # A handler in Python would not run while the unpickler does.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    with suppress(BrokenPipeError):
        for path in paths:
            try:
                with reading(path), _bounded(path.stat().st_size):
                    dump = read_dump(path)
            except InputError as refusal:
                results.send(refusal)
                return
            results.send(dump)


def _start(paths: Sequence[Path], stack: ExitStack) -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    reader = context.Process(target=_serve, args=(paths, theirs, ours))
    # The reader keeps Ctrl-C blocked, and this process ends it instead.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        stack.enter_context(ours)
        with theirs:
            reader.start()
        stack.callback(reader.join)
        stack.callback(reader.kill)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    return reader, ours


def _receive(reader: BaseProcess, results: Connection, path: Path) -> Dump:
    try:
        dump: Dump | InputError = results.recv()
    except (EOFError, OSError):
        reader.join()
        is_slow = reader.exitcode == -signal.SIGPROF
        why = "it takes far too long for its size" if is_slow else "its reader crashed"
        raise InputError(f"this dump cannot be read: {why}", path) from None
    if isinstance(dump, InputError):
        raise dump
    return dump


def read_all(paths: dict[int, Path]) -> dict[int, Dump]:
    count = min(len(paths), len(os.sched_getaffinity(0)), _MAX_READERS)
    files = list(paths.values())
    dumps: dict[int, Dump] = {}
    # Each dump lists the whole world, and one copy is enough.
    lists: dict[tuple[int, ...], tuple[int, ...]] = {}
    with ExitStack() as stack:
        readers = [_start(files[first::count], stack) for first in range(count)]
        with progress.task("reading dumps", len(paths)) as task:
            for (rank, path), reader in zip(paths.items(), cycle(readers)):
                dump = dumps[rank] = _receive(*reader, path)
                for name, members in dump.members.items():
                    dump.members[name] = lists.setdefault(members, members)
                task.update()
    return dumps
