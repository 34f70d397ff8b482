"""Corrupts the routines of a scheduled step in one way each, on all ranks alike."""

# RUN: %pytest %s

import re
from pathlib import Path

import pytest
from plans import (
    AuditFaults,
    after,
    change,
    copy,
    drop,
    dtopt_opt,
    fuse,
    insert,
    inside,
    move,
    rewrite,
    schedule,
)


def read(name):
    return (Path(__file__).parent / name).read_text()


@pytest.fixture(scope="module")
def source():
    return read("Inputs/routines.mlir")


@pytest.fixture(scope="module")
def cpu(source):
    return schedule(source)


@pytest.fixture(scope="module")
def cuda(source):
    return schedule(source, "cuda")


@pytest.fixture(scope="module")
def ruled(source):
    """Its rows' means are summed over the team, and kept as small state."""
    normuon = read("../Rules/Inputs/normuon.mlir")
    return schedule(
        normuon + source.replace("dtopt.muon @muon", "").replace("@muon", "@normuon")
    )


@pytest.fixture(scope="module")
def rescaled(source):
    return schedule(
        re.sub(r"(\.param @half .*)}", r"\1, rescale = 1, state_type = bf16}", source)
    )


@pytest.fixture(scope="module")
def sharded():
    return schedule(read("Inputs/shards.mlir"))


@pytest.fixture(scope="module")
def staged():
    return schedule(read("../Scheduling/staging.mlir"))


@pytest.fixture(scope="module")
def staged_on_gpus():
    return schedule(read("../Scheduling/staging.mlir"), "cuda")


@pytest.fixture(scope="module")
def unexpanded(source):
    return dtopt_opt(
        fuse(source), "--dtopt-expand-rules", "--dtopt-schedule-step"
    ).stdout


@pytest.mark.parametrize(
    "tidying", [[], ["--canonicalize", "--cse"]], ids=["as-made", "tidied"]
)
@pytest.mark.parametrize(
    "plan",
    [
        "cpu",
        "cuda",
        "ruled",
        "rescaled",
        "sharded",
        "staged",
        "staged_on_gpus",
        "unexpanded",
    ],
)
def test_unedited(request, plan, tidying):
    result = dtopt_opt(request.getfixturevalue(plan), *tidying, "--dtopt-audit")
    assert result.returncode == 0 and not result.stderr, result.stderr


def layout_of(name, plan):
    return re.search(rf"\.param @{name} .*layout = (@\w+)", plan)[1]


def layers(name, *edits):
    """Makes `edits` start at the loop over a parameter's batches."""

    def edit(lines):
        symbol = layout_of(name, "\n".join(lines))
        for each in edits:
            after(f"for_each_batch .* of {symbol} ", each)(lines)

    return edit


def layout(name, old, new):
    def edit(lines):
        symbol = layout_of(name, "\n".join(lines))
        change(rf"\.layout {symbol} ", old, new)(lines)

    return edit


def unsent(collective):
    """Drops a collective and its wait."""
    return rewrite(rf"dtsched\.{collective} ", 2, lambda _: "")


def twice(collective):
    return rewrite(rf"dtsched\.{collective} ", 2, lambda op: f"{op}\n{renamed(op)}")


def renamed(text):
    return re.sub(rf"{re.search(r'%[0-9]+', text)[0]}\b", "%again", text)


def on_first(group, pattern, count):
    return rewrite(pattern, count, lambda ops: f"""
        %group = dtsched.group %arg0 {group}
        %position = dtsched.position in %group
        %first = arith.constant 0 : index
        %is = arith.cmpi eq, %position, %first : index
        scf.if %is {{ {ops.replace(" call", " func.call")} }}""")  # fmt: skip


def last_tiles(plan, name, old, new):
    """Gives the launch that writes the weight a changed copy of its tiles."""
    loop = plan[plan.index(f" of {layout_of(name, plan)} ") :]
    tiles = re.search(r"stage1.* tiles (@\w+)", loop)[1]
    table = re.search(rf"dtsched.tiles {tiles} .*", plan)[0].replace(tiles, "@changed")
    assert old in table, table
    return (
        layers(name, change("stage1", tiles, "@changed")),
        insert(table.replace(old, new, 1), before=r"dtsched\.tiles"),
    )


BARRIER = """%node = dtsched.group %arg0 node
    %barrier = dtsched.barrier in %node
    dtsched.wait %barrier"""


# fmt: off
def test_pieces(staged, staged_on_gpus):
    finds = AuditFaults()
    pieces = "sgd.publish_in_pieces"
    finds("update", "instead of .*, pack", staged, inside(pieces, drop(r"launch @pack\.")))
    finds("update", "instead of .*unpack", staged, inside(pieces, drop("launch @unpack")))
    finds("update", "something else", staged, inside(pieces, change(r"launch @pack\.", "over %arg1", "over %arg2")))
    finds("update", "something else", staged, inside(pieces, change("launch @unpack", "over %arg2", "over %arg1")))
    finds("update", "something else", staged, inside("unpack.f32", rewrite("dtsched.load", 1, lambda _: "%0 = arith.constant 0.0 : f32")))
    finds("routine", "reach beyond", staged, inside(pieces, rewrite(r"launch @pack\.", 1, lambda op: "%own = dtsched.parts %arg0 owned\n" + op.replace("%arg1", "%own"))))
    finds("in-flight", "no barrier keeps", staged, inside(pieces, after("launch @write_neighbours", unsent("barrier"))))
    finds("in-flight", "no barrier keeps", staged, inside(pieces, unsent("barrier")))
    finds("routine", "has given no addresses", staged_on_gpus, inside("sgd.warm_up", change("call @sgd.publish", "publish", "publish_in_pieces")))
    finds("cohort", "pieces of its own", staged_on_gpus, change(r"\.bucket .*all_to_all = 1", "all_to_all = 1", "all_to_all = 0"))
    finds.check()


def test_futures(cpu, cuda):
    finds = AuditFaults()
    finds("in-flight", "neither waited for nor kept", cpu, inside("sgd.sum", drop("dtsched.keep")))
    finds("in-flight", "neither waited for nor kept", cpu, inside("sgd.publish.f32", drop("dtsched.keep")))
    finds("in-flight", "waited for or kept before", cpu, inside("sgd.sum", copy("dtsched.keep")))
    finds("in-flight", "waited for or kept before", cpu, layers("wide", copy("dtsched.wait")))
    finds("in-flight", "another buffer than its own", cpu, inside("sgd.sum", change("keep", "gradients", "parameters")))
    finds("in-flight", "no wait_bucket", cpu, change("zero_bucket @of_wide", "muon.zero", "muon.publish"))
    finds("in-flight", "no round or several", cpu, inside("sgd.in_pieces", insert(BARRIER, "reduce_scatter_v")))
    finds("in-flight", "launch touches a buffer that is in flight", cpu, layers("wide", move("dtsched.wait", "all_to_all")))
    finds("in-flight", "gemm touches a buffer that is in flight", cpu, layers("wide", after("all_to_all", move("dtsched.wait", "all_reduce"))))
    finds("in-flight", "launch touches a buffer that is in flight", cuda, inside("adamw.sum", move("dtsched.wait", "dtsched.all_gather")))
    finds.check()


def test_memory_of_neighbours(cpu):
    finds = AuditFaults()
    finds("in-flight", "no barrier keeps this launch", cpu, inside("sgd.sum", unsent("barrier")))
    finds("in-flight", "no barrier keeps this reduce_scatter_v", cpu, inside("sgd.sum", after("launch", unsent("barrier"))))
    finds("in-flight", "no barrier keeps this launch", cpu, inside("sgd.in_node", unsent("barrier")))
    finds("in-flight", "no barrier follows", cpu, inside("sgd.in_node", after("launch", unsent("barrier"))))
    finds("in-flight", "no barrier follows", cpu, inside("muon.publish", after("launch", unsent("barrier"))))
    finds("in-flight", "barrier starts while", cpu, inside("muon.publish", move("dtsched.wait", "for_each_segment")))
    finds.check()


def test_scratch_memory(cpu, cuda, ruled):
    finds = AuditFaults()
    finds("routine", "ends beyond the scratch", cpu, layout("kept", r"scratch = \d+", "scratch = 655360"))
    finds("routine", "overlaps another", cpu, layers("wide", change(r"scratch .*x1xf64", r"at \d+", "at 256")))
    finds("routine", "finds by matrix", cuda, layers("kept", change("stage0", r"grid \[.*?\]", "grid [8, 8]")))
    finds("routine", "finds by local", cpu, *last_tiles(cpu, "kept", "local = 32768", "local = 32769"))
    finds("routine", "finds by local", cpu, layers("gathered", change(r"muli %arg\d", r"muli %arg\d, (%\w+)", r"muli \1, \1")))
    finds("routine", "finds by diagonal", cpu, layers("kept", change("add_to_diagonal", r"\[1, 128, 1", "[1, 129, 1")))
    finds("routine", "finds by kept_", ruled, layers("kept", after("small_state", change("constant", r"constant \d+", "constant 1"))))
    finds("routine", "finds by uniform", cpu, change(r"\.bucket @of_fused", r"counter_size = \d+", "counter_size = 2"))
    finds("routine", "finds by uniform", cpu, inside("adamw.count", move("buffer .* rate_factor", "for_each_counter")))
    finds("routine", "all_to_all do not fit", cpu, layout("wide", "at_once = 1", "at_once = 2"))
    finds.check()


def test_tiles(cpu):
    finds = AuditFaults()
    finds("update", "each element of a layer of .* exactly once", cpu, *last_tiles(cpu, "wide", "512, 2048, 2048,", "512, 2048, 2047,"))
    finds("matrix", "not go over the blocks of @wide", cpu, *last_tiles(cpu, "wide", "512, 2048, 2048,", "512, 2048, 2049,"))
    finds("matrix", "not go over the blocks of @wide", cpu, *last_tiles(cpu, "wide", "[512,", "[511,"))
    finds("matrix", "not go over the blocks of @kept", cpu, layers("kept", change("stage1", r" member %\w+", "")))
    finds("update", "exactly once", cpu, layers("kept", copy("stage1")))
    finds("update", "exactly once", cpu, layers("kept", drop("stage1")))
    finds.check()


def test_what_a_team_has_computed_apart(cpu, cuda, ruled, unexpanded):
    finds = AuditFaults()
    finds("matrix", "launch needs a whole value of @wide, but gets a member's part of a sum", cpu, layers("wide", unsent("all_reduce")))
    finds("matrix", "gemm needs .* part of a sum", cpu, layers("wide", after("gemm", unsent("all_reduce"))))
    finds("matrix", "gemm needs .* part of a sum", cpu, layers("kept", after("gemm", unsent("all_reduce"))))
    finds("matrix", "all_reduce needs .* gets a whole value", cpu, layers("wide", twice("all_reduce")))
    finds("matrix", "gemm needs .* nothing yet", cpu, layers("wide", unsent("all_to_all")))
    finds("matrix", "needs a member's rows .* member's columns", cpu, layers("wide", after("gemm", unsent("all_to_all"))))
    finds("matrix", "launch needs .* nothing yet", cpu, layers("gathered", unsent("all_to_all")))
    finds("matrix", "launch needs .* nothing yet", cpu, layers("gathered", after("launch @part", unsent("all_to_all"))))
    finds("matrix", "all_to_all needs .* all members' pieces", cpu, layers("gathered", drop("launch @part")))
    finds("matrix", "all members' pieces", cpu, layers("gathered", change("scf.for", "to %c2", "to %c1")))
    finds("matrix", "part of a sum", ruled, layers("wide", after("all_to_all", after("all_to_all", unsent("all_reduce")))))
    finds("matrix", "not reset", ruled, layers("wide", drop("dtsched.zero")))
    finds("matrix", "not mirrored", cuda, layers("wide", drop("mirror")))
    finds("matrix", "orthogonalize needs a whole value", unexpanded, layers("kept", change("orthogonalize", r" in %\w+", "")))
    finds.check()


def test_shards_in_the_hosts_storage(cpu, sharded):
    finds = AuditFaults()
    finds("matrix", "launch needs .* nothing yet", sharded, layers("sent", unsent("all_gather")))
    finds("matrix", "nothing yet", sharded, layers("sent", drop("launch @take_share")))
    finds("matrix", "can only gather them", sharded, layers("sent", change("all_reduce", r"%(\w+) = (.* in) %\w+", r"%others = dtsched.spread %arg1\n%\1 = \2 %others")))
    finds("matrix", "the rounds of", sharded, layout("sent", "round = 4", "round = 2"))
    finds("matrix", "do not divide into sets of 3", sharded, change(r"\.param @sent", "spread = 2", "spread = 3"))
    finds("matrix", "slices cut through a matrix", sharded, change(r"\.param @heads", r"split = \[64\]", "split = [256]"))
    finds("matrix", "divide both of its sides", sharded, change(r"\.param @both", "dtopt.owners", "dtopt.keeps_slices, dtopt.owners"))
    finds("hang", "co-owners of @wide", cpu, change(r"\.param @wide", "dtopt.cut", "dtopt.spread = 3, dtopt.cut"))
    finds("routine", "finds by bucket", sharded.replace("host_gradient", "bucket"))
    finds.check()


def test_sums(cpu, cuda):
    finds = AuditFaults()
    finds("sum", r"do \[\] instead of \[sum across nodes", cpu, inside("muon.sync.f32", drop("call")))
    finds("sum", "with begun", cpu, inside("sgd.sync_early", drop("call")))
    finds("in-flight", "touches a buffer that is in flight", cpu, inside("muon.sync_early", drop("set_flag")))
    finds("sum", r"instead of \[sum in the node.* with shares_memory", cpu, inside("muon.sum", drop("launch")))
    finds("sum", r"do \[sum in the node, sum in the node", cpu, inside("muon.sum", change("segments", "across_nodes", "shard"), change("group", "across_nodes", "shard")))
    finds("sum", "sum among co-owners", cpu, inside("muon.sum", change("reduce_scatter_v", r" then %\w+", "")))
    finds("sum", "something else", cpu, inside("muon.sum", change("segments", "across_nodes", "shard")))
    finds("sum", "something else", cpu, inside("muon.sum", change("reduce_scatter_v", "{", "{even, ")))
    finds("sum", r"do \[update, all-gather", cpu, inside("sgd.in_pieces", unsent("reduce_scatter_v")))
    finds("sum", r"do \[sum across nodes, sum across nodes", cpu, inside("sgd.sync.f32", change("cmpi", "sgt", "slt")))
    finds("sum", "reduce_bucket do", cpu, change("reduce_bucket @of_fused", "dtopt.fused, ", ""))
    finds("sum", "something else", cuda, inside("adamw.sum", unsent("all_to_all")))
    finds("sum", "gather among co-owners", cuda, inside("adamw.sum", unsent("all_gather")))
    finds.check()


def test_updates_and_all_gathers(cpu, rescaled):
    finds = AuditFaults()
    finds("update", r"do \[update\] instead of \[update, all-gather across", cpu, inside("adamw.publish_unless", drop("call")))
    finds("update", "all-gather in the node", cpu, inside("muon.publish", drop("launch")))
    finds("update", "all-gather across nodes, all-gather across nodes", cpu, inside("sgd.in_pieces", twice("all_gather_v")))
    finds("update", "something else", cpu, inside("muon.publish", change("buffer", "parameters", "gradients"), change("keep", "keep (.*) with.*", r"wait \1")))
    finds("update", r"do \[update, update", cpu, inside("adamw.shard", copy("launch")))
    finds("update", "something else", cpu, inside("adamw.shard", change("for_each_batch", "{", "idle {")))
    finds("update", "exactly once", cpu, inside(r"muon.update.f32_", drop("call @muon.layers")))
    finds("update", "exactly once", cpu, inside(r"muon.update.f32_", copy("call @muon.layers")))
    finds("update", "leaves out some layers", cpu, change("for_each_batch .* of", "{", "idle {"))
    finds("update", "counted once", cpu, inside("adamw.update", drop("call @adamw.count")))
    finds("update", "zero", cpu, change("update_bucket @of_half", "dtopt.fused, ", ""))
    finds("update", "master copy", cpu, inside("adamw.shard", change("master", "master", "state 0")))
    finds("update", "does not rescale", rescaled, change("dtsched.look_up", "dtsched.*", "arith.constant 1.0 : f64"))
    finds.check()


def test_norms_scaling_and_zeroing(cpu):
    finds = AuditFaults()
    finds("norm", r"do \[add squares\] instead of \[\]", cpu, inside("adamw.add_squares", change("constant 1 : index", "constant 1", "constant 2")))
    finds("norm", "sum over the mesh", cpu, inside("norm", unsent("all_reduce")))
    finds("scale", "multiply", cpu, inside("adamw.scale", drop("launch @scale")))
    finds("scale", "mark as scaled", cpu, inside("adamw.scale", drop("set_flag")))
    finds("zero", "zero a part", cpu, inside("muon.zero", change("andi", "andi", "ori")))
    finds.check()


def test_layouts_and_types(cpu, ruled):
    finds = AuditFaults()
    finds("matrix", "the share of", cpu, layout("wide", r"share = \d+", "share = 1048576"))
    finds("matrix", "the owners of", cpu, layout("wide", "owners = 2", "owners = 1"))
    finds("matrix", "the elements of", cpu, layout("kept", r"elements = \d+", "elements = 64"))
    finds("matrix", "the team of", cpu, layout("kept", "team slices", "team none"))
    finds("matrix", "the states of", ruled, layout("kept", r"small = \d+", "small = 256"))
    finds("matrix", "another parameter's too", cpu, change(r"\.param @gathered", layout_of("gathered", cpu) + ",", layout_of("kept", cpu) + ","))
    finds("matrix", "has no layout", cpu, change(r"\.param @kept", r"dtsched.layout = @\w+, ", ""))
    finds("routine", "no such buffer gradients", cpu, change("zero_bucket @of_half", "adamw.zero.bf16", "muon.zero.f32"))
    finds("routine", "no such buffer gradients", cpu, change(r"\.bucket @of_half", "adamw.sync_early.bf16", "muon.sync_early.f32"))
    finds("routine", "no such buffer state", cpu, inside("adamw.shard", change("state 1", "state 1", "state 2")))
    finds("routine", "dtsched.by must name a routine", cpu, change("scale_bucket @of_half", "adamw.scale", "adamw.update"))
    finds("routine", "on_write must name a routine", cpu, change(r"\.bucket @of_half", r"dtsched.on_write = \S+ ", ""))
    finds.check()


def test_routines_that_the_host_starts(cpu, cuda):
    """The verifier does not see them."""
    finds = AuditFaults()
    finds("hang", "may differ among the members", cuda, inside("muon.warm_up", on_first("shard", "call @muon.layers", 1)))
    finds("hang", "may differ among the members", cpu, inside("muon.sync_early", on_first("co_owners", "call", 2)))
    finds.check()
# fmt: on
