"""Holds a tensor's bytes to the expected values."""

import math
import struct
from collections.abc import Sequence

from . import abi

# For struct, which has no bf16.
CODES = dict(zip(abi.TYPES, "e-fdBbiq", strict=True))


def decode(data: bytes, dtype: str) -> Sequence[float]:
    if dtype == "bf16":
        wide = bytearray(2 * len(data))
        wide[2::4], wide[3::4] = data[::2], data[1::2]
        return decode(bytes(wide), "f32")
    code = CODES[dtype]
    return struct.unpack(f"<{len(data) // struct.calcsize(code)}{code}", data)


def mismatch(
    actual: bytes, dtype: str, expected: bytes, tolerance: tuple[float, float] | None
) -> str | None:
    """Describes the wrong elements, if there are any."""
    got, wanted = decode(actual, dtype), decode(expected, "f64" if tolerance else dtype)
    if len(got) != len(wanted):
        return f"it has {len(got)} elements, not {len(wanted)}"
    relative, absolute = tolerance or (0, 0)
    wrong = [
        index
        for index, (x, y) in enumerate(zip(got, wanted, strict=True))
        if x != y and not abs(x - y) <= absolute + relative * abs(y) < math.inf
    ]
    if not wrong:
        return None
    first = wrong[0]
    return (
        f"{len(wrong)} of {len(got)} elements are wrong; "
        f"[{first}] is {got[first]!r}, not {wanted[first]!r}"
    )
