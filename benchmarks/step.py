"""Times GPT-2 124M's optimizer step on two ranks, in dtopt and in PyTorch."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from dtopt.models import step_module

HERE = Path(__file__).resolve().parent
MODEL = "gpt2-124m"
RANKS = 2
TIME_LIMIT = 900
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


@dataclass(frozen=True)
class Contest:
    optimizer: str
    steps: int
    # Set-ups of torch_step.py. The fastest is the peer.
    peers: dict[str, str]


CONTESTS = [
    Contest(
        "adamw",
        steps=15,
        peers={
            "adamw": "all-reduce + fused AdamW",
            "adamw-zero": "all-reduce + ZeRO(fused AdamW)",
        },
    ),
    Contest("muon", steps=3, peers={"muon-zero": "all-reduce + ZeRO(f32 Muon, AdamW)"}),
]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_mib: float
    planned_mib: float


def find_number(pattern: str, text: str) -> float:
    match = re.search(pattern, text)
    if not match:
        sys.exit(f"unexpected output from dtopt-run:\n{text}")
    return float(match[1])


def run_dtopt(tool: Path, contest: Contest) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        module = step_module(MODEL, ranks=RANKS, optimizer=contest.optimizer)
        Path(folder, "step.mlir").write_text(module)
        options = [f"--steps={contest.steps}", "--set=lr=1e-3", "--pipeline=plan=plan"]
        output = subprocess.check_output(
            [tool, "step.mlir", *options],
            cwd=folder,
            env=os.environ | ONE_THREAD,
            text=True,
            timeout=TIME_LIMIT,
        )
        plan = json.loads(Path(folder, "plan").read_text())
    return Measurement(
        seconds=find_number(r"([\d.]+) s per step", output),
        peak_mib=find_number(r"peak memory of a rank: ([\d.]+) MiB", output),
        planned_mib=max(row["total"] for row in plan["memory"]) / 2**20,
    )


def run_torch(setup: str, steps: int) -> float:
    shared = os.environ | ONE_THREAD | {"GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        script = [
            str(HERE / "torch_step.py"),
            MODEL,
            setup,
            str(steps),
            f"{folder}/meet",
        ]
        ranks = [
            subprocess.Popen(
                [sys.executable, *script],
                env=shared | {"RANK": str(rank), "WORLD_SIZE": str(RANKS)},
                stdout=subprocess.PIPE,
                text=True,
            )
            for rank in range(RANKS)
        ]
        try:
            outputs = [rank.communicate(timeout=TIME_LIMIT)[0] for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
    return float(outputs[0].split()[-1])


def describe(name: str, seconds: list[float]) -> str:
    spread = f"{min(seconds):.3f} to {max(seconds):.3f}"
    return f"  {name:44} {statistics.median(seconds):7.3f} s  ({spread})"


def run_contest(tool: Path, contest: Contest, rounds: int) -> None:
    ours: list[Measurement] = []
    theirs: dict[str, list[float]] = {setup: [] for setup in contest.peers}
    # Taking turns spreads any drift of the machine over all of them.
    for _ in range(rounds):
        ours.append(run_dtopt(tool, contest))
        for setup, seconds in theirs.items():
            seconds.append(run_torch(setup, contest.steps))

    own = [measurement.seconds for measurement in ours]
    peak = max(measurement.peak_mib for measurement in ours)
    planned = ours[0].planned_mib
    best_peer = min(statistics.median(seconds) for seconds in theirs.values())
    print(f"{contest.optimizer}, median seconds per step:")
    for setup, seconds in theirs.items():
        print(describe(f"PyTorch: {contest.peers[setup]}", seconds))
    print(describe("dtopt", own))
    print(f"  speed-up {best_peer / statistics.median(own):.2f}x")
    print(
        f"  peak memory {peak:.0f} MiB, {peak / planned - 1:+.1%} on the plan's", end=""
    )
    print(f" {planned:.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tool", type=Path, default=HERE.parent / "build/bin/dtopt-run"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=[contest.optimizer for contest in CONTESTS])
    args = parser.parse_args()
    print(f"{MODEL} in f32 on {RANKS} ranks, beside PyTorch {version('torch')}")
    for contest in CONTESTS:
        if args.only in (None, contest.optimizer):
            run_contest(args.tool.resolve(), contest, args.rounds)


if __name__ == "__main__":
    main()
