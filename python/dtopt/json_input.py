"""Reads users' JSON, and remembers where its keys stand."""

import json
import re
from collections import Counter
from typing import Any

from dtopt.inputs import InputError, StrPath

_TOKEN = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|[{}\n]')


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
    try:
        document = json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as problem:
        message = f"this is not JSON: {explain(problem)}"
        raise InputError(message, path, problem.lineno, problem.colno) from None
    except (RecursionError, ValueError):
        message = "this JSON is nested too deeply, or has too long a number"
        raise InputError(message, path) from None
    if not isinstance(document, dict):
        raise InputError("expected a JSON object, in braces", path)
    return document


def explain(problem: json.JSONDecodeError) -> str:
    """The cause, in words that say what to change."""
    before, rest = problem.doc[: problem.pos].strip(), problem.doc[problem.pos :]
    if not rest.strip() or problem.msg.startswith("Unterminated"):
        return "it ends too early"
    if rest.startswith(("//", "/*", "#")):
        return "remove the comment"
    if not before:
        return f"it starts with {rest.splitlines()[0][:40]!r} in place of a brace"
    if "trailing comma" in problem.msg or (before[-1] == "," and rest[0] in "}]"):
        return "remove the comma after the last item"
    return problem.msg[0].lower() + problem.msg[1:]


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
