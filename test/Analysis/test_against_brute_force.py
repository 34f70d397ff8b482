"""On random programs, the verdict agrees with playing out every rank and value.

Each stage is written in scf, in cf or in affine, with spellings of its own.
"""
# RUN: %pytest %s

import itertools
import os
import random
import re
import subprocess
from collections import Counter, defaultdict

import pytest
from running import TARGET, dtopt_run

# How many programs are drawn, and how many of those run on real ranks.
DRAWS = int(os.environ.get("TEST_DRAWS", "500"))
RUNS = int(os.environ.get("TEST_RUNS", "6"))
# The verifier keeps only some coordinates of "dp": those that a `where` or a
# comparison tells apart, and two of the rest.
STAGES, REPLICAS = 3, 6
RANKS = list(itertools.product(range(STAGES), range(REPLICAS)))
# Each group's axes, and the stages and replicas that it keeps.
ANY = range(max(STAGES, REPLICAS))
GROUPS = {
    "pp": ((0,), ANY, ANY),
    "other": ((0,), ANY, ANY),
    "dp": ((1,), ANY, ANY),
    "all": ((0, 1), ANY, ANY),
    "ends": ((0, 1), (0, 2), ANY),
    "pair": ((1,), ANY, (3, 5)),
}
HEAD = f"""dtopt.mesh [pp = {STAGES}, dp = {REPLICAS}] {{ranks_per_node = {len(RANKS)}}}
dtopt.group @pp axes [pp] dtopt.group @other axes [pp]
dtopt.group @dp axes [dp] dtopt.group @all axes [pp, dp]
dtopt.group @ends axes [pp, dp] where #dtopt.ranks<pp = [0, 2]>
dtopt.group @pair axes [dp] where #dtopt.ranks<dp = [3, 5]>
"""
# Conditions on the rank's own "dp" coordinate.
BY_RANK = {"is4": (4,), "is5": (5,), "paired": (3, 5)}
ARGUMENTS = """%x: tensor<1xf32>, %local: i1, %u: i1 {dtopt.uniform = "u"},
    %v: i1 {dtopt.uniform = "v"}, %n: index {dtopt.uniform = "n"},
    %m: index {dtopt.uniform = "m"}"""
LEAST, MOST = -(2**63), 2**63 - 1
EXTREMES = [LEAST, -1, 2, 3, 4, 2**32 + 2, MOST]


def wrap(value):
    return (value - LEAST) % 2**64 + LEAST


# Conditions on %m: what each means, and the values that spell it. The last two differ
# from the first only at extremes.
ON_M = {
    "m>3": (lambda m: m > 3, ["gt3", "lt3", "ge4", "not_le3"]),
    "m=2": (lambda m: m == 2, ["eq2", "next_eq3", "switch"]),
    "m+1>4": (lambda m: wrap(m + 1) > 4, ["next_gt4"]),
    "unsigned": (lambda m: m % 2**64 > 3, ["ugt3"]),
}
AFFINE_SETS = {"m>3": "s0 - 4 >= 0", "m=2": "s0 - 2 == 0"}
# Loops: their rounds for a value of %n, and the bounds that spell them.
LOOPS = {
    "two": (lambda n: 2, [("0", "2"), ("1", "3")]),
    "n": (lambda n: n, [("0", "n"), ("1", "n_next")]),
    "fewer": (lambda n: n - 1, [("1", "n")]),
    "fewer, wrapping": (lambda n: wrap(n - 1), [("0", "n_before")]),
}
VALUES = """%true = arith.constant true
  %n_next = affine.apply affine_map<()[s0] -> (s0 + 1)>()[%n]
  %n_before = arith.subi %n, %1 : index %m_next = arith.addi %1, %m : index
  %gt3 = arith.cmpi sgt, %m, %3 : index %lt3 = arith.cmpi slt, %3, %m : index
  %ge4 = index.cmp sge(%m, %4) %le3 = arith.cmpi sle, %m, %3 : index
  %not_le3 = arith.xori %le3, %true : i1 %ugt3 = arith.cmpi ugt, %m, %3 : index
  %eq2 = arith.cmpi eq, %2, %m : index %next_eq3 = arith.cmpi eq, %m_next, %3 : index
  %next_gt4 = arith.cmpi sgt, %m_next, %4 : index
  %me = dtopt.rank in @dp %is3 = arith.cmpi eq, %me, %3 : index
  %is4 = arith.cmpi eq, %me, %4 : index %is5 = arith.cmpi eq, %me, %5 : index
  %paired = arith.ori %is3, %is5 : i1"""


def draw_programs(rng, depth=0):
    """A correct list of statements for each of the three stages."""
    stages = [[], [], []]
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["message", "message", "barrier", "if", "for"][: 5 - depth])
        if kind == "message":
            (a, b), group = rng.sample(range(3), 2), rng.choice(["pp", "other"])
            stages[a].append(["ops", [("send", group, b)], rng.random() < 0.3])
            stages[b].append(["ops", [("recv", group, a)], rng.random() < 0.3])
            continue
        group, flag, count = (
            rng.choice(list(GROUPS)),
            rng.choice(["u", "v", "m>3", "m>3", "m=2", "is4", "is5"]),
            rng.choice(["n", "n", "two", "two", "fewer"]),
        )
        arms = (
            [draw_programs(rng, depth + 1) for _ in range(2)]
            if kind != "barrier"
            else []
        )
        for index, stage in enumerate(stages):
            if kind == "barrier":
                barrier = ["ops", [("barrier", group, None)], rng.random() < 0.3]
                if group == "pair":
                    stage.append(["if", "paired", [barrier], []])
                elif index in GROUPS[group][1]:
                    stage.append(barrier)
            elif kind == "if":
                stage.append(["if", flag, arms[0][index], arms[1][index]])
            else:
                stage.append(["for", count, arms[0][index]])
    return stages


def blocks(block):
    yield block
    for statement in block:
        for inner in statement[2:] if statement[0] != "ops" else []:
            yield from blocks(inner)


def mutate(rng, stage):
    """A change that may or may not break the program."""
    block = rng.choice([b for b in blocks(stage) if b] or [None])
    if not block:
        return
    at, how = rng.randrange(len(block)), rng.randrange(6)
    first, second = block[at - 1], block[at]
    if how == 0:
        block[at - 1], block[at] = second, first
    elif how == 1 and at and first[0] == second[0] == "ops":
        first[1] += block.pop(at)[1]
        if TARGET != "cpu":
            first[1].sort()
    elif how == 2 and at and first[0] == second[0] == "for":
        first[2] += block.pop(at)[2]
    elif how == 3 and second[0] == "if":
        second[1] = rng.choice(["u", "v", "local", *BY_RANK, *ON_M])
    elif how == 5 and second[1] in ("m>3", "fewer"):
        alike = {"m>3": ["m+1>4", "unsigned"], "fewer": ["fewer, wrapping"]}
        second[1] = rng.choice(alike[second[1]])
    elif how == 4 and second[0] == "if":
        block[at : at + 1] = [
            ["if", second[1], second[2], []],
            ["if", second[1], [], second[3]],
        ]


def spell_branch(rng, form, condition, arms, at):
    if form == "affine" and condition in AFFINE_SETS:
        head = f"affine.if affine_set<()[s0] : ({AFFINE_SETS[condition]})>()[%m]"
        return f"{head} {{ {arms[0]} }} else {{ {arms[1]} }}"
    value = rng.choice(ON_M[condition][1]) if condition in ON_M else condition
    if form == "cf":
        return f"""cf.cond_br %{value.replace("switch", "eq2")}, ^a{at}, ^b{at}
            ^a{at}: {arms[0]} cf.br ^end{at} ^b{at}: {arms[1]} cf.br ^end{at} ^end{at}:"""
    if value == "switch":
        cases = f"case 2 {{ {arms[0]} scf.yield }} default {{ {arms[1]} scf.yield }}"
        return f"scf.index_switch %m {cases}"
    return f"scf.if %{value} {{ {arms[0]} }} else {{ {arms[1]} }}"


def spell_loop(rng, form, count, body, at):
    first, end = rng.choice(LOOPS[count][1])
    if form == "affine":
        return f"affine.for %i{at} = {first} to %{end} {{ {body} }}"
    if form == "scf":
        return f"scf.for %i{at} = %{first} to %{end} step %1 {{ {body} }}"
    return f"""cf.br ^head{at}(%{first} : index) ^head{at}(%i{at}: index):
        %more{at} = arith.cmpi slt, %i{at}, %{end} : index
        cf.cond_br %more{at}, ^body{at}, ^end{at} ^body{at}: {body}
        %j{at} = arith.addi %i{at}, %1 : index cf.br ^head{at}(%j{at} : index) ^end{at}:"""


def spell(rng, form, block, names):
    """A batch that is left open is waited for at the end of its block."""
    lines, waits = [], []
    for kind, *rest in block:
        if kind == "if":
            arms = [spell(rng, form, arm, names) for arm in rest[1:]]
            lines.append(spell_branch(rng, form, rest[0], arms, next(names)))
        elif kind == "for":
            body = spell(rng, form, rest[1], names)
            lines.append(spell_loop(rng, form, rest[0], body, next(names)))
        else:
            ops = [
                {
                    "send": f"dtopt.send %x to {peer} in @{group} : tensor<1xf32>",
                    "recv": f"dtopt.recv from {peer} in @{group} : tensor<1xf32>",
                    "barrier": f"dtopt.barrier in @{group}",
                }[op]
                for op, group, peer in rest[0]
            ]
            future = f"%f{next(names)}"
            lines.append(
                f"{future} = dtopt.start {{ {' '.join(ops)} }} : !dtopt.future<>"
            )
            (waits if rest[1] else lines).append(
                f"dtopt.wait {future} : !dtopt.future<>"
            )
    return " ".join(lines + waits)


def module(rng, stages):
    constants = " ".join(f"%{n} = arith.constant {n} : index" for n in range(6))
    forms = [rng.choice(["scf", "cf", "affine"]) for _ in stages]
    return HEAD + "\n".join(
        f"func.func @f{index}({ARGUMENTS}) attributes {{dtopt.ranks = #dtopt.ranks<pp = {index}>}}"
        f" {{ {constants} {VALUES} {spell(rng, form, stage, itertools.count())} return }}"
        for index, (form, stage) in enumerate(zip(forms, stages, strict=True))
    )


def expand(block, values):
    """Yields ("start" or "wait", batch)."""
    waits = []
    for kind, *rest in block:
        if kind == "if":
            yield from expand(rest[1] if values[rest[0]] else rest[2], values)
        elif kind == "for":
            # To its partners, a loop with no end is one that is longer than theirs.
            for _ in range(min(values[rest[0]], 5)):
                yield from expand(rest[1], values)
        else:
            batch = {"ops": rest[0]}
            yield "start", batch
            yield from [] if rest[1] else [("wait", batch)]
            waits += [("wait", batch)] * rest[1]
    yield from waits


SIZES = {"pp": 3, "other": 3, "dp": 6, "all": 18, "ends": 12, "pair": 2}


def finishes(traces):
    """The queue model, run to a fixed point."""
    for rank, trace in traces.items():
        turns = Counter()
        for batch in (batch for kind, batch in trace if kind == "start"):
            batch["matches"] = []
            for op, group, peer in batch["ops"]:
                axes, stages, replicas = GROUPS[group]
                if rank[0] not in stages or rank[1] not in replicas:
                    return False
                instance = tuple(c for axis, c in enumerate(rank) if axis not in axes)
                ends = {
                    "send": (rank[0], peer),
                    "recv": (peer, rank[0]),
                    "barrier": None,
                }[op]
                turns[op, group, ends] += 1
                size = 2 if ends else SIZES[group]
                batch["matches"].append(
                    (size, group, instance, ends, turns[op, group, ends])
                )

    arrived, count = defaultdict(set), -1

    def is_done(batch):
        return all(len(arrived[match]) == match[0] for match in batch["matches"])

    while count < (count := sum(map(len, arrived.values()))):
        for rank, trace in traces.items():
            busy = set()
            for kind, batch in trace:
                if kind == "wait" and not is_done(batch):
                    break
                groups = {match[1] for match in batch["matches"]}
                if kind == "start" and not groups & busy:
                    for match in batch["matches"]:
                        arrived[match].add(rank)
                busy |= set() if is_done(batch) else groups
    return all(is_done(batch) for trace in traces.values() for _, batch in trace)


def can_hang(stages):
    odd_ranks = [None, (0, 2), (1, 2), (2, 2)] if "local" in str(stages) else [None]
    meanings = {name: ON_M[name][0] for name in ON_M if f"'{name}'" in str(stages)}
    on_m = {tuple((name, f(m)) for name, f in meanings.items()) for m in EXTREMES}
    counts = [0, 1, 3] + [LEAST] * ("wrapping" in str(stages))
    for u, v, n, m, odd in itertools.product([0, 1], [0, 1], counts, on_m, odd_ranks):
        traces = {}
        for rank in RANKS:
            values = {"u": u, "v": v, "local": rank == odd, **dict(m)}
            values |= {name: rounds(n) for name, (rounds, _) in LOOPS.items()}
            values |= {name: rank[1] in kept for name, kept in BY_RANK.items()}
            traces[rank] = list(expand(stages[rank[0]], values))
        if not finishes(traces):
            return True
    return False


@pytest.fixture(scope="module")
def programs():
    """The draws, each with the verifier's verdict and errors."""
    rng, drawn = random.Random(0), []
    for _ in range(DRAWS):
        stages = draw_programs(rng)
        for _ in range(rng.randint(0, 4)):
            mutate(rng, rng.choice(stages))
        text = module(rng, stages)
        command = [
            "dtopt-opt",
            f"--dtopt-verify-comm=target={TARGET}",
            "-o",
            "/dev/null",
        ]
        result = subprocess.run(
            command, input=text, capture_output=True, text=True, check=False
        )
        verdict = (
            re.search(r"error: \[(.*?)\]", result.stderr)[1]
            if result.returncode
            else "ok"
        )
        drawn.append((stages, text, verdict, result.stderr))
    return drawn


def test_verdicts_agree(programs):
    for stages, text, verdict, errors in programs:
        if verdict in ("ok", "deadlock", "not-a-member"):
            assert can_hang(stages) == (verdict != "ok"), f"{text}\n{errors}"


def test_the_longest_accepted_programs_finish_with_unbuffered_sends(programs):
    rng = random.Random(0)
    accepted = [text for _, text, verdict, _ in programs if verdict == "ok"]
    longest = sorted(accepted, key=len)[-RUNS:]
    inputs = [(3, LEAST), (3, 2**32 + 2), (LEAST, MOST), (2, MOST), (3, 2), (-1, 4)]
    for text, (n, m) in zip(longest, itertools.cycle(inputs)):
        flags = [f"--set={name}={rng.randrange(2)}" for name in "uv"]
        flags += [f"--set=n={n}", f"--set=m={m}", f"--pipeline=target={TARGET}"]
        result = dtopt_run("-", *flags, "--steps=2", input=text)
        assert result.returncode == 0, f"{text}\n{result.stderr}"


def test_the_draws_cover_both_verdicts(programs):
    verdicts = Counter(verdict for _, _, verdict, _ in programs)
    total = verdicts.total()
    assert verdicts["ok"] > total / 3 and verdicts["deadlock"] > total / 20, verdicts
    assert verdicts["unproven"] < total / 10, verdicts
