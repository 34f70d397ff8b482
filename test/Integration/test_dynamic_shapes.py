"""Tensors of dynamic shape are sent, and sizes that differ end the run with an error."""
# RUN: %pytest %s

import re

import numpy as np
import pytest
from running import TARGET, dtopt_run, run

ALL = "attributes {dtopt.ranks = #dtopt.ranks<>}"
HEAD = """dtopt.mesh [dp = 2]
    dtopt.group @g axes [dp]
    !whole = tensor<8x3xbf16>
    !some = tensor<?x?xbf16>
    func.func private @take(%x: !whole, %rows: index) -> !some {
      %columns = arith.constant 3 : index
      %some = tensor.extract_slice %x[0, 0] [%rows, %columns] [1, 1] : !whole to !some
      return %some : !some
    }
    func.func private @pad(%some: !some) -> !whole {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %rows = tensor.dim %some, %c0 : !some
      %columns = tensor.dim %some, %c1 : !some
      %zeros = arith.constant dense<0.0> : !whole
      %x = tensor.insert_slice %some into %zeros[0, 0] [%rows, %columns] [1, 1] : !some into !whole
      return %x : !whole
    }
"""
XS = [np.arange(24.0).reshape(8, 3) + 32 * rank for rank in range(2)]


def module(body):
    return f"""{HEAD} func.func @f(%whole: !whole, %rows: index) -> !whole {ALL} {{
      %c1 = arith.constant 1 : index
      %me = dtopt.rank in @g
      %other = arith.subi %c1, %me : index
      %x = func.call @take(%whole, %rows) : (!whole, index) -> !some
      {body}
      %padded = func.call @pad(%y) : (!some) -> !whole
      return %padded : !whole
    }}"""


def swap(sizes=""):
    return f"""%three = arith.constant 3 : index
      %pending = dtopt.start {{
        dtopt.send %x to %other in @g : !some
        %got = dtopt.recv from %other in @g {sizes} : !some
        dtopt.yield %got : !some
      }} : !dtopt.future<!some>
      %y = dtopt.wait %pending : !dtopt.future<!some>"""


def check(body, rows, expected):
    inputs = [{"arg0": x, "arg1": n} for x, n in zip(XS, rows, strict=True)]
    for output, part in zip(run(module(body), [inputs]), expected, strict=True):
        padded = np.pad(part, [(0, 8 - len(part)), (0, 0)])
        np.testing.assert_array_equal(output["result0"].astype(float), padded, body)


@pytest.mark.parametrize(
    ("sizes", "rows"),
    [("", [5, 0]), ("sizes [%rows, %three]", [3, 3])],
    ids=["sizes_sent", "sizes_given"],
)
def test_uneven_traffic(sizes, rows):
    check(swap(sizes), rows, [XS[1][: rows[1]], XS[0][: rows[0]]])


A, B = (x[:4] for x in XS)
COLLECTIVES = [
    ("all_reduce mean %x in @g : !some", 4, [(A + B) / 2] * 2),
    ("all_gather %x in @g : !some -> !some", 4, [np.vstack([A, B])] * 2),
    ("reduce_scatter max %x in @g : !some -> !some", 4, np.split(B, 2)),
    (
        "all_to_all %x in @g : !some",
        4,
        [np.vstack([A[:2], B[:2]]), np.vstack([A[2:], B[2:]])],
    ),
    ("broadcast %x from 1 in @g : !some", 3, [B[:3]] * 2),
]


@pytest.mark.parametrize(
    ("op", "rows", "expected"),
    COLLECTIVES,
    ids=[op.split()[0] for op, *_ in COLLECTIVES],
)
def test_collectives(op, rows, expected):
    check(f"%y = dtopt.{op}", [rows, rows], expected)


UNEVEN = """%more = arith.addi %rows, %me : index
    %z = func.call @take(%whole, %more) : (!whole, index) -> !some
"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (UNEVEN + "%y = dtopt.all_reduce sum %z in @g : !some", "size is [34] on"),
        (swap("sizes [%rows, %c1]"), "size is 1 on this rank, and 3 on"),
        ("%y = dtopt.all_to_all %x in @g : !some", "3 rows do not divide among the 2"),
    ],
    ids=["all_reduce", "recv", "all_to_all"],
)
def test_sizes_that_differ(body, message):
    options = ["--set=arg1=3", f"--pipeline=target={TARGET}"]
    result = dtopt_run("-", *options, input=module(body))
    assert result.returncode == 1, result.stderr
    pattern = rf"<stdin>:\d+:\d+: .shape-mismatch.*{message}"
    assert re.search(pattern, result.stderr), result.stderr
