"""With so many buckets that their ops are lowered to loops, the step is the same."""
# RUN: %pytest %s
# RUN: %if cuda-stand-ins %{ %on_cuda %pytest %s %}

import subprocess

from reference import AdamW, Muon
from running import TARGET
from sharded import Job, Param

TYPES = ["f32", "bf16", "f64", "f32", "f16"]


def test_buckets_in_loops():
    params = {f"b{n}": Param((1 + n % 3,), "adamw", TYPES[n % 5]) for n in range(512)}
    params["w"] = Param((3, 2), "muon")
    job = Job(
        {"dp": 2}, {"muon": Muon(), "adamw": AdamW()}, params, rates=(0.05, 0.5, 0.04)
    )

    command = ["dtopt-opt", f"--dtopt-pipeline=target={TARGET} comm-buffer-mb=0"]
    lowered = subprocess.check_output(command, input=job.module(), text=True)
    entry = lowered.partition("func.func @update(")[2].partition("func.func")[0]
    assert 0 < entry.count("call @") < 200
    job.check("comm-buffer-mb=0")
