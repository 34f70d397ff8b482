"""Over PyTorch's groups, a fault on rank 1 is a dtopt.Error on the others."""
# REQUIRES: torch
# RUN: %pytest %s

import gc
import multiprocessing
import os
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from forks import on_forks, refused

import dtopt
from dtopt.torch import Communicator, Optimizer

os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "OPENBLAS_NUM_THREADS": "1"}
gc.freeze()
MODULE = Path(__file__).parent / "Inputs/step.mlir"
SYNC = r"step\.mlir:11:3: sync_grads in [^(]+\(ranks 0-2\)"
LIMIT = timedelta(seconds=2)


@pytest.fixture(scope="module")
def module():
    return dtopt.Module.load(MODULE)


def stall(job):
    time.sleep(5)


def call_the_twin(job):
    with refused("ranks-disagree", dtopt.Error):
        job.call("twin", 4, 0)


def run_out_of_memory(job):
    with refused("cannot allocate", dtopt.Error):
        job.call("main", 1 << 47, 0)


@pytest.mark.parametrize(
    ("fault", "pattern", "options"),
    [
        (lambda job: None, f"{SYNC}.*rank 1 is missing", {}),
        (stall, f"{SYNC}.*rank 1 is missing", {"shared_memory": False}),
        (call_the_twin, f'{SYNC}.*rank 1 has program "twin"', {}),
        # The others may hear of it before they wait for anything.
        (run_out_of_memory, "rank 1 has failed: cannot allocate", {}),
    ],
    ids=["exit", "stall", "twin", "out_of_memory"],
)
def test_a_fault(module, fault, pattern, options):
    compiled = module.compile(**options)
    have_failed = multiprocessing.get_context("fork").Barrier(2)

    def main(rank):
        dist.init_process_group("gloo", f"file://{folder}/store", None, 3, rank)
        job = dtopt.Job(compiled, Communicator())
        for _ in range(2):
            job.call("main", 4, 0)
        dist.barrier()
        dist.group.WORLD.set_timeout(LIMIT)
        if rank == 1:
            fault(job)
            os._exit(0)
        with refused(pattern, dtopt.Error):
            job.call("main", 4, 0)
        with refused(f"an earlier call failed.*{pattern}", dtopt.Error):
            job.call("main", 4, 0)
        have_failed.wait(60)

    with tempfile.TemporaryDirectory() as folder:
        on_forks(3, main)


def on_ranks(count):
    def run(main):
        def start(rank):
            dist.init_process_group("gloo", f"file://{folder}/store", None, count, rank)
            main(rank)
            have_ended.wait(60)

        have_ended = multiprocessing.get_context("fork").Barrier(count)
        with tempfile.TemporaryDirectory() as folder:
            on_forks(count, start)

    return run


def test_checks(module):
    compiled = module.compile()

    @on_ranks(3)
    def main(rank):
        job = dtopt.Job(compiled, Communicator())
        job.set_checks(True)
        job.call("main", 4, 0)
        torch.from_dlpack(job.params["matrix"].data)[3, 3] += rank == 1
        with refused("rank 1 has a replica of @matrix", dtopt.Error):
            job.call("main", 4, 0)


def set_limit(seconds):
    dist.barrier()
    dist.group.WORLD.set_timeout(timedelta(seconds=seconds))


def trained(size=9, **options):
    """A function that takes a further step, the optimizer and its weight."""
    weight = torch.zeros(size, requires_grad=True)
    optimizer = Optimizer([weight], lr=1.0, weight_decay=0.0, **options)

    def step():
        weight.sum().backward()
        optimizer.step()

    for _ in range(3):
        step()
    return step, optimizer, weight


def test_a_rank_that_clips_alone():
    @on_ranks(2)
    def main(rank):
        _, optimizer, weight = trained()
        set_limit(3)
        weight.sum().backward()
        with refused("ranks-disagree.*rank 1 called clip_grad_norm_", dtopt.Error):
            optimizer.clip_grad_norm_(1.0) if rank == 1 else optimizer.step()


def test_two_optimizers_in_different_orders():
    @on_ranks(2)
    def main(rank):
        steps = [trained(64)[0], trained(100_000)[0]]
        for step in steps:
            step()
        set_limit(2)
        with refused("is missing", dtopt.Error):
            steps[rank]()


def test_a_limit_that_is_raised():
    @on_ranks(2)
    def main(rank):
        step, optimizer, weight = trained()
        set_limit(2)
        step()
        set_limit(60)
        time.sleep(4 * rank)
        weight.sum().backward()
        optimizer.clip_grad_norm_(1.0)


def test_a_rank_that_never_takes_its_first_step():
    @on_ranks(3)
    def main(rank):
        weight = torch.zeros(9, requires_grad=True)
        optimizer = Optimizer([weight])
        set_limit(1)
        if rank != 1:
            weight.sum().backward()
            with refused(r"group \(ranks 0-2\).*; rank 1 is missing", dtopt.Error):
                optimizer.step()


def exchange(program, size):
    tensor = f"tensor<{size}xf32>"
    return f"""
    func.func @{program}() attributes {{dtopt.program = "{program}", dtopt.ranks = #dtopt.ranks<>}} {{
      %x = arith.constant dense<1.0> : {tensor}
      %one = arith.constant 1 : index
      %rank = dtopt.rank in @dp
      %other = arith.xori %rank, %one : index
      %batch = dtopt.start {{
        dtopt.send %x to %other in @dp : {tensor}
        %y = dtopt.recv from %other in @dp : {tensor}
      }} : !dtopt.future<>
      dtopt.wait %batch : !dtopt.future<>
      return
    }}"""


@pytest.fixture(scope="module")
def exchanges():
    return dtopt.Module(
        "dtopt.mesh [dp = 2]\ndtopt.group @dp axes [dp]"
        + exchange("small", 8)
        + exchange("large", 100_000)
    ).compile()


def test_a_message_that_is_too_long_for_its_receive(exchanges):
    @on_ranks(2)
    def main(rank):
        job = dtopt.Job(exchanges, Communicator())
        for _ in range(2):
            job.call("small")
        set_limit(2)
        with refused('ranks-disagree.*program "large"|timed-out', dtopt.Error):
            job.call("large" if rank == 1 else "small")


def test_two_jobs_of_one_communicator_in_different_orders(exchanges):
    @on_ranks(2)
    def main(rank):
        communicator = Communicator()
        jobs = [dtopt.Job(exchanges, communicator) for _ in range(2)]
        for job in jobs * 2:
            job.call("small")
        set_limit(2)
        with refused("is missing", dtopt.Error):
            jobs[rank].call("small")


def test_the_groups_of_a_job_that_is_gone_are_used_again(exchanges):
    @on_ranks(2)
    def main(rank):
        communicator, kept = Communicator(), []
        with mock.patch.object(
            dist, "ProcessGroupGloo", wraps=dist.ProcessGroupGloo
        ) as new:
            for number in range(8):
                job = dtopt.Job(exchanges, communicator)
                job.call("small")
                # One rank is slow to let go of a job.
                kept += [job] * (rank == 1 and number == 0)
        assert new.call_count == 2, new.call_count


def test_the_groups_of_a_job_that_failed_are_not(exchanges):
    @on_ranks(2)
    def main(rank):
        communicator = Communicator()
        first, second = (dtopt.Job(exchanges, communicator) for _ in range(2))
        set_limit(2)
        with refused("ranks-disagree|timed-out", dtopt.Error):
            second.call("large" if rank == 1 else "small")
            second.call("small")
        del second
        gc.collect()
        dist.group.WORLD.set_timeout(timedelta(seconds=60))
        for job in (dtopt.Job(exchanges, communicator), first):
            job.call("small")


def with_failing_store(exchanges, faults):
    class Store:
        def add(self, key, number):
            if faults and number == 0:
                raise faults.pop()
            return store.add(key, number)

    communicator = Communicator()
    store, communicator.store = communicator.store, Store()
    communicator.store.set, communicator.store.get = store.set, store.get
    return dtopt.Job(exchanges, communicator)


RESET = RuntimeError("the connection was reset")


def test_a_store_that_fails_once(exchanges):
    @on_ranks(2)
    def main(rank):
        job = with_failing_store(exchanges, faults := [])
        set_limit(10)
        faults += [RESET] * rank
        for program in ("small", "large", "large", "small"):
            job.call(program)
        assert not faults


def test_a_store_that_stays_down(exchanges):
    @on_ranks(2)
    def main(rank):
        job = with_failing_store(exchanges, faults := [])
        set_limit(2)
        faults += [RESET] * 100 * rank
        with refused("connection was reset" if rank else "rank 1", dtopt.Error):
            for program in ("small", "large", "large", "small"):
                job.call(program)
