# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A pipeline schedule, and its CSV form."""

import itertools
import re
import sys
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from dtopt.diagnostics import Location
from dtopt.inputs import MAX_RANKS, InputError, read_text

COMPUTE = frozenset(["F", "B", "I", "W"])
SHARDING = frozenset(["UNSHARD", "RESHARD", "REDUCE_GRAD"])
# How far the stage at the other end is.
TRANSFERS = {"SEND_F": 1, "RECV_F": -1, "SEND_B": -1, "RECV_B": 1}
# What each waits for.
WAITS = {f"WAIT_{kind}": kind for kind in ["SEND_F", "SEND_B", "REDUCE_GRAD"]}

_MAX_BYTES = 2**27
# So the rows cannot outnumber a mesh's ranks either.
_MAX_CELLS = MAX_RANKS
_MAX_OVERLAPPED = 64

_SEPARATORS = ",;|\t\n"
_BLANKS = re.compile(r"[^\S\t\n]{2,}")
_ACTION = re.compile(
    r"\s*([0-9]{1,9})\s*(?:((?:SEND_|RECV_|WAIT_SEND_)?[FB]|[IW])\s*([0-9]{1,9})"
    r"|(UNSHARD|RESHARD|(?:WAIT_)?REDUCE_GRAD))\s*"
)
_NEARLY_ACTION = re.compile(r"\s*[0-9]+[A-Z_]+[0-9]*\s*")
_SOME_CELL = re.compile(r"\b[0-9]+ *[A-Z_]+ *[0-9]+\b")
_OVERLAP = re.compile(r"\s*\((.*)\)\s*OVERLAP_F_B\s*")
_PARENTHESES = re.compile(r"\([^()\n]*\)")
_ROW_LABEL = re.compile(r"\s*(?:RANK|GPU)?[\s_]*([0-9]{1,9})\s*:?\s*")
# As a program prints a row: `Rank 0: [0F0, None, 0B0]`.
_PRINTED_LABEL = re.compile(r"^ *(?:RANK|GPU)[ _]*([0-9]+) *(?::(?: *,)?|(?= [^ ,]))")
_BRACKETS = re.compile(r"(?m)^([^\[\]\n]*)\[([^\[\]\n]*)\]")
_FORMS = "2F0, 1SEND_B3, 0UNSHARD or (0F1;3B0)OVERLAP_F_B"


class Action(NamedTuple):
    """The actions of an OVERLAP_F_B share a `column`, and have a `part` from 1."""

    stage: int
    kind: str
    microbatch: int | None
    column: int
    part: int = 0

    def __str__(self) -> str:
        microbatch = "" if self.microbatch is None else self.microbatch
        return f"{self.stage}{self.kind}{microbatch}"


# Three times as fast as the constructor, which counts in a file of 400,000 cells.
_make_action = partial(tuple.__new__, Action)


@dataclass
class Schedule:
    """A row for each rank. `lines` says where in the file each is."""

    path: str
    rows: list[list[Action]]
    lines: list[int]
    rank_of: list[int]
    skipped_lines: list[int]

    @cached_property
    def _kinds(self) -> set[str]:
        return {action.kind for row in self.rows for action in row}

    @property
    def communicates(self) -> bool:
        return any(WAITS.get(kind, kind) in TRANSFERS for kind in self._kinds)

    @property
    def has_waits(self) -> bool:
        return not self._kinds.isdisjoint(WAITS)

    def locate(self, action: Action) -> Location:
        line = self.lines[self.rank_of[action.stage]]
        return Location(self.path, line, action.column)

    def peer(self, stage: int, step: int) -> int | None:
        """The rank of the stage `step` further on, if there is one elsewhere."""
        other = stage + step
        if (
            0 <= other < len(self.rank_of)
            and self.rank_of[other] != self.rank_of[stage]
        ):
            return self.rank_of[other]
        return None


def group_cells(row: list[Action]) -> list[list[Action]]:
    cells: list[list[Action]] = []
    for action in row:
        if action.part > 1:
            cells[-1].append(action)
        else:
            cells.append([action])
    return cells


def write_csv(rows: list[list[Action]]) -> str:
    def format_cell(cell: list[Action]) -> str:
        text = ";".join(map(str, cell))
        return f"({text})OVERLAP_F_B" if cell[0].part else text

    return "".join(",".join(map(format_cell, group_cells(row))) + "\n" for row in rows)


def _read_action(text: str, column: int, part: int = 0) -> Action | None:
    match = _ACTION.fullmatch(text)
    if not match:
        return None
    stage, kind, microbatch, sharding = match.groups()
    if sharding:
        return Action(int(stage), sharding, None, column, part)
    return _make_action((int(stage), sys.intern(kind), int(microbatch), column, part))


def _read_overlap(text: str, column: int) -> list[Action]:
    match = _OVERLAP.fullmatch(text)
    # Parts past the limit stay joined, and so are no action.
    parts = match[1].split("+", _MAX_OVERLAPPED - 1) if match else []
    actions = [_read_action(one, column, at) for at, one in enumerate(parts, 1)]
    computed = [action for action in actions if action and action.kind in COMPUTE]
    return computed if len(computed) == len(parts) else []


def _read_row(cells: list[str], rank: int) -> tuple[list[Action], list[int]]:
    """The actions, and the columns that hold something else."""
    row: list[Action] = []
    unknown = []
    for column, cell in enumerate(cells, 1):
        if action := _read_action(cell, column):
            row.append(action)
        elif actions := _read_overlap(cell, column):
            row += actions
        elif cell.strip() not in ("", "NONE"):
            # A Markdown table's first bar leaves a blank before the label.
            is_first = column == 1 or (column == 2 and not cells[0].strip())
            label = is_first and _ROW_LABEL.fullmatch(cell)
            if not label or int(label[1]) != rank:
                unknown.append(column)
    return row, unknown


def _read_plain(path: str) -> str:
    """In capitals, with single blanks, and with plain forms of wide characters."""
    text = read_text(path, _MAX_BYTES)
    if not text.isascii():
        # Normalizing a long run of accents, rather than each, takes quadratic time.
        forms = {ord(one): unicodedata.normalize("NFKC", one) for one in set(text)}
        text = text.translate(forms)
    if max(sum(map(text.count, _SEPARATORS)), text.count(" ")) > _MAX_CELLS:
        message = f"it has more than {_MAX_CELLS:,} cells or blanks"
        raise InputError(message, path)
    # Matching a long run of blanks would take quadratic time too.
    return _BLANKS.sub(" ", text).upper()


def _split(text: str) -> Iterator[list[str]]:
    """The cells of each line."""
    # A semicolon inside an OVERLAP_F_B does not separate cells.
    text = _PARENTHESES.sub(lambda m: re.sub(r"\s*[;,\t]\s*", "+", m[0]), text)
    # No cell has a separator of its own, so quotes protect nothing.
    text = text.translate(str.maketrans(";\t|", ",,,", '"'))
    text = _BRACKETS.sub(r"\1 \2 ", text)
    lines = [
        "" if line.lstrip().startswith(("#", "```")) else line
        for line in text.split("\n")
    ]
    has_commas = any("," in line and _SOME_CELL.search(line) for line in lines)
    label = r"RANK\1," if has_commas else r"RANK\1 "
    lines = [_PRINTED_LABEL.sub(label, line) for line in lines]
    if has_commas:
        return (line.split(",") for line in lines)
    return (line.replace(",", " ").split() for line in lines)


def _find_ranks(path: str, rows: list[list[Action]], lines: list[int]) -> list[int]:
    rank_of: dict[int, int] = {}
    for rank, row in enumerate(rows):
        for stage in dict.fromkeys(action.stage for action in row):
            if rank_of.setdefault(stage, rank) != rank:
                action = next(action for action in row if action.stage == stage)
                raise InputError(
                    f"{action} is on rank {rank}, but line {lines[rank_of[stage]]} has "
                    f"stage {stage} on rank {rank_of[stage]}; a row is one rank, and a "
                    "stage belongs to one",
                    path,
                    lines[rank],
                    action.column,
                )
    missing = next(stage for stage in itertools.count() if stage not in rank_of)
    if missing < len(rank_of):
        message = f"stage {max(rank_of)} has cells, but stage {missing} has none"
        raise InputError(f"{message}; is a row missing?", path)
    return [rank_of[stage] for stage in range(len(rank_of))]


def read_schedule(path: str) -> Schedule:
    """Skips empty rows, comments, and titles above the first rank's row."""
    rows: list[list[Action]] = []
    lines, skipped = [], []
    for line, cells in enumerate(_split(_read_plain(path)), 1):
        row, unknown = _read_row(cells, len(rows))
        # A row of misspelt cells must not pass for a title.
        has_words = any(not _NEARLY_ACTION.fullmatch(cells[at - 1]) for at in unknown)
        is_title = not rows and not row and has_words
        if unknown and not is_title:
            cell = cells[unknown[0] - 1].strip().replace("+", ";")
            message = f"{cell[:40]!r} is not a cell such as {_FORMS}"
            raise InputError(message, path, line, unknown[0])
        if row:
            rows.append(row)
            lines.append(line)
        elif unknown:
            skipped.append(line)
    if not rows:
        raise InputError(f"no row has cells such as {_FORMS}", path)
    if not any(action.kind in COMPUTE for row in rows for action in row):
        raise InputError("no row has a compute cell, such as 0F0", path)
    return Schedule(path, rows, lines, _find_ranks(path, rows, lines), skipped)
