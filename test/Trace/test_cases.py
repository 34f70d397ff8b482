"""What dtopt trace says about correct scripts, faulty ones, and those that do not end."""

# REQUIRES: torch
# RUN: timeout 300 %pytest %s

import os
import re
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import tracing  # noqa: F401
from checking import as_json, edges, expect, verify_ir

INPUTS = Path(__file__).with_name("Inputs")
LINES = {
    name: f"{script}:{number}"
    for script in ["cases.py", "on_gpus.py", "spawns.py"]
    for number, line in enumerate((INPUTS / script).read_text().splitlines(), 1)
    for name in re.findall(r"\S  # ([a-z ]+?)(?:  #|$)", line)
}


@pytest.fixture(autouse=True)
def among_the_scripts(in_own_folder, monkeypatch):
    monkeypatch.chdir(INPUTS)


def trace_case(
    folder,
    status,
    case,
    ranks,
    *says,
    backend="nccl",
    options=(),
    omits=(),
    file="cases.py",
):
    """In what it says, <name> stands for the line with that comment."""
    says = [re.sub("<(.*?)>", lambda name: LINES[name[1]], phrase) for phrase in says]
    script = [file, backend, *case.split(), folder]
    return expect(
        status, "trace", "--ranks", ranks, *options, *script, says=says, omits=omits
    )


@pytest.fixture
def trace(tmp_path):
    return partial(trace_case, tmp_path)


@pytest.fixture
def on_gpus(trace):
    return partial(trace, file="on_gpus.py")


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_values(trace, backend):
    trace(
        0,
        "values",
        3,
        "Only the paths that ran",
        "real values",
        backend=backend,
        omits="warning",
    )


def test_values_as_ir(trace):
    module = trace(0, "values", 3, options=["--emit-ir"]).out
    assert verify_ir(module).returncode == 0 and 'loc("cases.py":' in module
    # Rank 2 is the root, at position 1.
    assert re.search(r'dtopt.broadcast %\w+ from 1 in @"group 1"', module)


def test_tags(trace):
    trace(0, "tags", 2, "A receive from any rank", backend="gloo")


def test_gpu(trace):
    trace(0, "gpu", 2, "CUDA tensors were on the CPU")


def test_gpu_without_cuda(trace):
    trace(2, "gpu", 2, "raised AssertionError", options=["--no-cuda"])


def test_other_tags_on_nccl(trace):
    trace(0, "other_tags", 2)


def test_other_tags_on_gloo(trace):
    trace(1, "other_tags", 2, "from rank 0 with tag 2", backend="cpu:gloo,cuda:nccl")


def test_outlived_by_thread(trace):
    trace(0, "outlived_by_thread", 2, "2 calls")


def test_position_as_root(trace):
    trace(2, "position_as_root", 3, "ranks 1, 2 raised ValueError: Global rank 0")


def test_batch_norm(trace):
    trace(0, "batch_norm", 2)


def test_scalar_as_vector(trace):
    trace(0, "scalar_as_vector", 2)


def test_mesh(trace):
    trace(0, "mesh", 4, omits="warning")


def test_only_on_rank_0(trace):
    trace(
        1,
        "only_on_rank_0",
        3,
        "<lonely>: error: [deadlock] rank 0 waits forever",
        "ranks 1, 2 never come",
        "From <lonely> on, rank 0 ran on made-up values",
    )


def test_kinds(trace):
    trace(
        1,
        "kinds",
        3,
        "<barrier>: error: [collective-mismatch] rank 2 calls barrier",
        "<not barrier>: note: ranks 0, 1 call all_reduce",
    )


def test_roots(trace):
    trace(
        1,
        "roots",
        3,
        "<own root>: error: [collective-mismatch] rank 1 calls broadcast from rank 1 in group 1 (ranks 1, 2), where rank 2 calls broadcast from rank 2",
    )


def test_reductions(trace):
    trace(
        1,
        "reductions",
        2,
        "<reduction>: error: [collective-mismatch]",
        "(sum)",
        "(max)",
    )


def test_shapes(trace):
    trace(
        1,
        "shapes",
        3,
        "<shape>: error: [shape-mismatch] rank 1 brings float32[3]",
        "1 fault",
    )


def test_bytes_signed(trace):
    trace(
        1,
        "bytes_signed",
        2,
        "<signed>: error: [dtype-mismatch] rank 0 brings int8",
        "uint8",
    )


def test_splits(trace):
    trace(1, "splits", 2, "<splits>: error: [shape-mismatch]", "all_to_all", "1 fault")


def test_objects_on_one(trace):
    trace(
        1,
        "objects_on_one",
        2,
        "<objects>: note: rank 0 calls broadcast",
        "inside broadcast_object_list",
    )


def test_functional_types(trace):
    trace(1, "functional_types", 2, "<functional>: error: [dtype-mismatch]")


def test_uneven_batches(trace):
    trace(
        1,
        "uneven_batches",
        2,
        "<backward>: error: [deadlock] rank 1 waits forever in this all_reduce",
    )


def test_own_groups(trace):
    trace(
        1,
        "own_groups",
        3,
        "<own group>: error: [collective-mismatch] rank 1 makes group 1 of ranks 1, 2",
    )


def test_exits(trace):
    trace(1, "exits", 2, "<left alone>: error: [deadlock]", "rank 1 exits at <exit>")


def test_exits_at_once(trace):
    trace(
        1,
        "exits_at_once",
        2,
        "rank 1 exits at <at once>",
        omits=f"reached from {LINES['comprehension']}",
    )


def test_store_wait(trace):
    trace(
        1,
        "store_wait",
        2,
        "<store>: error: [deadlock] rank 0 cannot get past this wait for the store's key 'ready'",
    )


def test_any_source(trace):
    trace(1, "any_source", 2, "<anyone>: error: [deadlock]", backend="gloo")


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_send_first(trace, backend):
    trace(
        1,
        "send_first",
        3,
        "<send first>: error: [deadlock]",
        "<then receive>: note",
        "only while sends are buffered",
        backend=backend,
    )


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_two_groups(trace, backend):
    trace(
        1,
        "two_groups",
        2,
        "<first group>: error: [deadlock]",
        "<second group>: note",
        backend=backend,
    )


def test_recv_first(trace):
    trace(
        1,
        "recv_first",
        3,
        "<receive first>: error: [deadlock]",
        "<then send>: note",
        omits=["buffered", "into this fault"],
    )


def test_the_cycle_as_json():
    result = as_json("trace", "--ranks", 2, "cases.py", "nccl", "recv_first")
    assert [kind for kind, _, _ in edges(result)] == ["needs", "behind"] * 2, result
    assert edges(result)[0][1] == (
        0,
        "recv of float32[4] from rank 1 in the default group",
    )


# The back ends differ in what may be in flight at once.
def test_unbatched_on_nccl(trace):
    trace(1, "unbatched", 2, "<unbatched>: error: [deadlock]", "batch_isend_irecv")


def test_unbatched_on_gloo(trace):
    trace(
        0,
        "unbatched",
        2,
        "<unbatched>: warning: [launch-order] this finishes on gloo",
        backend="gloo",
    )


def test_two_groups_at_once_on_nccl(trace):
    trace(0, "two_groups_at_once", 2, "<first group>: warning: [launch-order]")


def test_two_groups_at_once_on_gloo(trace):
    trace(0, "two_groups_at_once", 2, backend="gloo", omits="warning")


# Made-up values are owned up to, do no harm, and do not go on forever.
def test_steered(trace):
    trace(
        1,
        "steered",
        2,
        "<steered>: error: [deadlock]",
        "could have steered it into this fault",
    )


@pytest.mark.parametrize("case", ["overwrites", "overwrites_with_safetensors"])
def test_overwrites(trace, tmp_path, case):
    (tmp_path / "checkpoint").write_text("precious")
    trace(1, case, 2, "[deadlock]")
    assert (tmp_path / "checkpoint").read_text() == "precious"


def test_serves_forever(trace):
    trace(1, "serves_forever", 2, "<serve>: error: [deadlock]")


# Those who wait for a rank that was cut off are not at fault, but other hangs are.
def test_raises(trace):
    trace(
        2,
        "raises",
        2,
        "<raise>: error: rank 1 raised RuntimeError: out of data",
        "<orphan>: note: rank 0 still waited",
        omits="deadlock",
    )


def test_raises_beside_hang(trace):
    trace(1, "raises_beside_hang", 3, "rank 2 raised", "ranks 0, 1 form a cycle")


def test_killed(trace):
    trace(2, "killed", 2, "rank 1 was ended by signal 9", omits="deadlock")


def test_spins(trace):
    trace(
        2,
        "spins",
        2,
        "<spin>: error: rank 1 still ran here after 5 s",
        options=["--timeout", 5],
        omits="deadlock",
    )


def test_endless(trace):
    trace(2, "endless", 2, "incomplete, with no fault so far", options=["--timeout", 1])


# Each tensor's device is known, and what NCCL cannot take is a fault.
def test_tracking(on_gpus):
    on_gpus(0, "tracking", 2, omits="warning")


def test_cpu_tensors(tmp_path):
    found = as_json(
        "trace", "--ranks", 2, "on_gpus.py", "nccl", "cpu_tensors", tmp_path
    )
    assert [
        (one["rule"], "{file}:{line}".format(**one["location"]))
        for one in found["diagnostics"]
    ] == [
        ("wrong-device", line)
        for name, line in LINES.items()
        if name.startswith("cpu ")
    ]
    assert (
        "broadcast gets a CPU tensor on rank 1," in found["diagnostics"][0]["message"]
    )


def test_cpu_tensors_with_both_backends(on_gpus):
    on_gpus(0, "cpu_tensors", 2, backend="cpu:gloo,cuda:nccl")


SHARED = "[wrong-device] ranks 0, 1 use the same GPU, cuda:0"


@pytest.mark.parametrize(
    "way",
    [
        "tensor",
        "objects",
        "ddp",
        "bound",
        "late",
        "send",
        "loaded",
        "thread",
        "hidden",
        "fsdp",
    ],
)
def test_shared_gpu(on_gpus, way):
    on_gpus(1, f"shared_gpu {way}", 2, f"<shared {way}>: error: {SHARED}", "1 fault")


def test_shared_gpu_on_gloo(on_gpus):
    on_gpus(0, "shared_gpu tensor", 2, backend="gloo", omits="warning")


def test_own_gpu_by_visibility(on_gpus):
    on_gpus(0, "own_gpu visible", 2)


def test_own_gpu_by_a_mesh(on_gpus):
    on_gpus(0, "own_gpu mesh", 2)


def test_in_backward(on_gpus):
    on_gpus(0, "in_backward", 2)


def test_fsdp1(on_gpus):
    on_gpus(0, "fsdp1", 2)


ABSENT = "<numbered>: error: [wrong-device] rank 1 uses cuda:1"


def test_numbered_beyond_the_visible(on_gpus):
    on_gpus(1, "numbered visible", 2, ABSENT, "only 1 GPU")


def test_numbered_by_global_rank(on_gpus):
    on_gpus(1, "numbered global", 2, ABSENT, "LOCAL_RANK", options=["--nodes", 2])


def test_numbered_by_local_rank(on_gpus):
    on_gpus(0, "numbered local", 4, options=["--nodes", 2], omits="warning")


def test_uneven_nodes(on_gpus):
    on_gpus(2, "numbered local", 3, "evenly among 2 nodes", options=["--nodes", 2])


def test_two_machines(on_gpus):
    on_gpus(0, "two_machines", 5, "warning: [wrong-device]", "machines of 4 GPUs")


def test_only_saves(on_gpus):
    on_gpus(0, "only_saves", 2, "saved and ended without communicating")


FIRST = "<first batch>: error: [deadlock] on ranks 0, 1 this batch is the first call"


def test_first_batch_lazy(on_gpus):
    on_gpus(1, "first_batch lazy", 3, FIRST, "lacks rank 2", "1 fault")


def test_first_batch_in_a_new_group(on_gpus):
    on_gpus(1, "first_batch new_group", 3, FIRST, "in group 1")


def test_first_batch_bound(on_gpus):
    on_gpus(0, "first_batch bound", 3)


def test_first_batch_on_gloo(on_gpus):
    on_gpus(0, "first_batch lazy", 3, backend="gloo", omits="warning")


@pytest.mark.parametrize("way", ["helper", "branches", "keys", "lookups"])
def test_swapped(on_gpus, way):
    says = f"<swapped {way}>: warning: [swapped-order] ranks 0 and 1"
    on_gpus(0, f"swapped {way}", 2, says)


def test_taking_turns(on_gpus):
    on_gpus(0, "taking_turns", 2, omits="warning")


SAVE = "torch.distributed.checkpoint.save"


def test_saves_alone_while_the_other_reduces(on_gpus):
    on_gpus(
        1,
        "saves_alone reduces",
        2,
        f"<save>: error: [collective-mismatch] rank 0 calls {SAVE}, which communicates",
        "where rank 1 calls all_reduce (sum)",
        omits=["dtype-mismatch", "inner_func"],
    )


def test_saves_alone_while_the_other_ends(on_gpus):
    on_gpus(1, "saves_alone ends", 2, f"all members of the group must call {SAVE}")


@pytest.mark.parametrize("means", ["spawn", "process"])
def test_a_script_that_starts_its_ranks(means):
    expect(
        1,
        "trace",
        "--ranks",
        2,
        "spawns.py",
        means,
        says=f"{LINES['sizes']}: error: [shape-mismatch]",
    )
    expect(2, "trace", "--ranks", 3, "spawns.py", means, says="--ranks")


def test_a_script_that_starts_its_ranks_takes_no_nodes():
    expect(2, "trace", "--ranks=2", "--nodes=2", "spawns.py", "spawn", says="--nodes")


def test_a_module_by_name():
    expect(1, "trace", "--ranks", 2, "-m", "spawns", "spawn", says=LINES["sizes"])


def test_hash_seeds():
    # What only the ranks' hash seeds cause may be the doing of running the parent twice.
    with mock.patch.dict(os.environ, PYTHONHASHSEED="random"):
        says = [
            f"{LINES['ordered']}: warning: [shape-mismatch]",
            "hash seed for each rank",
        ]
        expect(0, "trace", "--ranks", 2, "spawns.py", "ordered", says=says)


def test_an_absent_script():
    expect(2, "trace", "--ranks", 2, "absent.py", says="No such file")


@pytest.mark.parametrize(
    ("text", "cause"),
    {
        "pass": "never calls init_process_group",
        "exit()": "never calls init_process_group",
        "\ndef": "odd.py:2: error: ranks 0, 1 raised SyntaxError",
    }.items(),
    ids=["pass", "exit", "syntax-error"],
)
def test_a_script_that_never_begins(tmp_path, text, cause):
    (tmp_path / "odd.py").write_text(text)
    expect(2, "trace", "--ranks", 2, tmp_path / "odd.py", says=cause, omits="no fault")


# A run in which no ranks communicate shows nothing, and one that a rank never joins too little.
JOIN = "dist.init_process_group('nccl')\n"
NOTHING = "incomplete, with nothing to check in"


QUIET = {
    "joins": (2, JOIN, 2, [NOTHING, "ends before any rank communicates"]),
    "exits": (
        2,
        f"{JOIN}sys.exit()\ndist.barrier()",
        2,
        [NOTHING, "odd.py:3: note: ranks 0, 1"],
    ),
    "exits-at-once": (
        2,
        f"{JOIN}os._exit(0)",
        2,
        [NOTHING, "odd.py:3: note: ranks 0, 1 exited here"],
    ),
    "raises": (2, f"{JOIN}1 / 0", 2, [NOTHING, "ZeroDivisionError"]),
    "one-rank": (1, f"{JOIN}dist.barrier()", 2, [NOTHING, "trace two or more"]),
    "groups-of-one": (
        2,
        f"{JOIN}dist.barrier([dist.new_group([r]) for r in range(2)][rank])",
        2,
        [f"{NOTHING} 2 calls"],
    ),
    "one-never-joins": (
        3,
        f"if rank == 2: sys.exit()\n{JOIN}dist.barrier(dist.new_group([0, 1]))",
        2,
        ["rank 2 ended without calling init_process_group", "odd.py:2: note: rank 2"],
    ),
    "one-stays-apart": (
        3,
        f"{JOIN}pair = dist.new_group([0, 1])\nif rank < 2: dist.barrier(pair)",
        0,
        ["Nothing of rank 2 involved another rank", "no fault in 2 calls"],
    ),
}


@pytest.mark.parametrize(("ranks", "text", "status", "says"), QUIET.values(), ids=QUIET)
def test_too_little_communication(tmp_path, ranks, text, status, says):
    head = "import os, sys, torch.distributed as dist; rank = int(os.environ['RANK'])\n"
    (tmp_path / "odd.py").write_text(head + text)
    omits = ["no fault", "real values"] if NOTHING in says[0] else []
    expect(
        status, "trace", "--ranks", ranks, tmp_path / "odd.py", says=says, omits=omits
    )
