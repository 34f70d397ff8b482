"""Makes each trace fork this process, so that PyTorch is imported only once.

All ranks then have this process's hash seed.
"""

import gc
import os
import sys
from pathlib import Path
from types import SimpleNamespace

from dtopt.trace import running

os.environ.update(running.SETTINGS, PYTHONHASHSEED="0")

import torch._dynamo  # noqa: F401

from dtopt.trace import rank, startup, supervisor  # noqa: F401


def fork_supervisor(folder):
    sys.stdout.flush()
    theirs, ours = os.pipe()
    process = os.fork()
    if process == 0:
        try:
            gc.freeze()
            os.setsid()
            os.dup2(theirs, 0)
            sys.stdin = sys.__stdin__
            os.close(ours)
            startup.main(Path(folder))
        finally:
            os._exit(1)
    os.close(theirs)
    return SimpleNamespace(
        pid=process, communicate=lambda: (os.close(ours), os.waitpid(process, 0))
    )


running.start_supervisor = fork_supervisor
