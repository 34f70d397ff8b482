# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What the compiler says about a module, and the exceptions that carry it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "remark", "note"]


@dataclass(frozen=True)
class Location:
    """Lines and columns count from 1."""

    file: str
    line: int
    column: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Diagnostic:
    """`rule` is its ID, such as "deadlock". Syntax errors and notes have none."""

    severity: Severity
    rule: str | None
    message: str
    location: Location | None = None
    notes: tuple["Diagnostic", ...] = ()

    def __str__(self) -> str:
        place = f"{self.location}: " if self.location else ""
        prefix = f"[{self.rule}] " if self.rule else ""
        head = f"{place}{self.severity}: {prefix}{self.message}"
        return "\n".join([head, *map(str, self.notes)])


class Error(Exception):
    """The base of dtopt's exceptions."""


class CompileError(Error):
    """The compiler refused a module. `diagnostics` has its warnings too."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = list(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class CompileWarning(UserWarning):
    """A warning about a module that was compiled all the same."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        self.diagnostic = diagnostic
        super().__init__(diagnostic)
