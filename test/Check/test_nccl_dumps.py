"""Dumps in the form that NCCL's Flight Recorder writes, made here without a GPU."""

# RUN: rm -rf %t && %python %s %t

import itertools
import json
import os
import pickle
import sys
from pathlib import Path

from checking import as_json, edges, expect, verify_ir
from recording import OPEN, Recording

root = Path(sys.argv[1])
folders = itertools.count()


class Job(Recording):
    def save(self, name="trace_{}", keep=None, without=()):
        folder = root / str(next(folders))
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


# Wherever the ring buffers begin, and whoever is missing, a healthy job is fine.
expect(0, "check", healthy().save(), says="no fault in 216 calls of 4 ranks")
for start in range(1, 10):
    expect(
        0,
        "check",
        healthy().save(keep=lambda rank, start=start: start + 3 * rank),
        says="ring buffer",
    )
for rank in range(4):
    expect(
        0,
        "check",
        healthy().save(keep=uneven, without=[rank]),
        says=f"no dump of rank {rank}",
    )
for name in [
    "rank{}.json",
    "host7/nccl_trace_rank_{}_pid99.pkl",
    "{0}/dump",
    "job3_{}.v2",
]:
    expect(
        1,
        "check",
        healthy().call([0, 1, 3], state=OPEN).save(name),
        says="rank 2 never comes",
    )
expect(
    0,
    "check",
    healthy().call([0, 1, 2]).save(),
    says="rank 3, which may have been taken earlier",
)
expect(
    0, "check", healthy().call(state=OPEN).save(), says=["warning", "had not finished"]
)

# Groups that finished in another order on each rank did not hang.
expect(0, "check", Job(2, a=[0, 1]).call([0]).call(group="a").call([1]).save())

for keep in [None, uneven]:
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

    # A cycle through three groups, with the later calls queued already.
    job = healthy()
    for rank, groups in {0: "0a", 1: "ac0", 2: "0", 3: "c0"}.items():
        for group in groups:
            job.call([rank], group=group, state=OPEN)
    result = as_json("check", job.save(keep=keep))
    assert "ranks 0, 1 form a cycle" in result["diagnostics"][0]["message"], result
    assert [kind for kind, _, _ in edges(result)] == ["needs", "behind"] * 2

    # Peers are positions in the group.
    job = (
        healthy()
        .transfer(1, "send 0->1", group="c", state=OPEN)
        .transfer(3, "send 1->0", group="c", state=OPEN)
    )
    expect(
        1, "check", job.save(keep=keep), says=["ranks 1, 3 form a cycle", "to rank 3"]
    )
    job = (
        healthy()
        .transfer(0, "send 0->1", "recv 0<-1", state=OPEN)
        .transfer(1, "send 1->0", "recv 1<-0", state=OPEN)
    )
    expect(0, "check", job.save(keep=keep), says="had not finished")
    job = (
        healthy()
        .transfer(0, "send 0->1", state=OPEN)
        .transfer(1, "recv 1<-0", state=OPEN, sizes=(4,))
    )
    expect(1, "check", job.save(keep=keep), says="rank 1 expects float32[4]")

job = healthy().transfer(0, "send 0->1").transfer(1, "recv 1<-0", sizes=(4,))
expect(1, "check", job.save(), says="rank 1 expects float32[4]")

# A dump has no splits, but what all send must add up to what all expect.
for expected, status, says in [
    ([4, 12, 8, 8], 0, "had not finished"),
    ([4, 8, 8, 8], 1, "send 32 elements in this all_to_all, but expect 28"),
]:
    job = healthy().call(name="all_to_all", state=OPEN)
    for entries, size in zip(job.entries, expected, strict=True):
        entries[-1]["output_sizes"] = [[size]]
    expect(status, "check", job.save(keep=uneven), says=says)
expect(1, "check", job.save(without=[3]), says="left no dump", omits="splits")
# A repeated sequence number does not stand in for that rank.
job.entries[0].append(job.entries[0][-1] | {"record_id": len(job.entries[0])})
expect(1, "check", job.save(without=[3]), says="left no dump", omits="splits")

# A missing rank is blamed only if the others have all come.
expect(
    1, "check", healthy().call(state=OPEN).save(without=[3]), says="rank 3 left no dump"
)
expect(
    1,
    "check",
    healthy().call([0, 3], state=OPEN).call([2], state=OPEN).save(without=[3]),
    says="rank 1 never comes",
    omits="left no dump",
)

# Unusable folders.
folder = healthy().save()
good = (folder / "trace_1").read_bytes()
(folder / "notes.txt").write_text("hung at night")
expect(0, "check", folder, says="notes.txt")


class Payload:
    def __reduce__(self):
        return os.mkdir, (str(root / "ran"),)


for content, cause in [
    *(
        (pickle.dumps({"entries": [Payload()]}, protocol), "nothing was run")
        for protocol in (2, 5)
    ),
    (pickle.dumps(Payload(), 0), "neither a pickle nor whole JSON"),
    (good[: len(good) // 2], "cannot be read"),
    (b"\x80\x02}r\xff\xff\xff\x3f.", "cannot be read"),
    (b"", "is empty"),
    (b'{"entries": [', "trace_1:1:14"),
    (b'{"entries": [],}', "neither a pickle nor whole JSON"),
    (good.replace(b"Float", b"Flo t"), "'flo t' is no type"),
    (pickle.dumps([1]), "top level"),
    (
        pickle.dumps({"entries": [{"record_id": 0}]}),
        "entry 0 is not as Flight Recorder writes it: it has no 'profiling_name'",
    ),
    (good.replace(b"send 0->1", b"send 0->7"), "no peer in its group"),
    ((folder / "trace_2").read_bytes(), "by its name this is the dump of rank 1"),
]:
    (folder / "trace_1").write_bytes(content)
    expect(2, "check", folder, says=["trace_1", cause])
assert not (root / "ran").exists()
(folder / "trace_1").write_bytes(good)
expect(2, "check", folder / "trace_1", says="name the folder")
for command in ["check", "report"]:
    expect(2, command, "--ranks", 3, folder, says="the dumps know rank 3")
(folder / "trace_01").write_bytes(good)
expect(2, "check", folder, says="is a dump of rank 1 too")
expect(2, "check", Job(2).save(), says="no entries")
(root / "empty").mkdir()
expect(2, "check", root / "empty", says="no file here")
