"""The plan lists each matrix that Muon treats on its own, in order."""
# RUN: %pytest %s

import json
import subprocess

import pytest

MODULE = """
dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.muon @o
dtopt.param @"a\\22b" : tensor<12x5xf32> {optimizer = @o, color = @c, split = [4, 2]}
dtopt.param @joined : tensor<5x12xf32>
    {optimizer = @o, color = @c, split = [4, 2], split_dim = 1, split_join = true}
dtopt.param @stack : tensor<2x3x7xf32> {optimizer = @o, color = @c, slice_of = @tp}
dtopt.param @filter : tensor<8x2x3x3xf32> {optimizer = @o, color = @c}
"""


@pytest.fixture(scope="module")
def plan():
    command = ["dtopt-opt", "--dtopt-pipeline=partition=size plan=-", "-o", "/dev/null"]
    return json.loads(subprocess.check_output(command, input=MODULE, text=True))


def test_matrices(plan):
    assert [
        (row["param"], row["shape"], row["owners"]) for row in plan["matrices"]
    ] == [
        *[('a"b', [4, 5], [1]), ('a"b', [2, 5], [1])] * 2,
        ("joined", [5, 8], [1]),
        ("joined", [5, 4], [1]),
        *[("stack", [6, 7], [1])] * 2,
        ("filter", [8, 18], [0]),
    ]


def test_ranks_that_need_the_same_memory(plan):
    assert [(row["first_rank"], row["rank_count"]) for row in plan["memory"]] == [
        (0, 2),
        (2, 2),
    ]
