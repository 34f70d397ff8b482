"""A vendor's error is reported, and a lost wait or device selection is caught."""
# RUN: %if cuda-stand-ins %{ %on_cuda %pytest %s %}
# RUN: %on_xpu %pytest %s

import os
import re
import tempfile
from pathlib import Path

import environment
import pytest

if "TEST_TARGET" not in os.environ:
    os.environ |= environment.stand_ins("xpu")

from running import TARGET, dtopt_run

MODULE = Path(__file__).parent / "Inputs/step.mlir"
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


@pytest.fixture(scope="module")
def calls():
    result, calls = run_step()
    assert result.returncode == 0, result.stderr
    return calls


def test_every_status_is_checked(calls):
    functions = {call.split()[0] for call in calls} - SILENT
    assert len(functions) > 15
    unreported = []
    for function in sorted(functions):
        result, _ = run_step(STAND_IN_FAIL=function)
        message = rf"dtopt-run: error: .*{function}.* failed"
        if result.returncode != 1 or not re.search(message, result.stderr):
            unreported.append(
                f"{function}: status {result.returncode}\n{result.stderr}"
            )
    assert not unreported, "\n".join(unreported)


def check_caught(left_out, message):
    result, _ = run_step(STAND_IN_IGNORE=left_out)
    assert result.returncode != 0, left_out
    assert re.search(message, result.stderr), f"{left_out}: {result.stderr}"


@pytest.mark.skipif(TARGET != "cuda", reason="one stream has no events")
def test_event_waits_are_needed(calls):
    waits = [call for call in calls if call.startswith("cuStreamWaitEvent")]
    # Before the first, the host has waited; the second follows it in its stream.
    # The job's creation has warmed up the step's ten.
    assert len(waits) == 20
    for number in range(13, len(waits) - 1):
        check_caught(f"cuStreamWaitEvent:{number}", "stand-in: race")


@pytest.mark.skipif(TARGET != "xpu", reason="it is XRE's")
def test_a_copy_needs_its_wait():
    check_caught("xpu_wait", "stand-in: race")


def test_the_device_must_be_selected():
    if TARGET == "cuda":
        check_caught("cuCtxSetCurrent", "failed: .*context")
    else:
        check_caught("xpu_set_device", "stand-in: wrong current device")
