"""PyTorch's ways to train in parallel raise no false alarm."""

# REQUIRES: torch
# RUN: timeout 300 %pytest %s

import pytest
import tracing  # noqa: F401
from checking import expect
from environment import ROOT

SCHEDULES = (
    "GPipe 1F1B Interleaved1F1B LoopedBFS InterleavedZeroBubble ZBVZeroBubble DualPipeV"
)


EXAMPLES = {
    "ddp": (3, "ddp.py", ["all_reduce sum", "broadcast", "all_gather", "barrier"]),
    "fsdp2": (4, "fsdp2.py", ["all_gather", "reduce_scatter", "all_reduce"]),
    "tensor_parallel": (2, "tensor_parallel.py", ["all_reduce sum"]),
    "pipelining": (3, f"pipelining.py {SCHEDULES}", ["send", "recv"]),
}


@pytest.mark.parametrize(("ranks", "command", "calls"), EXAMPLES.values(), ids=EXAMPLES)
def test_no_false_alarm(monkeypatch, ranks, command, calls):
    monkeypatch.chdir(ROOT / "examples/trace")
    says = ["real values", *(f"dtopt.{call} " for call in calls)]
    expect(
        0,
        "trace",
        "--emit-ir",
        "--ranks",
        ranks,
        *command.split(),
        says=says,
        omits="warning",
    )
