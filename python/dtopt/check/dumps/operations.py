# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What an entry of a dump says of its call: the kind, the peer and the tensors.

An entry that is not as it should be raises a ValueError, TypeError or the like.
"""

import math
import re
import zlib
from typing import Any, NamedTuple

from ..program import Shape

_MAX_TEXT = 4096
_MAX_DIMENSIONS = 64
_MAX_ELEMENTS = 2**40

_DTYPES = {
    "byte": "uint8",
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "complexfloat": "complex64",
    "complexdouble": "complex128",
}
# Each kind has several names, which all begin alike once their underscores are gone.
_KINDS = {
    "allreducebarrier": "barrier",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "reducescatter": "reduce_scatter",
    "reduce": "reduce",
    "broadcast": "broadcast",
}
_NAME = re.compile(r"(?:(\w+):)?(\w+)(?: (\d+) ?(?:->|<-) ?(\d+))?.*", re.DOTALL)


class Call(NamedTuple):
    """What partners must agree on. `peer` is a position in the group."""

    kind: str
    peer: int | None = None
    dtype: str | None = None
    shape: Shape | None = None
    # The tensors after the first.
    more: str = ""


def read_name(value: object, what: str) -> str:
    """A pickle may share one value among all entries, so none may be large."""
    if type(value) is int and value.bit_length() <= 64:
        return str(value)
    if type(value) is not str or len(value) > _MAX_TEXT:
        raise ValueError(f"its {what} is not text of at most {_MAX_TEXT:,} characters")
    return value


def _shape(sizes: list[Any]) -> Shape:
    is_list = isinstance(sizes, list | tuple) and len(sizes) <= _MAX_DIMENSIONS
    if not is_list or not all(type(size) is int and size >= 0 for size in sizes):
        raise ValueError("its sizes are not those of a tensor")
    if math.prod(max(size, 1) for size in sizes) > _MAX_ELEMENTS:
        raise ValueError(f"a tensor has more than {_MAX_ELEMENTS:,} elements")
    # A scalar may match a vector of one, so that must not count as a difference.
    return tuple(sizes) or (1,)


def _tensors(entry: dict[str, Any], side: str) -> list[tuple[str | None, Shape]]:
    shapes = list(map(_shape, entry.get(f"{side}_sizes") or []))
    given = entry.get(f"{side}_dtypes") or []
    if not isinstance(given, list | tuple):
        raise ValueError(f"its {side}_dtypes are no list")
    names = [read_name(name, "type").lower() for name in given]
    for name in names:
        if not (name.isascii() and name.isidentifier()):
            raise ValueError(f"{name!r} is not a type of a tensor")
    dtypes: list[str | None] = [_DTYPES.get(name, name) for name in names]
    return list(zip(dtypes or [None] * len(shapes), shapes, strict=False))


def read_call(entry: dict[str, Any]) -> tuple[str, Call]:
    """The library, and the call."""
    match = _NAME.fullmatch(read_name(entry["profiling_name"], "profiling_name"))
    if not match:
        raise ValueError("its profiling_name is not like nccl:all_reduce")
    library, name, _, peer = match.groups("")
    plain = name.lower().replace("_", "")
    kind = next((_KINDS[key] for key in _KINDS if plain.startswith(key)), name)
    is_from_anyone = (library, kind) == ("gloo", "recv") and match[0].endswith("?")
    if kind in ("send", "recv") and not peer and not is_from_anyone:
        raise ValueError(f"its {kind} names no peer")
    # One side is alike on all members, and the other may depend on the root.
    sides = ["input", "output"]
    if kind in ("recv", "scatter", "reduce_scatter"):
        sides.reverse()
    tensors = _tensors(entry, sides[0]) or _tensors(entry, sides[1])
    if kind == "barrier" or not tensors:
        return library, Call(kind, int(peer) if peer else None)
    (dtype, shape), *rest = tensors
    if kind == "all_to_all" or "_v" in name or "sparse" in name:
        return library, Call(kind, None, dtype)
    more = " ".join(f"and {dtype}{list(shape)}" for dtype, shape in rest)
    if len(more) > _MAX_TEXT:
        more = f"and {len(rest):,} more (checksum {zlib.crc32(more.encode()):08x})"
    return library, Call(kind, int(peer) if peer else None, dtype, shape, more)


def read_totals(entry: dict[str, Any]) -> tuple[int, int] | None:
    inputs, outputs = _tensors(entry, "input"), _tensors(entry, "output")
    if not inputs or not outputs or len({dtype for dtype, _ in inputs + outputs}) > 1:
        return None
    sent, expected = (sum(math.prod(s) for _, s in side) for side in (inputs, outputs))
    return sent, expected
