"""Runs a module with dtopt-run, on tensors in files."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

TARGET = os.environ.get("TEST_TARGET", "cpu")
DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "i1": np.bool_,
    "i8": np.int8,
    "i32": np.int32,
    "i64": np.int64,
}


def tensor_type(shape, dtype):
    return f"tensor<{'x'.join([*map(str, shape), dtype])}>"


def dtopt_run(*arguments, time_limit=120, **options):
    """`timeout` stops the launcher with a signal that it passes on to the ranks."""
    command = ["timeout", str(time_limit), "dtopt-run", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, check=False, **options
    )


def run(module, inputs, *options, pipeline="", warning=None):
    """inputs[step][rank] maps keys to arrays. Gives the same for each rank's outputs."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "module.mlir").write_text(module)
        for step, by_rank in enumerate(inputs):
            for rank, tensors in enumerate(by_rank):
                dense = {
                    key: np.array(value, order="C") for key, value in tensors.items()
                }
                save_file(dense, f"{folder}/in-{step}-{rank}")
        result = dtopt_run(
            f"{folder}/module.mlir",
            f"--steps={len(inputs)}",
            f"--inputs={folder}/in-{{step}}-{{rank}}",
            f"--outputs={folder}/out-{{rank}}",
            f"--pipeline=target={TARGET} {pipeline}",
            *options,
        )
        assert result.returncode == 0, f"{result.stderr}\n{module}"
        warnings = re.findall(r"warning: \[?([^]\n]*)", result.stderr)
        assert warnings == ([warning] if warning else []), result.stderr
        return [load_file(f"{folder}/out-{rank}") for rank in range(len(inputs[0]))]
