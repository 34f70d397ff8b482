"""What is past a reader's limits, or costs far more than its size, is refused or read
within 1 GiB. Without their guards, most of these cases would run for hours."""
# RUN: %pytest %s

import faulthandler
import json
import os
import pickle
import resource
from pathlib import Path

import pytest
from checking import expect
from commands import write_header
from recording import OPEN, Recording

from dtopt.importer.presets import PRESETS


@pytest.fixture(scope="module", autouse=True)
def limits():
    wanted = {resource.RLIMIT_AS: 2**30, resource.RLIMIT_CPU: 100}
    before = {kind: resource.getrlimit(kind) for kind in wanted}
    for kind, limit in wanted.items():
        resource.setrlimit(kind, (limit, before[kind][1]))
    # A reader that is meant to crash would print its stack.
    faulthandler.disable()
    yield
    for kind, both in before.items():
        resource.setrlimit(kind, both)


def given(name, content):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def refused(command, path, cause):
    said = expect(2, command, path, "-q", says=[str(path), cause]).err
    assert len(said) < 2200 and said[:-1].isprintable(), said


def test_a_file_of_no_end():
    refused("check", "/dev/zero", "larger than the limit of 128 MiB")


@pytest.mark.parametrize(
    ("command", "gigabytes", "cause"),
    [
        ("check", 2, "larger than the limit of 128 MiB"),
        ("import", 2, "larger than the limit of 256 MiB"),
        ("report", 2, "larger than the limit of 1,024 MiB"),
        ("report", 1, "not enough memory"),
    ],
)
def test_a_large_file_of_no_use(command, gigabytes, cause):
    os.truncate(given("huge", "{"), gigabytes * 2**30)
    refused(command, "huge", cause)


SCHEDULES = {
    "0F0" + "," * (2**24 + 1): "more than 16,777,216 cells",
    "0F0\n999999999F0": "stage 1 has none",
    "0F0,0F9999999999": "is not a cell",
    "0F0\n" + " " * 10**6 + "x,": "'X' is not a cell",
    "0F0,(" + " " * 10**6 + ")": "is not a cell",
    "0F0,a" + "\u0301" * 10**5 + "\u0316" * 10**5: "is not a cell",
    "(" + ";".join(f"0F{n}" for n in range(65)) + ")OVERLAP_F_B": "no row has cells",
}


@pytest.mark.parametrize(("text", "cause"), SCHEDULES.items(), ids=SCHEDULES.values())
def test_schedule(text, cause):
    refused("check", given("s.csv", text), cause)


def shared(depth, join=lambda part: [part, part]):
    """A few bytes of pickle that spell 2 ** depth values."""
    part = 0
    for _ in range(depth):
        part = join(part)
    return part


def dump(copies=1, members=(0,), **fields):
    whole = Recording(1).call(line=1).dump(0)
    whole["pg_config"]["0"]["ranks"] = list(members)
    whole["entries"] = [whole["entries"][0] | fields] * copies
    return pickle.dumps(whole)


GATHER = {"profiling_name": "nccl:all_gather", "input_sizes": [[2**40]], "state": OPEN}
ENDLESS_KEY = pickle.dumps(shared(60, lambda part: (part, part)), 2)[2:-1]


DUMPS = [
    (b"\x80\x02}r\xff\xff\xff\x3f.", "it asks for too much memory"),
    (b"\x80\x04\x8e" + (2**40).to_bytes(8, "little"), "cannot be read"),
    (b"\x80\x02}" + ENDLESS_KEY + b"Ns.", "far too long for its size"),
    (b"\x80\x02})" + b"\x85" * 500_000 + b"Ns.", "its reader crashed"),
    (dump(process_group=("0", shared(60))), "its process_group is not text"),
    (dump(profiling_name="x" * 5000), "at most 4,096 characters"),
    (dump(copies=10**5), "two have the same record_id"),
    (dump(collective_seq_id=10**5000), "is not a 64-bit count"),
    (dump(collective_seq_id=1.5), "is not a 64-bit count"),
    (dump(input_sizes=[[2**21, 2**20]]), "more than 1,099,511,627,776 elements"),
    (dump(members=[0, 2**24]), "are not distinct numbers"),
    (dump(members=[0, 2**24 - 1]), "at most 1,048,576 ranks may lack a dump"),
    (dump(members=range(512), **GATHER), "elements on all ranks together"),
    (dump() + dump(), "more follows its end"),
    (b'{"entries": ' + b"[" * 10**5, "nests too deeply"),
]


@pytest.mark.parametrize(("content", "cause"), DUMPS, ids=[cause for _, cause in DUMPS])
def test_dump(content, cause):
    given("dumps/trace_0", content)
    refused("check", "dumps", cause)


def test_a_large_tensor_and_too_many_ranks():
    given("dumps/trace_0", dump(input_sizes=[[2**33]]))
    expect(2, "check", "dumps", says="nothing to check in 1 call")
    expect(2, "check", "dumps", "--ranks", 10**12, says="may lack a dump")


CONFIGS = {
    "layers": (
        "gpt2-124m",
        {"n_layer": 2**31 - 1},
        "n_layer must be a whole number from 1 to 16,384",
    ),
    "experts": ("deepseek-v3", {"n_routed_experts": 10**6}, "from 1 to 8,594"),
    "width": ("llama3-8b", {"hidden_size": 2**31}, "from 1 to 2,147,483,647"),
    "long-dtype": ("llama3-8b", {"dtype": "\x1b[2J" * 10**5}, "dtype must be one of"),
    "nested-dtype": (
        "llama3-8b",
        {"dtype": shared(900, lambda part: [part])},
        "nests more than 64 deep",
    ),
}


@pytest.mark.parametrize(("model", "changes", "cause"), CONFIGS.values(), ids=CONFIGS)
def test_config(model, changes, cause):
    refused("import", given("config.json", json.dumps(PRESETS[model] | changes)), cause)


def test_too_many_lists():
    refused(
        "import", given("config.json", '{"a": [' + "[]," * 2**24), "lists and objects"
    )


def test_too_long_a_name():
    refused(
        "import", write_header("m.safetensors", {"w" * 1025: [1]}), "1,024 characters"
    )


def test_a_large_checkpoint():
    write_header("m.safetensors", {"a": [2**17, 2**16], "b": [3, 3]}, data=True)
    expect(0, "import", "m.safetensors", says="8,589,934,601 parameters")
