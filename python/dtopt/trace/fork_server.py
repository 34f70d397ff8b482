# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Forks ranks, and reports their process IDs and exit codes to the supervisor.

A process's hash seed is fixed when Python starts, so each seed has a fork server.
"""

import faulthandler
import gc
import importlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterable
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NamedTuple, NoReturn

from .record import Request
from .running import command_to_call

# Each seed costs an import of PyTorch.
_MAX_SEEDS = 8
# With more ranks than this, it pays to import once what most scripts need.
_FEW_RANKS = 2


class Connections(NamedTuple):
    """The supervisor's ends of its connections."""

    ranks: list[Connection]
    fork_servers: list[Connection]


def _fork_ranks(
    folder: Path, reports: Connection, ranks: dict[int, Connection]
) -> NoReturn:
    import torch

    from . import rank as rank_process

    request: Request = pickle.loads((folder / "request").read_bytes())
    torch.set_num_threads(1)
    if len(ranks) > _FEW_RANKS:
        importlib.import_module("torch._dynamo")
    # A rank's garbage collector would touch, and so copy, every inherited page.
    gc.freeze()
    children = {}
    for rank in list(ranks):
        own = ranks.pop(rank)
        process = os.fork()
        if process == 0:
            try:
                _close([reports, *ranks.values()])
                stack = os.open(folder / f"stack{rank}", os.O_CREAT | os.O_WRONLY)
                faulthandler.register(signal.SIGUSR2, stack, all_threads=False)
                # PyTorch renews its pool on the first use after a fork, and aborts
                # if autograd's threads race for that.
                torch.set_num_threads(1)
                rank_process.run(request, rank, own)
            finally:
                os._exit(1)
        own.close()
        children[process] = rank
    reports.send({rank: process for process, rank in children.items()})
    while children:
        process, status = os.wait()
        if process in children:
            reports.send((children.pop(process), os.waitstatus_to_exitcode(status)))
    os._exit(0)


def _close(connections: Iterable[Connection]) -> None:
    for connection in connections:
        connection.close()


def main(folder: Path) -> NoReturn:
    """Further arguments: the descriptor for reports, then each rank and its own."""
    reports, *pairs = map(int, sys.argv[3:])
    for descriptor in [reports, *pairs[1::2]]:
        os.set_inheritable(descriptor, False)
    ranks: dict[int, Connection] = {
        r: Connection(d) for r, d in zip(pairs[::2], pairs[1::2], strict=True)
    }
    _fork_ranks(folder, Connection(reports), ranks)


def start(folder: Path, request: Request) -> Connections:
    """The first server is a fork of this process, and shares its import of PyTorch."""
    world = request.ranks
    seeds = 1 if request.shares_hash_seed else min(world, _MAX_SEEDS)
    ours: dict[int, Connection] = {}
    fork_servers = []
    for first in reversed(range(seeds)):
        if first == 0:
            importlib.import_module("dtopt.trace.rank")
        theirs = {}
        for rank in range(first, world, seeds):
            ours[rank], theirs[rank] = Pipe()
        listener, reports = Pipe(duplex=False)
        fork_servers.append(listener)
        if first:
            pairs = [n for rank, own in theirs.items() for n in (rank, own.fileno())]
            subprocess.Popen(
                command_to_call(__name__, folder, reports.fileno(), *pairs),
                stdin=subprocess.DEVNULL,
                env={**os.environ, "PYTHONHASHSEED": str(first + 1)},
                pass_fds=[reports.fileno(), *pairs[1::2]],
            )
        elif os.fork() == 0:
            try:
                _close([*ours.values(), *fork_servers])
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                _fork_ranks(folder, reports, theirs)
            finally:
                os._exit(1)
        _close([reports, *theirs.values()])
    return Connections([ours[rank] for rank in range(world)], fork_servers)
