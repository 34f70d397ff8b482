"""Some owners of a cut matrix drop or reorder a collective of its routine."""

# RUN: %pytest %s

import re

import pytest
from environment import ROOT
from plans import after, dtopt_opt, edited, rewrite, schedule

RANK, POSITION = "dtopt.rank in @gpus", "dtsched.position in %arg3"
MISMATCH = "collective-mismatch dtype-mismatch shape-mismatch label-mismatch"
# The routine's collectives, in its order.
NAMES = ["norm", "trade", "gram", "second_gram", "trade_back"]
BY_WHOM = pytest.mark.parametrize(
    ("who", "rules"),
    [(RANK, MISMATCH), (POSITION, "divergent-control")],
    ids=["rank", "position"],
)


class Routine:
    """The scheduled module, and the loop over the batches of its cut matrix."""

    def __init__(self):
        self.plan = plan = schedule(
            (ROOT / "test/Audit/Inputs/routines.mlir").read_text()
        )
        layout = re.search(r"\.param @wide .*dtopt.cut = 2.*layout = (@\w+)", plan)[1]
        self.loop = f"for_each_batch .* of {layout} "
        self.header = re.search(rf"dtsched.{self.loop}.*\n.*\n", plan)[0]
        body = re.search(rf"{self.loop}.*\n((?:.*\n)*?)    }}", plan)[1]
        futures, ops = zip(
            *re.findall(r"(%\d+) = (dtsched\.all_.*)", body), strict=True
        )
        assert [op.split()[0] for op in ops] == [
            f"dtsched.all_{kind}"
            for kind in ["reduce", "to_all", "reduce", "reduce", "to_all"]
        ]
        self.futures = dict(zip(NAMES, futures, strict=True))
        self.ops = dict(zip(NAMES, ops, strict=True))

    def verdict(self, *edits):
        result = dtopt_opt(edited(self.plan, *edits), "--dtopt-verify-comm")
        rules = re.findall(r"error: \[([a-z-]+)\]", result.stderr)
        assert result.returncode == (1 if rules else 0), result.stderr
        return rules[0] if rules else "accepted"

    def verdict_replacing(self, name, text):
        edit = rewrite(rf"{self.futures[name]} = ", 2, lambda _: text)
        return self.verdict(after(self.loop, edit))

    def verdict_before_loop(self, text):
        return self.verdict(rewrite(self.loop, 1, lambda line: f"{text}\n{line}"))


@pytest.fixture(scope="module")
def routine():
    return Routine()


def run(*ops):
    return "".join(
        f"%future{n} = {op}\ndtsched.wait %future{n}\n" for n, op in enumerate(ops)
    )


def branch(who, first, others):
    return f"""%who = {who}
        %first = arith.constant 0 : index
        %is = arith.cmpi eq, %who, %first : index
        scf.if %is {{ {first} }} else {{ {others} }}"""


def test_unedited(routine):
    assert routine.verdict() == "accepted"


@BY_WHOM
@pytest.mark.parametrize("name", NAMES)
def test_one_owner_drops_a_collective(routine, who, rules, name):
    text = branch(who, "", run(routine.ops[name]))
    assert routine.verdict_replacing(name, text) in rules.split()


@pytest.mark.parametrize("who", [RANK, POSITION], ids=["rank", "position"])
def test_both_arms_keep_the_order(routine, who):
    arm = run(routine.ops["norm"], routine.ops["trade"])
    assert routine.verdict_replacing("norm", branch(who, arm, arm)) == "accepted"


@BY_WHOM
# The last pair differs only in its buffers.
@pytest.mark.parametrize("pair", ["norm-trade", "norm-gram", "trade-trade_back"])
def test_one_owner_swaps_two_collectives(routine, who, rules, pair):
    one, other = (routine.ops[name] for name in pair.split("-"))
    text = branch(who, run(one, other), run(other, one))
    assert routine.verdict_replacing("norm", text) in rules.split()


VIEW = "%sums = dtsched.scratch %arg1 at 0 : memref<?x1xf64>\n"
ONE = "dtsched.all_reduce %sums in %arg3 : memref<?x1xf64>"
OTHER = "dtsched.barrier in %arg3"


def loops(header, *bodies):
    return "".join(f"{header}{VIEW}{run(*ops)}}}\n" for ops in bodies)


def test_equal_loops(routine):
    both = loops(routine.header, [ONE, OTHER])
    assert routine.verdict_before_loop(branch(RANK, both, both)) == "accepted"


def test_one_loop_against_two(routine):
    """With two batches, these orders differ: a b a b, and a a b b."""
    both, apart = (
        loops(routine.header, [ONE, OTHER]),
        loops(routine.header, [ONE], [OTHER]),
    )
    assert routine.verdict_before_loop(branch(RANK, both, apart)) in MISMATCH.split()


def test_a_loop_against_an_idle_one(routine):
    idle = routine.header.replace(" {", " idle {")
    text = branch(RANK, loops(routine.header, [ONE]), loops(idle, [ONE]))
    assert routine.verdict_before_loop(text) in MISMATCH.split()


def test_each_member_brings_as_many_elements_as_its_position(routine):
    uneven = f"""%who = {POSITION}
        %all = dtsched.buffer %arg0 gradients : memref<?xf32>
        %some = dtsched.slice %all[%who, %who] : memref<?xf32> to memref<?xf32>
        {run("dtsched.all_reduce %some in %arg3 : memref<?xf32>")}"""
    assert routine.verdict_replacing("norm", uneven) == "unproven"
