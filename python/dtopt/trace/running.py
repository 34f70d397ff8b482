# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Starts the supervisor, and makes sure that it and its ranks end."""

import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from dtopt import paths
from dtopt.inputs import InputError
from dtopt.support import progress

from .record import RankRecord, Request

# For importing PyTorch and writing the record, which the script's time does not cover.
_GRACE_SECONDS = 120
# The script's own folder, and not the current one, comes first on its path.
_START = (
    "import pathlib, sys; sys.path[0] = sys.argv[1]\n"
    "import dtopt; del sys.path[0]\n"
    "from {} import main; main(pathlib.Path(sys.argv[2]))"
)
SETTINGS = {
    "CUDA_VISIBLE_DEVICES": "",
    # Compiled code communicates as the eager code does, and would take minutes.
    "TORCHDYNAMO_DISABLE": "1",
    # Told of a GPU, transformers would fetch CUDA kernels for a model that it loads.
    "USE_HUB_KERNELS": "NO",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def has_own_seed() -> bool:
    """Whether the user has set a hash seed, which torchrun would give all ranks."""
    return os.environ.get("PYTHONHASHSEED", "") not in ("", "random")


def command_to_call(module: str, folder: Path, *arguments: int) -> list[str]:
    """Runs the module's `main(folder)` in a new Python."""
    words = ["-c", _START.format(module), paths.PACKAGE.parent, folder, *arguments]
    return [sys.executable, *map(str, words)]


def start_supervisor(folder: Path) -> "subprocess.Popen[bytes]":
    # Fixed seeds make a trace repeatable.
    seed = {} if has_own_seed() else {"PYTHONHASHSEED": "1"}
    return subprocess.Popen(
        command_to_call("dtopt.trace.startup", folder),
        stdin=subprocess.PIPE,
        stdout=2,
        env={**os.environ, **SETTINGS, **seed},
        start_new_session=True,
    )


def run(request: Request) -> list[RankRecord]:
    """What the script prints goes to standard error."""
    if importlib.util.find_spec("torch") is None:
        raise InputError(f"tracing needs PyTorch, which {sys.executable} lacks")
    with tempfile.TemporaryDirectory(prefix="dtopt-trace-") as name:
        folder = Path(name)
        (folder / "request").write_bytes(pickle.dumps(request))
        supervisor = start_supervisor(folder)
        deadline = time.monotonic() + request.timeout + _GRACE_SECONDS
        try:
            with progress.task("starting the ranks", in_place=False) as task:
                while not _has_ended(supervisor.pid) and time.monotonic() < deadline:
                    time.sleep(0.05)
                    with suppress(FileNotFoundError):
                        if status := (folder / "progress").read_text():
                            task.set_description_str(
                                f"tracing, {status}", refresh=False
                            )
        finally:
            with suppress(ProcessLookupError):
                os.killpg(supervisor.pid, signal.SIGKILL)
            supervisor.communicate()
        if not (folder / "record").exists():
            raise InputError("the tracer ended without a record", request.command[0])
        records: list[RankRecord] = pickle.loads((folder / "record").read_bytes())
        return records


def _has_ended(process: int) -> bool:
    """It is not reaped, so its number stays that of its process group."""
    return bool(os.waitid(os.P_PID, process, os.WEXITED | os.WNOHANG | os.WNOWAIT))
