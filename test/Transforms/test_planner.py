"""What the planner decides, and what the plan report says of it."""
# RUN: %pytest %s

import json
import random
import re

import pytest
from plans import dtopt_opt

STEP = """func.func @f(%lr: f32 {dtopt.uniform = "lr"})
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @muon lr %lr : f32
  return
}"""
TWO_COLORS = """dtopt.mesh [dp = 2, ep = 2]
dtopt.group @all axes [dp, ep]
dtopt.group @dp axes [dp]
dtopt.color @dense {sync = @all}
dtopt.color @also {sync = @all}
dtopt.color @experts {sync = @dp, divisor = 4}"""
SLICES = """dtopt.mesh [tp = 4]
dtopt.group @tp axes [tp]
dtopt.group @alone axes []
dtopt.color @c {sync = @alone}"""
FIGURES = ["work", "bytes_sent", "memory", "seconds"]


def module(mesh, *params, muon=""):
    """A parameter is its shape, and perhaps attributes after a space."""
    lines = [mesh if isinstance(mesh, str) else f"dtopt.mesh [dp = {mesh}]"]
    lines.append(f"dtopt.muon @muon {{{muon}}}")
    for index, param in enumerate(params):
        shape, *rest = param.split(" ", 1)
        attributes = ", ".join(["optimizer = @muon", *rest])
        lines.append(f"dtopt.param @p{index} : tensor<{shape}xf32> {{{attributes}}}")
    return "\n".join([*lines, STEP])


def compile_(text, options):
    pipeline = f"--dtopt-pipeline=until=planned plan=- {options}"
    return dtopt_opt(text, pipeline, "-o", "/dev/null")


def plan(text, options=""):
    result = compile_(text, options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def column(report, key):
    return [row[key] for row in report["matrices"]]


def work(shape, owners=1):
    n, k = sorted(shape)
    return 6 * k * n**2 / owners + 14 * n**3


def by_rank(balance, key):
    found = {
        first + index * stride: row[key]
        for row in balance["loads"]
        for first, count, stride in row["ranks"]
        for index in range(count)
    }
    assert len(found) == sum(row["rank_count"] for row in balance["loads"])
    return [found[rank] for rank in range(len(found))]


def llama(hidden, inner, layers):
    shapes = [(hidden, hidden), (1024, hidden), (inner, hidden)] * 2 + [(hidden, inner)]
    return [f"{rows}x{columns}" for rows, columns in shapes] * layers


SMALL, LARGE = llama(4096, 14336, 32), llama(8192, 28672, 80)
BALANCES = {
    "8b-on-24": (SMALL, 24, 1.03, 1.03),
    "8b-on-64": (SMALL, 64, 1.04, 1.03),
    "8b-on-256": (SMALL, 256, 1.92, 1.40),
    "70b-on-96": (LARGE, 96, 1.24, 1.08),
    "70b-on-512": (LARGE, 512, 1.54, 1.55),
}


@pytest.mark.parametrize(
    ("shapes", "ranks", "classic", "goal"), BALANCES.values(), ids=BALANCES
)
@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_balance_of_llama(shapes, ranks, classic, goal, target):
    report = plan(module(ranks, *shapes), f"target={target}")
    loads = [0] * ranks
    for row in report["matrices"]:
        for owner in row["owners"]:
            loads[owner] += work(row["shape"], len(row["owners"]))
    balance = report["balance"]
    mean = sum(map(work, column(report, "shape"))) / ranks
    assert max(loads) / mean <= goal
    assert by_rank(balance["plan"], "work") == loads
    assert balance["mean_work"] / mean == pytest.approx(1, abs=5e-8)
    assert round(balance["classic"]["work"] / mean, 2) == classic


def test_it_improves_on_largest_first():
    # Their work is 3, 3, 2, 2 and 2.
    balance = plan(module(2, *["12x62"] * 2, *["12x32"] * 3))["balance"]
    assert balance["distance"]["work"] == 1
    assert 6 * balance["largest_first"]["work"] == 7 * balance["mean_work"]


def test_colors_fill_each_others_gaps():
    params = ["8x8 color = @dense", "8x8 color = @also", "8x8 color = @experts"]
    text = module(TWO_COLORS, *params)
    balance = plan(text)["balance"]
    assert by_rank(balance["plan"], "work") == [work((8, 8))] * 4
    assert balance["classic"]["work"] == 3 * work((8, 8))
    # That gains nothing if a color's results are waited for before the next.
    fused = dtopt_opt(text, "--dtopt-pipeline=until=planned").stdout
    verbs = re.findall(r"dtopt\.(update|publish)_bucket", fused)
    assert verbs == ["update"] * 3 + ["publish"] * 3


def test_random_models():
    draw = random.Random(0)
    for _ in range(12):
        params = [
            "x".join(str(draw.choice(sizes)) for sizes in [(1, 1, 3), *[sides] * 2])
            + f" color = @{draw.choice(['dense', 'also', 'experts'])}"
            for sides in [(0, 7, 64, 96, 512, 700, 2048)] * draw.randint(1, 9)
        ]
        text = module(TWO_COLORS, *params)
        report = plan(text)
        assert report == plan(text)
        balance = report["balance"]
        for rule in ("classic", "largest_first"):
            assert balance["plan"]["work"] <= balance[rule]["work"]
        for key in FIGURES:
            assert balance["distance"][key] >= 1 - 1e-6, text
            most = max(by_rank(balance["plan"], key))
            assert most == balance["plan"][key]


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_bytes_sent(target):
    balance = plan(module(4, "4x16x16"), f"target={target}")["balance"]
    # On GPUs an owner also gets and returns three of its matrix's four shards.
    least, all_to_all = 3 * 256 * 8, 3 * 64 * 8 if target == "cuda" else 0
    assert by_rank(balance["plan"], "bytes_sent") == [least + all_to_all] * 4
    assert balance["distance"]["bytes_sent"] == 1


@pytest.mark.parametrize(
    ("muon", "options", "forms"),
    [
        ("", "", ["plain", "gram", "gram"]),
        ("", "newton-schulz=plain", ["plain"] * 3),
        ("", "newton-schulz=gram", ["gram"] * 3),
        ("iteration_type = bf16", "newton-schulz=gram", ["plain"] * 3),
    ],
    ids=["default", "plain", "gram", "bf16"],
)
def test_the_form_of_the_iteration(muon, options, forms):
    shapes = ["64x64", "64x256", "256x64"]
    report = plan(module(1, *shapes, muon=muon), options)
    assert column(report, "iteration") == forms


@pytest.mark.parametrize(
    ("muon", "runs"),
    [
        ("steps = 10", "2, 3, 3, 2"),
        ('coefficients = "polar_express"', "2, 3"),
        ("coefficients = [[6, -9, 4]]", "2, 2, 1"),
    ],
    ids=["ten-steps", "polar-express", "own-coefficients"],
)
def test_runs_of_the_gram_iteration(muon, runs):
    result = dtopt_opt(module(1, "8x32", muon=muon), "--dtopt-partition-params")
    assert f"dtopt.gram_runs = array<i64: {runs}>" in result.stdout


APART = "dtopt.mesh [dp = 2] {ranks_per_node = 1}"
CUTS = {
    "in-a-node": (2, "4096x14336", "target=cuda", [0, 1]),
    "across-nodes": (APART, "4096x14336", "target=cuda", [0]),
    "across-nodes-on-cpu": (APART, "4096x14336", "target=cpu", [0, 1]),
    "small": (2, "16x64", "", [0]),
    "cuts-are-off": (2, "4096x14336", "cut-matrices=false", [0]),
    "by-size": (2, "4096x14336", "partition=size", [0]),
    "split": (2, "4096x14336 split = [2048]", "", [0]),
}


@pytest.mark.parametrize(
    ("mesh", "param", "options", "owners"), CUTS.values(), ids=CUTS
)
def test_a_cut_has_to_pay(mesh, param, options, owners):
    report = plan(module(mesh, param), options)
    assert column(report, "owners")[0] == owners, (mesh, options)


def test_slices_stay_if_that_pays():
    params = ["1024x1024", "256x2048", "4x4", "1024x1024 split = [512]"]
    text = module(
        SLICES,
        *(f"{p}{', ' if ' ' in p else ' '}color = @c, slice_of = @tp" for p in params),
    )
    # A lone layer would keep one of its owners idle.
    routes = ["shared_gram", "to_owner", "shared_gram", "in_place"]
    assert column(plan(text), "route")[:4] == routes
    assert column(plan(text), "slices")[:2] == ["kept", "gathered"]
    uncut = plan(text, "cut-matrices=false")
    assert "shared_gram" not in column(uncut, "route")


def test_a_memory_cap():
    def most(report):
        return max(row["total"] for row in report["memory"]) / 2**20

    # By work, the square matrices' owner gets few bytes and the other many.
    text = module(2, "256x256", "256x256", *["8x8192"] * 12)
    free = plan(text)
    assert plan(text, "memory-cap-mb=99")["matrices"] == free["matrices"]
    text = module(2, "256x256", *["8x8192"] * 12)
    cap = most(plan(text)) - 1
    assert most(plan(text, f"memory-cap-mb={cap}")) <= cap

    refusal = compile_(text, "memory-cap-mb=1").stderr
    assert re.search(r"<stdin>:1:1: error: \[memory-cap\] .* 1.000 MiB", refusal)
    least = float(re.search(r"needs ([\d.]+) MiB", refusal)[1])
    assert most(plan(text, f"memory-cap-mb={least}")) <= least
    assert "[memory-cap]" in compile_(text, "partition=size memory-cap-mb=1").stderr


def test_a_cap_can_ask_for_a_cut():
    text = module(4, "64x32")
    free = plan(text)["balance"]["plan"]["memory"]
    report = plan(text, f"memory-cap-mb={0.7 * free / 2**20}")
    assert len(column(report, "owners")[0]) > 1


@pytest.mark.parametrize(
    "options",
    [
        "newton-schulz=fast",
        *(f"memory-cap-mb={cap}" for cap in ("0", "-1", "nan", "1e308", "1GB")),
    ],
)
def test_bad_options(options):
    assert "[bad-option]" in compile_(module(2, "8x8"), options).stderr


def test_a_cap_comes_too_late_after_partitioning():
    planned = dtopt_opt(module(2, "8x8"), "--dtopt-partition-params").stdout
    assert "[pass-order]" in compile_(planned, "memory-cap-mb=9").stderr


def test_the_report_stays_short_on_a_large_mesh():
    report = plan(module(16384, *llama(4096, 14336, 32)), "target=cuda")
    assert len(json.dumps(report["balance"])) < 20000
    assert len(by_rank(report["balance"]["plan"], "seconds")) == 16384
