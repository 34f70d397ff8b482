"""What every reader of users' files shares."""

import codecs
import os
from pathlib import Path

from dtopt.diagnostics import Error

StrPath = str | os.PathLike[str]


class InputError(Error):
    """Input that cannot be used. `line` and `column` count from 1; 0 is unknown."""

    def __init__(
        self, message: str, file: StrPath | None = None, line: int = 0, column: int = 0
    ) -> None:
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


def read_bytes(path: StrPath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as problem:
        raise InputError(f"cannot read it: {problem.strerror}", path) from None


def decode(data: bytes, path: StrPath) -> str:
    """UTF-8, or UTF-16 with its byte-order mark. Every line ends in a line feed."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as problem:
        line = data.count(b"\n", 0, problem.start) + 1
        raise InputError("this is not UTF-8 text; save it so", path, line) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: StrPath) -> str:
    return decode(read_bytes(path), path)
