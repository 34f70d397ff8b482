# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Reads users' JSON, and remembers where its keys stand."""

import json
import re
from collections import Counter
from typing import Any

from dtopt.inputs import InputError, StrPath

# Whatever prints or compares a value recurses as deeply as it nests.
_MAX_DEPTH = 64
_MAX_CONTAINERS = 2**24

_TOO_DEEP = f"this JSON nests more than {_MAX_DEPTH} deep"

_TOKEN = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|[{}\n]')


def _nests_deeply(document: dict[str, Any]) -> bool:
    level: list[Any] = [document]
    for _ in range(_MAX_DEPTH):
        level = [
            member
            for outer in level
            for member in (outer.values() if type(outer) is dict else outer)
            if type(member) in (dict, list)
        ]
    return bool(level)


def parse_object(text: str, path: StrPath) -> dict[str, Any]:
    """A key that is given twice is an error: either value could be the meant one."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"the key {key!r} is given twice", path)
        return members

    if not text.strip():
        raise InputError("the file is empty", path)
    if text.count("[") + text.count("{") > _MAX_CONTAINERS:
        message = f"this JSON has more than {_MAX_CONTAINERS:,} lists and objects"
        raise InputError(message, path)
    try:
        document = json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as problem:
        message = f"this is not JSON: {problem.msg.replace(' at', ' here')}"
        raise InputError(message, path, problem.lineno, problem.colno) from None
    except RecursionError:
        raise InputError(_TOO_DEEP, path) from None
    except ValueError:
        raise InputError("this JSON has too long a number", path) from None
    if not isinstance(document, dict):
        raise InputError("expected a JSON object, in braces", path)
    if _nests_deeply(document):
        raise InputError(_TOO_DEEP, path)
    return document


def key_places(text: str, depth: int) -> dict[tuple[str, ...], tuple[int, int]]:
    """The line and column of each key of valid JSON, down to `depth` objects."""
    places = {}
    path: list[str] = []
    line, line_start = 1, 0
    for token in _TOKEN.finditer(text):
        if token[2] and len(path) <= depth:
            path[-1] = json.loads(token[1])
            places[tuple(path)] = (line, token.start() - line_start + 1)
        elif token[0] == "{":
            path.append("")
        elif token[0] == "}":
            path.pop()
        if "\n" in token[0]:
            line += token[0].count("\n")
            line_start = token.start() + token[0].rindex("\n") + 1
    return places
