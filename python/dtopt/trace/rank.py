# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Runs the script as one rank."""

import atexit
import contextlib
import importlib
import os
import re
import runpy
import sys
import threading
import traceback
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import torch

from dtopt.check.frames import find_site
from dtopt.check.program import Site

from . import devices, kernels, launchers
from .groups import Groups
from .link import Link, here
from .patching import edit_arguments
from .places import CURRENT, Places
from .record import Ending, Request

_CHANGES_FILES = {
    "os.remove",
    "os.rename",
    "os.rmdir",
    "os.system",
    "os.truncate",
    "shutil.rmtree",
    "subprocess.Popen",
}
_exit = os._exit


def _set_environment(rank: int, request: Request) -> None:
    """As torchrun does. Nothing listens at the address."""
    node, local_rank = divmod(rank, request.ranks_per_node)
    settings = {
        "RANK": rank,
        "LOCAL_RANK": local_rank,
        "ROLE_RANK": rank,
        "GROUP_RANK": node,
        "WORLD_SIZE": request.ranks,
        "LOCAL_WORLD_SIZE": request.ranks_per_node,
        "ROLE_WORLD_SIZE": request.ranks,
        "GROUP_WORLD_SIZE": request.nodes,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 29500,
        "TORCHELASTIC_RUN_ID": "dtopt",
        "TORCHELASTIC_RESTART_COUNT": 0,
    }
    os.environ.update({name: str(value) for name, value in settings.items()})
    # Ranks that are not seeded differ, though these were forked from one process.
    torch.seed()
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()


def _run_script(command: list[str]) -> None:
    if command[0] == "-m":
        sys.argv = command[1:]
        sys.path.insert(0, os.getcwd())
        runpy.run_module(command[1], run_name="__main__", alter_sys=True)
    else:
        script = os.path.abspath(command[0])
        sys.argv = list(command)
        sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
        runpy.run_path(script, run_name="__main__")


def _site_of(problem: BaseException) -> Site | None:
    if isinstance(problem, SyntaxError) and problem.filename:
        return Site(problem.filename, problem.lineno or 0)
    stack = traceback.extract_tb(problem.__traceback__)
    return find_site((one.filename, one.lineno or 0, one.name) for one in stack[::-1])


def _ending_of(problem: BaseException) -> Ending:
    if isinstance(problem, SystemExit):
        if problem.code in (None, 0):
            return Ending("finished", _site_of(problem))
        return Ending("failed", _site_of(problem), f"called exit({problem.code!r})")
    # Without addresses, the ranks that fail alike say the same.
    summary = re.sub(r" at 0x\w+>", ">", str(problem).strip().partition("\n")[0])
    message = f"raised {type(problem).__name__}{': ' if summary else ''}{summary}"
    own = problem.__traceback__
    while own and own.tb_frame.f_globals["__name__"] in (__name__, "runpy"):
        own = own.tb_next
    text = "".join(traceback.format_exception(type(problem), problem, own))
    return Ending("failed", _site_of(problem), message, text)


class _Rank:
    def __init__(self, connection: Connection) -> None:
        self.link = Link(connection, self.block_side_effects)

    def end(self, ending: Ending) -> NoReturn:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        if os.getpid() == self.link.process:
            self.link.connection.send(("end", ending))
        _exit(0)

    def exit_at_once(self, status: int) -> NoReturn:
        """Stands in for os._exit, which would not report where it was called."""
        if os.getpid() != self.link.process:
            _exit(status)
        if status:
            self.end(Ending("failed", here(), f"exited with {status}"))
        self.end(Ending("finished", here()))

    def block_side_effects(self) -> None:
        """What follows from made-up values must not be shown, or replace a file."""

        def stop(*_: object, **__: object) -> NoReturn:
            self.end(Ending("running", here()))

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if writes or event in _CHANGES_FILES:
                stop()

        nowhere = os.open(os.devnull, os.O_WRONLY)
        for descriptor, stream in enumerate([sys.stdout, sys.stderr], 1):
            stream.flush()
            os.dup2(nowhere, descriptor)
        sys.dont_write_bytecode = True
        # These two write without Python's open().
        torch._C.PyTorchFileWriter = stop
        with contextlib.suppress(ImportError):
            importlib.import_module("safetensors")
        for name, module in list(sys.modules.items()):
            if name.startswith("safetensors") and hasattr(module, "serialize_file"):
                vars(module)["serialize_file"] = stop
        sys.addaudithook(audit)


def _note_saves(link: Link, places: Places) -> None:
    def note(_: object) -> None:
        if places.is_initialized and os.getpid() == link.process:
            link.tell("save", places.identify(CURRENT))

    edit_arguments(torch, "save", note)


def _begin_worker(link: Link, places: Places) -> None:
    if places.request.nodes > 1:
        raise ValueError("a script that starts its own ranks is traced without --nodes")
    link.note_feature("spawns")
    places.restart()


def run(request: Request, rank: int, connection: Connection) -> NoReturn:
    process = _Rank(connection)
    link, ending = process.link, Ending("finished")
    try:
        _set_environment(rank, request)
        places = Places(request, rank, lambda: link.note_feature("cuda"))
        groups = Groups(link, rank, request.ranks, places)
        groups.install()
        _library = kernels.install(link, groups)
        launchers.install(rank, request.ranks, partial(_begin_worker, link, places))
        if request.pretends_cuda:
            devices.install(places)
            _note_saves(link, places)
        # The handlers so far are the fork server's.
        atexit._clear()
        os._exit = process.exit_at_once
        _run_script(request.command)
    except BaseException as problem:
        ending = _ending_of(problem)
    if ending.how == "finished":
        # As Python does at its end: the script's threads may have calls left.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
    process.end(ending)
