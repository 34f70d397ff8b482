"""Every schedule that PyTorch makes passes, and it loads what --fix writes."""

# REQUIRES: torch
# RUN: %pytest %s

import inspect
import itertools
import os
import sys
from pathlib import Path

import pytest
from checking import dtopt, expect
from environment import ROOT
from torch.distributed.pipelining import schedules

sys.path.append(str(ROOT / "benchmarks"))

from pipeline_stages import first_ranks_stages

FILE, FIXED = Path("s.csv"), Path("fixed.csv")
KINDS = [
    "Interleaved1F1B",
    "LoopedBFS",
    "InterleavedZeroBubble",
    "ZBVZeroBubble",
    "DualPipeV",
]
# Ranks, stages on each, and microbatches.
SIZES = [(2, 2, 4), (3, 2, 6), (4, 3, 8), (8, 2, 16)]
MANY = "TEST_MANY_SIZES" in os.environ
if MANY:
    SIZES = list(itertools.product([2, 3, 5, 8], [1, 2, 4], [1, 7, 16]))


def make(kind, ranks, each, microbatches, **options):
    return schedules.get_schedule_class(kind)(
        first_ranks_stages(ranks, each), microbatches, loss_fn=min, **options
    )


def compute(order):
    return {
        rank: [a for a in row if a and a.is_compute_op] for rank, row in order.items()
    }


def fix_and_load(schedule):
    expect(0, "check", FILE, "--fix", FIXED)
    expect(0, "check", FIXED, omits="warning")
    schedule._load_csv(FIXED, "compute_comms")
    assert compute(schedule.pipeline_order_with_comms) == compute(
        schedule.pipeline_order
    )


# Those of these options that this PyTorch has.
KNOWN = inspect.signature(schedules.ScheduleLoopedBFS).parameters
DEFERS = "defer_pp_recv" in KNOWN
WAITS = {"defer_reduce_grad_wait": True, "max_outstanding_sends": 3}
WAITS = {name: value for name, value in WAITS.items() if name in KNOWN}


@pytest.mark.parametrize("size", SIZES, ids=lambda size: "x".join(map(str, size)))
@pytest.mark.parametrize("kind", KINDS)
def test_schedule(kind, size):
    try:
        schedule = make(kind, *size)
    except (ValueError, AssertionError, RuntimeError):
        # A V has two stages on each rank.
        assert MANY or ("V" in kind and size[1] != 2)
        pytest.skip("PyTorch has no such schedule")
    for form in ["compute_comms", "compute_only"]:
        schedule._dump_csv(FILE, form)
        expect(0, "check", FILE, omits="warning")
    fix_and_load(schedule)
    if WAITS and size == SIZES[0]:
        make(kind, *size, **WAITS)._dump_csv(FILE)
        expect(0, "check", FILE, omits="warning")
    if DEFERS:
        make(kind, *size, defer_pp_recv=True)._dump_csv(FILE)
        run = dtopt("check", FILE)
        assert run.status == 0 or "only while sends are buffered" in run.out, run
        assert MANY or run.status, run
        fix_and_load(schedule)
