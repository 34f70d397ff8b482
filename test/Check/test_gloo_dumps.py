"""Dumps that PyTorch's own Flight Recorder writes, of jobs on gloo."""

# REQUIRES: torch
# RUN: timeout 200 %pytest %s

import contextlib
import datetime
import inspect
import os
import pickle
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import torch

# Each rank would import it for itself, to spell a dump's stacks.
import torch._inductor.codecache
import torch.distributed as dist
from checking import expect

recorder = torch._C._distributed_c10d


def dump(job, world, entries=2000, root="."):
    """Gives the folders of pickles and of JSON. The ranks live until all have dumped."""
    folder = Path(root, f"{job.__name__}-{entries}").absolute()
    for form in ["pickle", "json", "ready"]:
        (folder / form).mkdir(parents=True)
    processes = []
    for rank in range(world):
        if process := os.fork():
            processes.append(process)
            continue
        try:
            signal.alarm(100)
            os.environ.update(
                GLOO_SOCKET_IFNAME="lo", TORCH_FR_BUFFER_SIZE=str(entries)
            )
            dist.init_process_group(
                "gloo", f"file://{folder}/store", rank=rank, world_size=world
            )
            job(rank)
            # The recorder hears of a call's end a moment after the caller does.
            time.sleep(0.3)
            (folder / f"pickle/trace_{rank}").write_bytes(recorder._dump_fr_trace())
            (folder / f"json/rank{rank}.json").write_bytes(
                recorder._dump_fr_trace_json()
            )
            (folder / f"ready/{rank}").touch()
            signal.pause()
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(1)
    try:
        while len(os.listdir(folder / "ready")) < world:
            assert not os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            time.sleep(0.05)
    finally:
        for process in processes:
            os.kill(process, signal.SIGKILL)
            os.waitpid(process, 0)
    return folder / "pickle", folder / "json"


def line_of(job, text):
    lines, first = inspect.getsourcelines(job)
    number = first + next(i for i, line in enumerate(lines) if text in line)
    return f"{Path(__file__).name}:{number}"


def train(rank):
    pairs = [dist.new_group(ranks) for ranks in ([0, 2], [1, 2])]
    alone = [dist.new_group([one]) for one in range(3)][rank]
    x = torch.ones(6, 2)
    for _ in range(3):
        dist.all_reduce(x)
        dist.broadcast(x, 1)
        dist.reduce(x, 2)
        dist.all_gather([x.clone() for _ in range(3)], x)
        dist.all_to_all_single(
            torch.ones(6), torch.ones(3 * rank + 3), [1, 2, 3], [rank + 1] * 3
        )
        dist.gather(x, [x.clone() for _ in range(3)] if rank == 0 else None)
        dist.scatter(x, [x.clone() for _ in range(3)] if rank == 0 else None)
        dist.all_gather_object([None] * 3, "x" * rank)
        if rank < 2:
            dist.recv(x, 0) if rank else dist.send(x, 1)
        for group in pairs if rank == 2 else [pairs[rank]]:
            dist.all_reduce(x, group=group)
        dist.barrier()
    dist.all_reduce(x, group=alone)
    return pairs


def skips(rank):
    train(rank)
    if rank != 1:
        dist.all_reduce(torch.ones(4), async_op=True)


def disagrees(rank):
    train(rank)
    dist.all_reduce(torch.ones(4, dtype=torch.int32 if rank == 2 else torch.float32))


def goes_round(rank):
    pairs = train(rank)
    ends = dist.new_group([0, 1])
    if rank < 2:
        dist.barrier(ends)
    dist.all_reduce(
        torch.ones(4), group=[ends, pairs[1], pairs[0]][rank], async_op=True
    )


def times_out(rank):
    """Neither group has been used before, so no dump shows both members of one."""
    groups = [dist.new_group(), dist.new_group()]
    groups[rank].set_timeout(datetime.timedelta(seconds=0.5))
    with contextlib.suppress(RuntimeError):
        dist.all_reduce(torch.ones(4), group=groups[rank])


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return dump(train, 3, root=tmp_path_factory.mktemp("dumps"))


def test_a_healthy_job(healthy):
    for folder in healthy:
        expect(0, "check", folder)


def test_a_healthy_job_whose_buffers_have_wrapped():
    for folder in dump(train, 3, 7):
        expect(0, "check", folder, says="ring buffer")


def test_a_healthy_job_without_one_dump(healthy):
    shutil.copytree(healthy[0], "two")
    Path("two/trace_2").unlink()
    expect(0, "check", "--ranks", 3, "two", says="no dump of rank 2")


@pytest.mark.parametrize("entries", [2000, 7])
def test_a_rank_skips_a_call(entries):
    pickles, texts = dump(skips, 3, entries)
    says = "error: [deadlock] ranks 0, 2 wait forever in this all_reduce in the default group: rank 1 never comes"
    expect(1, "check", pickles, says=f"{line_of(skips, 'all_reduce')}: {says}")
    expect(1, "check", texts, says=f"rank0.json: {says}")
    if entries == 7:
        (pickles / "trace_1").unlink()
        expect(1, "check", pickles, says="rank 1 left no dump")


def test_a_rank_brings_another_type():
    for folder in dump(disagrees, 3, 20):
        expect(1, "check", folder, says="[dtype-mismatch] rank 2 brings i32")


def test_a_cycle_through_three_groups():
    for folder in dump(goes_round, 3, 20):
        expect(1, "check", folder, says="the waits of ranks 0-2 form a cycle")


def test_calls_that_have_timed_out():
    pickles, texts = dump(times_out, 2)
    for folder in pickles, texts:
        expect(1, "check", folder, says="the waits of ranks 0, 1 form a cycle")
    # An older PyTorch does not list the members.
    for path in pickles.iterdir():
        path.write_bytes(
            pickle.dumps(pickle.loads(path.read_bytes()) | {"pg_config": {}})
        )
    expect(
        1, "check", pickles, says=["ranks 0, 1 form a cycle", "was taken to include"]
    )


started = []


def passes_freely(rank):
    """By tags, from anyone, and with no wait so far."""
    small, large = torch.ones(2), torch.ones(3)
    if rank == 0:
        works = [dist.isend(small, 1, tag=1), dist.isend(large, 1, tag=2)]
    else:
        works = [dist.irecv(large, 0, tag=2), dist.irecv(small, 0, tag=1)]
    for work in works:
        work.wait()
    dist.recv(small) if rank else dist.send(small, 1)
    started.extend([dist.irecv(small, 1 - rank), dist.isend(small.clone(), 1 - rank)])


def both_receive(rank):
    passes_freely(rank)
    started.append(dist.irecv(torch.ones(5), 1 - rank, tag=3))


def nobody_sends(rank):
    passes_freely(rank)
    if rank:
        started.append(dist.irecv(torch.ones(5), tag=3))


def sends_another_type(rank):
    passes_freely(rank)
    dist.recv(torch.ones(4).int(), 0, tag=3) if rank else dist.send(
        torch.ones(4), 1, tag=3
    )


TRANSFERS = {
    "open": (passes_freely, 2000, 0, "calls of ranks 0, 1 had not finished"),
    "wrapped": (passes_freely, 3, 0, "compared only between whole dumps"),
    "both-receive": (both_receive, 2000, 1, "the waits of ranks 0, 1 form a cycle"),
    "nobody-sends": (nobody_sends, 2000, 1, "rank 1 waits forever in this recv"),
    "another-type": (
        sends_another_type,
        2000,
        1,
        "[dtype-mismatch] rank 1 expects i32",
    ),
}


@pytest.mark.parametrize(
    ("job", "entries", "status", "says"), TRANSFERS.values(), ids=TRANSFERS
)
def test_sends_and_receives(healthy, job, entries, status, says):
    if b"gloo:send" not in (healthy[0] / "trace_0").read_bytes():
        pytest.skip("this PyTorch does not record sends and receives")
    for folder in dump(job, 2, entries):
        expect(status, "check", folder, says=says)
