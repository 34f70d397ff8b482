# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What every reader of users' files shares."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager

from dtopt.diagnostics import Error

StrPath = str | os.PathLike[str]

MAX_RANKS = 2**24
MAX_FILE_BYTES = 2**30

_CHUNK_BYTES = 2**20
# A message may quote a file, in which one name can have any length.
_MESSAGE_LENGTH = 2000


class InputError(Error):
    """Input that cannot be used. `line` and `column` count from 1; 0 is unknown."""

    def __init__(
        self, message: str, file: StrPath | None = None, line: int = 0, column: int = 0
    ) -> None:
        if len(message) > _MESSAGE_LENGTH:
            kept = _MESSAGE_LENGTH // 4
            message = f"{message[:kept]} ... {message[-kept:]}"
        super().__init__(message, file, line, column)
        self.message = message
        self.file = None if file is None else os.fspath(file)
        self.line = line
        self.column = column

    @property
    def place(self) -> str:
        """`file:line:column`, as far as it is known."""
        parts = [self.file, self.line, self.line and self.column]
        return ":".join(str(part) for part in parts if part)

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


@contextmanager
def reading(path: StrPath) -> Iterator[None]:
    """Turns an OSError or a MemoryError into an InputError that names the file."""
    try:
        yield
    except OSError as problem:
        message = f"cannot read it: {problem.strerror}"
        raise InputError(message, problem.filename or path) from None
    except MemoryError:
        raise InputError("there is not enough memory for it", path) from None


def read_start(path: StrPath, count: int) -> bytes:
    """Takes only as much memory as there are bytes."""
    chunks = []
    with reading(path), open(path, "rb") as file:
        step = max(os.fstat(file.fileno()).st_size, _CHUNK_BYTES)
        while chunk := file.read(min(count, step)):
            chunks.append(chunk)
            count, step = count - len(chunk), _CHUNK_BYTES
        return b"".join(chunks)


def read_bytes(path: StrPath, limit: int = MAX_FILE_BYTES) -> bytes:
    with reading(path):
        size = os.stat(path).st_size
    # A pipe or a device has no size, and may have no end.
    if size > limit or len(data := read_start(path, limit + 1)) > limit:
        raise InputError(f"it is larger than the limit of {limit >> 20:,} MiB", path)
    return data


def decode(data: bytes, path: StrPath) -> str:
    """Drops a byte-order mark, and ends every line in a line feed."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as problem:
        line = problem.object.count(b"\n", 0, problem.start) + 1
        raise InputError(
            "this is not UTF-8 text; save it as UTF-8", path, line
        ) from None


def read_text(path: StrPath, limit: int = MAX_FILE_BYTES) -> str:
    with reading(path):
        return decode(read_bytes(path, limit), path)
