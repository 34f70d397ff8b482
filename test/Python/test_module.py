"""Modules are parsed, verified, planned and compiled, and faults become exceptions."""

# RUN: %pytest %s

import ctypes
import pickle
import subprocess
import warnings

import pytest
from environment import ROOT
from refusing import refusal

import dtopt
from dtopt import Location, Module

EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DTOPT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def module():
    return Module.load(EXAMPLES / "c-host/step.mlir")


def test_a_syntax_error():
    error = refusal(lambda: Module.parse("dtopt.mesh [dp = 2]\n  oops", name="my step"))
    [first] = error.diagnostics
    assert (first.rule, first.location) == (None, Location("my step", 2, 3)), error
    assert str(error).startswith("my step:2:3: error: "), error
    assert pickle.loads(pickle.dumps(error)).diagnostics == error.diagnostics


def test_an_empty_module():
    assert "no dtopt.mesh" in str(refusal(lambda: Module.parse("")))


def test_an_absent_file():
    error = refusal(lambda: Module.load("absent.mlir"), dtopt.Error)
    assert "cannot read" in str(error)


def test_parsing_does_not_verify():
    path = EXAMPLES / "failures/f32-sent-bf16-received.mlir"
    module = Module.parse(path.read_text())
    for action in [module.verify, module.plan, module.compile]:
        [error] = refusal(action).diagnostics
        assert (error.severity, error.rule) == ("error", "dtype-mismatch")
        assert error.notes
    assert refusal(Module.load(path).verify).diagnostics[0].location.file == str(path)


def test_verifying_for_a_target():
    module = Module.load(EXAMPLES / "failures/everything-on-device-zero.mlir")
    assert module.verify() == []
    assert refusal(lambda: module.verify("cuda")).diagnostics[0].rule == "wrong-device"


def test_bad_options(module):
    assert "no such option" in str(refusal(lambda: module.plan(buckets=1)))
    error = refusal(lambda: module.plan(target="tpu"))
    assert error.diagnostics[0].rule == "bad-option"
    refusal(lambda: module.plan(target="cpu plan=stolen"), ValueError)
    refusal(lambda: module.compile(plan="elsewhere"), TypeError)


def test_compiling_with_options(module):
    compiled = module.compile(target="cuda", comm_buffer_mb=0.5, audit=True)
    assert compiled.target == compiled.plan["target"] == "cuda"
    assert compiled.plan == module.plan(target="cuda", comm_buffer_mb=0.5)
    assert compiled.plan != module.plan(target="cuda")
    ctypes.CDLL(dtopt.paths.library("dtopt_runtime"))
    assert ctypes.CDLL(compiled.library).dtopt_module_setup


def test_bytecode(module):
    subprocess.run(
        ["dtopt-opt", module.name, "--emit-bytecode", "-o=step.mlirbc"], check=True
    )
    assert Module.load("step.mlirbc").plan() == module.plan()


def test_a_warning():
    """verify returns it, and a miss and a hit of the cache alike raise it at the caller."""
    text = """dtopt.mesh [dp = 1]
    dtopt.sgd @sgd
    dtopt.param @w : tensor<2xf32> {optimizer = @sgd}
    func.func @f(%lr: f16 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
      dtopt.sync_grads
      dtopt.step @sgd lr %lr : f16
      return
    }"""
    for name in ["miss", "hit"]:
        module = Module(text, name)
        [expected] = module.verify()
        assert (expected.rule, expected.location.file) == ("lr-precision", name)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            module.compile()
        assert [(w.message.diagnostic, w.filename) for w in caught] == [
            (expected, __file__)
        ]


@pytest.mark.parametrize(
    ("has_origins", "place"),
    [(True, "model.py:12:1"), (False, "m:")],
    ids=["built", "text"],
)
def test_a_fault_at_run_time_names_the_python_line_or_the_module(has_origins, place):
    b = dtopt.Builder(dp=1)
    b.group("g", "dp")
    f = b.entry("echo")
    sent, expected = f.argument("index"), f.argument("index")
    some = dtopt.TensorType([None])
    zero, x = f.constant(0), f.op(f"tensor.empty({sent}) : {some}", some)
    x = f.op(f"linalg.fill ins({zero} : f32) outs({x} : {some}) -> {some}", some)
    with b.at(Location("model.py", 12)):
        with f.start() as batch:
            f.send(x, 0, "g")
            f.recv(some, 0, "g", sizes=[expected])
        f.wait(batch)
    module = b.module() if has_origins else Module(b.module().text, "m")
    compiled = module.compile()
    with pytest.raises(dtopt.Error) as caught, compiled.locating_errors():
        dtopt.Job(compiled).call("main", 2, 3)
    assert place in str(caught.value) and "<stdin>" not in str(caught.value)
