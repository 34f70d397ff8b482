# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Turns JSON into dataclasses, checking it against their annotations."""

import dataclasses
import functools
import types
import typing
from typing import Any, TypeVar

T = TypeVar("T")

# Far above any figure of a plan, and far below where floats overflow.
_LARGEST = 1e60
_KINDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


class SchemaError(Exception):
    def __init__(self, problem: str, *keys: str | int) -> None:
        super().__init__(problem)
        self.problem, self.keys = problem, list(keys)

    def __str__(self) -> str:
        path = "".join(f"[{k}]" if isinstance(k, int) else f".{k}" for k in self.keys)
        return f"{path.removeprefix('.')} {self.problem}".lstrip()


@functools.cache
def _fields(kind: Any) -> list[tuple[str, Any, bool]]:  # noqa: ANN401
    """Each field's name and type, and whether it must be given."""
    hints = typing.get_type_hints(kind)
    return [
        (f.name, hints[f.name], f.default is f.default_factory is dataclasses.MISSING)
        for f in dataclasses.fields(kind)
    ]


def _member(kind: object, value: object, key: str | int) -> object:
    try:
        return _convert(kind, value)
    except SchemaError as problem:
        problem.keys.insert(0, key)
        raise


def _convert(kind: Any, value: Any) -> object:  # noqa: ANN401
    if kind in _KINDS:
        if kind is int and type(value) is float and value.is_integer():
            value = int(value)
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise SchemaError(f"must be {_KINDS[kind]}")
        if kind in (int, float) and not 0 <= value < _LARGEST:
            raise SchemaError("is out of range")
        return value
    if isinstance(kind, types.UnionType):
        return None if value is None else _convert(kind.__args__[0], value)
    if isinstance(kind, types.GenericAlias):
        if not isinstance(value, list):
            raise SchemaError("must be a list")
        return [_member(kind.__args__[0], item, i) for i, item in enumerate(value)]
    if not isinstance(value, dict):
        raise SchemaError("must be an object")
    members = {}
    for name, member_kind, is_needed in _fields(kind):
        # `from` is a keyword, so its field is `from_`.
        if (key := name.removesuffix("_")) in value:
            members[name] = _member(member_kind, value[key], key)
        elif is_needed:
            raise SchemaError("is missing", key)
    return kind(**members)


def load(kind: type[T], value: object) -> T:
    """Unknown keys are passed over, since later releases may add some."""
    return typing.cast(T, _convert(kind, value))
