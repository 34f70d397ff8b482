"""Each pass runs alone on printed IR, changes nothing when run again, and together
they give what the pipeline does."""
# RUN: %pytest %s

import subprocess

import pytest
from environment import ROOT


def run(text, *passes):
    flags = [f"--dtopt-{name}" for name in passes]
    # Errors at run time name their op's place, which must not move when it is printed.
    flags += ["--mlir-print-debuginfo", "--mlir-print-local-scope"]
    return subprocess.check_output(
        ["dtopt-opt", "--verify-roundtrip", *flags], input=text, text=True
    )


@pytest.mark.parametrize(
    "file",
    ["examples/two-stage-pipeline.mlir", "test/Formats/Inputs/language-1.mlir"],
    ids=["two-stage-pipeline", "language-1"],
)
def test_passes(file):
    source = text = (ROOT / file).read_text()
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
