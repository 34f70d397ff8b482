"""Profiling some ranks changes nothing that is communicated."""
# RUN: %python %s %S/Inputs/step.mlir
# RUN: %if cuda-stand-ins %{ %on_cuda %python %s %S/Inputs/step.mlir %}
# RUN: %on_xpu %python %s %S/Inputs/step.mlir

import json
import os
import re
import sys
import tempfile
from pathlib import Path

from running import TARGET, dtopt_run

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
            sys.argv[1],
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


plain = run()
for profiled in ([0], [1], [0, 1]):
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

if TARGET != "cpu":
    sys.exit()
for options, message in [
    (["--profile=trace"], "put {rank} in the --profile path"),
    (["--profile=o{rank}", "--outputs=o{rank}"], "would overwrite o{rank}"),
    (["--profile-ranks=1"], "--profile-ranks needs --profile"),
    (["--profile=t", "--profile-ranks=2"], "there is no rank 2"),
    (["--profile=/no/such/{rank}"], "cannot write /no/such/0"),
]:
    result = dtopt_run(sys.argv[1], *options)
    assert result.returncode == 1 and message in result.stderr, result.stderr
