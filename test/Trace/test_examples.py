"""PyTorch's ways to train in parallel raise no false alarm."""

# REQUIRES: torch
# RUN: cd %root/examples/trace && timeout 300 %python -W ignore %s

import tracing  # noqa: F401
from checking import expect

SCHEDULES = (
    "GPipe 1F1B Interleaved1F1B LoopedBFS InterleavedZeroBubble ZBVZeroBubble DualPipeV"
)

for ranks, command, calls in [
    (3, "ddp.py", ["all_reduce sum", "broadcast", "all_gather", "barrier"]),
    (4, "fsdp2.py", ["all_gather", "reduce_scatter", "all_reduce"]),
    (2, "tensor_parallel.py", ["all_reduce sum"]),
    (3, f"pipelining.py {SCHEDULES}", ["send", "recv"]),
]:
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
