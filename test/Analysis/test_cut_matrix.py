"""Some owners of a cut matrix drop or reorder a collective of its routine."""

# RUN: %python %s %S/../Audit/Inputs/routines.mlir

import re
import sys
from pathlib import Path

from plans import after, dtopt_opt, edited, rewrite, schedule

plan = schedule(Path(sys.argv[1]).read_text())
layout = re.search(r"\.param @wide .*dtopt.cut = 2.*layout = (@\w+)", plan)[1]
loop = f"for_each_batch .* of {layout} "
body = re.search(rf"{loop}.*\n((?:.*\n)*?)    }}", plan)[1]
collectives = re.findall(r"(%\d+) = (dtsched\.all_.*)", body)
assert [op.split()[0] for _, op in collectives] == [
    f"dtsched.all_{kind}" for kind in ["reduce", "to_all", "reduce", "reduce", "to_all"]
]
norm, trade, gram, _, trade_back = (op for _, op in collectives)

RANK, POSITION = "dtopt.rank in @gpus", "dtsched.position in %arg3"


def run(*ops):
    return "".join(
        f"%future{n} = {op}\ndtsched.wait %future{n}\n" for n, op in enumerate(ops)
    )


def branch(who, first, others):
    return f"""%who = {who}
        %first = arith.constant 0 : index
        %is = arith.cmpi eq, %who, %first : index
        scf.if %is {{ {first} }} else {{ {others} }}"""


def replacing(future, text):
    return after(loop, rewrite(rf"{future} = ", 2, lambda _: text))


def verdict(*edits):
    result = dtopt_opt(edited(plan, *edits), "--dtopt-verify-comm")
    rules = re.findall(r"error: \[([a-z-]+)\]", result.stderr)
    assert result.returncode == (1 if rules else 0), result.stderr
    return rules[0] if rules else "accepted"


def expect(rules, *edits):
    assert (found := verdict(*edits)) in rules.split(), f"{found} instead of {rules}"


expect("accepted")
MISMATCH = "collective-mismatch dtype-mismatch shape-mismatch label-mismatch"
for who, rules in (RANK, MISMATCH), (POSITION, "divergent-control"):
    for future, op in collectives:
        expect(rules, replacing(future, branch(who, "", run(op))))
    first = collectives[0][0]
    expect(
        "accepted", replacing(first, branch(who, run(norm, trade), run(norm, trade)))
    )
    # The last pair differs only in its buffers.
    for one, other in (norm, trade), (norm, gram), (trade, trade_back):
        expect(rules, replacing(first, branch(who, run(one, other), run(other, one))))

# With two batches, these orders differ: a b a b, and a a b b.
header = re.search(rf"dtsched.{loop}.*\n.*\n", plan)[0]
view = "%sums = dtsched.scratch %arg1 at 0 : memref<?x1xf64>\n"
one = "dtsched.all_reduce %sums in %arg3 : memref<?x1xf64>"
other = "dtsched.barrier in %arg3"


def loops(*bodies, header=header):
    return "".join(f"{header}{view}{run(*ops)}}}\n" for ops in bodies)


def before_loop(text):
    return rewrite(loop, 1, lambda line: f"{text}\n{line}")


expect("accepted", before_loop(branch(RANK, loops([one, other]), loops([one, other]))))
expect(MISMATCH, before_loop(branch(RANK, loops([one, other]), loops([one], [other]))))
idle = header.replace(" {", " idle {")
expect(MISMATCH, before_loop(branch(RANK, loops([one]), loops([one], header=idle))))

# Each member brings as many elements as its position.
uneven = f"""%who = {POSITION}
    %all = dtsched.buffer %arg0 gradients : memref<?xf32>
    %some = dtsched.slice %all[%who, %who] : memref<?xf32> to memref<?xf32>
    {run("dtsched.all_reduce %some in %arg3 : memref<?xf32>")}"""
expect("unproven", replacing(collectives[0][0], uneven))
