"""Runs a module with dtopt-run, on tensors in files."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import deserialize
from safetensors.numpy import save_file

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
FLOAT8 = {
    f"f8{name}": getattr(ml_dtypes, f"float8_{name.lower()}")
    for name in [
        "E3M4",
        "E4M3",
        "E4M3B11FNUZ",
        "E4M3FN",
        "E4M3FNUZ",
        "E5M2",
        "E5M2FNUZ",
        "E8M0FNU",
    ]
}
# No back end knows these.
FURTHER_DTYPES = FLOAT8 | {"i16": np.int16}
FURTHER_DTYPES |= {f"ui{bits}": getattr(np, f"uint{bits}") for bits in (8, 16, 32, 64)}
ALL_DTYPES = DTYPES | FURTHER_DTYPES
# By their names in safetensors.
STORED = {
    name.upper().replace("UI", "U"): dtype
    for name, dtype in ALL_DTYPES.items()
    if name not in FLOAT8 and name != "i1"
} | {
    "BOOL": np.bool_,
    "F8_E4M3": FLOAT8["f8E4M3FN"],
    "F8_E8M0": FLOAT8["f8E8M0FNU"],
    **{f"F8_{name}": FLOAT8[f"f8{name}"] for name in ["E4M3FNUZ", "E5M2", "E5M2FNUZ"]},
}


def as_stored(value):
    """safetensors lacks three of the 8-bit floats, so files have their bits."""
    dense = np.array(value, order="C")
    return dense if dense.dtype in STORED.values() else dense.view(np.uint8)


def read_tensors(path):
    return {
        key: np.frombuffer(tensor["data"], STORED[tensor["dtype"]]).reshape(
            tensor["shape"]
        )
        for key, tensor in deserialize(Path(path).read_bytes())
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
                dense = {key: as_stored(value) for key, value in tensors.items()}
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
        return [read_tensors(f"{folder}/out-{rank}") for rank in range(len(inputs[0]))]
