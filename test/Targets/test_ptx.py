"""NVIDIA's assembler takes every kernel, for two generations, at half occupancy."""
# REQUIRES: cuda-stand-ins
# RUN: %pytest %s

import itertools
import re
import subprocess
from pathlib import Path

import pytest
from environment import BUILD, ROOT

FLOATS = ["f16", "bf16", "f32", "f64"]
RULES = {
    "plain": "sgd @plain",
    "nesterov": "sgd @nesterov {momentum = 0.9, weight_decay = 0.1, nesterov = true}",
    "adamw": "adamw @adamw",
    "amsgrad": "adamw @amsgrad {amsgrad = true}",
    **{name: f"{name} @{name}" for name in ("lamb", "lion", "normuon", "adafactor")},
    **{f"muon_{t}": f"muon @muon_{t} {{iteration_type = {t}}}" for t in FLOATS},
}
ENTRY = """
func.func @main(%lr: f64 {dtopt.uniform = "lr"})
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  %norm = dtopt.grad_norm : f64
  dtopt.scale_grads %norm : f64
"""
# Half of a multiprocessor's 2,048 threads share its registers.
MOST_REGISTERS = 65536 // 1024


def every_kernel(floats, rules=RULES, in_bf16_state=("adamw", "muon_f16")):
    lines = ["dtopt.mesh [dp = 2]", *(f"dtopt.{rule}" for rule in RULES.values())]
    kinds = itertools.product(rules, floats, floats, ["true", "false"])
    for index, (rule, dtype, gradient, master) in enumerate(kinds):
        # The iteration type changes only the kernels that do not see a gradient.
        if rule not in ("plain", "adamw", "muon_f16") and gradient != dtype:
            continue
        lines.append(
            f"dtopt.param @p{index} : tensor<8x8x{dtype}> "
            f"{{optimizer = @{rule}, grad_type = {gradient}, master = {master}}}"
        )
    for rule in in_bf16_state:
        lines.append(
            f"dtopt.param @half_{rule} : tensor<8x8xbf16> "
            f"{{optimizer = @{rule}, state_type = bf16}}"
        )
    steps = (f"dtopt.step @{rule} lr %lr : f64" for rule in rules)
    return "\n".join([*lines, ENTRY, *steps, "return", "}"])


def found_by_cmake(name):
    cache = (BUILD / "CMakeCache.txt").read_text()
    return re.search(rf"(?m)^{name}:\w+=(.*)", cache)[1]


@pytest.fixture(autouse=True)
def libdevice(monkeypatch):
    monkeypatch.setenv("DTOPT_LIBDEVICE", found_by_cmake("DTOPT_LIBDEVICE_FILE"))


def assemble(module, may_spill=None):
    """`may_spill` has bytes by a pattern of names. The first that matches counts."""
    ptxas = found_by_cmake("DTOPT_PTXAS_PROGRAM")
    options = ["--pipeline=target=cuda", "--emit=ptx", "-o", "module.ptx"]
    subprocess.run(["dtopt-compile", module, *options], check=True)
    ptx = Path("module.ptx").read_text()
    kernels = dict(re.findall(r"\.entry (\w+)\((.*?)\n}", ptx, re.DOTALL))
    for generation in ("sm_80", "sm_90"):
        command = [ptxas, "-v", "-arch", generation, "module.ptx", "-o", "module.cubin"]
        report = subprocess.run(command, check=True, capture_output=True, text=True)
        spills = re.findall(r"for (\w+)\n.* (\d+) bytes spill stores", report.stderr)
        assert len(spills) == len(kernels), report.stderr
        for name, count in spills:
            most = (n for p, n in (may_spill or {}).items() if re.search(p, name))
            assert int(count) <= next(most, 0), name
        registers = re.findall(r"Used (\d+) registers", report.stderr)
        assert max(map(int, registers)) <= MOST_REGISTERS, report.stderr
    assert "atom." not in ptx and ".approx.f32" not in ptx.replace("ex2.approx", "")
    return kernels


def test_elementwise_rules_spill_nothing_in_the_usual_types():
    rules = ["plain", "nesterov", "adamw", "lion"]
    Path("step.mlir").write_text(every_kernel(["bf16", "f32"], rules, ()))
    assert any("lion_kernel" in name for name in assemble("step.mlir"))


def test_only_heavy_kernels_spill_in_the_usual_types():
    Path("step.mlir").write_text(every_kernel(["bf16", "f32"]))
    heavy = "f64|lamb|adafactor|normuon|muon_stage"
    assemble("step.mlir", {heavy: 400, "adamw_kernel_bf16": 40})


def test_the_kernels_of_a_step():
    Path("step.mlir").write_text(every_kernel(FLOATS))
    step = assemble("step.mlir", {".": 400})
    for name, code in step.items():
        if re.search(
            "(sgd|adamw)_kernel|_muon_stage|normalize|square_sum|master", name
        ):
            wide = r"(ld|st)\.global(\.nc)?\.(v[24]\.b32|v2\.b64|v4\.b16)"
            assert re.search(wide, code), f"{name} has no vector access"
    assert any("adamw_kernel" in name for name in step)


def test_foreign_code():
    assemble(ROOT / "examples/two-stage-pipeline.mlir")
