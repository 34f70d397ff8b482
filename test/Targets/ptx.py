"""NVIDIA's assembler takes every kernel, for two generations, without spills."""
# REQUIRES: cuda-stand-ins
# RUN: %python %s %ptxas %root/examples/two-stage-pipeline.mlir %t

import itertools
import re
import subprocess
import sys
from pathlib import Path

PTXAS, FOREIGN, SCRATCH = sys.argv[1:]
FLOATS = ["f16", "bf16", "f32", "f64"]
RULES = {
    "plain": "sgd @plain",
    "nesterov": "sgd @nesterov {momentum = 0.9, weight_decay = 0.1, nesterov = true}",
    "adamw": "adamw @adamw",
    **{f"muon_{t}": f"muon @muon_{t} {{iteration_type = {t}}}" for t in FLOATS},
}


def every_kernel():
    lines = ["dtopt.mesh [dp = 2]", *(f"dtopt.{rule}" for rule in RULES.values())]
    kinds = itertools.product(RULES, FLOATS, FLOATS, ["true", "false"])
    for index, (rule, dtype, gradient, master) in enumerate(kinds):
        # The iteration type changes only the kernels that do not see a gradient.
        if rule in ("muon_bf16", "muon_f32", "muon_f64") and gradient != dtype:
            continue
        lines.append(
            f"dtopt.param @p{index} : tensor<8x8x{dtype}> "
            f"{{optimizer = @{rule}, grad_type = {gradient}, master = {master}}}"
        )
    return "\n".join(lines)


def assemble(module):
    options = ["--pipeline=target=cuda", "--emit=ptx", "-o", f"{SCRATCH}.ptx"]
    subprocess.run(["dtopt-compile", module, *options], check=True)
    ptx = Path(f"{SCRATCH}.ptx").read_text()
    kernels = dict(re.findall(r"\.entry (\w+)\((.*?)\n}", ptx, re.DOTALL))
    for generation in ("sm_80", "sm_90"):
        command = [PTXAS, "-v", "-arch", generation, f"{SCRATCH}.ptx", "-o", SCRATCH]
        report = subprocess.run(command, check=True, capture_output=True, text=True)
        spills = re.findall(r"(\d+) bytes spill (?:stores|loads)", report.stderr)
        assert spills == ["0"] * 2 * len(kernels), report.stderr
    assert "atom." not in ptx and ".approx.f32" not in ptx.replace("ex2.approx", "")
    return kernels


Path(f"{SCRATCH}.mlir").write_text(every_kernel())
step = assemble(f"{SCRATCH}.mlir")
for name, code in step.items():
    if not re.search("count_step|note_factor|total", name):
        wide = r"ld\.global(\.nc)?\.(v4\.b32|v2\.b64|v8\.b16)"
        assert re.search(wide, code), f"{name} has no 16-byte load"
print(len(step) + len(assemble(FOREIGN)), "kernels")
