# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Writes the command's files: whole or not at all, and never over an input."""

import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dtopt.inputs import InputError, StrPath, read_start

# Each kind of output always begins alike, for at least this many bytes.
_SIGNATURE_BYTES = 10


def _write_atomically(target: Path, data: bytes) -> None:
    temporary = target.with_name(f".dtopt-writing-{secrets.token_hex(8)}")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(data)
            file.flush()
            # Some file systems tell only now that they are full.
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _is_among(file: os.stat_result, paths: Iterable[StrPath]) -> bool:
    for path in paths:
        with suppress(OSError):
            if os.path.samestat(file, os.stat(path)):
                return True
    return False


def _protect(inputs: list[StrPath], target: Path, data: bytes, name: StrPath) -> None:
    """In a folder that is an input, only an earlier output may be replaced."""
    present = target.stat()
    if _is_among(present, inputs):
        raise InputError("this is the input; choose another name for the output", name)
    for folder in filter(os.path.isdir, inputs):
        is_output = read_start(target, _SIGNATURE_BYTES) == data[:_SIGNATURE_BYTES]
        if not is_output and _is_among(present, Path(folder).rglob("*")):
            message = f"this is a file of the input, {os.fspath(folder)}"
            raise InputError(f"{message}; choose another name for the output", name)


def is_standard_output(path: StrPath) -> bool:
    """Whether the shell has sent what is printed to this file."""
    try:
        output = os.fstat(sys.stdout.fileno())
    except OSError:
        return False
    return stat.S_ISREG(output.st_mode) and _is_among(output, [path])


def write_output(path: StrPath, text: str, inputs: list[StrPath]) -> None:
    """`-` prints. `inputs` are files and folders."""
    if os.fspath(path) == "-":
        sys.stdout.write(text)
        return
    given, data = Path(path), text.encode(errors="backslashreplace")
    try:
        if given.exists() and not given.is_file():
            given.write_bytes(data)
            return
        # This may exist though `given` does not, as with absent/../input.
        target = Path(os.path.realpath(path))
        if target.exists():
            _protect(inputs, target, data, path)
        _write_atomically(target, data)
    except OSError as problem:
        raise InputError(f"cannot write it: {problem.strerror}", path) from None
