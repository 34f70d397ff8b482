"""Every communication op, in every element type, against NumPy."""
# RUN: %pytest %s

import numpy as np
import pytest
from collectives import check, draw, entry
from running import DTYPES, TARGET, run

# Instances of different sizes, whose positions are not in rank order.
INSTANCES = [[3, 0, 4], [2, 1]]
WORLD = 5
HEAD = f"dtopt.mesh [dp = {WORLD}]\ndtopt.group @g ranks {INSTANCES}\n"


@pytest.mark.parametrize("dtype", DTYPES)
def test_all_ops_in_all_types(dtype):
    xs = draw(dtype, WORLD, 6, np.random.default_rng(0))
    module = HEAD + "".join(entry([dtype], members, 6) for members in INSTANCES)
    outputs = run(module, [[{"arg0": x} for x in xs]])
    for members in INSTANCES:
        for at, rank in enumerate(members):
            check(outputs[rank], {dtype: xs[members]}, at)


def test_min_and_max_order_zeros_and_infinities():
    module = """dtopt.mesh [dp = 2]
        dtopt.group @g axes [dp]
        !t = tensor<4xf32>
        func.func @f(%x: !t) -> (!t, !t) attributes {dtopt.ranks = #dtopt.ranks<>} {
          %min = dtopt.all_reduce min %x in @g : !t
          %max = dtopt.all_reduce max %x in @g : !t
          return %min, %max : !t, !t
        }"""
    low = np.float32([-0.0, -np.inf, -2, 1e-45])
    high = np.float32([0.0, -3e38, -1, np.inf])
    for output in run(module, [[{"arg0": high}, {"arg0": low}]]):
        assert output["result0"].tobytes() == low.tobytes()
        assert output["result1"].tobytes() == high.tobytes()


def test_a_batch_may_be_answered_op_by_op():
    # On one stream, several collectives beside a message must be batched alike.
    send = "dtopt.send %x to 1 in @g : !t"
    inside, after = ("", send) if TARGET.startswith("xpu") else (send, "")
    module = """dtopt.mesh [dp = 2]
        dtopt.group @g axes [dp]
        !t = tensor<3xbf16>
        func.func @batched(%x: !t) -> (!t, !t) attributes {dtopt.ranks = #dtopt.ranks<dp = 0>} {
          %pending = dtopt.start {
            %mean = dtopt.all_reduce mean %x in @g : !t
            %shared = dtopt.broadcast %x from 1 in @g : !t
            INSIDE
            dtopt.yield %mean, %shared : !t, !t
          } : !dtopt.future<!t, !t>
          %mean, %shared = dtopt.wait %pending : !dtopt.future<!t, !t>
          AFTER
          return %mean, %shared : !t, !t
        }
        func.func @singly(%x: !t) -> (!t, !t) attributes {dtopt.ranks = #dtopt.ranks<dp = 1>} {
          %mean = dtopt.all_reduce mean %x in @g : !t
          %shared = dtopt.broadcast %x from 1 in @g : !t
          %sent = dtopt.recv from 0 in @g : !t
          return %mean, %sent : !t, !t
        }""".replace("INSIDE", inside).replace("AFTER", after)
    xs = [np.float32([1, 2, 3]), np.float32([3, 6, 9])]
    for rank, output in enumerate(run(module, [[{"arg0": x} for x in xs]])):
        np.testing.assert_array_equal(output["result0"].astype(float), [2, 4, 6])
        np.testing.assert_array_equal(output["result1"].astype(float), xs[1 - rank])


def test_an_all_to_all_does_not_take_a_message():
    module = """dtopt.mesh [dp = 2]
        dtopt.group @g axes [dp]
        !t = tensor<2xf32>
        func.func @batched(%x: !t) -> !t attributes {dtopt.ranks = #dtopt.ranks<dp = 0>} {
          %pending = dtopt.start {
            dtopt.send %x to 1 in @g : !t
            %traded = dtopt.all_to_all %x in @g : !t
            dtopt.yield %traded : !t
          } : !dtopt.future<!t>
          %traded = dtopt.wait %pending : !dtopt.future<!t>
          return %traded : !t
        }
        func.func @singly(%x: !t) -> (!t, !t) attributes {dtopt.ranks = #dtopt.ranks<dp = 1>} {
          %traded = dtopt.all_to_all %x in @g : !t
          %sent = dtopt.recv from 0 in @g : !t
          return %traded, %sent : !t, !t
        }"""
    xs = np.float32([[1, 2], [3, 4]])
    outputs = run(module, [[{"arg0": x} for x in xs]])
    np.testing.assert_array_equal([output["result0"] for output in outputs], xs.T)
    np.testing.assert_array_equal(outputs[1]["result1"], xs[0])


@pytest.mark.skipif(
    TARGET.startswith("xpu"), reason="one stream needs such batches alike"
)
def test_a_batch_keeps_its_order_across_groups():
    ops = [f"dtopt.barrier in @{group}" for group in "ggh"]
    module = f"""dtopt.mesh [dp = 2] dtopt.group @g axes [dp] dtopt.group @h axes [dp]
        func.func @batched() attributes {{dtopt.ranks = #dtopt.ranks<dp = 0>}} {{
          %pending = dtopt.start {{ {" ".join(ops)} }} : !dtopt.future<>
          dtopt.wait %pending : !dtopt.future<>
          return
        }}
        func.func @singly() attributes {{dtopt.ranks = #dtopt.ranks<dp = 1>}} {{
          {" ".join(ops)}
          return
        }}"""
    assert run(module, [[{}, {}]]) == [{}, {}]


def test_a_half_precision_mean_does_not_overflow():
    module = """dtopt.mesh [dp = 3]
        dtopt.group @g axes [dp]
        func.func @f(%x: tensor<f16>) -> tensor<f16>
            attributes {dtopt.ranks = #dtopt.ranks<>} {
          %y = dtopt.all_reduce mean %x in @g : tensor<f16>
          return %y : tensor<f16>
        }"""
    for output in run(module, [[{"arg0": np.float16(60000)}] * 3]):
        assert output["result0"] == 60000


def test_futures_pass_through_loops_and_calls():
    """The tensor in flight is overwritten before the wait, and must arrive whole."""
    module = """dtopt.mesh [dp = 3]
        dtopt.group @g axes [dp]
        !t = tensor<100000xi64>
        !future = !dtopt.future<!t>
        func.func private @begin(%x: !t) -> !future {
          %future = dtopt.start {
            %sum = dtopt.all_reduce sum %x in @g : !t
            dtopt.yield %sum : !t
          } : !future
          return %future : !future
        }
        func.func @f(%x: !t) -> (!t, !t) attributes {dtopt.ranks = #dtopt.ranks<>} {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c3 = arith.constant 3 : index
          %seven = arith.constant 7 : i64
          %first = func.call @begin(%x) : (!t) -> !future
          %last, %junk = scf.for %i = %c0 to %c3 step %c1
              iter_args(%pending = %first, %old = %x) -> (!future, !t) {
            %sum = dtopt.wait %pending : !future
            %next = func.call @begin(%sum) : (!t) -> !future
            %filled = linalg.fill ins(%seven : i64) outs(%sum : !t) -> !t
            scf.yield %next, %filled : !future, !t
          }
          %y = dtopt.wait %last : !future
          return %y, %junk : !t, !t
        }"""
    ramp = np.arange(100000)
    for output in run(module, [[{"arg0": ramp * (rank + 1)} for rank in range(3)]]):
        np.testing.assert_array_equal(output["result0"], ramp * 6 * 27)
        np.testing.assert_array_equal(output["result1"], 7)


def test_groups_have_their_own_queues(monkeypatch):
    """Two ranks start in opposite orders, beside an empty and a self message."""
    has_one_stream = TARGET.startswith("xpu")
    orders = ["ab", "ab" if has_one_stream else "ba"]
    entries = [
        f"""func.func @on{rank}(%x: tensor<2xf32>, %none: tensor<0xf32>)
              -> (tensor<2xf32>, tensor<2xf32>)
              attributes {{dtopt.ranks = #dtopt.ranks<dp = {rank}>}} {{
          %pending = dtopt.start {{
            dtopt.send %x to {rank} in @{first} : tensor<2xf32>
            %own = dtopt.recv from {rank} in @{first} : tensor<2xf32>
            %empty = dtopt.all_gather %none in @{first} : tensor<0xf32> -> tensor<0xf32>
            dtopt.yield %own : tensor<2xf32>
          }} : !dtopt.future<tensor<2xf32>>
          %gathered = dtopt.all_gather %none in @{second} : tensor<0xf32> -> tensor<0xf32>
          %own = dtopt.wait %pending : !dtopt.future<tensor<2xf32>>
          %sum = dtopt.all_reduce sum %own in @a : tensor<2xf32>
          return %own, %sum : tensor<2xf32>, tensor<2xf32>
        }}"""
        for rank, (first, second) in enumerate(orders)
    ]
    head = "dtopt.mesh [dp = 2] dtopt.group @a axes [dp] dtopt.group @b axes [dp]"
    inputs = [
        {"arg0": np.full(2, rank + 1.0), "arg1": np.zeros(0)} for rank in range(2)
    ]
    monkeypatch.setenv("STAND_IN_NCCL_ANY_ORDER", "1")
    outputs = run(
        head + "\n".join(["", *entries]),
        [inputs],
        pipeline="allow-launch-order=true",
        warning=None if has_one_stream else "launch-order",
    )
    for rank, output in enumerate(outputs):
        np.testing.assert_array_equal(output["result0"], rank + 1)
        np.testing.assert_array_equal(output["result1"], 3)
