"""Dumps in the form that NCCL's Flight Recorder writes, made here without a GPU."""

# RUN: %pytest %s

import itertools
import json
import os
import pickle
from pathlib import Path

import pytest
from checking import as_json, edges, expect, verify_ir
from recording import OPEN, Recording

folders = itertools.count()


class Job(Recording):
    def save(self, name="trace_{}", keep=None, without=()):
        folder = Path(str(next(folders)))
        for rank in range(len(self.entries)):
            dump = self.dump(rank, keep(rank) if keep else 0)
            path = folder / name.format(rank)
            path.parent.mkdir(parents=True, exist_ok=True)
            if rank not in without:
                path.write_bytes(
                    json.dumps(dump).encode()
                    if name.endswith(".json")
                    else pickle.dumps(dump, 2)
                )
        return folder


def healthy():
    job = Job(4, a=[0, 1], b=[2, 3], c=[1, 3])
    for step in range(12):
        job.call(sizes=(step + 1,)).call(group="a", name="_all_gather_base").call(
            group="b"
        )
        for rank in range(4):
            job.call([rank], "all_to_all", sizes=(rank + 1, 2))
            job.transfer(
                rank, f"send {rank}->{(rank + 1) % 4}", f"recv {rank}<-{(rank - 1) % 4}"
            )
        job.transfer(1, "send 0->1", group="c").transfer(3, "recv 1<-0", group="c")
    return job


def uneven(rank):
    return 9 + 4 * rank


@pytest.fixture(params=[None, uneven], ids=["whole", "wrapped"])
def keep(request):
    return request.param


# Wherever the ring buffers begin, and whoever is missing, a healthy job is fine.
def test_a_healthy_job():
    expect(0, "check", healthy().save(), says="no fault in 216 calls of 4 ranks")


@pytest.mark.parametrize("start", range(1, 10))
def test_wherever_the_ring_buffers_begin(start):
    expect(
        0,
        "check",
        healthy().save(keep=lambda rank, start=start: start + 3 * rank),
        says="ring buffer",
    )


@pytest.mark.parametrize("rank", range(4))
def test_whoever_is_missing(rank):
    expect(
        0,
        "check",
        healthy().save(keep=uneven, without=[rank]),
        says=f"no dump of rank {rank}",
    )


@pytest.mark.parametrize(
    "name",
    [
        "rank{}.json",
        "host7/nccl_trace_rank_{}_pid99.pkl",
        "{0}/dump",
        "job3_{}.v2",
    ],
)
def test_names_of_dumps(name):
    expect(
        1,
        "check",
        healthy().call([0, 1, 3], state=OPEN).save(name),
        says="rank 2 never comes",
    )


def test_a_dump_that_was_taken_earlier():
    expect(
        0,
        "check",
        healthy().call([0, 1, 2]).save(),
        says="rank 3, which may have been taken earlier",
    )


def test_a_call_that_is_open_on_all_ranks():
    expect(
        0,
        "check",
        healthy().call(state=OPEN).save(),
        says=["warning", "had not finished"],
    )


def test_groups_that_finished_in_another_order_on_each_rank_did_not_hang():
    expect(0, "check", Job(2, a=[0, 1]).call([0]).call(group="a").call([1]).save())


def test_dtype_mismatch(keep):
    job = (
        healthy()
        .call([0, 1, 3], state=OPEN, line=30)
        .call([2], state=OPEN, dtype="BFloat16", line=31)
    )
    folder = job.save(keep=keep)
    expect(
        1,
        "check",
        folder,
        says=[
            "train.py:31: error: [dtype-mismatch] rank 2 brings bf16",
            "ranks 0, 1, 3 bring f32",
            "record 72 of",
        ],
    )
    judged = verify_ir(expect(1, "check", "--emit-ir", folder).out)
    assert "[dtype-mismatch]" in judged.stderr and "train.py:31" in judged.stderr, (
        judged
    )


def test_shape_mismatch(keep):
    job = (
        healthy()
        .call([0], sizes=(9,))
        .call([1, 2, 3])
        .call()
        .call()
        .call()
        .call()
        .call()
    )
    expect(
        1,
        "check",
        job.save(keep=keep),
        says="[shape-mismatch] rank 0 brings float32[9]",
    )


def test_collective_mismatch(keep):
    job = (
        healthy()
        .call([3], "all_reduce_barrier", state=OPEN)
        .call([0, 1, 2], state=OPEN)
    )
    expect(
        1,
        "check",
        job.save(keep=keep),
        says="[collective-mismatch] rank 3 calls barrier",
    )


def test_a_cycle_through_three_groups(keep):
    # The later calls are queued already.
    job = healthy()
    for rank, groups in {0: "0a", 1: "ac0", 2: "0", 3: "c0"}.items():
        for group in groups:
            job.call([rank], group=group, state=OPEN)
    result = as_json("check", job.save(keep=keep))
    assert "ranks 0, 1 form a cycle" in result["diagnostics"][0]["message"], result
    assert [kind for kind, _, _ in edges(result)] == ["needs", "behind"] * 2


def test_peers_are_positions_in_the_group(keep):
    job = (
        healthy()
        .transfer(1, "send 0->1", group="c", state=OPEN)
        .transfer(3, "send 1->0", group="c", state=OPEN)
    )
    expect(
        1, "check", job.save(keep=keep), says=["ranks 1, 3 form a cycle", "to rank 3"]
    )


def test_open_batches_that_match(keep):
    job = (
        healthy()
        .transfer(0, "send 0->1", "recv 0<-1", state=OPEN)
        .transfer(1, "send 1->0", "recv 1<-0", state=OPEN)
    )
    expect(0, "check", job.save(keep=keep), says="had not finished")


def test_open_transfers_of_two_sizes(keep):
    job = (
        healthy()
        .transfer(0, "send 0->1", state=OPEN)
        .transfer(1, "recv 1<-0", state=OPEN, sizes=(4,))
    )
    expect(1, "check", job.save(keep=keep), says="rank 1 expects float32[4]")


def test_finished_transfers_of_two_sizes():
    job = healthy().transfer(0, "send 0->1").transfer(1, "recv 1<-0", sizes=(4,))
    expect(1, "check", job.save(), says="rank 1 expects float32[4]")


def all_to_all(expected):
    job = healthy().call(name="all_to_all", state=OPEN)
    for entries, size in zip(job.entries, expected, strict=True):
        entries[-1]["output_sizes"] = [[size]]
    return job


@pytest.mark.parametrize(
    ("expected", "status", "says"),
    [
        ([4, 12, 8, 8], 0, "had not finished"),
        ([4, 8, 8, 8], 1, "send 32 elements in this all_to_all, but expect 28"),
    ],
    ids=["equal", "unequal"],
)
def test_totals_of_an_all_to_all(expected, status, says):
    # A dump has no splits, but what all send must add up to what all expect.
    expect(status, "check", all_to_all(expected).save(keep=uneven), says=says)


def test_an_all_to_all_without_one_dump():
    job = all_to_all([4, 8, 8, 8])
    expect(1, "check", job.save(without=[3]), says="left no dump", omits="splits")
    # A repeated sequence number does not stand in for that rank.
    job.entries[0].append(job.entries[0][-1] | {"record_id": len(job.entries[0])})
    expect(1, "check", job.save(without=[3]), says="left no dump", omits="splits")


def test_a_missing_rank_is_blamed_only_if_the_others_have_all_come():
    expect(
        1,
        "check",
        healthy().call(state=OPEN).save(without=[3]),
        says="rank 3 left no dump",
    )
    expect(
        1,
        "check",
        healthy().call([0, 3], state=OPEN).call([2], state=OPEN).save(without=[3]),
        says="rank 1 never comes",
        omits="left no dump",
    )


def test_other_files_are_named():
    folder = healthy().save()
    (folder / "notes.txt").write_text("hung at night")
    expect(0, "check", folder, says="notes.txt")


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


GOOD = pickle.dumps(healthy().dump(1), 2)


UNUSABLE = {
    "code-in-protocol-2": (
        pickle.dumps({"entries": [Payload()]}, 2),
        "nothing was run",
    ),
    "code-in-protocol-5": (
        pickle.dumps({"entries": [Payload()]}, 5),
        "nothing was run",
    ),
    "code-in-protocol-0": (
        pickle.dumps(Payload(), 0),
        "neither a pickle nor whole JSON",
    ),
    "half": (GOOD[: len(GOOD) // 2], "cannot be read"),
    "huge-memo": (b"\x80\x02}r\xff\xff\xff\x3f.", "cannot be read"),
    "empty": (b"", "is empty"),
    "cut-json": (b'{"entries": [', "trace_1:1:14"),
    "trailing-comma": (b'{"entries": [],}', "neither a pickle nor whole JSON"),
    "type": (GOOD.replace(b"Float", b"Flo t"), "'flo t' is not a type"),
    "list": (pickle.dumps([1]), "top level"),
    "missing-key": (
        pickle.dumps({"entries": [{"record_id": 0}]}),
        "entry 0 is not as Flight Recorder writes it: it has no 'profiling_name'",
    ),
    "peer": (GOOD.replace(b"send 0->1", b"send 0->7"), "no peer in its group"),
    "another-rank": (
        pickle.dumps(healthy().dump(2), 2),
        "by its name this is the dump of rank 1",
    ),
}


@pytest.mark.parametrize(("content", "cause"), UNUSABLE.values(), ids=UNUSABLE)
def test_unusable_dump(content, cause):
    folder = healthy().save()
    (folder / "trace_1").write_bytes(content)
    expect(2, "check", folder, says=["trace_1", cause])
    assert not Path("ran").exists()


def test_one_dump_in_place_of_the_folder():
    folder = healthy().save()
    expect(2, "check", folder / "trace_1", says="name the folder")


@pytest.mark.parametrize("command", ["check", "report"])
def test_too_few_ranks(command):
    expect(2, command, "--ranks", 3, healthy().save(), says="the dumps know rank 3")


def test_two_dumps_of_one_rank():
    folder = healthy().save()
    (folder / "trace_01").write_bytes(GOOD)
    expect(2, "check", folder, says="is a dump of rank 1 too")


def test_dumps_without_entries():
    expect(2, "check", Job(2).save(), says="no entries")


def test_an_empty_folder():
    Path("empty").mkdir()
    expect(2, "check", "empty", says="no file here")
