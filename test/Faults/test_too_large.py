"""A job that no machine can hold is refused before it takes shared memory."""
# REQUIRES: refuses-memory
# RUN: %pytest %s

import contextlib
import re
import tempfile
from pathlib import Path

from stopping import Run, wait_until

MODULE = """
dtopt.mesh [dp = 2]
dtopt.adamw @adam
dtopt.param @w : tensor<1000000x4000000xf32> {optimizer = @adam}
func.func @main() attributes {dtopt.ranks = #dtopt.ranks<>} {
  %lr = arith.constant 0.1 : f32
  dtopt.sync_grads
  dtopt.step @adam lr %lr : f32
  return
}"""


def has_ended_while_small(run):
    for process in run.processes():
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{process}/status").read_text()
            for kilobytes in re.findall(r"RssShmem:\s*(\d+)", status):
                assert int(kilobytes) < 200_000, "a rank is filling the machine"
    return run.process.poll() is not None


def test_refused_while_small():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "step.mlir").write_text(MODULE)
        with Run(folder, Path(folder, "step.mlir")) as run:
            wait_until(lambda: has_ended_while_small(run), "it is refused")
            status, output = run.end()
    assert status == 1, output
    assert re.search(r"cannot allocate \d{14} bytes", output), output
