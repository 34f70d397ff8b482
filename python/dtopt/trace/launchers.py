# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Handles scripts that start their own ranks.

Every traced process runs the whole script, so each runs just its own worker, in place.
"""

import itertools
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from types import SimpleNamespace
from typing import Any

import torch.distributed as dist
import torch.multiprocessing

from .patching import replace


def _run_own_of_spawn(rank: int, world: int, on_use: Callable[[], None]) -> None:
    def spawn(
        fn: Callable[..., object],
        args: tuple[object, ...] = (),
        nprocs: int = 1,
        join: bool = True,
        *_: object,
        **__: object,
    ) -> object:
        if nprocs != world:
            raise ValueError(
                f"the script spawns {nprocs} ranks, but --ranks is {world}"
            )
        on_use()
        fn(rank, *args)
        return None if join else SimpleNamespace(join=lambda *_, **__: True)

    replace(torch.multiprocessing, "spawn", spawn)
    replace(torch.multiprocessing, "start_processes", spawn)


def _run_own_process(rank: int, world: int, on_use: Callable[[], None]) -> None:
    """The k-th Process is rank k if it is given that number before a group exists."""
    start, started = BaseProcess.start, itertools.count()
    expected = next(started)
    is_inside = False

    def start_process(process: Any) -> None:
        nonlocal expected, is_inside
        given = [*process._args, *process._kwargs.values()]
        is_numbered = any(type(one) is int and one == expected for one in given)
        is_library = getattr(process._target, "__module__", "").startswith(
            ("torch.", "multiprocessing.", "concurrent.")
        )
        if is_inside or is_library or not is_numbered:
            start(process)
            return
        if expected >= world:
            raise ValueError(f"the script starts more ranks than --ranks {world}")
        number, expected = expected, next(started)
        process._popen = SimpleNamespace(
            pid=0,
            poll=lambda: 0,
            wait=lambda _=None: 0,
            terminate=lambda: None,
            kill=lambda: None,
            close=lambda: None,
        )
        if number == rank:
            on_use()
            is_inside = True
            process.run()
            is_inside = False

    def start_unless_joined(process: BaseProcess) -> None:
        has_joined = dist.is_initialized() and expected == 0
        (start if has_joined else start_process)(process)

    BaseProcess.start = start_unless_joined  # type: ignore[method-assign, assignment]


def install(rank: int, world: int, on_use: Callable[[], None]) -> None:
    _run_own_of_spawn(rank, world, on_use)
    _run_own_process(rank, world, on_use)
