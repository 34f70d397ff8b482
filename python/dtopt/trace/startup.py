# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The first process of a trace. It starts the fork servers, then runs the supervisor.

It is given a folder that holds the request. It leads a process group of its own, which
ends with it. If its standard input closes, whoever started it is gone.
"""

import os
import pickle
import signal
from pathlib import Path

from . import fork_server
from .record import Request


def main(folder: Path) -> None:
    request: Request = pickle.loads((folder / "request").read_bytes())
    connections = fork_server.start(folder, request)
    # Only now, so that all fork servers import PyTorch at the same time.
    from .supervisor import supervise

    temporary = folder / "record.tmp"
    temporary.write_bytes(pickle.dumps(supervise(request, folder, connections)))
    temporary.rename(folder / "record")
    os.killpg(os.getpid(), signal.SIGKILL)
