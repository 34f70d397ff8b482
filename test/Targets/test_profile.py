"""Profiling some ranks changes nothing that is communicated."""
# RUN: %pytest %s
# RUN: %if cuda-stand-ins %{ %on_cuda %pytest %s %}
# RUN: %on_xpu %pytest %s

import json
import os
import re
import tempfile
from pathlib import Path

import pytest
from running import TARGET, dtopt_run

MODULE = Path(__file__).parent / "Inputs/step.mlir"
# Open MPI counts the messages and bytes between each two ranks.
COUNT_MPI = {
    "OMPI_MCA_pml": "ob1,monitoring",
    "OMPI_MCA_pml_monitoring_enable": "2",
    "OMPI_MCA_pml_monitoring_enable_output": "3",
}


def run(*options):
    """Gives each file that the run leaves."""
    with tempfile.TemporaryDirectory() as folder:
        logs = {"STAND_IN_LOG": "calls", "OMPI_MCA_pml_monitoring_filename": "mpi"}
        result = dtopt_run(
            MODULE,
            f"--pipeline=target={TARGET}",
            "--steps=2",
            "--outputs=out{rank}",
            *options,
            cwd=folder,
            env=os.environ | logs | (COUNT_MPI if TARGET == "cpu" else {}),
        )
        assert result.returncode == 0, result.stderr
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def traffic(files, rank):
    if TARGET == "cpu":
        return re.findall(rb"(?m)^[EI]\t.*", files[f"mpi.{rank}.prof"])
    return re.findall(
        rb"(?m)^(?:nccl(?!CommGetAsyncError)|bkcl).*", files[f"calls.{rank}"]
    )


def ranges(trace):
    """The names of the ranges, checked to nest and to keep time."""
    events = [e for e in json.loads(trace)["traceEvents"] if e["ph"] != "M"]
    times = [event["ts"] for event in events]
    assert times == sorted(times) and times[-1] > times[0]
    depth = 0
    for event in events:
        depth += 1 if event["ph"] == "B" else -1
        assert depth >= 0
    assert depth == 0
    return [event["name"] for event in events if event["ph"] == "B"]


@pytest.fixture(scope="module")
def plain():
    return run()


@pytest.mark.parametrize(
    "profiled", [[0], [1], [0, 1]], ids=["first", "second", "both"]
)
def test_same_traffic(plain, profiled):
    ranks = ",".join(map(str, profiled))
    files = run("--profile=trace{rank}", f"--profile-ranks={ranks}")
    for rank in (0, 1):
        assert traffic(files, rank) == traffic(plain, rank) != []
        assert files[f"out{rank}"] == plain[f"out{rank}"]
        assert (f"trace{rank}" in files) == (rank in profiled)
        names = ranges(files[f"trace{rank}"]) if rank in profiled else []
        if names:
            assert names.count("call main") == names.count("update bucket 1") == 2
        if TARGET == "cuda":
            calls = files[f"calls.{rank}"].decode()
            assert re.findall(r"nvtxRangePushA (.*)", calls) == names


@pytest.mark.skipif(TARGET != "cpu", reason="these errors are alike on all targets")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--profile=trace"], "put {rank} in the --profile path"),
        (["--profile=o{rank}", "--outputs=o{rank}"], "would overwrite o{rank}"),
        (["--profile-ranks=1"], "--profile-ranks needs --profile"),
        (["--profile=t", "--profile-ranks=2"], "there is no rank 2"),
        (["--profile=/no/such/{rank}"], "cannot write /no/such/0"),
    ],
    ids=["one_path", "outputs", "no_profile", "no_rank", "no_folder"],
)
def test_wrong_options(options, message):
    result = dtopt_run(MODULE, *options)
    assert result.returncode == 1 and message in result.stderr, result.stderr
