"""Any folder is judged as Flight Recorder's dumps, or refused.

An input has a part for each rank: JSON, or JSON after a "P" that is to be pickled, or
a pickle's own bytes.
"""
# RUN: %python %s

import json
import pickle
from contextlib import nullcontext
from unittest import mock

import file_fuzzing as fuzzing
from recording import DONE, OPEN, Recording

with fuzzing.instrumented():
    from dtopt.check.dumps import check_dumps
    from dtopt.check.dumps.entries import read_dump

folder = fuzzing.scratch_folder()
BORDER = b"\n-- next rank --\n"
NAMES = [
    "all_reduce",
    "all_reduce_barrier",
    "_all_gather_base",
    "all_gather_v",
    "reduce_scatter",
    "all_to_all",
    "reduce",
    "gather",
    "scatter",
    "broadcast",
    "coalesced",
    "allreduce_coalesced",
]
NAMES += [f"{kind} 0->{peer}" for kind in ("send", "recv") for peer in range(3)]
VALUES = {
    "profiling_name": [f"{lib}:{name}" for lib in ("nccl", "gloo") for name in NAMES],
    "state": [DONE, OPEN],
    "retired": [True, False],
    "process_group": [["0", "default_pg"], ["1", "a"], ["2", ""], ["3", "default_pg"]],
    "input_sizes": [[], [[]], [[0]], [[2, 4]], [[8], [3]], [[2**40]]],
    "output_sizes": [[], [[8]], [[4, 0]]],
    "input_dtypes": [[], ["Long"], ["ComplexFloat", "Bool"]],
    **dict.fromkeys(["collective_seq_id", "p2p_seq_id", "pg_id"], range(4)),
    "time_created_ns": range(4),
}


def as_gloo(dump):
    for entry in dump["entries"]:
        entry["profiling_name"] = entry["profiling_name"].replace("nccl", "gloo")
        entry["pg_id"] = min(int(entry["process_group"][0]), 1)
    return dump | {"pg_config": {"": {"ranks": "[]"}}}


def seeds():
    def job():
        return Recording(3, **{"1": [0, 1], "2": [1, 2]})

    ring = job().call(name="all_to_all", line=3)
    for rank in range(3):
        both = f"send {rank}->{(rank + 1) % 3}", f"recv {rank}<-{(rank - 1) % 3}"
        ring.transfer(rank, *both).transfer(rank, *both, state=OPEN)
    pair = job().transfer(0, "send 0->1").transfer(1, "recv 1<-0").call(state=OPEN)
    calls = job().call().call(group="1").call(name="all_gather").call(group="2")
    stuck = job().call([0], group="1", state=OPEN).call([1], group="2", state=OPEN)
    dumps = [[one.dump(rank) for rank in range(3)] for one in (ring, pair, calls)]
    dumps.append([calls.dump(rank, keep=2) for rank in range(3)])
    for ranks in dumps:
        yield BORDER.join(b"P" + json.dumps(dump).encode() for dump in ranks)
    for one in calls, stuck:
        yield BORDER.join(json.dumps(as_gloo(one.dump(r))).encode() for r in range(3))
    yield pickle.dumps(ring.dump(0), 2)


def parse(part):
    try:
        return json.loads(part.removeprefix(b"P"))
    except (ValueError, RecursionError):
        return None


def mutate(data, draw):
    parts = data.split(BORDER)
    # Doing the same on all ranks keeps them in agreement.
    chosen = range(len(parts)) if draw.random() < 0.3 else [draw.randrange(len(parts))]
    way, key, place = draw.random(), draw.choice([*VALUES]), draw.random()
    value = draw.choice(VALUES[key])
    for at in chosen:
        dump = parse(parts[at])
        entries = dump.get("entries") if isinstance(dump, dict) else None
        if way < 0.05 or not entries or not isinstance(entries, list):
            parts[at] = fuzzing.mutate_bytes(parts[at], draw)
            continue
        index = int(place * len(entries))
        if way < 0.35 or not isinstance(entries[index], dict):
            fuzzing.mutate_tree(dump, draw)
        elif way < 0.45:
            del entries[index]
        elif way < 0.55:
            entries.append(entries[index] | {"record_id": len(entries), key: value})
        else:
            entries[index][key] = value
        parts[at] = b"P" * parts[at].startswith(b"P") + json.dumps(dump).encode()
    if draw.random() < 0.05:
        parts[draw.randrange(len(parts))] = b""
    return BORDER.join(parts)


def read_here(paths):
    """Another process's coverage would go unseen."""
    return {rank: read_dump(path) for rank, path in paths.items()}


def attempt(data):
    for path in folder.iterdir():
        path.unlink()
    parts = data.split(BORDER)
    for rank, part in enumerate(parts):
        is_pickled = part.startswith(b"P") and (dump := parse(part))
        if part:
            content = pickle.dumps(dump, 2) if is_pickled else part
            (folder / f"trace_{rank}").write_bytes(content)
    has_raw_pickle = any(part.startswith(b"\x80") for part in parts)
    in_process = mock.patch("dtopt.check.dumps.read_all", read_here)
    is_verified, context = fuzzing.sampling_verifier(data, share=8)
    with context, nullcontext() if has_raw_pickle else in_process:
        result = fuzzing.outcome(lambda: check_dumps(str(folder)), folder)
    if result is None:
        return "refused"
    assert str(result)
    if is_verified:
        fuzzing.expect_showable(result)
    return result.verdict


fuzzing.fuzz(attempt, [*seeds()], mutate, 100, ["refused", "fine", "fault"])
