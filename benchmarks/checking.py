"""Times `dtopt check` on a large pipeline schedule and on a large job's dumps.

Each figure is that of the whole command. PyTorch's own tools run beside it.
"""

import argparse
import json
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline_stages import first_ranks_stages

DTOPT = Path(__file__).resolve().parents[1] / "build/bin/dtopt"
SCHEDULE_GOAL, DUMPS_GOAL = 5, 60
ENTRIES, STACK_DEPTH, TP = 2000, 16, 8


def time_check(path: Path, status: int, runs: int) -> float:
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        done = subprocess.run(
            [DTOPT, "check", "-q", path], capture_output=True, check=False
        )
        seconds.append(time.perf_counter() - start)
        if done.returncode != status:
            said = (done.stdout + done.stderr).decode()
            sys.exit(f"{path}: exit status {done.returncode}\n{said}")
    return statistics.median(seconds)


def report(title: str, seconds: float, goal: float | None = None) -> None:
    verdict = (
        ""
        if goal is None
        else f"  goal {goal} s: {'met' if seconds <= goal else 'MISSED'}"
    )
    print(f"{title:<62}{seconds:7.2f} s{verdict}", flush=True)


def write_schedules(folder: Path, ranks: int, microbatches: int) -> None:
    """PyTorch's Interleaved1F1B, with one stage and with two on each rank."""
    from torch.distributed.pipelining import schedules

    for each in [1, 2]:
        stages = first_ranks_stages(ranks, each)
        start = time.perf_counter()
        schedule = schedules.ScheduleInterleaved1F1B(stages, microbatches)
        seconds = time.perf_counter() - start
        report(f"PyTorch makes and validates it, stages a rank: {each}", seconds)
        for form in ["compute_only", "compute_comms"]:
            schedule._dump_csv(folder / f"{form}, stages a rank: {each}.csv", form)


def make_entries(rank: int, is_stuck: bool) -> Iterator[dict[str, Any]]:
    """A wrapped buffer of a job with tensor and data parallelism, as NCCL records it.

    A stuck rank has skipped the last collective, which the others wait in.
    """
    frames = [
        {"name": f"call{at}", "filename": f"/job/layer{at}.py", "line": 10 + at}
        for at in range(STACK_DEPTH + 40)
    ]
    last = 3 * ENTRIES - 1
    for record in range(last + 1 - ENTRIES - is_stuck, last + 1 - is_stuck):
        step, at = divmod(record, 4)
        is_tp = at < 3
        sizes = [[4096, 1024 + record % 40]]
        yield {
            "frames": frames[record % 40 :][:STACK_DEPTH],
            "record_id": record,
            "pg_id": 1 if is_tp else 2,
            "process_group": (f"tp{rank // TP}" if is_tp else f"dp{rank % TP}", "mesh"),
            "thread_name": "python",
            "thread_id": "140095468092288",
            "collective_seq_id": 1 + (3 * step + at if is_tp else step),
            "p2p_seq_id": 0,
            "op_id": record,
            "profiling_name": "nccl:all_reduce" if is_tp else "nccl:_all_gather_base",
            "time_created_ns": 10**18 + 10**6 * record + rank,
            "input_sizes": sizes,
            "input_dtypes": ["BFloat16"],
            "output_sizes": [list(sizes[0])],
            "output_dtypes": ["BFloat16"],
            "state": "started" if record == last and rank % TP == 0 else "completed",
            "time_discovered_started_ns": 10**18 + 10**6 * record + 1000,
            "time_discovered_completed_ns": 10**18 + 10**6 * record + 2000,
            "retired": True,
            "timeout_ms": 600000,
            "is_p2p": False,
        }


def write_dumps(folder: Path, ranks: int, form: str) -> None:
    folder.mkdir()
    for rank in range(ranks):
        groups = {
            "0": range(ranks),
            f"tp{rank // TP}": range(rank - rank % TP, rank - rank % TP + TP),
            f"dp{rank % TP}": range(rank % TP, ranks, TP),
        }
        config = {
            name: {"name": name, "desc": "mesh", "ranks": str(list(members))}
            for name, members in groups.items()
        }
        entries = list(make_entries(rank, is_stuck=rank == TP))
        dump = {"version": "2.10", "pg_config": config, "entries": entries}
        if form == "pickle":
            (folder / f"trace_{rank}").write_bytes(pickle.dumps(dump, 2))
            continue
        for entry in entries:
            del entry["frames"]
        (folder / f"trace_{rank}.json").write_text(json.dumps(dump))


def time_fr_trace(folder: Path) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace"]
    subprocess.run([*command, folder], capture_output=True, check=True)
    return time.perf_counter() - start


def run(folder: Path, only: str | None) -> None:
    if only in (None, "schedule"):
        if not any(folder.glob("*.csv")):
            write_schedules(folder, 64, 512)
        for path in sorted(folder.glob("*.csv")):
            seconds = time_check(path, 0, runs=3)
            report(f"64 ranks, 512 microbatches, {path.stem}", seconds, SCHEDULE_GOAL)
    for part, ranks, form in [
        ("dumps", 1024, "pickle"),
        ("dumps", 1024, "JSON"),
        ("peer", 64, "pickle"),
    ]:
        if only in (None, part):
            dumps = folder / f"{form}{ranks}"
            if not dumps.exists():
                write_dumps(dumps, ranks, form)
            title = f"{ranks:,} dumps of {ENTRIES:,} entries, {form}"
            goal = DUMPS_GOAL if part == "dumps" else None
            report(title, time_check(dumps, 1, runs=1), goal)
            if part == "peer":
                report("PyTorch's fr_trace on the same", time_fr_trace(dumps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["schedule", "dumps", "peer"])
    parser.add_argument(
        "--keep", type=Path, help="a folder to keep the 2 GB of inputs in"
    )
    args = parser.parse_args()
    if args.keep:
        args.keep.mkdir(exist_ok=True)
        run(args.keep, args.only)
        return
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), args.only)


if __name__ == "__main__":
    main()
