"""Modules are parsed, verified, planned and compiled, and faults become exceptions."""

# RUN: rm -rf %t && mkdir %t && cd %t && env DTOPT_CACHE_DIR=%t/cache %python %s %root

import ctypes
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

from refusing import refusal

import dtopt
from dtopt import Location, Module

examples = Path(sys.argv[1], "examples")


error = refusal(lambda: Module.parse("dtopt.mesh [dp = 2]\n  oops", name="my step"))
[first] = error.diagnostics
assert (first.rule, first.location) == (None, Location("my step", 2, 3)), error
assert str(error).startswith("my step:2:3: error: "), error
assert pickle.loads(pickle.dumps(error)).diagnostics == error.diagnostics
assert "no dtopt.mesh" in str(refusal(lambda: Module.parse("")))
assert "cannot read" in str(refusal(lambda: Module.load("absent.mlir"), dtopt.Error))

# Parsing does not verify.
path = examples / "failures/f32-sent-bf16-received.mlir"
module = Module.parse(path.read_text())
for action in [module.verify, module.plan, module.compile]:
    [error] = refusal(action).diagnostics
    assert (error.severity, error.rule) == ("error", "dtype-mismatch") and error.notes
assert refusal(Module.load(path).verify).diagnostics[0].location.file == str(path)

module = Module.load(examples / "failures/everything-on-device-zero.mlir")
assert module.verify() == []
assert refusal(lambda: module.verify("cuda")).diagnostics[0].rule == "wrong-device"

module = Module.load(examples / "c-host/step.mlir")
assert "no such option" in str(refusal(lambda: module.plan(buckets=1)))
assert refusal(lambda: module.plan(target="tpu")).diagnostics[0].rule == "bad-option"
refusal(lambda: module.plan(target="cpu plan=stolen"), ValueError)
refusal(lambda: module.compile(plan="elsewhere"), TypeError)

compiled = module.compile(target="cuda", comm_buffer_mb=0.5, audit=True)
assert compiled.target == compiled.plan["target"] == "cuda"
assert compiled.plan == module.plan(target="cuda", comm_buffer_mb=0.5)
assert compiled.plan != module.plan(target="cuda")
ctypes.CDLL(dtopt.paths.library("dtopt_runtime"))
assert ctypes.CDLL(compiled.library).dtopt_module_setup

subprocess.run(
    ["dtopt-opt", module.name, "--emit-bytecode", "-o=step.mlirbc"], check=True
)
assert Module.load("step.mlirbc").plan() == module.plan()

# A warning is returned by verify, and raised at the caller by a miss and a hit alike.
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

# A fault at run time names the module, or the Python line that made the op.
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
for module, place in (
    (b.module(), "model.py:12:1"),
    (Module(b.module().text, "m"), "m:"),
):
    compiled = module.compile()
    try:
        with compiled.locating_errors():
            dtopt.Job(compiled).call("main", 2, 3)
        raise AssertionError("the sizes were not compared")
    except dtopt.Error as error:
        assert place in str(error) and "<stdin>" not in str(error), error
