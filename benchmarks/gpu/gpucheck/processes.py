"""Runs one process for each rank, within a time limit, and collects their reports."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from . import ROOT
from .rendezvous import FileRendezvous
from .runtime import Gpu

Report = dict[str, Any]
LOG_LINES = 12


@dataclass(frozen=True)
class Task:
    """What worker.py is told. It passes this to `work` in the module `role`."""

    role: str
    items: list[str]
    rank: int
    ranks: int
    ordinal: int
    folder: str
    time_limit: float

    def open_gpu(self) -> Gpu:
        return Gpu(
            self.ordinal, FileRendezvous(Path(self.folder), self.rank, self.ranks)
        )

    def path(self, kind: str) -> Path:
        return Path(self.folder, f"{kind}-{self.rank}")

    def report(self, report: Report) -> None:
        with self.path("reports").open("a") as file:
            print(json.dumps(report), file=file)

    def reports(self) -> list[Report]:
        # A process that was ended may have left half a line.
        return list(map(json.loads, self.path("reports").read_text().split("\n")[:-1]))


@dataclass(frozen=True)
class Outcome:
    # By rank, as far as each has come.
    reports: list[list[Report]]
    # Why the processes did not all finish.
    problem: str | None
    timed_out: bool


@dataclass(frozen=True)
class Launcher:
    environment: dict[str, str]
    time_limit: float
    ranks: int = 1
    shares_gpu: bool = False

    def run(self, role: str, items: list[str]) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="dtopt-gpu-check-") as folder:
            tasks = [
                Task(role, items, rank, self.ranks, ordinal, folder, self.time_limit)
                for rank in range(self.ranks)
                for ordinal in [0 if self.shares_gpu else rank]
            ]
            processes: list[subprocess.Popen[bytes]] = []
            try:
                for task in tasks:
                    processes.append(self._start(task))
                statuses = self._await(processes)
            finally:
                for process in processes:
                    process.kill()
                for process in processes:
                    process.wait()
            timed_out = None in statuses and not any(statuses)
            endings = [
                self._describe(task, status)
                for task, status in zip(tasks, statuses, strict=True)
                if status or (timed_out and status is None)
            ]
            reports = [task.reports() for task in tasks]
            return Outcome(reports, "\n".join(endings) or None, timed_out)

    def _start(self, task: Task) -> subprocess.Popen[bytes]:
        # All ranks are on this machine, so nothing listens beyond the loopback.
        settings = {"TMPDIR": task.folder, "NCCL_SOCKET_IFNAME": "lo"}
        if self.shares_gpu:
            # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
            settings |= {"NCCL_HOSTID": f"dtopt-{task.rank}", "NCCL_NET": "Socket"}
        task.path("reports").touch()
        with task.path("log").open("w") as log:
            return subprocess.Popen(
                [sys.executable, ROOT / "worker.py", json.dumps(asdict(task))],
                env={"NCCL_DEBUG": "WARN", **os.environ} | self.environment | settings,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _await(self, processes: list[subprocess.Popen[bytes]]) -> list[int | None]:
        """Until all have ended, one has failed, or the time is up."""
        deadline = time.monotonic() + self.time_limit
        while True:
            statuses = [process.poll() for process in processes]
            if None not in statuses or any(statuses) or time.monotonic() > deadline:
                return statuses
            time.sleep(0.02)

    def _describe(self, task: Task, status: int | None) -> str:
        if status is None:
            ending = f"did not finish within {self.time_limit:g} s (--time-limit)"
        else:
            ending = f"got signal {-status}" if status < 0 else "failed"
        log = task.path("log").read_text(errors="replace").splitlines()[-LOG_LINES:]
        return "\n  ".join([f"rank {task.rank} {ending}", *filter(None, log)])
