"""What the planner decides, and what the plan report says of it."""
# RUN: %python %s

import json
import random
import re
import unittest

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


class Planner(unittest.TestCase):
    def test_balance_of_llama(self):
        small, large = llama(4096, 14336, 32), llama(8192, 28672, 80)
        for shapes, ranks, classic, goal in [
            (small, 24, 1.03, 1.03),
            (small, 64, 1.04, 1.03),
            (small, 256, 1.92, 1.40),
            (large, 96, 1.24, 1.08),
            (large, 512, 1.54, 1.55),
        ]:
            for target in ("cpu", "cuda"):
                report = plan(module(ranks, *shapes), f"target={target}")
                loads = [0] * ranks
                for row in report["matrices"]:
                    for owner in row["owners"]:
                        loads[owner] += work(row["shape"], len(row["owners"]))
                balance = report["balance"]
                mean = sum(map(work, column(report, "shape"))) / ranks
                self.assertLessEqual(max(loads) / mean, goal)
                self.assertEqual(by_rank(balance["plan"], "work"), loads)
                self.assertAlmostEqual(balance["mean_work"] / mean, 1)
                self.assertEqual(round(balance["classic"]["work"] / mean, 2), classic)

    def test_it_improves_on_largest_first(self):
        # Their work is 3, 3, 2, 2 and 2.
        balance = plan(module(2, *["12x62"] * 2, *["12x32"] * 3))["balance"]
        self.assertEqual(balance["distance"]["work"], 1)
        self.assertEqual(6 * balance["largest_first"]["work"], 7 * balance["mean_work"])

    def test_colors_fill_each_others_gaps(self):
        params = ["8x8 color = @dense", "8x8 color = @also", "8x8 color = @experts"]
        text = module(TWO_COLORS, *params)
        balance = plan(text)["balance"]
        self.assertEqual(by_rank(balance["plan"], "work"), [work((8, 8))] * 4)
        self.assertEqual(balance["classic"]["work"], 3 * work((8, 8)))
        # That gains nothing if a color's results are waited for before the next.
        fused = dtopt_opt(text, "--dtopt-pipeline=until=planned").stdout
        verbs = re.findall(r"dtopt\.(update|publish)_bucket", fused)
        self.assertEqual(verbs, ["update"] * 3 + ["publish"] * 3)

    def test_random_models(self):
        draw = random.Random(0)
        for _ in range(12):
            params = [
                "x".join(str(draw.choice(sizes)) for sizes in [(1, 1, 3), *[sides] * 2])
                + f" color = @{draw.choice(['dense', 'also', 'experts'])}"
                for sides in [(0, 7, 64, 96, 512, 700, 2048)] * draw.randint(1, 9)
            ]
            text = module(TWO_COLORS, *params)
            report = plan(text)
            self.assertEqual(report, plan(text))
            balance = report["balance"]
            for rule in ("classic", "largest_first"):
                self.assertLessEqual(balance["plan"]["work"], balance[rule]["work"])
            for key in FIGURES:
                self.assertGreaterEqual(balance["distance"][key], 1 - 1e-6, text)
                most = max(by_rank(balance["plan"], key))
                self.assertEqual(most, balance["plan"][key])

    def test_bytes_sent(self):
        for target in ("cpu", "cuda"):
            balance = plan(module(4, "4x16x16"), f"target={target}")["balance"]
            self.assertEqual(by_rank(balance["plan"], "bytes_sent"), [3 * 256 * 8] * 4)
            self.assertEqual(balance["distance"]["bytes_sent"], 1)

    def test_the_form_of_the_iteration(self):
        shapes = ["64x64", "64x256", "256x64"]
        for muon, options, forms in [
            ("", "", ["plain", "gram", "gram"]),
            ("", "newton-schulz=plain", ["plain"] * 3),
            ("", "newton-schulz=gram", ["gram"] * 3),
            ("iteration_type = bf16", "newton-schulz=gram", ["plain"] * 3),
        ]:
            report = plan(module(1, *shapes, muon=muon), options)
            self.assertEqual(column(report, "iteration"), forms)
        for muon, runs in [
            ("steps = 10", "2, 3, 3, 2"),
            ('coefficients = "polar_express"', "2, 3"),
            ("coefficients = [[6, -9, 4]]", "2, 2, 1"),
        ]:
            result = dtopt_opt(module(1, "8x32", muon=muon), "--dtopt-partition-params")
            self.assertIn(f"dtopt.gram_runs = array<i64: {runs}>", result.stdout)

    def test_a_cut_has_to_pay(self):
        apart = "dtopt.mesh [dp = 2] {ranks_per_node = 1}"
        for mesh, param, options, owners in [
            (2, "4096x14336", "target=cuda", [0, 1]),
            (apart, "4096x14336", "target=cuda", [0]),
            (apart, "4096x14336", "target=cpu", [0, 1]),
            (2, "16x64", "", [0]),
            (2, "4096x14336", "cut-matrices=false", [0]),
            (2, "4096x14336", "partition=size", [0]),
            (2, "4096x14336 split = [2048]", "", [0]),
        ]:
            report = plan(module(mesh, param), options)
            self.assertEqual(column(report, "owners")[0], owners, (mesh, options))

    def test_slices_stay_if_that_pays(self):
        params = ["1024x1024", "256x2048", "4x4", "1024x1024 split = [512]"]
        text = module(
            SLICES,
            *(
                f"{p}{', ' if ' ' in p else ' '}color = @c, slice_of = @tp"
                for p in params
            ),
        )
        # A lone layer would keep one of its owners idle.
        routes = ["shared_gram", "to_owner", "shared_gram", "in_place"]
        self.assertEqual(column(plan(text), "route")[:4], routes)
        self.assertEqual(column(plan(text), "slices")[:2], ["kept", "gathered"])
        uncut = plan(text, "cut-matrices=false")
        self.assertNotIn("shared_gram", column(uncut, "route"))

    def test_a_memory_cap(self):
        def most(report):
            return max(row["total"] for row in report["memory"]) / 2**20

        # By work, the square matrices' owner gets few bytes and the other many.
        text = module(2, "256x256", "256x256", *["8x8192"] * 12)
        free = plan(text)
        self.assertEqual(plan(text, "memory-cap-mb=99")["matrices"], free["matrices"])
        text = module(2, "256x256", *["8x8192"] * 12)
        cap = most(plan(text)) - 1
        self.assertLessEqual(most(plan(text, f"memory-cap-mb={cap}")), cap)

        refusal = compile_(text, "memory-cap-mb=1").stderr
        self.assertRegex(refusal, r"<stdin>:1:1: error: \[memory-cap\] .* 1.000 MiB")
        least = float(re.search(r"needs ([\d.]+) MiB", refusal)[1])
        self.assertLessEqual(most(plan(text, f"memory-cap-mb={least}")), least)
        self.assertIn(
            "[memory-cap]", compile_(text, "partition=size memory-cap-mb=1").stderr
        )

    def test_a_cap_can_ask_for_a_cut(self):
        text = module(4, "64x32")
        free = plan(text)["balance"]["plan"]["memory"]
        report = plan(text, f"memory-cap-mb={0.7 * free / 2**20}")
        self.assertGreater(len(column(report, "owners")[0]), 1)

    def test_bad_options(self):
        caps = [f"memory-cap-mb={cap}" for cap in ("0", "-1", "nan", "1e308", "1GB")]
        for options in ["newton-schulz=fast", *caps]:
            self.assertIn("[bad-option]", compile_(module(2, "8x8"), options).stderr)
        planned = dtopt_opt(module(2, "8x8"), "--dtopt-partition-params").stdout
        self.assertIn("[pass-order]", compile_(planned, "memory-cap-mb=9").stderr)

    def test_the_report_stays_short_on_a_large_mesh(self):
        report = plan(module(16384, *llama(4096, 14336, 32)), "target=cuda")
        self.assertLess(len(json.dumps(report["balance"])), 20000)
        self.assertEqual(len(by_rank(report["balance"]["plan"], "seconds")), 16384)


unittest.main()
