# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Reads the script's source, for what the calls alone do not say."""

import ast
import functools
import linecache
import re
from collections.abc import Iterator, Sequence
from types import FrameType

from dtopt.check.program import Site

Line = tuple[str, int]

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_JUMPS = (ast.Continue, ast.Break, ast.Return)
# Ranks may well train on their tasks in different orders.
_TRAINS = re.compile("forward|backward|step")


def lines_of(site: Site) -> list[Line]:
    return [site[:2], *site.callers]


def _holds(nodes: Sequence[ast.stmt | ast.expr], line: int) -> bool:
    return any(node.lineno <= line <= (node.end_lineno or 0) for node in nodes)


def _looks_up(loop: ast.AST, name: str) -> bool:
    for node in ast.walk(loop):
        if isinstance(node, ast.Subscript) and ast.unparse(node.slice) == name:
            return True
        is_get = isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".get")
        if is_get and f".get({name}" in ast.unparse(node):
            return True
    return False


class Sources:
    def __init__(self) -> None:
        self._nodes = functools.cache(self._parse)
        self.text = functools.cache(self._text)
        self._key_name = functools.cache(self._find_key_name)

    def _parse(self, file: str) -> list[ast.AST]:
        """Outer nodes come before inner ones."""
        try:
            return list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
        except (SyntaxError, ValueError):
            return []

    def _text(self, line: Line) -> str:
        """The calls that start on it, without comments or layout."""
        calls = [
            ast.unparse(node)
            for node in self._nodes(line[0])
            if isinstance(node, ast.Call) and node.lineno == line[1]
        ]
        return " ".join(calls) or str(line)

    def _tests_of_rank(self, file: str) -> Iterator[ast.If]:
        """Also through a variable, as in `is_mine = turn == rank`."""
        derived = {
            ast.unparse(target)
            for node in self._nodes(file)
            if isinstance(node, ast.Assign)
            and "rank" in ast.unparse(node.value).lower()
            for target in node.targets
        }
        for node in self._nodes(file):
            if isinstance(node, ast.If):
                parts = set(map(ast.unparse, ast.walk(node.test)))
                if parts & derived or "rank" in ast.unparse(node.test).lower():
                    yield node

    def branches_on_rank(self, one: Site, other: Site) -> bool:
        """Whether a test of the rank chooses between the two lines."""
        for (file, a), (same, b) in zip(lines_of(one), lines_of(other), strict=False):
            first, second = sorted([a, b])
            for test in self._tests_of_rank(file) if file == same else ():
                leaves = isinstance(test.body[-1], _JUMPS)
                is_other_way = _holds(test.orelse, second) or (
                    leaves and not _holds(test.body, second)
                )
                if _holds(test.body, first) and is_other_way:
                    return True
        return False

    def _find_key_name(self, line: Line) -> str | None:
        """None outside a loop, and "" if the innermost one is not over keys."""
        name = None
        for node in self._nodes(line[0]):
            if isinstance(node, ast.For) and _holds([node], line[1]):
                target, source = node.target, node.iter
            elif isinstance(node, _COMPREHENSIONS) and _holds([node], line[1]):
                target, source = node.generators[-1].target, node.generators[-1].iter
            else:
                continue
            name = ast.unparse(target)
            if isinstance(target, ast.Tuple) and ".items()" in ast.unparse(source):
                name = ast.unparse(target.elts[0])
            elif not _looks_up(node, name):
                name = ""
        return name

    def find_key(self, site: Site, frame: FrameType | None) -> str | None:
        """The string that a loop such as `for key in metrics` is at, around a call."""
        lines = [] if _TRAINS.search(site.api) else lines_of(site)
        while frame:
            line = frame.f_code.co_filename, frame.f_lineno
            if line in lines and (name := self._key_name(line)) is not None:
                key = frame.f_locals.get(name) if name else None
                return key if type(key) is str else None
            frame = frame.f_back
        return None
