# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds each rank's dump in a folder, and loads it without running any of it."""

import io
import json
import pickle
import re
from collections import defaultdict
from pathlib import Path
from typing import NoReturn

from dtopt.inputs import MAX_RANKS, InputError, read_bytes, read_start

_PICKLE = b"\x80"
_SUFFIX = re.compile(r"\.(json|pkl|pickle)$", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]+")
_RANK = re.compile(r"(?<!local_)rank[ _=-]?([0-9]+)", re.IGNORECASE)
_JSON_KEYS = re.compile(rb'"(entries|pg_config|pg_status|comm_lib_version)"\s*:')
_REASONS: dict[type[Exception], str] = {
    MemoryError: "it asks for too much memory",
    RecursionError: "it nests too deeply",
}


class _DataOnly(pickle.Unpickler):
    """A pickle can call only what it finds through this method."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(
            f"it refers to {module!r}.{name!r}, but a dump holds only plain data; "
            "nothing was run"
        )


def looks_like_dump(data: bytes) -> bool:
    return data.startswith(_PICKLE) or bool(_JSON_KEYS.search(data[:4096]))


def load(path: Path) -> object:
    data = read_bytes(path)
    if not data.strip():
        raise InputError("this dump is empty; take it out to check the others", path)
    try:
        if data.startswith(_PICKLE):
            # Without a buffer to peek into, it would call read() for each opcode.
            stream = io.BufferedReader(io.BytesIO(data))
            document = _DataOnly(stream).load()
            if stream.read().strip():
                raise ValueError("more follows its end; a file holds one dump")
            return document
        return json.loads(data)
    except json.JSONDecodeError as problem:
        cause = problem.msg.replace(" at", " here")
        message = f"this dump is neither a pickle nor whole JSON: {cause}"
        raise InputError(message, path, problem.lineno, problem.colno) from None
    except Exception as problem:
        # A damaged pickle can raise nearly anything.
        reason = _REASONS.get(type(problem)) or str(problem) or type(problem).__name__
        raise InputError(f"this dump cannot be read: {reason}", path) from None


def _is_dump(path: Path) -> bool:
    return looks_like_dump(read_start(path, 4096))


def _number(names: list[str], folder: str) -> list[int]:
    """By the number after "rank", or else the last that differs between the names."""
    labelled = [_RANK.findall(name) for name in names]
    numbers = labelled if all(labelled) else [_NUMBER.findall(name) for name in names]
    for name, found in zip(names, numbers, strict=True):
        if not found:
            message = "a dump's name must have its rank, as in trace_rank_3"
            raise InputError(message, Path(folder, name))
    places = range(-1, -1 - min(map(len, numbers)), -1)
    columns = [[int(found[place]) for found in numbers] for place in places]
    return max(columns, key=lambda column: len(set(column)))


def find_dumps(folder: str) -> tuple[dict[int, Path], list[Path]]:
    """Each rank's file, and the other files. One named like a dump counts as one."""
    families: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(Path(folder).rglob("*")):
        parts = path.relative_to(folder).parts
        if path.is_file() and not any(part.startswith(".") for part in parts):
            families[_NUMBER.sub("0", path.name)].append(path)
    by_stem: dict[str, Path] = {}
    others = []
    for paths in families.values():
        if not any(map(_is_dump, paths)):
            others += paths
            continue
        for path in paths:
            stem = _SUFFIX.sub("", str(path.relative_to(folder)))
            # Of one dump in both forms, only the pickle has stacks.
            if stem not in by_stem or path.suffix.lower() != ".json":
                by_stem[stem] = path
    if not by_stem:
        raise InputError("no file here is a Flight Recorder dump", folder)
    dumps: dict[int, Path] = {}
    for rank, path in zip(_number([*by_stem], folder), by_stem.values(), strict=True):
        if rank >= MAX_RANKS:
            message = f"{rank} is not a rank; name the dumps as in trace_rank_3"
            raise InputError(message, path)
        if dumps.setdefault(rank, path) != path:
            message = f"{dumps[rank]} is a dump of rank {rank} too; keep one of each"
            raise InputError(message, path)
    return dict(sorted(dumps.items())), others
