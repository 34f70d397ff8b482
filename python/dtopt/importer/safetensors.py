# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Reads the header of a safetensors file, and none of its data."""

import os
from dataclasses import dataclass
from pathlib import Path

from dtopt import Location
from dtopt.importer.model import FROZEN_TYPES, Tensor
from dtopt.inputs import InputError, read_start
from dtopt.support.json_input import key_places, parse_object

# The format's own limit.
_MAX_HEADER_BYTES = 100_000_000
_LENGTH_BYTES = 8
_MAX_DIMENSIONS = 32
_MAX_NAME_LENGTH = 1024

_BITS = {
    name: bits
    for bits, names in {
        4: "F4",
        6: "F6_E2M3 F6_E3M2",
        8: "BOOL U8 I8 F8_E4M3 F8_E5M2 F8_E8M0 F8_E4M3FNUZ F8_E5M2FNUZ",
        16: "U16 I16 F16 BF16",
        32: "U32 I32 F32",
        64: "U64 I64 F64 C64",
    }.items()
    for name in names.split()
}
_PICKLE = "a PyTorch pickle, which dtopt does not open; give the model's config.json"
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
    b"PK\x03\x04": _PICKLE,
    b"\x80\x02\x8a\n": _PICKLE,
    b"GGUF": "a GGUF file; give the model's config.json",
    b"<!doctype": "a web page; download the file itself",
    b"<html": "a web page; download the file itself",
}


@dataclass(frozen=True)
class Header:
    tensors: dict[str, Tensor]
    """A type that the IR lacks has the format's name, in lower case."""
    metadata: dict[str, str]


def starts_like_safetensors(head: bytes) -> bool:
    """No text has the four zero bytes of a header's length."""
    return head[4:9] == b"\0\0\0\0{"


def refuse_other_format(head: bytes, path: Path) -> None:
    for magic, what in _OTHER_FORMATS.items():
        if head.lstrip().lower().startswith(magic.lower()):
            raise InputError(f"this is {what}", path)


def read_head(path: Path) -> bytes:
    """Enough to tell a format by. The file will be read again."""
    if path.exists() and not path.is_file():
        raise InputError("this is not a regular file", path)
    return read_start(path, 64)


def _damaged(path: Path, why: str) -> InputError:
    return InputError(f"damaged safetensors file: {why}", path)


def _read_text(path: Path) -> tuple[str, int]:
    """The header, and how many bytes follow it."""
    head = read_head(path)
    if not starts_like_safetensors(head):
        refuse_other_format(head, path)
        raise _damaged(path, "it does not start with a header" if head else "empty")
    end = _LENGTH_BYTES + int.from_bytes(head[:_LENGTH_BYTES], "little")
    size = path.stat().st_size
    if end > size:
        raise _damaged(path, f"its header takes {end:,} bytes, but it has {size:,}")
    if end - _LENGTH_BYTES > _MAX_HEADER_BYTES:
        raise _damaged(path, f"a header of {end:,} bytes is more than the format's")
    try:
        return read_start(path, end)[_LENGTH_BYTES:].decode(), size - end
    except UnicodeDecodeError:
        raise _damaged(path, "its header is not UTF-8") from None


def _are_counts(values: object, at_most: int) -> bool:
    return (
        isinstance(values, list)
        and len(values) <= at_most
        and all(type(value) is int and 0 <= value < 2**63 for value in values)
    )


def _read_entry(name: str, entry: object, path: Path, location: Location) -> Tensor:
    if len(name) > _MAX_NAME_LENGTH:
        message = f"a tensor's name has more than {_MAX_NAME_LENGTH:,} characters"
        raise InputError(message, path, location.line, location.column)
    fields = entry if isinstance(entry, dict) else {}
    dtype, shape = fields.get("dtype"), fields.get("shape", "")
    span = fields.get("data_offsets", "")
    if not isinstance(dtype, str) or dtype not in _BITS:
        raise _damaged(path, f"{name!r} has the unknown type {dtype!r}")
    if not _are_counts(shape, _MAX_DIMENSIONS):
        raise _damaged(path, f"{name!r} has no valid shape")
    if not _are_counts(span, 2) or len(span) != 2:
        raise _damaged(path, f"{name!r} has no valid data_offsets")
    own = FROZEN_TYPES.get(dtype.lower(), dtype.lower())
    tensor = Tensor(name, tuple(shape), dtype=own, location=location)
    if tensor.elements * _BITS[dtype] != 8 * (span[1] - span[0]):
        room = f"{span[1] - span[0]:,} bytes"
        raise _damaged(path, f"{name!r} is {dtype} {shape}, but takes {room}")
    return tensor


def read_header(path: Path) -> Header:
    """A header that was saved alone will do. Data that stops halfway is damage."""
    text, data_bytes = _read_text(path)
    try:
        entries = parse_object(text, path)
    except InputError as problem:
        raise _damaged(path, f"in its header, {problem.message}") from None
    places = key_places(text, depth=1)
    given = entries.pop("__metadata__", None)
    items = given.items() if isinstance(given, dict) else ()
    metadata = {key: text for key, text in items if isinstance(text, str)}
    tensors = {}
    for name, entry in entries.items():
        line, column = places[(name,)]
        column += _LENGTH_BYTES if line == 1 else 0
        location = Location(os.fspath(path), line, column)
        tensors[name] = _read_entry(name, entry, path, location)

    end = 0
    for span, name in sorted((e["data_offsets"], n) for n, e in entries.items()):
        if span[0] != end:
            raise _damaged(path, f"{name!r} does not start where the last tensor ends")
        end = span[1]
    if data_bytes not in (0, end):
        why = f"its tensors take {end:,} bytes, but {data_bytes:,} follow the header"
        raise _damaged(path, why)
    return Header(tensors, metadata)
