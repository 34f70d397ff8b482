"""A scheduled module that is edited out of shape gets errors, and crashes no pass."""

# RUN: %pytest %s

import pytest
from environment import ROOT
from plans import Refusals, after, change, dtopt_opt, insert, inside, schedule

SOURCE = ROOT / "test/Audit/Inputs/routines.mlir"


@pytest.fixture(scope="module")
def plan():
    return schedule(SOURCE.read_text())


def top(text):
    return insert(text, before=r"dtsched\.layout @")


def kernel(domain, arguments, body=""):
    return top(f"dtsched.kernel @k {domain} {{ ^bb0({arguments}): {body} }}")


def element(access, of="f32"):
    return f"%e: !dtsched.element<{of}, {access}>"


def batch(text):
    return after("for_each_batch .* of", insert(text, before="dtsched.count"))


def zeroing(text):
    return inside("muon.zero", insert(text, before="dtsched.flag"))


def entry(text):
    return insert(text, before="dtopt.expansion")


def view(type):
    return f"%v = dtsched.scratch %arg1 at 0 : memref<{type}>\n"


def product(type, rest=""):
    buffer = f"memref<{type}>"
    return zeroing(f"""%a = dtsched.buffer %arg0 gradients : {buffer}
        %b = dtsched.buffer %arg0 parameters : {buffer}
        dtsched.gemm %a, %a into %b {rest} : {buffer}, {buffer} into {buffer}""")


def zero_as(type):
    buffer = f"memref<{type}>"
    return zeroing(
        f"%b = dtsched.buffer %arg0 gradients : {buffer}\ndtsched.zero %b : {buffer}"
    )


def mirror_as(type):
    buffer = f"memref<{type}>"
    return zeroing(
        f"%b = dtsched.buffer %arg0 gradients : {buffer}\ndtsched.mirror %b : {buffer}"
    )


def zero_by(routine, *edits):
    return change("zero_bucket @of_wide", "@muon.zero.f32", routine), *edits


BUCKET = "%b = builtin.unrealized_conversion_cast to !dtsched.bucket\n"
ROUTINE = 'attributes {dtsched.routine = ""}'
LOAD = "%x = dtsched.load %e : <f32, whole>\n"


# No pass gets to see what is malformed.
# fmt: off
def test_malformed_buffers(plan):
    malformed = Refusals()
    for type in "4xf32", "?x?xf32", "?x0xf32", "?x4xf128", "?x4xf32, 1", f"?x{2**62}x4xf32":
        malformed.add("needs a plain buffer", plan, batch(view(type)))
    malformed.add("do not fit together", plan, product("?x1x?x?xf32"))
    malformed.add("do not fit together", plan, product("?x1x0x0xf32"))
    malformed.add("rounds to f16", plan, product("?x1x2x2xf32", "{precision = f8E5M2}"))
    malformed.add("to be lower", plan, product("?x1x2x2xf32", "{lower}"))
    malformed.check()


def test_malformed_tiles_and_launches(plan):
    malformed = Refusals()
    malformed.add("no negative number", plan, change(r"dtsched\.tiles", r"\[\d+", "[-1"))
    malformed.add("needs a tile", plan, change(r"dtsched\.tiles", r"\[.*\]", "[]"))
    malformed.add("equally many tiles", plan, change(r"dtsched\.tiles", "members = 2", "members = 3"))
    malformed.add("does not say what", plan, change("launch @muon.stage0", r" tiles @\w+", ""))
    malformed.add("says more than", plan, change("launch @note_factor", " : ", " shape [1, 1, 1] : "))
    malformed.add("says more than", plan, change("launch @scale", " : ", " grid [1, 1] : "))
    malformed.add("positive sizes", plan, change("launch @muon.stage0", r"shape \[1", "shape [0"))
    malformed.add("names no kernel", plan, change("launch @total", "@total", "@norm"))
    malformed.add("names no layout", plan, change("for_each_batch .* of", r"of @\w+", "of @dp"))
    malformed.check()


def test_malformed_kernels(plan):
    malformed = Refusals()
    malformed.add("cannot take", plan, kernel("dense", element("whole", "i32")))
    malformed.add("cannot take", plan, kernel("flat", element("local")))
    malformed.add("cannot work on", plan, kernel("dense", element("whole"), LOAD + "dtsched.accumulate sum %x into %e : f32, <f32, whole>"))
    malformed.add("cannot work on", plan, kernel("dense", element("whole"), "%x = dtsched.load %e[1] : <f32, whole>"))
    malformed.add("cannot work on", plan, kernel("dense", element("whole") + ", %u: !dtsched.element<f32, uniform>", LOAD + "dtsched.store %x, %u : <f32, uniform>"))
    malformed.add("cannot work on", plan, kernel("dense", element("uniform") + ", %n: !dtsched.neighbours", "%x = dtsched.take %e from %n : <f32, uniform> to f32"))
    malformed.add("same for all elements", plan, kernel("dense", element("whole"), LOAD + "%c = arith.cmpf oeq, %x, %x : f32\ndtsched.guard %c"))
    malformed.add("cannot stand in a kernel", plan, kernel("once", "%n: index", "%v = arith.constant dense<1.0> : vector<4xf32>"))
    malformed.add("cannot stand in a kernel", plan, kernel("dense", element("whole"), "%c = arith.constant true\n%s = arith.select %c, %e, %e : !dtsched.element<f32, whole>"))
    malformed.check()


@pytest.fixture(scope="module")
def by_audit(plan):
    """Edits that leave each op well formed."""
    on_gpu = schedule(SOURCE.read_text(), "cuda")
    by_audit = Refusals("--dtopt-audit")

    def refused(*edits, plan=plan):
        by_audit.add(r"^\[audit-", plan, *edits)

    refused(change("zero_bucket", r", dtsched.by = @[\w.]+", ""))
    refused(change("zero_bucket", r"dtsched.by = @[\w.]+", "dtsched.by = 1"))
    refused(*zero_by("@nowhere"))
    refused(*zero_by("@total"))
    refused(*zero_by("@update"))
    refused(*zero_by("@r", top(f"func.func private @r(!dtsched.bucket) {ROUTINE}")))
    refused(*zero_by("@r", top(f"func.func private @r(%b: f32) {ROUTINE} {{ return }}")))
    refused(change("update_bucket @of_wide", "muon.update.f32", "muon.scale.f32"))
    refused(change(r"\.bucket @of_half", r"on_write = @[\w.]+", 'on_write = "reload"'))
    refused(change(r"\.bucket @of_half", r"dtsched.counter_size = \d+ : i64, ", ""))
    refused(change(r"\.param @wide", r"layout = @\w+", "layout = @total"))
    refused(change(r"dtsched\.layout @", r"offsets = array<i64: -1>", "offsets = array<i64>"))
    refused(change("reduce_scatter_v", "wire = f32", "wire = f128"))
    refused(change("private @muon.zero", " attributes {.*}", ""))
    refused(zeroing("func.call @muon.zero.f32(%arg0) : (!dtsched.bucket) -> ()"))
    refused(zeroing("cf.br ^next\n^next:"))
    refused(zeroing("%m = memref.alloc() : memref<4xf32>\ndtsched.zero %m : memref<4xf32>"))
    refused(zeroing("%f = builtin.unrealized_conversion_cast to !dtsched.future\ndtsched.wait %f"))
    refused(zeroing("%p = dtsched.parts %arg0 owned\n" + view("?x4xf32").replace("%arg1", "%p")))
    for type in "f32", "4x4xf32", "?xi1", "?xf128":
        refused(zero_as(type))
    refused(mirror_as("?x?x?x?xf32"), plan=on_gpu)
    refused(mirror_as("?x1x0x0xf128"), plan=on_gpu)
    refused(batch(view("?x1x2x4xf32") + "dtsched.mirror %v : memref<?x1x2x4xf32>"), plan=on_gpu)
    refused(entry(BUCKET + "%g = dtsched.group %b shard\n%f = dtsched.barrier in %g\ndtsched.wait %f"))
    refused(entry(BUCKET + "dtsched.set_flag %b begun"))
    refused(entry(BUCKET + "func.call @muon.zero.f32(%b) : (!dtsched.bucket) -> ()"))
    refused(entry("%f = dtsched.async { ^bb0: }"))
    return by_audit
# fmt: on


def test_the_audit_refuses_the_rest(by_audit):
    by_audit.check()


@pytest.mark.parametrize("name", ["verify-comm", "lower-to-runtime"])
def test_no_other_pass_crashes(by_audit, name):
    # The other passes accept some of them.
    texts = "// -----\n".join(text for _, text in by_audit.cases)
    result = dtopt_opt(texts, "--split-input-file", f"--dtopt-{name}")
    assert result.returncode == 1 and "error: [" in result.stderr, result.stderr
