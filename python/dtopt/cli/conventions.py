"""What all subcommands do alike.

Results go to standard output, and with `--json` nothing else does. Errors and
progress go to standard error.
"""

import argparse
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from dtopt.inputs import InputError, StrPath

FINE = 0
FAULT = 1
UNUSABLE = 2


def add_emit_ir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--emit-ir",
        action="store_true",
        help="print the input as dtopt IR, in place of the result",
    )


def positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    """An argument's type."""

    def positive_number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise ValueError(text)
        return kind(text)

    return positive_number


def add_ranks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ranks",
        type=positive(int),
        help="the size of the job, where its dumps do not say",
    )


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps(document, indent=1))


def write_output(path: StrPath, text: str, inputs: Iterable[StrPath] = ()) -> None:
    """Writes the file whole or not at all, and never over an input. `-` prints."""
    if os.fspath(path) == "-":
        sys.stdout.write(text)
        return
    target = Path(path).resolve()
    if target.exists() and any(target.samefile(given) for given in inputs):
        raise InputError("this is the input; choose another name for the output", path)
    is_device = target.exists() and not target.is_file()
    draft = target if is_device else target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        if not is_device:
            draft.replace(target)
    except OSError as problem:
        if not is_device and draft.is_file():
            draft.unlink()
        raise InputError(f"cannot write it: {problem.strerror}", path) from None


def report_unusable(problem: InputError, args: argparse.Namespace) -> int:
    print(f"{problem.place or 'dtopt'}: error: {problem.message}", file=sys.stderr)
    if args.json:
        place = {"file": problem.file, "line": problem.line, "column": problem.column}
        diagnostic: dict[str, object] = {
            "severity": "error",
            "rule": None,
            "message": problem.message,
            "location": place if problem.file else None,
            "notes": [],
        }
        print_json({"version": 1, "verdict": "unusable", "diagnostics": [diagnostic]})
    return UNUSABLE
