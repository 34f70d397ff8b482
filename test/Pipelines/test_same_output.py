"""Each run of the compiler writes the same bytes, wherever its heap lies."""
# RUN: %pytest %s

import subprocess
import tempfile
from pathlib import Path

import pytest
from environment import ROOT

# Upstream bufferizes these functions in the order of their addresses.
CONSTANTS = "dtopt.mesh [dp = 1]\n" + "".join(
    f"""func.func @f{n}() -> tensor<2xf32> attributes {{
          dtopt.program = "p{n}", dtopt.ranks = #dtopt.ranks<>}} {{
        %x = arith.constant dense<[{n}.0, 0.5]> : tensor<2xf32>
        return %x : tensor<2xf32>
    }}\n"""
    for n in range(12)
)
STEP = (ROOT / "test/Fuzz/Compiler/Inputs/step.mlir").read_text()


def compile_once(module, target):
    with tempfile.TemporaryDirectory() as folder:
        options = f"--pipeline=target={target} plan=plan.json"
        command = ["dtopt-compile", "-", options, "-o", "step.so"]
        subprocess.run(command, input=module, cwd=folder, text=True, check=True)
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize(
    ("module", "runs"), [(CONSTANTS, 3), (STEP, 2)], ids=["constants", "step"]
)
@pytest.mark.parametrize("target", ["cpu", "cuda", "xpu"])
def test_same_bytes(module, runs, target):
    first, *others = (compile_once(module, target) for _ in range(runs))
    assert set(first) == {"plan.json", "step.h", "step.so"}
    assert all(other == first for other in others), f"{target}:\n{module}"
