# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The rules that an import can use: the library's by name, and a user's from a file."""

import os

from dtopt.diagnostics import Error
from dtopt.inputs import InputError, StrPath
from dtopt.ir.rule import Rule

LIBRARY = ("muon", "normuon", "adamw", "sgd", "lion", "lamb", "adafactor")


def read_rule(given: StrPath | Rule) -> tuple[str | Rule, str | None]:
    """Also gives the file. FILE@NAME is one of several rules in it."""
    if isinstance(given, Rule):
        return given, None
    path, name = os.fspath(given), None
    if isinstance(given, str) and given.lower() in LIBRARY:
        return given.lower(), None
    if "@" in path and not os.path.isfile(path):
        path, _, name = path.rpartition("@")
    if not os.path.isfile(path):
        raise InputError(
            f"{os.fspath(given)!r} is none of {', '.join(LIBRARY)}, and no file with "
            "a dtopt.rule"
        )
    try:
        return Rule.load(path, name), path
    except Error as problem:
        hint = f", as in {path}@NAME" if ": name one of " in str(problem) else ""
        raise InputError(f"cannot use the rule: {problem}{hint}") from None
