"""No module crashes the pipeline or gets a wrong plan."""
# RUN: %python %s

import re
import subprocess
from pathlib import Path

from compiler_fuzzing import fuzz

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


def convert(text, *options):
    command = ["dtopt-opt", "--allow-unregistered-dialect", *options]
    return subprocess.run(command, input=text, capture_output=True, check=True).stdout


def find_seeds(is_guided):
    for path in sorted(HERE.glob("Inputs/*.mlir")):
        text = path.read_bytes()
        yield from [text] * 3
        for target in ("cpu", "cuda"):
            planned = convert(text, f"--dtopt-pipeline=target={target} until=planned")
            yield planned
        yield convert(planned, "--mlir-print-op-generic")
        if is_guided:
            yield convert(text, "--mlir-print-op-generic")
    for folder in ("test", "examples") if is_guided else ():
        for path in sorted(ROOT.glob(f"{folder}/**/*.mlir")):
            for part in path.read_bytes().split(b"// -----"):
                if len(part := re.sub(rb"(?m)^\s*//.*\n", b"", part)) < 6000:
                    yield part


fuzz(
    "dtopt-fuzz-modules",
    find_seeds,
    runs=4000,
    least={"parsed": 2000, "lowered": 300},
)
