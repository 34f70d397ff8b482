# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Formats names and numbers as IR, escaping whatever a name holds."""

import math
import numbers
import operator
import re
import struct
from collections.abc import Iterable, Mapping

_BARE = re.compile(r"[A-Za-z_][A-Za-z0-9_$.]*")
_NEEDS_ESCAPE = re.compile(r"[^ !#-\[\]-~]")
_ELEMENT_TYPE = re.compile(r"[su]?i\d+|b?f\d+\w*|index", re.ASCII)
FLOAT8_TYPES = (
    *("f8E3M4", "f8E4M3", "f8E4M3B11FNUZ", "f8E4M3FN", "f8E4M3FNUZ"),
    *("f8E5M2", "f8E5M2FNUZ", "f8E8M0FNU"),
)
_FRAMEWORK_TYPES = {
    "bool": "i1",
    "bfloat16": "bf16",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{f"float8_{name[2:].lower()}": name for name in FLOAT8_TYPES},
}


class Spelled:
    """Something whose str() is IR already."""

    __slots__ = ()


class Raw(Spelled):
    """IR that is taken as it is written, such as an attribute of another dialect."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def _escape(match: re.Match[str]) -> str:
    return "".join(f"\\{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))


def quote(text: str) -> str:
    """A string literal."""
    return f'"{_NEEDS_ESCAPE.sub(_escape, text)}"'


def keyword(name: str) -> str:
    """The name of an axis or an attribute."""
    return name if _BARE.fullmatch(name) else quote(name)


def symbol(name: str) -> str:
    """A reference such as @w or @"h.0.weight"."""
    return f"@{keyword(name)}"


def location(file: str, line: int, column: int = 1) -> str:
    """What follows an op to say where it came from."""
    return f"loc({quote(file)}:{integer(line)}:{integer(column)})"


def integer(value: int) -> str:
    """Refuses a float or a string rather than write it."""
    return str(int(operator.index(value)))


def integers(values: Iterable[int]) -> str:
    return f"[{', '.join(map(integer, values))}]"


def real(value: float) -> str:
    """A finite float, exactly. MLIR wants a point in it."""
    mantissa, e, exponent = repr(float(value)).partition("e")
    return f"{mantissa}{'' if '.' in mantissa else '.0'}{e}{exponent}"


def element_type(dtype: object) -> str:
    """From "bf16", "bfloat16", or a dtype of NumPy, PyTorch or Paddle."""
    name = str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]
    name = _FRAMEWORK_TYPES.get(name.lower(), name)
    if not _ELEMENT_TYPE.fullmatch(name):
        raise ValueError(f"{dtype!r} is not an element type such as 'f32' or 'bf16'")
    return name


def attribute(value: object) -> str:
    """A bool, number, string or Spelled thing, or a list or dict of them."""
    if isinstance(value, Spelled):
        return str(value)
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        number = float(value)
        if math.isfinite(number):
            return real(number)
        return f"0x{struct.pack('>d', number).hex().upper()} : f64"
    if isinstance(value, Mapping):
        return attributes(value).lstrip() or "{}"
    if isinstance(value, list | tuple | range):
        return f"[{', '.join(map(attribute, value))}]"
    raise TypeError(f"{value!r} cannot be an attribute")


def attributes(values: Mapping[str, object]) -> str:
    """An op's dictionary after a space, without the values that are None."""
    items = [
        f"{keyword(name)} = {attribute(value)}"
        for name, value in values.items()
        if value is not None
    ]
    return f" {{{', '.join(items)}}}" if items else ""
