"""Runs one of the compiler's fuzzers: seeded and quick, or guided by libFuzzer."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# The prebuilt MLIR does not unpoison what its inline allocators hand out here.
ASAN = "allow_user_poisoning=0:detect_leaks=0:detect_container_overflow=0"


def fuzz(program, find_seeds, runs, least):
    """`find_seeds(is_guided)` gives inputs. `least` has the counts that runs reach."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--guided", type=Path, help="for the corpus and the findings")
    parser.add_argument("--seed", type=int, default=1)
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        seeds = Path(scratch, "seeds")
        seeds.mkdir()
        for number, seed in enumerate(find_seeds(bool(options.guided))):
            (seeds / str(number)).write_bytes(seed)
        if options.guided:
            sys.exit(run_guided(program, options.guided.resolve(), seeds, flags))
        command = [program, seeds, str(runs), str(options.seed)]
        result = subprocess.run(
            command,
            cwd=scratch,
            capture_output=True,
            errors="replace",
            timeout=240,
            check=False,
        )
        assert result.returncode == 0, "\n".join(
            [repr(path.read_bytes()) for path in Path(scratch).glob("finding")]
            + [result.stderr[-3000:]]
        )
    counts = dict(line.rpartition(": ")[::2] for line in result.stdout.splitlines())
    print(counts)
    for stage, count in least.items():
        assert int(counts[stage]) >= count, f"few inputs are {stage}: {counts}"


def run_guided(program, folder, seeds, flags):
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    command = [
        *(program, folder / "corpus", seeds, f"-artifact_prefix={folder}/"),
        *("-max_len=16384", "-mutate_depth=2", "-timeout=25", "-rss_limit_mb=4096"),
        *("-malloc_limit_mb=1000000", "-print_final_stats=1", *flags),
    ]
    environment = os.environ | {"ASAN_OPTIONS": f"{ASAN}:quarantine_size_mb=32"}
    return subprocess.run(
        command, cwd=seeds.parent, env=environment, check=False
    ).returncode
