# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Runs the router for the ranks until none can go on, and records how each ended."""

import os
import re
import selectors
import shutil
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from dtopt.check.frames import find_site

from .fork_server import Connections
from .record import Ending, RankRecord, Reply, Request
from .router import RankState, Router

# Made-up values serve only to see which calls come next.
_MADE_UP_SECONDS = 5.0
_MADE_UP_CALLS = 1000
_TICK_SECONDS = 0.2
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


def _answer(connection: Connection, reply: Reply) -> None:
    # If the rank has died, that shows in its exit status.
    with suppress(OSError):
        connection.send(reply)


class _Supervisor:
    def __init__(
        self, request: Request, folder: Path, connections: Connections
    ) -> None:
        self.request = request
        self.folder = folder
        self.connections = connections.ranks
        self.states = [RankState(partial(_answer, one)) for one in connections.ranks]
        self.router = Router(self.states)
        self.selector = selectors.DefaultSelector()
        for rank, connection in enumerate(connections.ranks):
            self.selector.register(connection, selectors.EVENT_READ, rank)
        self.processes: dict[int, int] = {}
        for fork_server in connections.fork_servers:
            self.processes |= fork_server.recv()
            self.selector.register(fork_server, selectors.EVENT_READ, fork_server)

    def signal(self, rank: int, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.processes[rank], number)

    def end(self, rank: int, ending: Ending) -> None:
        self.states[rank].record.ending = ending
        self.states[rank].blocked = None
        with suppress(KeyError):
            self.selector.unregister(self.connections[rank])

    def serve(self, rank: int) -> bool:
        """Handles one message. Tells whether there was one."""
        try:
            message: tuple[Any, ...] = self.connections[rank].recv()
        except (EOFError, OSError):
            with suppress(KeyError):
                self.selector.unregister(self.connections[rank])
            return False
        verb, *arguments = message
        record = self.states[rank].record
        if verb == "end":
            self.end(rank, *arguments)
        elif verb == "group":
            if not record.made_up:
                record.groups.append((arguments[0], arguments[1]))
        elif verb == "bind":
            if not record.made_up:
                record.bindings += arguments
        elif verb == "save":
            [record.saved_from] = arguments
        elif verb == "feature":
            record.features.update(arguments)
        else:
            router = self.router
            handlers = {"post": router.post, "wait": router.wait, "poll": router.poll}
            handle: Any = handlers.get(verb, router.ask_store)
            handle(rank, *arguments)
        return True

    def reap(self, fork_server: Connection) -> None:
        """Records the end of a rank that exited without reporting it."""
        try:
            rank, code = fork_server.recv()
        except EOFError:
            self.selector.unregister(fork_server)
            return
        record, connection = self.states[rank].record, self.connections[rank]
        while not record.ending and connection.poll() and self.serve(rank):
            pass
        cause = f"was ended by signal {-code}" if code < 0 else f"exited with {code}"
        silent = Ending("failed", None, cause) if code else Ending("finished")
        self.end(rank, record.ending or silent)

    def can_go_on(self) -> bool:
        """When no rank runs, it tries to get them going with made-up values."""
        if any(one.record.ending is None and not one.blocked for one in self.states):
            return True
        records = [state.record for state in self.states]
        # A launcher would end the job here.
        if any(
            r.ending and r.ending.how == "failed" and not r.made_up for r in records
        ):
            return False
        self.router.note_stall()
        return self.router.make_up_values()

    def report_progress(self) -> None:
        calls = sum(state.calls for state in self.states)
        (self.folder / "progress").write_text(f"{calls:,} calls so far")

    def supervise(self) -> None:
        self.selector.register(sys.stdin, selectors.EVENT_READ, None)
        deadline = time.monotonic() + self.request.timeout
        tick = 0.0
        while self.can_go_on() and (now := time.monotonic()) < deadline:
            if now >= tick:
                tick = now + _TICK_SECONDS
                self.report_progress()
                continue
            for key, _ in self.selector.select(_TICK_SECONDS):
                if key.data is None:
                    shutil.rmtree(self.folder, ignore_errors=True)
                    os.killpg(os.getpid(), signal.SIGKILL)
                if isinstance(key.data, Connection):
                    self.reap(key.data)
                elif self.states[key.data].record.ending is None:
                    self.serve(key.data)
            live = [state for state in self.states if state.record.ending is None]
            if all(state.record.made_up for state in live):
                deadline = min(deadline, now + _MADE_UP_SECONDS)
            for rank, state in enumerate(self.states):
                made_up = state.record.made_up
                is_spent = made_up and state.calls > made_up[0] + _MADE_UP_CALLS
                if is_spent and state.record.ending is None:
                    self.signal(rank, signal.SIGKILL)
                    self.end(rank, Ending("running"))

    def locate_unfinished(self) -> None:
        """Finds out where the ranks are that have not ended."""
        running = []
        for rank, state in enumerate(self.states):
            if state.record.ending is None and state.blocked:
                state.record.ending = Ending("waiting", state.blocked.site)
            elif state.record.ending is None:
                running.append(rank)
                self.signal(rank, signal.SIGUSR2)
        time.sleep(2 * _TICK_SECONDS if running else 0)
        for rank in running:
            with suppress(OSError):
                stack = (self.folder / f"stack{rank}").read_text(errors="replace")
                frames = [(f, int(n), name) for f, n, name in _FRAME.findall(stack)]
                self.states[rank].record.ending = Ending("running", find_site(frames))


def supervise(
    request: Request, folder: Path, connections: Connections
) -> list[RankRecord]:
    torch.set_num_threads(1)
    supervisor = _Supervisor(request, folder, connections)
    supervisor.supervise()
    supervisor.locate_unfinished()
    return [state.record for state in supervisor.states]
