# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""An update rule as the text of a dtopt.rule."""

import os
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

from dtopt import syntax
from dtopt.compiler.module import Module
from dtopt.diagnostics import Error, Location
from dtopt.inputs import read_text

Extents = tuple[str, str]
"""Each is "rows", "columns" or "1"."""

WHOLE, ROWS, COLUMNS = ("rows", "columns"), ("rows", "1"), ("1", "columns")
NUMBER = ("1", "1")

ELEMENTWISE = ("sgd", "adamw", "lion")
LIKE_MUON = ("muon", "normuon")
"""Of the library's rules, by name."""

# These read only what dtopt-opt has printed.
_TEXT = r'"((?:[^"\\]|\\.)*)"'
_RULE = re.compile(
    rf"^  dtopt\.rule @(?:{_TEXT}|([^(]+))(\(.*?^  \}})(?: \{{(.*?)\}})? loc",
    re.M | re.S,
)
_SETTING = re.compile(rf"= dtopt\.setting {_TEXT} = (\S+)")
_STATE = re.compile(rf"= dtopt\.state {_TEXT}.* : (?:f64|\S+<(\w+), (\w+)>)$", re.M)
_LOCATION = re.compile(rf" loc\({_TEXT}:(\d+):(\d+)\)")


@dataclass(frozen=True)
class Rule:
    """A group of either framework's optimizer can have this as its "rule".

    Its settings are then keys of the group. `str(rule)` is the IR.
    """

    name: str
    """What checkpoints know it by."""
    body: str
    """The op's text from its arguments to the end of its region."""
    states: Mapping[str, Extents]
    settings: Mapping[str, float]
    """With their first values."""
    shapes: Sequence[Sequence[int]] | None = None
    """Set if it is only for matrices of these shapes."""
    origins: Sequence[Location] = field(default=(), repr=False, compare=False)
    """Of each line of the body."""

    def __str__(self) -> str:
        return self.declaration(self.name)

    def declaration(self, symbol: str) -> str:
        kind = None if symbol == self.name else self.name
        attributes = syntax.attributes({"kind": kind, "shapes": self.shapes})
        return f"dtopt.rule {syntax.symbol(symbol)}{self.body}{attributes}\n"

    @property
    def orthogonalizes(self) -> bool:
        return "= dtopt.orthogonalize %" in self.body

    @property
    def reads_step(self) -> bool:
        values = re.findall(r"%\w+", self.body)
        return values[3] in values[4:]

    @classmethod
    def load(cls, path: str | os.PathLike[str], name: str | None = None) -> "Rule":
        """The file's dtopt.rule. If it has several, `name` is the symbol of one."""
        return _read(Module(read_text(path), os.fspath(path)), name)

    @classmethod
    def parse(cls, text: str, name: str | None = None) -> "Rule":
        return _read(Module(text), name)


def orthogonalizes(rule: str | Rule) -> bool:
    return rule.orthogonalizes if isinstance(rule, Rule) else rule in LIKE_MUON


def _unquote(text: str) -> str:
    return unquote(re.sub(r"%|\\\\|\\", _as_percent, text))


def _as_percent(escape: re.Match[str]) -> str:
    return {"%": "%25", "\\\\": "%5C", "\\": "%"}[escape[0]]


def _number(text: str) -> float:
    if text.startswith("0x"):
        return float(struct.unpack(">d", bytes.fromhex(text[2:].zfill(16)))[0])
    return float(text)


def _read(module: Module, wanted: str | None) -> Rule:
    found = {_unquote(m[1] or m[2] or ""): m for m in _RULE.finditer(module.printed())}
    chosen = [symbol for symbol in found if wanted in (None, symbol)]
    if len(chosen) != 1:
        advice = f"name one of {', '.join(map(repr, found))}"
        raise Error(f"{module.name}: {advice if found else 'it has no dtopt.rule'}")
    located, attributes = found[chosen[0]][3], found[chosen[0]][4] or ""
    origins: list[Location] = []
    # An op's location follows its region.
    place = Location(module.name, 1)
    for line in reversed(located.splitlines()):
        if last := _LOCATION.findall(line)[-1:]:
            [(file, row, column)] = last
            file = module.name if file == "<stdin>" else _unquote(file)
            place = Location(file, int(row), int(column))
        origins.insert(0, place)
    body = _LOCATION.sub("", located).replace("\n  ", "\n")
    kind = re.search(rf"kind = {_TEXT}", attributes)
    shapes = re.findall(r"\[(\d+), (\d+)\]", re.sub(_TEXT, "", attributes))
    return Rule(
        _unquote(kind[1]) if kind else chosen[0],
        body,
        {_unquote(name): (h or "1", w or "1") for name, h, w in _STATE.findall(body)},
        {_unquote(name): _number(value) for name, value in _SETTING.findall(body)},
        [(int(rows), int(columns)) for rows, columns in shapes] or None,
        origins,
    )
