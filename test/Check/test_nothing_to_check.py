"""Input in which no two ranks communicate is never called free of faults."""

# RUN: %pytest %s

import json
import pickle
from pathlib import Path

import pytest
from checking import as_json, expect
from recording import OPEN, Recording


def given(name, text):
    Path(name).write_text(text)
    return name


def dumps(name, job, ranks, keep=0):
    Path(name).mkdir()
    for rank in ranks:
        Path(name, f"trace_{rank}").write_bytes(pickle.dumps(job.dump(rank, keep)))
    return name


def is_nothing(path, why, *options):
    says = [why, "nothing to check"]
    expect(2, "check", path, *options, says=says, omits="no fault")
    result = as_json("check", path, *options)
    assert (result["version"], result["verdict"]) == (1, "incomplete"), result
    stored = given("result.json", json.dumps(result))
    expect(2, "report", stored, "-o", "page.html", says=says, omits="no fault")
    page = Path("page.html").read_text()
    assert "Not fully checked" in page and "no fault" not in page.lower()


@pytest.mark.parametrize(
    "text",
    ["0F0", "0F0,1F0,1B0,0B0", "0F0,0B0,0REDUCE_GRAD,0WAIT_REDUCE_GRAD\n,,\n"],
    ids=["forward", "two-stages", "blank-row"],
)
def test_all_stages_on_one_rank(text):
    is_nothing(given("s.csv", text), "all stages are on one rank")
    expect(2, "report", "s.csv", says="nothing to check")
    expect(2, "check", "--fix", "s.csv", says="Nothing was written: nothing is sent")
    assert not Path("s.fixed.csv").exists()


def test_a_fault_on_one_rank_is_a_fault():
    expect(1, "check", given("s.csv", "0B0,0F0"), omits="nothing")


MESH = "dtopt.mesh [dp = 2]\ndtopt.group @dp axes [dp]\n"
ENTRY = "func.func @main() attributes {dtopt.ranks = #dtopt.ranks<>}"
HELPER = "func.func private @barrier() {\n dtopt.barrier in @dp\n return\n}\n"


@pytest.mark.parametrize(
    "text",
    [
        MESH,
        MESH + "func.func @plain() { return }",
        MESH + ENTRY + "{ return }",
        MESH + ENTRY + "{\n // dtopt.barrier in @dp\n return\n}",
    ],
    ids=["mesh", "no-entry", "empty-entry", "comment"],
)
def test_no_entry_communicates(text):
    is_nothing(given("m.mlir", text), "no entry communicates")
    expect(2, "report", "m.mlir", says="nothing to check")


def test_only_an_uncalled_function_communicates():
    is_nothing(
        given("m.mlir", MESH + HELPER), "no entry communicates", "--allow-unproven"
    )


@pytest.mark.parametrize("text", ["// Nothing yet.", "module {}"])
def test_an_empty_module(text):
    assert as_json("check", given("m.mlir", text))["verdict"] != "fine"


def test_a_call_counts_only_with_another_rank():
    calls = MESH + HELPER + ENTRY + "{\n func.call @barrier() : () -> ()\n return\n}"
    expect(0, "check", given("m.mlir", calls), says="no fault")
    is_nothing(given("m.mlir", calls.replace("dp = 2", "dp = 1")), "with another rank")


def test_a_step_on_one_rank_is_checked():
    alone = (
        MESH.replace("2", "1")
        + "dtopt.sgd @o\ndtopt.param @w : tensor<2xf32> {optimizer = @o}\n"
    )
    alone += ENTRY + "{\n dtopt.sync_grads\n dtopt.zero_grads\n return\n}"
    expect(0, "check", given("m.mlir", alone), says="no fault")


APART = Recording(2).call().call().call([0])


LONELY = {
    "one-of-two": (Recording(2).call(), [0], 0),
    "world-of-one": (Recording(1).call(state=OPEN), [0], 0),
    "one-is-empty": (Recording(2).call([0]), [0, 1], 0),
    "alone": (Recording(2, a=[0], b=[1]).call(group="a").call(group="b"), [0, 1], 0),
    "sender-only": (Recording(2).transfer(0, "send 0->1"), [0], 0),
    "no-overlap": (APART, [0, 1], 1),
}


@pytest.mark.parametrize(("job", "ranks", "keep"), LONELY.values(), ids=LONELY)
def test_no_call_has_a_partner(job, ranks, keep):
    is_nothing(dumps("the dumps", job, ranks, keep), "no call has a partner")


def test_ring_buffers_that_overlap():
    expect(0, "check", dumps("overlap", APART, [0, 1], keep=2))


@pytest.mark.parametrize("more", [{}, {"state": OPEN}], ids=["finished", "open"])
def test_one_transfer_is_enough(more):
    job = Recording(2).transfer(0, "send 0->1", **more).transfer(1, "recv 1<-0", **more)
    expect(0, "check", dumps("dumps", job, [0, 1]))
