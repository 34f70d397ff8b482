"""Each pass runs alone on printed IR, changes nothing when run again, and together
they give what the pipeline does."""
# RUN: %python %s %root/examples/two-stage-pipeline.mlir
# RUN: %python %s %S/../Formats/Inputs/language-1.mlir

import re
import subprocess
import sys
from pathlib import Path


def run(text, *passes):
    flags = [f"--dtopt-{name}" for name in passes]
    output = subprocess.check_output(
        ["dtopt-opt", "--verify-roundtrip", *flags], input=text, text=True
    )
    # A run-time check names its op's line, which moves when the IR is printed.
    return re.sub(r"<stdin>:\d+:\d+", "place", output)


source = text = Path(sys.argv[1]).read_text()
for name in [
    "insert-lr-casts",
    "check-sizes",
    "partition-params",
    "place-devices",
    "fuse-grad-buffers",
    "overlap-syncs",
    "fuse-updates",
]:
    text = run(text, name)
    assert run(text, name) == text, name
    assert run(text, "verify-comm") == text, name
assert run(text, "audit") == text
lowered = run(text, "lower-to-runtime")
assert run(lowered, "lower-to-runtime") == lowered
assert run(source, "pipeline") == lowered
assert run(text, "pipeline") == lowered
assert run(lowered, "pipeline") == lowered
