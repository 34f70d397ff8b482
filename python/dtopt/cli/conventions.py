# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What all subcommands do alike.

Results go to standard output, and with `--json` nothing else does. Errors and
progress go to standard error.
"""

import argparse
import json
import math
import sys
from collections.abc import Callable, Mapping

from dtopt.inputs import InputError
from dtopt.support.text import printable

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


def add_ranks(parser: argparse.ArgumentParser, unless: str) -> None:
    parser.add_argument(
        "--ranks",
        type=positive(int),
        help=f"the size of the job, where {unless} do not say",
    )


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps(document, indent=1))


def report_unusable(problem: InputError, args: argparse.Namespace) -> int:
    text = f"{problem.place or 'dtopt'}: error: {problem.message}"
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)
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
