"""Two stages spell their control differently, in scf and again after lowering to cf."""
# RUN: %pytest %s

import re
import subprocess

import pytest
from verdicts import verdict_on

BARRIER = "dtopt.barrier in @g"
ARGUMENTS = ", ".join(
    f'%{name}: {kind} {{dtopt.uniform = "{name}"}}'
    for name, kind in {"n": "index", "m": "index", "b": "i8", "x": "f32"}.items()
)
CONSTANTS = " ".join(f"%{n} = arith.constant {n} : index" for n in range(8))
CONSTANTS += " ".join(f" %b{n} = arith.constant {n} : i8" for n in range(5))
CONSTANTS += " %half = arith.constant 0.5 : f32 %none = arith.constant 0.0 : f32"


def when(test, body=BARRIER, before="", name="c"):
    if test.split()[0] in ("eq", "ne") or (test[0] in "su" and "f32" not in test):
        test = "arith.cmpi " + test + ("" if ":" in test else " : index")
    else:
        test = "arith.cmpf " + test
    test = re.sub(r"(cmp. \w+) ", r"\1, ", test)
    return f"{before} %{name} = {test} scf.if %{name} {{ {body} }}"


def loop(first, end, body=BARRIER, before="", kind="index", step="1"):
    return (
        f"{before} scf.for %i = %{first} to %{end} step %{step} : {kind} {{ {body} }}"
    )


NEXT, BEFORE = "%k = arith.addi %n, %1 : index", "%k = arith.subi %n, %1 : index"
EXACT_NEXT = "%k = arith.addi %n, %1 overflow<nsw> : index"
PROMISED = """%own = dtopt.rank in @g
  %k = arith.addi %own, %1 overflow<nsw> {dtopt.uniform = "k"} : index"""
NEXT_BYTE = "%k = arith.addi %b, %b1 : i8"
BYTES = {"kind": "i8", "step": "b1"}
ABOVE_3 = when("sgt %n, %3")
CASES = {
    "mirrored": ("ok", ABOVE_3, when("slt %3, %n")),
    "at-least": ("ok", ABOVE_3, when("sge %n, %4")),
    "exact-next": ("ok", ABOVE_3, when("sgt %k, %4", before=EXACT_NEXT)),
    "nested": ("ok", ABOVE_3, when("sgt %n, %1", ABOVE_3, name="d")),
    "two-cases": ("ok", ABOVE_3, when("eq %n, %4") + when("sgt %n, %4", name="d")),
    "affine-if": (
        "ok",
        ABOVE_3,
        f"affine.if affine_set<()[s] : (s - 4 >= 0)>()[%n] {{ {BARRIER} }}",
    ),
    "mirrored-pair": ("ok", when("sle %n, %m"), when("sge %m, %n")),
    "equal-next": ("ok", when("eq %n, %3"), when("eq %4, %k", before=NEXT)),
    "mirrored-float": ("ok", when("ogt %x, %half : f32"), when("olt %half, %x : f32")),
    "contradiction": ("ok", when("sgt %n, %5", when("slt %n, %3", name="d")), ""),
    "doubled": (
        "ok",
        when("sgt %k, %m", before="%k = arith.muli %n, %2 : index"),
        when("sgt %k, %m", before="%k = arith.addi %n, %n : index"),
    ),
    # These differ, and the message says where.
    "other-bound": ("deadlock.* is 4 : index", ABOVE_3, when("sgt %n, %4")),
    "wrapping-next": (
        "deadlock.* is 9223372036854775807",
        ABOVE_3,
        when("sgt %k, %4", before=NEXT),
    ),
    "unsigned": ("deadlock.* is -1 ", ABOVE_3, when("ugt %n, %3")),
    "unordered": (
        "deadlock.* is 0x7FC",
        when("ogt %x, %half : f32"),
        when("ugt %x, %half : f32"),
    ),
    "odd": (
        "deadlock",
        when("eq %k, %1", before="%k = arith.remui %n, %2 : index"),
        "",
    ),
    # These never run, which the verifier cannot show.
    "remainder-5": (
        "unproven",
        when("eq %k, %5", before="%k = arith.remui %n, %2 : index"),
        "",
    ),
    "negative-exp": (
        "unproven",
        when("olt %y, %none : f32", before="%y = math.exp %x : f32"),
        "",
    ),
    "cyclic-order": ("unproven", when("slt %n, %m", when("slt %m, %n", name="d")), ""),
    "past-the-end": ("unproven", loop(0, "n", when("eq %i, %n")), ""),
    "shifted-loop": ("ok", loop(0, "n"), loop(1, "k", before=NEXT)),
    "guarded-loop": ("ok", loop(0, "n"), when("sgt %n, %0", loop(0, "n"))),
    "affine-for": ("ok", loop(0, "n"), f"affine.for %i = 0 to %n {{ {BARRIER} }}"),
    "shifted-round": (
        "ok",
        loop(0, "n", when("eq %i, %2")),
        loop(1, "k", when("eq %i, %3"), NEXT),
    ),
    "exact-bound": (
        "ok",
        loop(1, "n"),
        loop(0, "k", before=BEFORE.replace(":", "overflow<nsw> :")),
    ),
    "exact-byte-bound": (
        "ok",
        loop("b0", "b", **BYTES),
        loop("b1", "k", before=NEXT_BYTE.replace(":", "overflow<nsw> :"), **BYTES),
    ),
    "promised-bound": (
        "ok",
        loop(0, "k", before=PROMISED),
        loop(0, "k", before=PROMISED),
    ),
    "loop-or-none": ("deadlock", loop(0, "n"), ""),
    # The second bound wraps: for 127, and for the smallest n.
    "wrapping-byte-bound": (
        "unproven",
        loop("b0", "b", **BYTES),
        loop("b1", "k", before=NEXT_BYTE, **BYTES),
    ),
    "wrapping-bound": ("unproven", loop(1, "n"), loop(0, "k", before=BEFORE)),
    "one-more-round": ("unproven", loop(0, "n"), loop(0, "k", before=NEXT)),
}


def spell(*bodies):
    return "dtopt.mesh [pp = 2] dtopt.group @g axes [pp]\n" + "\n".join(
        f"func.func @f{stage}({ARGUMENTS}) attributes "
        f"{{dtopt.ranks = #dtopt.ranks<pp = {stage}>}} {{ {CONSTANTS} {body} return }}"
        for stage, body in enumerate(bodies)
    )


@pytest.mark.parametrize(("expected", "first", "second"), CASES.values(), ids=CASES)
def test_verdict(expected, first, second):
    # Upstream's own lowering of affine.if overflows.
    for passes in [[]] + [["--convert-scf-to-cf"]] * ("affine" not in first + second):
        said = verdict_on(spell(first, second), *passes, "--dtopt-verify-comm")
        assert re.match(expected, said), f"{passes}: {said}"


def test_many_branches():
    # By the square of their number, these branches would take over a minute.
    many = "%c = arith.cmpi sgt, %n, %3 : index " + "\n".join(
        f"cf.cond_br %c, ^then{at}, ^join{at} ^then{at}: {BARRIER} cf.br ^join{at} ^join{at}:"
        for at in range(10_000)
    )
    subprocess.run(
        ["dtopt-opt", "--dtopt-verify-comm", "-o=/dev/null"],
        input=spell(many, many),
        text=True,
        check=True,
        timeout=30,
    )
