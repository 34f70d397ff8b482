"""Input in which nothing meets is never called free of faults."""

# RUN: rm -rf %t && mkdir %t && cd %t && %python %s

import json
import pickle
from pathlib import Path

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


for text in "0F0", "0F0,1F0,1B0,0B0", "0F0,0B0,0REDUCE_GRAD,0WAIT_REDUCE_GRAD\n,,\n":
    is_nothing(given("s.csv", text), "all stages are on one rank")
    expect(2, "report", "s.csv", says="nothing to check")
    expect(2, "check", "--fix", "s.csv", says="Nothing was written: nothing is sent")
assert not Path("s.fixed.csv").exists()
expect(1, "check", given("s.csv", "0B0,0F0"), omits="nothing")

MESH = "dtopt.mesh [dp = 2]\ndtopt.group @dp axes [dp]\n"
ENTRY = "func.func @main() attributes {dtopt.ranks = #dtopt.ranks<>}"
HELPER = "func.func private @meet() {\n dtopt.barrier in @dp\n return\n}\n"
for text in [
    MESH,
    MESH + "func.func @plain() { return }",
    MESH + ENTRY + "{ return }",
    MESH + ENTRY + "{\n // dtopt.barrier in @dp\n return\n}",
]:
    is_nothing(given("m.mlir", text), "no entry communicates")
    expect(2, "report", "m.mlir", says="nothing to check")
is_nothing(given("m.mlir", MESH + HELPER), "no entry communicates", "--allow-unproven")
for text in "// Nothing yet.", "module {}":
    assert as_json("check", given("m.mlir", text))["verdict"] != "fine"
calls = MESH + HELPER + ENTRY + "{\n func.call @meet() : () -> ()\n return\n}"
expect(0, "check", given("m.mlir", calls), says="no fault")
is_nothing(given("m.mlir", calls.replace("dp = 2", "dp = 1")), "with another rank")
alone = (
    MESH.replace("2", "1")
    + "dtopt.sgd @o\ndtopt.param @w : tensor<2xf32> {optimizer = @o}\n"
)
alone += ENTRY + "{\n dtopt.sync_grads\n dtopt.zero_grads\n return\n}"
expect(0, "check", given("m.mlir", alone), says="no fault")

apart = Recording(2).call().call().call([0])
for folder in [
    dumps("one of two", Recording(2).call(), [0]),
    dumps("world of one", Recording(1).call(state=OPEN), [0]),
    dumps("one is empty", Recording(2).call([0]), [0, 1]),
    dumps("alone", Recording(2, a=[0], b=[1]).call(group="a").call(group="b"), [0, 1]),
    dumps("sender only", Recording(2).transfer(0, "send 0->1"), [0]),
    dumps("no overlap", apart, [0, 1], keep=1),
]:
    is_nothing(folder, "no call has a partner")
expect(0, "check", dumps("overlap", apart, [0, 1], keep=2))
for name, more in {"finished": {}, "open": {"state": OPEN}}.items():
    job = Recording(2).transfer(0, "send 0->1", **more).transfer(1, "recv 1<-0", **more)
    expect(0, "check", dumps(name, job, [0, 1]))
