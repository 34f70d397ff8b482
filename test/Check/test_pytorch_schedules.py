"""Every schedule that PyTorch makes passes, and it loads what --fix writes."""

# REQUIRES: torch
# RUN: rm -rf %t && mkdir %t
# RUN: env PYTHONPATH=$PYTHONPATH:%root/benchmarks %python %s %t

import inspect
import itertools
import sys
from pathlib import Path

from checking import dtopt, expect
from pipeline_stages import first_ranks_stages
from torch.distributed.pipelining import schedules

file, fixed = Path(sys.argv[1], "s.csv"), Path(sys.argv[1], "fixed.csv")
KINDS = [
    "Interleaved1F1B",
    "LoopedBFS",
    "InterleavedZeroBubble",
    "ZBVZeroBubble",
    "DualPipeV",
]
# Ranks, stages on each, and microbatches.
SIZES = [(2, 2, 4), (3, 2, 6), (4, 3, 8), (8, 2, 16)]
if "--many" in sys.argv:
    SIZES = list(itertools.product([2, 3, 5, 8], [1, 2, 4], [1, 7, 16]))


def make(kind, ranks, each, microbatches, **options):
    return schedules.get_schedule_class(kind)(
        first_ranks_stages(ranks, each), microbatches, loss_fn=min, **options
    )


def compute(order):
    return {
        rank: [a for a in row if a and a.is_compute_op] for rank, row in order.items()
    }


def mend_and_load(schedule):
    expect(0, "check", file, "--fix", fixed)
    expect(0, "check", fixed, omits="warning")
    schedule._load_csv(fixed, "compute_comms")
    assert compute(schedule.pipeline_order_with_comms) == compute(
        schedule.pipeline_order
    )


# Those of these options that this PyTorch has.
known = inspect.signature(schedules.ScheduleLoopedBFS).parameters
DEFERS = "defer_pp_recv" in known
WAITS = {"defer_reduce_grad_wait": True, "max_outstanding_sends": 3}
WAITS = {name: value for name, value in WAITS.items() if name in known}

made = refused = 0
for kind, size in itertools.product(KINDS, SIZES):
    try:
        schedule = make(kind, *size)
    except (ValueError, AssertionError, RuntimeError):
        # PyTorch has no such schedule.
        continue
    made += 1
    for form in ["compute_comms", "compute_only"]:
        schedule._dump_csv(file, form)
        expect(0, "check", file, omits="warning")
    mend_and_load(schedule)
    if WAITS and size == SIZES[0]:
        make(kind, *size, **WAITS)._dump_csv(file)
        expect(0, "check", file, omits="warning")
    if DEFERS:
        make(kind, *size, defer_pp_recv=True)._dump_csv(file)
        run = dtopt("check", file)
        assert run.status == 0 or "only while sends are buffered" in run.out, run
        refused += run.status
        mend_and_load(schedule)
print(f"{made} schedules; {refused} refused with deferred receives")
assert made >= 18 and refused >= 18 * DEFERS
