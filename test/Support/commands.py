"""Runs the dtopt command in this process, which saves the start of one per case."""

import contextlib
import io
import json
import math
from pathlib import Path

from dtopt.cli import main

BYTES = {"F32": 4, "I32": 4, "I64": 8, "BF16": 2, "F8_E4M3": 1, "U8": 1}


def dtopt(*arguments, status=0):
    """Gives what it printed: its errors if the input is unusable."""
    out, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        got = main([str(argument) for argument in arguments])
    assert got == status, f"{arguments} gave {got}: {out.getvalue()}{errors.getvalue()}"
    return (errors if status == 2 else out).getvalue()


def refused(wanted, *arguments):
    message = dtopt(*arguments, status=2)
    assert wanted in message, f"{arguments}: {message}"


def write_header(path, tensors, metadata=None, data=False):
    """A safetensors file. `tensors` maps names to a shape, or to a type and a shape."""
    header, end = {"__metadata__": metadata} if metadata else {}, 0
    for name, entry in tensors.items():
        dtype, shape = entry if isinstance(entry, tuple) else ("F32", entry)
        start, end = end, end + BYTES[dtype] * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        if data:
            file.truncate(8 + len(text) + end)
    return path
