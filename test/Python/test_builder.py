"""The Builder writes the whole language, and errors point at Python's lines."""

# RUN: %pytest %s

import inspect
import subprocess
import sys

import pytest
from refusing import refusal

import dtopt
from dtopt import Builder, Location, TensorType


def test_importing_it_loads_no_framework():
    script = "import sys; from dtopt import Builder, Location, TensorType; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "dtopt" in loaded and not {"numpy", "torch"} & set(loaded)


def here():
    return Location(__file__, inspect.currentframe().f_back.f_lineno)


def whole_language():
    b = Builder({"pipe line": 2}, dp=2, ranks_per_node=4, devices=[4, 5, 6, 7])
    dp, pipe = b.group("dp", "dp"), b.group("pipe", ["pipe line"])
    b.group("first", ["dp"], where=b.ranks({"pipe line": [0]}))
    pairs = b.group("pairs", ranks=[[1, 3], [2, 0]])
    dense = b.color("dense", dp, shard="dp", divisor=2.5)
    adam = b.rule("adamw", "adam", beta2=0.95, eps=1e-8)
    muon = b.rule("muon", coefficients=[(3, -4.5, 2.0)], iteration_type="float32")
    w = b.param("w", [8, 4], "bfloat16", optimizer=adam, color=dense, master=False)
    b.param("qkv", [4, 12], optimizer=muon, color=dense, split=[2], split_dim=1)
    b.param("tp", [4, 4], optimizer=muon, color=dense, slice_of=pipe, slice_dim=1)
    b.param("stage", [], "f16", optimizer=adam, grad_type="f16", ranks=b.ranks(dp=0))
    b.param("frozen", [3])

    double = b.function("double")
    x = double.argument("f32")
    double.returns(double.op(f"arith.addf {x}, {x} : f32", "f32"))

    f = b.entry("talk", program="talk")
    x = f.argument(TensorType([4], "f32"))
    x = f.broadcast(f.reduce(f.all_reduce(x, dp, "mean"), 1, pairs, "max"), 0, pipe)
    x = f.reduce_scatter(f.all_gather(x, dp, TensorType([8])), dp, x.type, label="rs")
    f.barrier(dp)
    one = f.constant(1, "index")
    other = f.op(f"arith.subi {one}, {f.rank(dp)} : index", "index")
    with f.for_(0, 3, carried=[f.all_to_all(x, dp)]) as loop:
        with f.start(label="swap") as batch:
            f.send(loop.arguments[1], other, dp)
            f.recv(TensorType([4]), other, dp)
        f.yield_(*f.wait(batch))
    f.accumulate(w, f.read(w))
    f.returns(*loop.results)

    f = b.entry("sync", program="sync", grads_out="synced")
    f.sync_grads()
    f = b.entry("update", grads_in="synced")
    lr = f.argument("f32", uniform="lr")
    norm = f.grad_norm([w, "qkv"])
    limit = f.constant(float("inf"))
    with f.if_(f.op(f"arith.cmpf olt, {norm}, {limit} : f32", "i1")) as branch:
        f.scale_grads(f.constant(1e-3), of=dense)
        f.step(adam, lr)
        f.step("muon", *f.call(double, lr))
        f.yield_(f.constant(True, "i1"))
    with f.else_():
        f.yield_(f.constant(False, "i1"))
    f.zero_grads()
    f.returns(*branch.results)
    return b


def test_the_whole_language():
    b = whole_language()
    assert b.module().verify() == []
    assert b.module(locations=True).verify() == []
    reference = subprocess.check_output(["dtopt-opt"], input=b.module().text, text=True)
    for expected in [
        'dtopt.mesh ["pipe line" = 2, dp = 2] {devices = [4, 5, 6, 7], ranks_per_node = 4',
        "dtopt.group @pairs ranks [[1, 3], [2, 0]]",
        "eps = 1.000000e-08",
        "iteration_type = f32",
        "tensor<8x4xbf16> {color = @dense, master = false, optimizer = @adam}",
        "dtopt.reduce max",
        "dtopt.grad_norm of [@w, @qkv]",
        "!dtopt.future<tensor<4xf32>>",
    ]:
        assert expected in reference, (expected, reference)


def test_names_stay_text():
    names = [
        'a"} dtopt.mesh [x = 1] //',
        "line\nbreak\\0A",
        "größe/层",
        "h.0",
        "%0",
        "\t",
    ]
    b = Builder(dp=2)
    rule = b.rule("sgd", 'rule "one"')
    for name in names:
        b.param(name, [2], optimizer=rule)
    f = b.entry("an entry", program='"\n')
    f.sync_grads(names)
    [bucket] = b.module().plan()["buckets"]
    assert sorted(slot["param"] for slot in bucket["slots"]) == sorted(names)


@pytest.mark.parametrize(
    ("mistake", "kind"),
    [
        pytest.param(lambda b: b.param("w", [2], "f32> //"), ValueError, id="dtype"),
        pytest.param(lambda b: b.param("w", [2.5]), TypeError, id="fractional-size"),
        pytest.param(lambda b: b.param("w", [-1]), ValueError, id="negative-size"),
        pytest.param(lambda b: b.rule("sgd @x\n"), ValueError, id="rule"),
        pytest.param(
            lambda b: b.rule("sgd", momentum=object()), TypeError, id="setting"
        ),
        pytest.param(lambda b: b.group("g"), TypeError, id="group-without-ranks"),
    ],
)
def test_bad_arguments(mistake, kind):
    b = Builder(dp=2)
    refusal(lambda: mistake(b), kind)


def test_else_must_follow_an_if():
    f = Builder(dp=2).entry("main")
    f.sync_grads()
    refusal(lambda: f.else_().__enter__(), ValueError)


def test_a_diagnostic_and_its_notes_are_at_the_lines_that_made_the_ops():
    b = Builder(pp=2)
    pipe = b.group("pipe", "pp")
    first, last = b.entry("first", b.ranks(pp=0)), b.entry("last", b.ranks(pp=1))
    x = first.op("arith.constant dense<1.0>\n : tensor<4xf32>", TensorType([4]))
    sent = first.send(x, 1, pipe) or here()
    given = Location('my "job".py', 8, 3)
    with b.at(given):
        last.recv(TensorType([4], "bf16"), 0, pipe)
    for module in [b.module(), dtopt.Module(b.module(locations=True).text)]:
        [error] = refusal(module.verify).diagnostics
        assert error.rule == "dtype-mismatch", error
        assert {error.location, error.notes[0].location} == {sent, given}, error


def test_a_bad_attribute_is_at_the_line_of_its_declaration():
    b = Builder(dp=2)
    _, place = b.rule("adamw", beta1=float("nan")), here()
    [error] = refusal(b.module().verify).diagnostics
    assert (error.rule, error.location) == ("bad-attribute", place), error
