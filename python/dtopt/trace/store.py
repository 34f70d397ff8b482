# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A key-value store kept in the router, so that it knows who waits for a key."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch.distributed as dist


def _as_bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)


class Keys:
    """The router's side."""

    def __init__(self) -> None:
        self.values: dict[str, bytes] = {}

    def find_missing(self, method: str, arguments: tuple[Any, ...]) -> list[str]:
        wanted = arguments if method == "get" else ()
        return [key for key in wanted if key not in self.values]

    def serve(self, method: str, arguments: tuple[Any, ...]) -> object:
        values = self.values
        match method, arguments:
            case "get", keys:
                return [values[key] for key in keys]
            case "check", keys:
                return all(key in values for key in keys)
            case "count", (prefix,):
                return sum(key.startswith(prefix) for key in values)
            case "delete", (key,):
                return values.pop(key, None) is not None
            case "set", (key, value):
                values[key] = value
            case "append", (key, value):
                values[key] = values.get(key, b"") + value
            case "add", (key, amount):
                before = values.get(key, b"0")
                if not before.lstrip(b"-").isdigit():
                    return before
                values[key] = b"%d" % (int(before) + amount)
            case "swap", (key, expected, value):
                if values.get(key, b"") != expected:
                    return values.get(key, expected)
                values[key] = value
        return values[arguments[0]]


class Store(dist.Store):
    """A rank's side. It stands in for TCPStore and FileStore too, and opens no port."""

    ask: ClassVar[Callable[..., Any]]
    # C++ does not keep the Python half alive.
    _all: ClassVar[list["Store"]] = []

    def __init__(self, *address: object, **options: object) -> None:
        super().__init__()
        place = options.get("port", options.get("file_name"))
        if place is None and address:
            is_tcp = len(address) > 1 and "/" not in str(address[0])
            place = address[1] if is_tcp else address[0]
        self.prefix = f"{place}/"
        self._all.append(self)

    def _ask(self, method: str, keys: list[str], *values: object) -> Any:
        return Store.ask(method, *(self.prefix + key for key in keys), *values)

    def set(self, key: str, value: str | bytes) -> None:
        self._ask("set", [key], _as_bytes(value))

    def append(self, key: str, value: str | bytes) -> None:
        self._ask("append", [key], _as_bytes(value))

    def get(self, key: str) -> bytes:
        return bytes(self._ask("get", [key])[0])

    def add(self, key: str, amount: int) -> int:
        return int(self._ask("add", [key], int(amount)))

    def compare_set(self, key: str, expected: str | bytes, value: str | bytes) -> bytes:
        return bytes(self._ask("swap", [key], _as_bytes(expected), _as_bytes(value)))

    def delete_key(self, key: str) -> bool:
        return bool(self._ask("delete", [key]))

    def check(self, keys: list[str]) -> bool:
        return bool(self._ask("check", keys))

    def wait(self, keys: list[str], timeout: object = None) -> None:
        self._ask("get", keys)

    def num_keys(self) -> int:
        return int(self._ask("count", [""]))

    def clone(self) -> "Store":
        return self
