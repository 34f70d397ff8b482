"""Checks dtopt's CUDA back end against the reference, and times it beside PyTorch.

The exit status is 1 if a result is wrong or its run fails, and 2 if this machine
cannot start the check or the timing does not finish. A missed goal does not change
it, nor do ranks that NCCL cannot connect.
"""

import argparse
import json
import platform
import signal
import sys
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from gpucheck import UnavailableError, driver, results, runtime, timing, vendor
from gpucheck.manifest import Manifest
from gpucheck.processes import Launcher, Report


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", choices=["results", "timing"])
    add(
        "--ranks",
        type=int,
        nargs="+",
        metavar="N",
        help="by default 1, 2 and the most that have a GPU each; with too few GPUs, "
        "all ranks share the first",
    )
    add("--json", type=Path, metavar="FILE", help="also write the findings there")
    add(
        "--time-limit",
        type=float,
        default=120,
        metavar="SECONDS",
        help="for each process (default: %(default)s)",
    )
    add("--small", action="store_true", help="only try out the timing's code")
    args = parser.parse_args()
    if not 0 < args.time_limit <= 86400:
        parser.error("--time-limit must be above 0, and at most a day")
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        parser.error(f"cannot write {args.json}")
    return args


def choose_ranks(asked: list[int] | None, packed: list[int], gpus: int) -> list[int]:
    if not set(asked or []) <= set(packed):
        raise UnavailableError(f"--ranks: this archive has modules only for {packed}")
    most = max((count for count in packed if count <= gpus), default=1)
    return asked or [count for count in packed if count in (1, 2, most)]


def conclude(verdicts: list[results.Verdict], timed: timing.Timing | None) -> int:
    counts = Counter(verdict.status for verdict in verdicts)
    for contest in timed.contests if timed else []:
        counts[results.PASSED if contest["agrees"] else results.FAILED] += 1
    parts = [f"{counts[results.PASSED]} passed", f"{counts[results.FAILED]} failed"]
    untried = sorted({v.ranks for v in verdicts if v.status == results.UNTRIED})
    parts += [f"checks on {ranks} rank(s) {results.UNTRIED}" for ranks in untried]
    is_unfinished = timed is not None and timed.problem is not None
    if is_unfinished:
        parts.append("the timing did not finish")
    print(f"Summary: {', '.join(parts)}")
    if counts[results.FAILED]:
        return 1
    return 2 if is_unfinished or not counts[results.PASSED] else 0


def check(args: argparse.Namespace) -> Report:
    start = time.monotonic()
    manifest = Manifest.load()
    runtime.libraries()
    cards, (major, minor) = driver.cards(), driver.version()
    rank_counts = choose_ranks(args.ranks, manifest.rank_counts, len(cards))
    found = vendor.settings(major)
    machine = {
        "dtopt": manifest.revision,
        "GPUs": ", ".join(f"{n} x {name}" for name, n in Counter(cards).items()),
        "driver": f"for CUDA {major}.{minor}",
        "cuBLAS": found.get("DTOPT_CUBLAS", "left to the loader"),
        "NCCL": found.get("DTOPT_NCCL", "left to the loader"),
        "Python": platform.python_version(),
    }
    for name, value in machine.items():
        print(f"{name:8}{value}")

    verdicts, timed = [], None
    if args.only != "timing":
        for ranks in rank_counts:
            launcher = Launcher(found, args.time_limit, ranks, ranks > len(cards))
            verdicts += results.check(manifest, launcher)
    if args.only != "results":
        # Left alone, dtopt takes the cuBLAS that PyTorch has loaded.
        launcher = Launcher(found if args.small else {}, args.time_limit)
        timed = timing.run(launcher, args.small)
    seconds = time.monotonic() - start
    print(f"This took {seconds:.0f} s.")
    return {
        "machine": machine,
        "results": [asdict(verdict) for verdict in verdicts],
        "timing": asdict(timed) if timed else None,
        "seconds": seconds,
        "status": conclude(verdicts, timed),
    }


def main() -> int:
    args = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # Leaving by an exception ends the ranks and removes their folder.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        findings = check(args)
    except UnavailableError as error:
        print(f"check.py: {error}", file=sys.stderr)
        findings = {"problem": str(error), "status": 2}
    if args.json:
        # JSON has no NaN or infinity.
        plain = json.loads(json.dumps(findings), parse_constant=lambda _: None)
        args.json.write_text(json.dumps(plain, indent=2) + "\n")
    return int(findings["status"])


if __name__ == "__main__":
    sys.exit(main())
