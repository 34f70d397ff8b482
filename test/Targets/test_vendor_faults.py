"""A vendor's error is reported, and a lost wait or device selection is caught."""
# RUN: %if cuda-stand-ins %{ %on_cuda %python %s %S/Inputs/step.mlir %}
# RUN: %on_xpu %python %s %S/Inputs/step.mlir

import os
import sys
import tempfile
import unittest
from pathlib import Path

from running import TARGET, dtopt_run

MODULE = sys.argv.pop()
# Nobody is left to hear that these have failed, or they have no status.
SILENT = {
    *(
        "cuMemFree",
        "cuModuleUnload",
        "cuStreamDestroy",
    ),
    *(
        "cuDevicePrimaryCtxRelease",
        "cublasLtDestroy",
        "ncclCommDestroy",
        "ncclCommAbort",
    ),
    *("cublasLtMatmulDescDestroy", "cublasLtMatmulPreferenceDestroy"),
    "cublasLtMatrixLayoutDestroy",
    *("ncclCommFinalize", "cuCtxPushCurrent", "cuCtxPopCurrent"),
    *("nvtxRangePushA", "nvtxRangePop"),
    *("xpu_free", "xpu_stream_destroy", "destroy_context", "bkcl_destroy_context"),
}


def run_step(**settings):
    """Gives the run's result, and the calls of rank 0."""
    with tempfile.TemporaryDirectory() as folder:
        settings |= {"STAND_IN_LOG": f"{folder}/log", "TMPDIR": folder}
        result = dtopt_run(
            MODULE,
            f"--pipeline=target={TARGET}",
            f"--profile={folder}/trace{{rank}}",
            env=os.environ | {"STAND_IN_PATIENCE": "10"} | settings,
        )
        log = Path(folder, "log.0")
        return result, log.read_text().splitlines() if log.exists() else []


class VendorFaults(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        result, cls.calls = run_step()
        assert result.returncode == 0, result.stderr

    def test_every_status_is_checked(self):
        functions = {call.split()[0] for call in self.calls} - SILENT
        self.assertGreater(len(functions), 15)
        for function in sorted(functions):
            with self.subTest(function):
                result, _ = run_step(STAND_IN_FAIL=function)
                self.assertEqual(result.returncode, 1)
                self.assertRegex(
                    result.stderr, rf"dtopt-run: error: .*{function}.* failed"
                )

    def check_caught(self, left_out, message):
        result, _ = run_step(STAND_IN_IGNORE=left_out)
        self.assertNotEqual(result.returncode, 0, left_out)
        self.assertRegex(result.stderr, message, left_out)

    @unittest.skipUnless(TARGET == "cuda", "one stream has no events")
    def test_event_waits_are_needed(self):
        waits = [call for call in self.calls if call.startswith("cuStreamWaitEvent")]
        # Before the first, the host has waited; the second follows it in its stream.
        # The job's creation has rehearsed the step's ten.
        self.assertEqual(len(waits), 20)
        for number in range(13, len(waits) - 1):
            self.check_caught(f"cuStreamWaitEvent:{number}", "stand-in: race")

    @unittest.skipUnless(TARGET == "xpu", "it is XRE's")
    def test_a_copy_needs_its_wait(self):
        self.check_caught("xpu_wait", "stand-in: race")

    def test_the_device_must_be_selected(self):
        if TARGET == "cuda":
            self.check_caught("cuCtxSetCurrent", "failed: .*context")
        else:
            self.check_caught("xpu_set_device", "stand-in: wrong current device")


unittest.main()
