"""Two stages spell their control differently, in scf and again after lowering to cf."""
# RUN: %python %s

import re
import subprocess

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
CASES = [
    ("ok", ABOVE_3, when("slt %3, %n")),
    ("ok", ABOVE_3, when("sge %n, %4")),
    ("ok", ABOVE_3, when("sgt %k, %4", before=EXACT_NEXT)),
    ("ok", ABOVE_3, when("sgt %n, %1", ABOVE_3, name="d")),
    ("ok", ABOVE_3, when("eq %n, %4") + when("sgt %n, %4", name="d")),
    (
        "ok",
        ABOVE_3,
        f"affine.if affine_set<()[s] : (s - 4 >= 0)>()[%n] {{ {BARRIER} }}",
    ),
    ("ok", when("sle %n, %m"), when("sge %m, %n")),
    ("ok", when("eq %n, %3"), when("eq %4, %k", before=NEXT)),
    ("ok", when("ogt %x, %half : f32"), when("olt %half, %x : f32")),
    ("ok", when("sgt %n, %5", when("slt %n, %3", name="d")), ""),
    (
        "ok",
        when("sgt %k, %m", before="%k = arith.muli %n, %2 : index"),
        when("sgt %k, %m", before="%k = arith.addi %n, %n : index"),
    ),
    # These differ, and the message says where.
    ("deadlock.* is 4 : index", ABOVE_3, when("sgt %n, %4")),
    ("deadlock.* is 9223372036854775807", ABOVE_3, when("sgt %k, %4", before=NEXT)),
    ("deadlock.* is -1 ", ABOVE_3, when("ugt %n, %3")),
    ("deadlock.* is 0x7FC", when("ogt %x, %half : f32"), when("ugt %x, %half : f32")),
    ("deadlock", when("eq %k, %1", before="%k = arith.remui %n, %2 : index"), ""),
    # These never run, which the verifier cannot show.
    ("unproven", when("eq %k, %5", before="%k = arith.remui %n, %2 : index"), ""),
    ("unproven", when("olt %y, %none : f32", before="%y = math.exp %x : f32"), ""),
    ("unproven", when("slt %n, %m", when("slt %m, %n", name="d")), ""),
    ("unproven", loop(0, "n", when("eq %i, %n")), ""),
    ("ok", loop(0, "n"), loop(1, "k", before=NEXT)),
    ("ok", loop(0, "n"), when("sgt %n, %0", loop(0, "n"))),
    ("ok", loop(0, "n"), f"affine.for %i = 0 to %n {{ {BARRIER} }}"),
    ("ok", loop(0, "n", when("eq %i, %2")), loop(1, "k", when("eq %i, %3"), NEXT)),
    ("ok", loop(1, "n"), loop(0, "k", before=BEFORE.replace(":", "overflow<nsw> :"))),
    (
        "ok",
        loop("b0", "b", **BYTES),
        loop("b1", "k", before=NEXT_BYTE.replace(":", "overflow<nsw> :"), **BYTES),
    ),
    ("ok", loop(0, "k", before=PROMISED), loop(0, "k", before=PROMISED)),
    ("deadlock", loop(0, "n"), ""),
    # The second bound wraps: for 127, and for the smallest n.
    ("unproven", loop("b0", "b", **BYTES), loop("b1", "k", before=NEXT_BYTE, **BYTES)),
    ("unproven", loop(1, "n"), loop(0, "k", before=BEFORE)),
    ("unproven", loop(0, "n"), loop(0, "k", before=NEXT)),
]


def spell(*bodies):
    return "dtopt.mesh [pp = 2] dtopt.group @g axes [pp]\n" + "\n".join(
        f"func.func @f{stage}({ARGUMENTS}) attributes "
        f"{{dtopt.ranks = #dtopt.ranks<pp = {stage}>}} {{ {CONSTANTS} {body} return }}"
        for stage, body in enumerate(bodies)
    )


wrong = []
for expected, *bodies in CASES:
    # Upstream's own lowering of affine.if overflows.
    for passes in [[]] + [["--convert-scf-to-cf"]] * ("affine" not in str(bodies)):
        said = verdict_on(spell(*bodies), *passes, "--dtopt-verify-comm")
        if not re.match(expected, said):
            wrong.append(f"{expected} for {bodies} {passes}: {said}")
assert not wrong, "\n".join(wrong)

# By the square of their number, these branches would take over a minute.
MANY = "%c = arith.cmpi sgt, %n, %3 : index " + "\n".join(
    f"cf.cond_br %c, ^then{at}, ^join{at} ^then{at}: {BARRIER} cf.br ^join{at} ^join{at}:"
    for at in range(10_000)
)
subprocess.run(
    ["dtopt-opt", "--dtopt-verify-comm", "-o=/dev/null"],
    input=spell(MANY, MANY),
    text=True,
    check=True,
    timeout=30,
)
