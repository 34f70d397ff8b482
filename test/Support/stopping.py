"""A dtopt-run that would go on for ever, and all that it has made."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

PATIENCE = 60
# A shell's background jobs would ignore Ctrl-C.
COMMAND = ["env", "--default-signal=INT", "dtopt-run", "--steps=1000000000"]


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.002)
    return found


class Run:
    """It has folders of its own for temporary files and for MPI's shared memory."""

    def __init__(self, folder, *arguments, **settings):
        self.temporary, self.segments = Path(folder, "tmp"), Path(folder, "shm")
        for path in (self.temporary, self.segments):
            path.mkdir(exist_ok=True)
        self.mark = f"TEST_RUN={folder}"
        self.log = Path(folder, "log")
        settings |= {
            "TEST_RUN": str(folder),
            "TMPDIR": str(self.temporary),
            "OMPI_MCA_btl_vader_backing_directory": str(self.segments),
        }
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*COMMAND, *map(str, arguments)],
                env=os.environ | settings,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill(self.processes())
        self.process.wait()

    def processes(self, having=""):
        """Its own, which the mark in their environment tells from all others."""
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                settings = os.fsdecode(path.read_bytes()).split("\0")
                if self.mark in settings and (not having or having in settings):
                    found.append(int(path.parent.name))
        return found

    def rank(self, number):
        [process] = self.processes(f"OMPI_COMM_WORLD_RANK={number}")
        return process

    def kill(self, processes):
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)

    def end(self):
        """Gives its status and its output, once none of its processes is left."""
        status = self.process.wait(PATIENCE)
        wait_until(lambda: not self.processes(), "all processes have ended")
        return status, self.log.read_text()
