"""No output option of a tool overwrites an input, under any name."""
# RUN: %pytest %s

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

MODULE = """dtopt.mesh [dp = 2]
dtopt.sgd @sgd
dtopt.param @w : tensor<2xf32> {optimizer = @sgd}
func.func @f(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @sgd lr %lr : f32
  return
}"""
DUMP = "dumps/builtin_module_no-symbol-name/0_cse.mlir"


def write_inputs():
    Path("m.mlir").write_text(MODULE)
    for name in ["in-0-0", "in-0-1", "in-1-0", "in-1-1", "in-2-0", "[a]*"]:
        save_file({"w": np.ones(2, np.float32), "arg0": np.ones(1)}, name)
    os.makedirs("dumps/builtin_module_no-symbol-name")
    for name in ["hard", "m 2", "m-1", "m-4", DUMP]:
        os.link("m.mlir", name)
    for name in ["soft.so", "step.h"]:
        os.symlink("m.mlir", name)
    os.symlink(".", "here")


def run(command):
    with open("m.mlir") as module:
        words = ["timeout", "120", *shlex.split(command)]
        return subprocess.run(
            words, stdin=module, capture_output=True, text=True, check=False
        )


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def accepted(command):
    done = run(command)
    assert done.returncode == 0, f"{command}: {done.stderr}"


IN = "--inputs=in-{step}-{rank} --steps=2"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("run"))
        write_inputs()
        # It reads in-0-* and in-1-* only.
        accepted(f"dtopt-run m.mlir {IN} --outputs=in-2-{{rank}} --save=saved")
        return Path("saved").read_bytes()


@pytest.fixture(autouse=True)
def inputs(checkpoint):
    write_inputs()
    Path("saved").write_bytes(checkpoint)


@pytest.mark.parametrize(
    "command",
    [
        "dtopt-run m.mlir --steps=3 --resume=saved --save=here/saved",
        "dtopt-opt /dev/null -o /dev/null",
        "dtopt-opt m.mlir --cse --mlir-print-ir-after-all --mlir-print-ir-tree-dir=.",
    ],
)
def test_accepted(command):
    accepted(command)


REFUSED = [
    *(
        f"dtopt-opt m.mlir -o {name}"
        for name in ["m.mlir", "here/m.mlir", "hard", "soft.so"]
    ),
    "dtopt-opt -o m.mlir",
    "sh -c 'dtopt-opt m.mlir >> hard'",
    "sh -c 'dtopt-compile m.mlir --emit=plan -o - >> m.mlir'",
    "sh -c 'dtopt-run m.mlir >> m.mlir'",
    "dtopt-opt m.mlir --dtopt-pipeline=plan=m.mlir",
    "dtopt-opt m.mlir '--dtopt-pipeline=plan={m 2}'",
    "dtopt-opt m.mlir --dtopt-pipeline=until=planned '--dtopt-report-plan=path={m 2}'",
    "dtopt-opt m.mlir '--pass-pipeline=builtin.module(dtopt-pipeline{plan=hard},cse)'",
    "dtopt-opt m.mlir --snapshot-op-locations=filename=m.mlir",
    "dtopt-opt m.mlir --log-actions-to=m.mlir",
    "dtopt-opt m.mlir --profile-actions-to=m.mlir",
    "dtopt-opt m.mlir --remark-format=yaml --remarks-output-file=m.mlir",
    "dtopt-opt m.mlir --mlir-generate-reproducer=m.mlir",
    "dtopt-opt m.mlir --dtopt-audit --mlir-pass-pipeline-crash-reproducer=m.mlir",
    f"dtopt-opt {DUMP} --cse --mlir-print-ir-after-all --mlir-print-ir-tree-dir=dumps",
    "dtopt-compile m.mlir -o soft.so",
    "dtopt-compile m.mlir -o step.so",
    "dtopt-compile - --emit=plan -o m.mlir",
    "dtopt-compile m.mlir --pipeline=plan=here/m.mlir -o other.so",
    "dtopt-run m.mlir --save m.mlir",
    "dtopt-run - --save soft.so",
    "dtopt-run m.mlir --save=m-{step} --save-every=2 --steps=4000000000",
    "dtopt-run m.mlir --outputs=m-{rank}",
    "dtopt-run m.mlir --profile=m-{rank}",
    "dtopt-run m.mlir --pipeline=plan=m.mlir",
    "dtopt-run m.mlir --inputs=[a]* --outputs=[a]*",
    f"dtopt-run m.mlir {IN} --outputs=in-1-{{rank}}",
    f"dtopt-run m.mlir {IN} --save=here/in-1-1",
    f"dtopt-run m.mlir {IN} --pipeline=plan=in-0-1",
    "dtopt-run m.mlir --steps=4 --resume=saved --outputs=./saved",
    "dtopt-run m.mlir --steps=4 --resume=saved --profile=saved --profile-ranks=0",
    "dtopt-run m.mlir --steps=4 --resume=saved --pipeline=plan=saved",
]


@pytest.mark.parametrize("command", REFUSED)
def test_refused(command):
    before = contents()
    done = run(command)
    assert done.returncode == 1, done.stderr
    assert "would overwrite the input" in done.stderr
    assert contents() == before
