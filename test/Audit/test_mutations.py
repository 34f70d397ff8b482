"""Corrupts correct, scheduled plans in one way each. The audit names what is wrong."""

# RUN: %pytest %s

from pathlib import Path

import pytest
from plans import (
    AuditFaults,
    after,
    change,
    copy,
    drop,
    dtopt_opt,
    edited,
    fuse,
    insert,
    join,
    move,
    rewrite,
)


def scheduled(text, **options):
    passes = ["expand-rules", "schedule-step", "expand-orthogonalize", "shard-matrices"]
    result = dtopt_opt(fuse(text, **options), *(f"--dtopt-{name}" for name in passes))
    assert result.returncode == 0, result.stderr
    return result.stdout


def read(name):
    return (Path(__file__).parent / name).read_text()


@pytest.fixture(scope="module")
def step():
    return scheduled(read("Inputs/step.mlir"))


@pytest.fixture(scope="module")
def apart():
    return scheduled(read("Inputs/step.mlir"), buffer_mb=0)


@pytest.fixture(scope="module")
def predicated():
    return scheduled(read("Inputs/step.mlir"), target="cuda")


@pytest.fixture(scope="module")
def control():
    return scheduled(read("Inputs/control.mlir"))


@pytest.fixture(scope="module")
def replicas():
    return scheduled(read("Inputs/replicas.mlir"), buffer_mb=0)


@pytest.fixture(scope="module")
def matrices():
    return scheduled(read("Inputs/matrices.mlir"), buffer_mb=0)


@pytest.fixture(scope="module")
def sharded():
    return scheduled(
        read("../Scheduling/shard-matrices.mlir"), target="cuda", buffer_mb=0
    )


@pytest.fixture(scope="module")
def unscheduled():
    return fuse(read("Inputs/matrices.mlir"), buffer_mb=0)


def accepts(plan, *edits):
    text = edited(plan, *edits)
    result = dtopt_opt(text, "--dtopt-audit")
    assert result.returncode == 0 and not result.stderr, f"{result.stderr}\n{text}"
    assert result.stdout == dtopt_opt(text).stdout


def bucket(name, old, new):
    return change(rf"\.bucket @of_{name} ", old, new)


def param(name, old, new):
    return change(rf"\.param @{name} ", old, new)


def cut(name):
    return param(
        name,
        r"dtopt.owners = array<.*?>",
        "dtopt.cut = 2, dtopt.owners = array<i64: 0>",
    )


@pytest.mark.parametrize(
    "plan", ["step", "apart", "predicated", "control", "replicas", "matrices"]
)
def test_unedited(request, plan):
    accepts(request.getfixturevalue(plan))


# fmt: off
def test_slots(step):
    finds = AuditFaults()
    finds("slot", "not aligned", step, bucket("a", "@a at 64", "@a at 65"))
    finds("slot", "starts before that of @b ends", step, bucket("a", "@a at 64", "@a at 0"))
    finds("slot", "leaves the bucket", step, bucket("a", "size 192", "size 160"))
    finds("slot", "leaves the bucket", step, bucket("a", "@b at 0", "@b at -64"))
    finds("slot", "leaves the bucket", step, bucket("a", "@a at 64", f"@a at {2**63 - 64}"))
    finds("slot", "@a has no slot", step, bucket("a", ", @a at 64", ""))
    finds("slot", "and another in", step, bucket("a", "@b at", "@listed at"))
    finds("slot", "differ in type", step, join("half", "a"))
    finds.check()


def test_sums(step):
    finds = AuditFaults()
    finds("sum", "over @gpus instead of @dp", step, bucket("a", "sync = @dp", "sync = @gpus"))
    finds("sum", "over @dp instead of @nodes", step, bucket("expert", "sync = @nodes", "sync = @dp"))
    finds("sum", "over all its holders", step, bucket("a", ", sync = @dp", ""))
    finds("sum", "instead of all its holders", step, bucket("colorless", "{", "{sync = @dp, "))
    finds("sum", "by 2.* instead of 4", step, bucket("expert", "divisor = 4", "divisor = 2"))
    finds("sum", "by 1.* instead of 4", step, bucket("a", "divisor = 4", "divisor = 1"))
    finds("sum", "@expert over @dp", step, join("expert", "a"))
    finds("sum", "color or holders", step, join("late", "a"))
    finds("sum", "is not summed", step, drop("reduce_bucket @of_stack"))
    finds("sum", "summed twice", step, copy("reduce_bucket @of_a "))
    finds("sum", "does not name it", step, change("reduce_bucket @of_a ", "of_a", "of_frozen"))
    finds("sum", "stands for no op", step, move("reduce_bucket @of_a ", "math.isfinite"))
    finds("sum", "stands for no op", step, insert("dtopt.barrier in @dp", "reduce_bucket @of_a "))
    finds.check()


def test_updates(step, predicated):
    finds = AuditFaults()
    finds("update", "over @dp instead of @gpus", step, bucket("a", "shard = @gpus", "shard = @dp"))
    finds("update", "over @tp instead of @gpus", step, bucket("a", "shard = @gpus", "shard = @tp"))
    finds("update", "do not cover", step, bucket("a", "size 192", "size 193"))
    finds("update", "one flat shard", step, param("a", "shards = 2", "shards = 4"))
    finds("update", "nobody updates layer 0", step, param("stack", r"i64: \d", "i64: 2"))
    finds("update", "differ in optimizer", step, join("plain", "a"))
    finds("update", "is not updated by", step, drop("update_bucket @of_a "))
    finds("update", "updated twice", step, copy("update_bucket @of_a "))
    finds("update", "does not name it", step, change("update_bucket @of_a ", "of_a", "of_plain"))
    finds("update", "is not sent to its replicas", step, drop("publish_bucket @of_a "))
    finds("update", "after it is sent", step, move("publish_bucket @of_a ", "update_bucket @of_a "))
    finds("update", "stands for no op", step, copy("publish_bucket @of_a ", "return"))
    finds("update", "f32 learning rate", step, change("update_bucket @of_a ", r"lr %\w+", "lr %arg1"))
    finds("update", "f32 learning rate", step, change("update_bucket @of_a ", r"lr %\w+(.*)f32$", r"lr %arg0\1f64"))
    finds("update", "another condition", predicated, change("update_bucket @of_a ", r"if %\w+", ""))
    finds.check()


def test_matrices(step, matrices):
    finds = AuditFaults()
    finds("matrix", "cuts the matrix @stack", step, join("stack", "a"))
    finds("matrix", "whole to one owner", step, param("stack", "dtopt.owners = array<.*?>", "dtopt.shards = 2"))
    finds("matrix", "whole to one owner", step, param("stack", r"i64: \d, ", "i64: "))
    finds("matrix", "whole to one owner", step, param("sliced", "i64: ", "i64: 0, "))
    finds("matrix", "over no group", step, bucket("sliced", "slice_of = @tp, ", ""))
    finds("matrix", "over @pipe", step, bucket("sliced", "@tp", "@pipe"))
    finds("matrix", "not a slice of a matrix", step, bucket("stack", "{", "{slice_of = @tp, "))
    finds("matrix", "before their sums", step, drop("wait_bucket @of_stack"), drop("add_squares @of_stack"),
          change('"grad_norm"', r"\[.*\]", "[@adam, @sgd, @sliced]"), change("bucket_norm", "@of_stack, ", ""),
          change('"grad_norm"', "@adam, @sgd", "@a, @b, @half, @wide, @listed, @late, @plain"),
          change("wait_bucket @of_stack", " gradients", ""))
    finds("matrix", "or be cut among several", matrices, param("wide", "cut = 2", "cut = 0"))
    finds("update", "some rows of layer 0", matrices, param("wide", "cut = 2", "cut = 3"))
    finds("update", "some rows of layer 0", matrices, param("wide", "owners = array<i64: 0", "owners = array<i64: 1"))
    finds("matrix", "the last has no elements", matrices, cut("early"))
    finds("matrix", "join its split blocks", matrices, cut("blocks"))
    finds("matrix", "not a slice of a larger", matrices, param("wide", "{", "{dtopt.keeps_slices, "))
    finds("matrix", "different split blocks", matrices, param("sliced", "{", "{split = [256], "))
    finds("matrix", "its short side", matrices, param("sliced", "256x128", "32x1024"))
    finds("matrix", "for 4 steps instead of 5", matrices, param("wide", "2, 3", "2, 2"))
    finds("matrix", "serves 5 steps", matrices, param("wide", "2, 3", "5"))
    finds("matrix", "serves 3 steps", matrices, param("wide", "2, 3", "3, 2"))
    finds("matrix", "serves 0 steps", matrices, param("wide", "2, 3", "2, 0, 3"))
    finds("matrix", "accurate for 1 to 1", matrices, param("beside", "{", "{dtopt.gram_runs = array<i64: 2, 3>, "))
    finds.check()


def test_norms(step):
    finds = AuditFaults()
    finds("norm", "by 2 owners", step, change("add_squares @of_a ", "owners 1", "owners 2"))
    finds("norm", "by 0 owners", step, change("add_squares @of_a ", "owners 1", "owners 0"))
    finds("norm", "counted twice", step, copy("add_squares @of_a "))
    finds("norm", "is not counted", step, drop("add_squares @of_a "))
    finds("norm", "does not name it", step, change("add_squares @of_a ", "of_a", "of_expert"))
    finds("norm", "after all of them", step, move("add_squares @of_a ", "math.isfinite"))
    finds("norm", "is not listed", step, change("bucket_norm", "@of_a, ", ""))
    finds("norm", "stands for no op", step, copy("add_squares @of_a ", '"grad_norm"'))
    finds.check()


def test_scaling(step, predicated):
    finds = AuditFaults()
    finds("scale", "is not scaled", step, drop("scale_bucket @of_expert"))
    finds("scale", "scaled twice", step, copy("scale_bucket @of_listed"))
    finds("scale", "another value", step, change("scale_bucket", r"by %\w+", "by %arg1"))
    finds("scale", "another value", predicated, change("scale_bucket", r"by %\w+", "by %0"))
    finds("scale", "names @listed and not @b", step, join("listed", "a"))
    finds.check()


def test_zeroing(step):
    finds = AuditFaults()
    finds("zero", "is not zeroed", step, drop("zero_bucket @of_a "))
    finds("zero", "stands for no op", step, copy("zero_bucket @of_a ", '"grad_norm"'))
    finds.check()


def test_cohorts(step):
    finds = AuditFaults()
    finds("cohort", "scale_grads acts on @of_listed", step, *(bucket(name, r"cohort = \d+", "cohort = 99") for name in ["a", "listed"]))
    finds("cohort", "step acts on @of_a ", step, *(bucket(name, r"cohort = \d+", "cohort = 99") for name in ["a", "plain"]))
    finds.check()


def test_sharded_matrices(sharded):
    finds = AuditFaults()
    finds("cohort", "shares an all-to-all", sharded, bucket("c", r"cohort = \d+", "cohort = 99"))
    finds("update", "@of_d, which holds @d, is updated after it is sent", sharded, move("publish_bucket @of_e", "wait_bucket @of_d"))
    finds("sum", r"instead of .*give sums to owners", sharded, after("@muon.sum", rewrite("all_to_all_v", 2, lambda _: "")))
    finds("update", r"instead of .*take parameters from owners", sharded, after("private @muon.publish", rewrite("all_to_all_v", 2, lambda _: "")))
    finds.check()


def test_in_flight(step, control):
    finds = AuditFaults()
    finds("in-flight", "add_squares touches the gradients", step, drop("wait_bucket @of_a "))
    finds("in-flight", "add_squares touches the gradients", step, change("wait_bucket @of_a ", "gradients", "parameters"))
    finds("in-flight", "update_bucket touches the gradients", step, drop("wait_bucket @of_expert"))
    finds("in-flight", "zero_bucket touches the gradients", step, after('"zero_grads"', drop("wait_bucket @of_expert")))
    finds("in-flight", "read touches the parameters", step, after('"zero_grads"', drop("wait_bucket @of_a parameters")))
    finds("in-flight", "update_bucket touches the parameters", control, after("@looped", change("wait_bucket", " parameters", "")))
    finds("in-flight", "update_bucket touches the parameters", control, after("@repeated", change("wait_bucket", " parameters", "")))
    finds("in-flight", "read touches the parameters", control, after("@looped", drop("wait_bucket @of_w parameters")))
    finds("in-flight", "read touches the parameters", control, after("private @peek", drop("wait_bucket")))
    finds("in-flight", "read touches the parameters", control, after("func.func @calls", drop("wait_bucket @of_w parameters")))
    finds("in-flight", "read touches the parameters", control, after("@switched", drop("wait_bucket @of_w parameters")))
    finds("in-flight", "read touches the parameters", control, after("@jumps", drop("wait_bucket @of_w parameters")))
    finds("in-flight", "read touches the parameters", control, after("private @callback", drop("wait_bucket")))
    finds.check()


def test_needless_waits_may_go_and_others_move(step, control):
    accepts(step, after('"step"', drop("wait_bucket @of_a ")))
    accepts(control, after("@switched", move("wait_bucket @of_w parameters", "scf.yield")))


def test_hangs(replicas, matrices):
    finds = AuditFaults()
    finds("hang", "collective-mismatch", replicas, move("reduce_bucket @of_b ", "reduce_bucket @of_c "))
    finds("hang", "collective-mismatch", replicas, move("publish_bucket @of_b ", "publish_bucket @of_c "))
    finds("hang", "deadlock", replicas, move("reduce_bucket @of_other ", "reduce_bucket @of_d "))
    finds("hang", "deadlock", replicas, move("dtopt.barrier", '"sync_grads"'))
    finds("hang", "while slices of its color do", matrices, cut("beside"))
    finds.check()


def test_late_all_gather(matrices, unscheduled):
    finds = AuditFaults()
    # One owner of @wide would wait for the other, who waits for its all-gather.
    late = move("publish_bucket @of_early", "publish_bucket @of_wide")
    finds("hang", "deadlock", matrices, late)
    finds("hang", "deadlock", unscheduled, late)
    accepts(unscheduled, late, param("wide", "dtopt.cut = 2 : i64, ", ""))
    finds.check()


def test_another_order_is_right_if_all_replicas_keep_it(replicas):
    swap = move("reduce_bucket @of_b ", "reduce_bucket @of_c ")
    accepts(replicas, swap, after("@second", swap))
# fmt: on
