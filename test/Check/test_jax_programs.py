"""JAX's own output gets the verdict that running it on XLA's CPU devices gives."""
# REQUIRES: jax
# RUN: timeout 300 %pytest %s

import multiprocessing
import os
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import jax
import jax.numpy as jnp
import numpy as np
from checking import as_json, expect
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

RING = [(0, 1), (1, 0)]
ROWS, WHOLE = P("x"), P()


def when(condition, step, a):
    return lax.cond(condition, step, lambda a: a, a)


def over(axis):
    return lambda a: lax.psum(a, axis)


def every_collective(a, n):
    gathered = lax.all_gather(a, "y").sum(0) + lax.pmax(a, ("x", "y"))
    mixed = lax.all_to_all(gathered, "x", 0, 1, tiled=True).reshape(a.shape)
    return mixed + lax.psum_scatter(a, "y", tiled=True) + lax.ppermute(a, "x", RING)


def pipeline(a, n):
    def tick(carried, step):
        own = jnp.where(step >= lax.axis_index("x"), carried * 2, carried)
        return lax.ppermute(own, "x", [(0, 1)]), None

    return lax.scan(tick, a, jnp.arange(5))[0]


def until(is_large):
    return lambda a, n: lax.while_loop(
        lambda a: ~is_large(a), lambda a: lax.psum(a, "x") + a, a
    )


def by_mod(a, n):
    return when((lax.axis_index("x") + 1) % 2 == 0, over("y"), a)


def by_table(table):
    def tick(a, row):
        step, flags = row
        return when(flags[lax.axis_index(("x", "y"))] > step, over("x"), a), None

    return lambda a, n: lax.scan(tick, a, (jnp.arange(2), jnp.array(table)))[0]


def by_lot(a, n):
    key = jax.random.fold_in(jax.random.key(1), lax.axis_index("y"))
    return when(jax.random.bernoulli(key), over("x"), a)


def by_sign(a, n):
    own = 10 - a[0, 0].astype("int32") * 2
    signed, unsigned = (own.astype(to).astype("float32") for to in ("int32", "uint32"))
    return when(signed.astype("int32") != unsigned.astype("int32"), over("x"), a)


# `a` is sharded over x, and `n` is replicated.
RIGHT = {
    "every-collective": every_collective,
    "pipeline": pipeline,
    "gradient": lambda a, n: jax.grad(every_collective_sum)(a),
    "by-another-axis": lambda a, n: when(lax.axis_index("x") == 0, over("y"), a),
    "by-a-remainder": by_mod,
    "by-a-replicated-count": lambda a, n: lax.fori_loop(
        0, n, lambda _, a: lax.psum(a, "x"), a
    ),
    "by-data-that-the-group-shares": lambda a, n: when(a.sum() > 50, over("y"), a),
    "until-a-sum-is-large": until(lambda a: lax.psum(a.sum(), "x") > 1000),
    "in-both-arms": lambda a, n: lax.cond(
        a.sum() > 50, over("x"), lambda a: lax.psum(a + 1, "x"), a
    ),
    "by-a-table": by_table([[1, 0, 2, 0], [0, 2, 1, 2]]),
    "by-lot": by_lot,
    "by-changed-data": lambda a, n: when(a.at[0].set(1).sum() > 50, over("y"), a),
    "in-a-long-nest": lambda a, n: lax.fori_loop(
        0, 40, lambda _, a: lax.fori_loop(0, 3, lambda _, a: lax.pmax(a, "x"), a), a
    ),
}
HANGING = {
    "on-one-device": (
        lambda a, n: when(lax.axis_index("x") == 0, over("x"), a),
        "deadlock",
    ),
    "permuted-by-some": (
        lambda a, n: when(
            lax.axis_index("y") == 0, lambda a: lax.ppermute(a, "x", RING), a
        ),
        "deadlock",
    ),
    "as-often-as-the-index": (
        lambda a, n: lax.fori_loop(
            0, lax.axis_index("x") + 1, lambda _, a: lax.psum(a, "x"), a
        ),
        "deadlock",
    ),
    "in-one-case-of-three": (
        lambda a, n: lax.switch(
            lax.axis_index("y") * 5, [over("x"), over("x"), over("y")], a
        ),
        "deadlock",
    ),
    "by-a-wrong-table": (by_table([[1, 0, 2, 0], [0, 2, 1, 1]]), "deadlock"),
    "by-sign": (by_sign, "divergent-control"),
    "by-own-data": (lambda a, n: when(a.sum() > 50, over("x"), a), "divergent-control"),
    "until-own-data-is-large": (until(lambda a: a.sum() > 50), "divergent-control"),
}
# XLA finishes this one, with the maximum or the sum on all devices.
WRONG = {
    "sum-or-maximum": (
        lambda a, n: lax.cond(
            lax.axis_index("x") == 0, over("x"), lambda a: lax.pmax(a, "x"), a
        ),
        "collective-mismatch",
    )
}


def every_collective_sum(a):
    return (lax.all_gather(a, "y") ** 2).sum() + lax.ppermute(a, "x", RING).sum()


def spread(body, given=(ROWS, WHOLE), taken=ROWS, **options):
    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
    options = {"mesh": mesh, "check_vma": False} | options
    return jax.shard_map(body, in_specs=given, out_specs=taken, **options)


def lower(body, platform="cpu", wrap=spread):
    traced = jax.jit(wrap(body)).trace(*arguments())
    return traced.lower(lowering_platforms=(platform,))


def arguments():
    return np.arange(16, dtype=np.float32).reshape(4, 4), np.int32(3)


def generic(lowered):
    return lowered.compiler_ir().operation.get_asm(print_generic_op_form=True)


def save(name, text):
    Path(name).write_text(text)
    return name


def run(body, is_compiled):
    program = lower(body).compile()
    is_compiled.set()
    program(*arguments()).block_until_ready()


@pytest.fixture(scope="module", autouse=True)
def exit_codes():
    """Of the hanging programs. They fork before any test has JAX start a thread."""
    context = multiprocessing.get_context("fork")
    runs = {}
    try:
        for name, (body, _) in HANGING.items():
            is_compiled = context.Event()
            runs[name] = context.Process(
                target=run, args=(body, is_compiled), daemon=True
            )
            runs[name].start()
            assert is_compiled.wait(120), name
        time.sleep(1)
        return {name: process.exitcode for name, process in runs.items()}
    finally:
        for process in runs.values():
            process.kill()


@pytest.mark.parametrize("name", HANGING)
def test_xla_does_not_finish(exit_codes, name):
    assert exit_codes[name] != 0


@pytest.mark.parametrize("name", RIGHT)
def test_right(name):
    lowered = lower(RIGHT[name])
    lowered.compile()(*arguments()).block_until_ready()
    expect(0, "check", save(f"{name}.mlir", lowered.as_text()), says="no fault")


@pytest.mark.parametrize("name", HANGING | WRONG)
def test_wrong(name):
    body, rule = (HANGING | WRONG)[name]
    expect(1, "check", save(f"{name}.mlir", generic(lower(body))), says=f"[{rule}]")


# A result that out_specs cuts along x alone may still differ along y.
def then_branch(body):
    second = spread(RIGHT["by-data-that-the-group-shares"])
    return lambda a, n: second(spread(lambda a, n: a + 1)(spread(body)(a, n), n), n)


def times_y(a, n):
    return a * lax.axis_index("y")


def in_later_rounds(a, n):
    return lax.fori_loop(0, n, lambda _, c: (c[1], times_y(a, n)), (a, a))[0]


def nested(body):
    inner = jax.jit(
        spread(jnp.abs, P(None, "y"), P(None, "y"), mesh=None, axis_names={"y"})
    )
    return spread(lambda a, n: body(inner(a), n), axis_names={"x"})


def cut_twice(body):
    both = spread(body, (P("x", "y"), P("y", "x")), P("x", "y"))
    return lambda a, n: both(*[a.astype("int32")] * 2)


def gradient(body):
    return lambda a, n: jax.grad(lambda a: (spread(body)(a, n) ** 2).sum())(a)


def many_layers(a, n):
    total = n * 1.0
    for _ in range(24):
        total = lax.psum(jnp.tanh(total + lax.axis_index("y")), "y")
    return when(total > 0, over("x"), a)


WRAPPED = {
    "many-layers": (0, spread, many_layers),
    "gradient": (0, gradient, RIGHT["by-another-axis"]),
    "times-y": (1, then_branch, times_y),
    "in-later-rounds": (1, then_branch, in_later_rounds),
    "negated-by-y": (
        1,
        then_branch,
        lambda a, n: when(lax.axis_index("y") == 0, jnp.negative, a),
    ),
    "summed-over-x": (1, then_branch, lambda a, n: lax.psum(times_y(a, n), "x")),
    "summed-over-y": (0, then_branch, lambda a, n: lax.psum(times_y(a, n), "y")),
    "pipeline": (0, then_branch, pipeline),
    "nested": (1, nested, HANGING["by-own-data"][0]),
    "cut-twice": (1, cut_twice, lambda a, b: when(a[0, 0] > b[0, 0], over("x"), a)),
}


@pytest.mark.parametrize(("status", "wrap", "body"), WRAPPED.values(), ids=WRAPPED)
def test_across_the_borders_of_shard_map(status, wrap, body):
    expect(status, "check", save("two.mlir", generic(lower(body, wrap=wrap))))


def test_what_is_kept_for_the_gradient():
    # Without check_vma, JAX cuts what it keeps for the gradient along all axes.
    kept = jax.grad(lambda a, n: (jax.jit(spread(by_mod))(a, n) ** 2).sum())
    text = generic(jax.jit(kept).lower(*arguments()))
    expect(1, "check", save("kept.mlir", text), says="[unproven]")


@pytest.fixture(scope="module")
def lowered():
    return lower(HANGING["on-one-device"][0])


def test_a_fault_is_placed_in_the_file(lowered):
    text = lowered.as_text()
    fault = as_json("check", save("plain.txt", text))["diagnostics"][0]
    assert fault["message"].startswith(
        "rank 0 (x = 0, y = 0) waits forever in this all_reduce in @x: rank 2"
    ), fault
    assert fault["location"]["file"] == "plain.txt", fault
    assert "all_reduce" in text.splitlines()[fault["location"]["line"] - 1], fault


def test_debug_information_places_it_in_the_users_function(lowered):
    located = as_json("check", save("located.mlir", lowered.as_text(debug_info=True)))
    for place in (located["diagnostics"][0], located["timeline"][0]["ops"][0]):
        line = Path(place["location"]["file"]).read_text().splitlines()
        assert "lax.psum(a, axis)" in line[place["location"]["line"] - 1], place
    expect(1, "report", "located.mlir", says="[deadlock]")


def test_a_cut_file(lowered):
    text = lowered.as_text()
    expect(2, "check", save("cut.mlir", text[: len(text) // 2]), says="cut.mlir:")


def test_hlo_is_refused(lowered):
    expect(
        2, "check", save("hlo.txt", lowered.as_text("hlo")), says="lowered.as_text()"
    )


def test_an_exported_module():
    exported = jax.export.export(jax.jit(spread(pipeline)))(*arguments())
    Path("exported").write_bytes(exported.mlir_module_serialized)
    expect(2, "check", "exported", says="mlir_module()")
    expect(0, "check", save("exported.mlir", exported.mlir_module()))


def test_without_jaxlib(lowered):
    save("plain.txt", lowered.as_text())
    with mock.patch.dict(sys.modules, {"jaxlib.mlir": None}):
        expect(2, "check", "plain.txt", says=["plain.txt:2", "print_generic_op_form"])


# Sends are lowered only for GPUs, so these do not run.
def stage(*steps):
    def body(a, n):
        token = lax.create_token()
        for kind, pair, dtype in steps:
            if kind == "send":
                token = lax.psend(a.astype(dtype), "x", [pair])
            else:
                shape = jax.ShapeDtypeStruct(a.shape, dtype)
                a = lax.precv(token, shape, "x", [pair]).astype(a.dtype)
        return a

    return save(f"stage{abs(hash(steps))}.mlir", lower(body, "cuda").as_text())


SEND_ON, RECV_ON = ("send", (0, 1), "float32"), ("recv", (0, 1), "float32")
SEND_BACK, RECV_BACK = ("send", (1, 0), "float32"), ("recv", (1, 0), "float32")


def test_sends_within_one_module():
    expect(0, "check", stage(SEND_ON, RECV_ON, SEND_BACK, RECV_BACK))


def test_sends_between_stages():
    first = stage(SEND_ON, RECV_BACK)
    expect(0, "check", first, stage(RECV_ON, SEND_BACK), says="no fault in 2 stages")
    expect(1, "check", first, stage(SEND_BACK, RECV_ON), says="cycle of 2")
    narrow = stage(("recv", (0, 1), "bfloat16"), SEND_BACK)
    expect(
        1, "check", first, narrow, says=["[dtype-mismatch]", f"{first}:", f"{narrow}:"]
    )


@pytest.fixture
def gspmd():
    """The partitioner before Shardy marks the borders of shard_map otherwise."""
    before = jax.config.jax_use_shardy_partitioner
    jax.config.update("jax_use_shardy_partitioner", False)
    yield
    jax.config.update("jax_use_shardy_partitioner", before)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (0, RIGHT["by-a-replicated-count"]),
        (0, RIGHT["until-a-sum-is-large"]),
        (1, HANGING["on-one-device"][0]),
        (1, HANGING["by-own-data"][0]),
    ],
    ids=["replicated-count", "large-sum", "one-device", "own-data"],
)
def test_without_shardy(gspmd, status, body):
    expect(status, "check", save("gspmd.mlir", generic(lower(body))))


def outside(a, n):
    return when(spread(times_y)(a, n).sum() > 0, spread(over("y"), ROWS), a)


def test_a_branch_outside_shard_map_without_shardy(gspmd):
    expect(
        1, "check", save("gspmd.mlir", generic(jax.jit(outside).lower(*arguments())))
    )
